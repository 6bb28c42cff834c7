"""Look-ups of allowed names succeed, however many there are and whatever else is waiting."""

import pytest

from lab.network import CDN
from lab.system import wait_for

BOTH_HOOKS = pytest.mark.parametrize("hook", ["cgroup", "link"])


@BOTH_HOOKS
@pytest.mark.parametrize("threads, each, names", [(200, 10, 1), (200, 2, 200)],
                         ids=["one name", "a name each"])
def test_no_lookup_of_many_threads_fails(postern, hooked, loaded, threads, each, names):
    work = loaded(hooked())
    counts = work.start("fetch", threads, each, names).finish()
    assert (counts["lookups_failed"], counts["fetched"]) == (0, threads * each)
    assert work.status()["problems"] == []
    assert work.events(notice="lookups-dropped") == []


def test_a_healthy_name_does_not_wait_behind_silent_ones(postern, workload, loaded):
    work = loaded(workload())
    box = work.probe()
    silent = work.start("silent", 40).ready()
    assert box.resolve("own.quick.load.test") == sorted(CDN)
    assert silent.finish() == {"waiting": 80}


def test_a_neighbour_of_silent_names_has_its_queries_open_at_once(postern, workload, loaded,
                                                                  upstream):
    """Its own upstream is silent too, so none of its queries makes room for the next."""
    neighbour, others = workload(), [loaded(workload()) for _ in range(4)]
    loaded(neighbour, dns={"upstream": [upstream.address]})
    silent = [other.start("silent", 40) for other in others]
    for load in silent:
        load.ready()
    own = neighbour.start("silent", 20)
    wait_for(lambda: len(set(upstream.queries)) == 40, "every query to go upstream", seconds=10)
    assert [load.finish()["waiting"] for load in (own, *silent)] == [40, 80, 80, 80, 80]
