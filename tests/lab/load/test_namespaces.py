"""One sandbox cannot use up the daemon's descriptors."""

from contextlib import ExitStack

from lab.load import POLICY, SINK_NAME, loadgen
from lab.network import CDN
from service import Daemon

DESCRIPTORS = 1024


def test_a_sandbox_with_many_network_namespaces_harms_no_neighbour(own_postern, workload, guests,
                                                                   loaded, tmp_path):
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nexec prlimit --nofile={DESCRIPTORS} {own_postern.binary} "$@"')
    limited.chmod(0o755)
    with ExitStack() as running:
        running.push(Daemon(own_postern)).start(binary=limited)
        neighbour = loaded(workload())
        residents = [loaded(workload()) for _ in range(3)]
        for resident in residents:
            assert resident.probe(netns=guests.add()).resolve(SINK_NAME) == sorted(CDN)
        hog = own_postern.start(loadgen(), "namespaces", DESCRIPTORS // 4, policy=POLICY)
        assert hog.readline() == "ready"

        counts = neighbour.start("fetch", 50, 2, 50).finish()
        assert (counts["lookups_failed"], counts["fetched"]) == (0, 100)
        assert [each.status()["problems"] for each in [neighbour, *residents]] == [[]] * 4
        # A newcomer needs descriptors for a namespace of its own.
        newcomer = loaded(workload())
        assert newcomer.probe(netns=guests.add()).resolve(SINK_NAME) == sorted(CDN)
        result = hog.finish()
        assert result.status == 0 and "table of network namespaces is full" in result.stderr
