"""Fixtures for loadgen, the load generator that the benchmarks use too."""

from contextlib import ExitStack

import pytest

from lab import load


@pytest.fixture
def load_servers(far):
    with load.servers(far):
        yield


@pytest.fixture
def loaded(load_servers, workload):
    """`loaded(work)` guards a workload by loadgen's policy, and gives it `start(*command)`.

    That returns a lab.load.Load, which ends with the test at the latest. Keywords replace settings
    of the policy.
    """
    with ExitStack() as running:
        def guard(work, **settings):
            place = load.inside(work.path, getattr(work, "guest", None))
            work.attach(policy={**load.POLICY, **settings})
            work.start = lambda *command: running.enter_context(load.Load(place, *command))
            return work

        yield guard
