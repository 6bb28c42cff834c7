"""What a sandbox has finished with, or was refused, takes no room from it or from a neighbour."""

import pytest

from lab.network import CDN


def assert_no_wrong_host_arrived(wire):
    assert wire.packets(CDN.v4) and not wire.carried(b"forbidden.test")


def test_thousands_of_mismatches_at_once_are_all_aborted(postern, workload, loaded, wire):
    work = loaded(workload())
    counts = work.start("mismatch", 3000, 1).finish()
    assert (counts["opened"], counts["aborted"]) == (3000, 3000)
    assert work.start("fetch", 1, 1, 1).finish()["fetched"] == 1
    assert work.events(notice="lookups-dropped") == []
    assert_no_wrong_host_arrived(wire)


@pytest.mark.parametrize("hook", ["link", "plain-link"])
@pytest.mark.parametrize("chunks, size", [(20_000, 10), (1000, 4096), (64, 65536)])
def test_a_chunked_upload_on_a_link_arrives_whole(postern, hooked, loaded, chunks, size):
    work = loaded(hooked())
    counts = work.start("upload", chunks, size).finish()
    assert counts["received"] == counts["sent"] > chunks * size
    assert work.finish().denials == []
