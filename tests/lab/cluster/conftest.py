"""One cluster serves all of these tests. Each test has a namespace of its own."""

import itertools

import pytest

from lab.cluster.cluster import Cluster
from lab.cluster.release import Release

pytest.register_assert_rewrite("teams")
from teams import Team  # noqa: E402

serial = itertools.count()
running = []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed and running:
        report.sections.append(("the cluster", running[0].describe()))


@pytest.fixture(autouse=True)
def clean_lab(world, recorder):
    """Replaces the search for leaks after each test: here, the test of uninstalling makes it."""
    recorder.start_afresh()
    world.resolver.reset()
    world.web.reset()


@pytest.fixture(scope="session")
def cluster(world, binary):
    running.append(Cluster(world.far))
    yield running[0]
    running.pop().stop()


@pytest.fixture(scope="session")
def release(cluster):
    made = Release(cluster)
    made.install()
    cluster.wait_for_dns()
    return made


@pytest.fixture
def team(release, recorder):
    made = Team(release, recorder, f"team{next(serial)}")
    yield made
    made.leave()
