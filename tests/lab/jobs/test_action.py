"""A whole job under the stand-in runner, with real Docker."""

import pytest

import pipeline
from pipeline import PLACES
from runner import start_docker, start_registry, start_runner


@pytest.fixture(scope="module")
def docker(world, binary):
    with start_registry(world.far), start_docker(binary) as engine:
        pipeline.make_images(engine)
        yield engine


@pytest.fixture
def runner(binary, sudoers):
    sudoers()
    with start_runner() as running:
        yield running


def test_an_unguarded_job_gets_out_from_every_place(docker, runner, resolver, wire):
    pipeline.prepare(runner, resolver)
    assert pipeline.run(runner, None, leak=True).failed == []
    assert pipeline.leaks(wire, resolver) == ({*PLACES}, {*PLACES})
