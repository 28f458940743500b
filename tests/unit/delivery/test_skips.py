"""An operator's skip passes over exactly the named record."""

from sidecar.delivery.events import RecordSkipped, SkipsUnreadable
from sidecar.delivery.types import Failure, Reason
from sidecar.records import Row
from tests.support.batches import batch_of, numbered
from tests.support.rig import Rig


def named(offset):
    return {offset: numbered(offset)[0].timestamp}


def run(rig, bad, seconds=20, names=True):
    """A streamlet that fails at the bad offsets. Gives those that it acknowledged."""
    passed = []
    for _ in range(seconds * 10):
        while 0 in rig.flights:
            if found := [each for each in rig.offsets() if each in bad]:
                rig.fail(offset=found[0] if names else None)
            else:
                passed += rig.offsets()
                rig.acknowledge()
        rig.wait(0.1)
    return passed


def skipped(rig):
    return [event.offset for event in rig.events if isinstance(event, RecordSkipped)]


def test_the_rest_of_the_batch_is_delivered_without_waiting_for_the_backoff():
    rig = Rig()
    rig.produce(0, 8)
    assert run(rig, {3}, 100) == []
    rig.skip_requests[0] = named(3)
    assert run(rig, {3}, 2) == [0, 1, 2, 4, 5, 6, 7]
    (lane,) = rig.snapshot().lanes
    assert (lane.committed, lane.stall, lane.skipping, lane.skipped) == (8, None, (), (3,))
    assert (skipped(rig), rig.stored_skips) == ([3], {0: {}})


def test_a_skip_waits_in_the_commit_for_an_earlier_bad_record_and_for_the_next_owner():
    rig = Rig()
    rig.produce(0, 8)
    rig.skip_requests[0] = named(5)
    assert run(rig, {2, 5}) == []
    assert (rig.committed, rig.stored_skips) == ({0: 0}, {0: named(5)})
    successor = Rig()
    successor.stored_skips = rig.stored_skips
    successor.rebalance()
    successor.produce(0, 8)
    assert (run(successor, set()), skipped(successor)) == ([0, 1, 2, 3, 4, 6, 7], [5])


def test_another_record_at_that_offset_is_not_skipped():
    rig = Rig()
    rig.produce(0, 3)
    rig.skip_requests[0] = {1: 12345}
    assert run(rig, {1}) == [0]
    assert (run(rig, set(), 40), skipped(rig)) == ([1, 2], [])


def test_a_record_after_a_gap_is_skipped_and_a_gap_skips_nothing():
    for offset, expected in ((6, [0, 2, 9]), (4, [0, 2, 6, 9])):
        rig = Rig()
        rig.stored_skips = {0: named(offset)}
        rig.rebalance()
        rig.logs[0].append([batch_of(numbered(0, 2, 6, 9))])
        rig.settle()
        assert run(rig, set(), 1) == expected


def test_a_record_that_is_too_large_can_be_skipped():
    rig = Rig(record_max_bytes=500)
    rig.logs[0].append([batch_of([*numbered(0), Row(1, 7, None, bytes(900)), *numbered(2)])])
    assert run(rig, set()) == [0]
    rig.skip_requests[0] = {1: 7}
    assert run(rig, set(), 2) == [2]


def test_a_record_whose_emit_is_refused_can_be_skipped():
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0, 3)
    rig.acknowledge()
    rig.refuse(failure=Failure(Reason.EMIT_REFUSED, "no", 1))
    rig.wait(2)
    rig.skip_requests[0], rig.confirms_writes = named(1), True
    assert (run(rig, set(), 2), rig.committed) == ([0, 2], {0: 3})


def test_nothing_is_asked_while_no_record_is_to_blame():
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0)
    rig.acknowledge()
    rig.refuse(failure=Failure(Reason.NOT_AUTHORIZED, "no"))
    rig.skip_requests[0] = named(0)
    rig.wait(10)
    assert (rig.stalled(), rig.snapshot().lanes[0].skipping) == ({0}, ())


def test_a_request_that_cannot_be_read_is_reported():
    rig = Rig()
    rig.machine.skips_read("in", Failure(Reason.NOT_AUTHORIZED, "no ACL"), rig.now)
    rig.settle()
    assert rig.events == [SkipsUnreadable("in", "no ACL")]
    assert rig.snapshot().lanes[0].skip_error == "no ACL"


def test_by_default_a_batch_is_narrowed_only_if_its_failure_names_no_record():
    for names, passed, first in ((False, list(range(37)), 37), (True, [], 0)):
        rig = Rig(narrow_after="auto")
        rig.produce(0, 100)
        assert run(rig, {37}, 3, names) == passed
        stall = rig.lane().stall
        assert (stall.offset, stall.span.first, rig.committed[0]) == (37, first, first)
