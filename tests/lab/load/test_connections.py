"""What a sandbox has finished with, or was refused, takes no room from it or from a neighbour."""

import pytest

from lab.network import CDN

PAST_THE_QUOTA = 17_000  # a sandbox on a link may have 16,384 flows of each kind


def assert_no_wrong_host_arrived(wire):
    assert wire.packets(CDN.v4) and not wire.carried(b"forbidden.test")


def test_retries_of_a_wrong_host_leave_room_for_allowed_connections(postern, workload, guests,
                                                                    loaded, wire):
    work = loaded(workload(guest=guests.add()))
    counts = work.start("mismatch", 100, PAST_THE_QUOTA // 100).finish()
    assert (counts["opened"], counts["aborted"]) == (PAST_THE_QUOTA, PAST_THE_QUOTA)
    assert work.start("hold", 1000).finish() == {"opened": 1000}
    assert work.start("fetch", 1, 1, 1).finish()["fetched"] == 1
    assert_no_wrong_host_arrived(wire)


def test_one_shot_datagrams_take_no_room_from_a_neighbour(postern, workload, guests, loaded):
    neighbour, *senders = [loaded(workload(guest=guests.add())) for _ in range(5)]
    for load in [sender.start("datagrams", PAST_THE_QUOTA) for sender in senders]:
        assert load.finish() == {"sent": PAST_THE_QUOTA}
    assert neighbour.start("hold", 1000).finish() == {"opened": 1000}
    assert neighbour.status()["problems"] == []
    assert "UDP flows" in senders[0].wait_for_event(notice="table-full")["message"]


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
