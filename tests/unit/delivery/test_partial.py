"""Partial acknowledgements, and the failures of a streamlet that works a record at a time."""

import pytest

from sidecar.delivery.commands import Drain, Send
from sidecar.delivery.events import BatchEnded, Outcome
from sidecar.delivery.types import Partition
from tests.support.rig import Rig


def test_the_front_is_committed_and_the_rest_leads_the_next_batch_at_once():
    rig = Rig(by_record=True)
    rig.produce(0, 5)
    rig.produce(0, 2)
    fetches = rig.fetches_served
    rig.acknowledge(first=3)
    assert (rig.committed, rig.offsets()) == ({0: 3}, [3, 4, 5, 6])
    assert rig.flights[0] == Send(2, Partition("in", 0), rig.flights[0].records, False, 2)
    assert [each.outcome for each in rig.events if type(each) is BatchEnded] == [Outcome.PARTIAL]
    assert (rig.fetches_served, rig.stalled(), rig.lane().records_in) == (fetches, set(), 7)


def test_the_rest_is_fetched_again_if_there_is_no_room_to_keep_it():
    rig = Rig(2, by_record=True, buffer_max_bytes=64_000)
    rig.produce(0, 10, size=300)
    rig.produce(1, 1)
    rig.produce(1, 20, size=1500)
    rig.produce(0, 10, size=300)
    offsets, fetches = rig.offsets(), rig.fetches_served
    rig.acknowledge(first=1)
    rig.wait_for_batch()
    assert rig.offsets()[0] == offsets[1] == rig.committed[0]
    assert rig.fetches_served > fetches


def test_a_record_that_is_named_comes_alone_soon_and_then_ever_later():
    rig = Rig(by_record=True, max_backoff=3)
    rig.produce(0, 50)
    rig.acknowledge(first=23)
    waits = []
    for _ in range(6):
        rig.fail(offset=23)
        waits.append(rig.wait_for_batch())
        assert rig.offsets() == [23]
    assert waits == [0.05, 0.5, 1, 2, 3, 3]
    stall = rig.lane().stall
    assert (rig.committed, stall.span.first, stall.span.last) == ({0: 23}, 23, 23)

    rig.acknowledge()
    rig.fail(offset=24)
    assert rig.wait_for_batch() == 0.05


def test_the_records_before_one_that_is_named_go_first():
    rig = Rig(by_record=True)
    rig.produce(0, 6)
    rig.fail(offset=4)
    rig.wait_for_batch()
    assert rig.offsets() == [0, 1, 2, 3]
    rig.acknowledge()
    assert (rig.committed, rig.offsets()) == ({0: 4}, [4, 5])


def test_a_streamlet_that_works_by_batches_gets_the_whole_batch_again():
    rig = Rig()
    rig.produce(0, 3)
    rig.fail(offset=1)
    assert (rig.wait_for_batch(), rig.offsets()) == (0.5, [0, 1, 2])


@pytest.mark.parametrize(("asked", "wait"), [(0, 0.01), (0.2, 0.2), (45, 45)])
def test_the_streamlet_can_set_the_wait_and_the_batch_stays_whole(asked, wait):
    rig = Rig(max_backoff=3, narrow_after=1)
    rig.produce(0, 4)
    rig.fail(retry_after=asked)
    assert (rig.wait_for_batch(), rig.offsets()) == (wait, [0, 1, 2, 3])


def test_batches_follow_what_is_acknowledged_and_not_the_time_that_it_took():
    rig, sizes = Rig(by_record=True), []
    rig.produce(0, 1000, batches=5)
    for first in (None, None, 10, 10, 10, 10, 10, 60):
        sizes.append(len(rig.offsets()))
        rig.wait(10)
        rig.acknowledge(first=first)
    assert [*sizes, len(rig.offsets())] == [100, 400, 1600, 800, 400, 200, 100, 100, 240]


def test_the_streamlet_is_told_once_of_each_partition_that_leaves():
    rig = Rig(3, by_record=True)
    rig.machine.drain(Partition("in", 0), rig.now)
    rig.machine.revoked("in", [0, 1])
    rig.machine.stop()
    rig.settle()
    told = [(each.partition.number, each.seconds) for each in rig.events if type(each) is Drain]
    assert told == [(0, 20), (1, 0), (2, 20)]


def test_a_large_record_behind_what_is_left_over_is_not_held_twice():
    rig = Rig(by_record=True, buffer_max_bytes=16_384)
    rig.produce(0, 2)
    rig.produce(0, 2, size=4000)
    rig.acknowledge(first=1)
    assert rig.offsets() == [1]
    assert rig.machine.snapshot(rig.now).buffered_bytes < 3 * 4000
    rig.acknowledge()
    assert rig.offsets() == [2]
