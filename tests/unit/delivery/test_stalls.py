"""When a stall begins, how old it is, and when it ends."""

from sidecar.delivery.events import StallBegan, StallCleared, StallLasted
from sidecar.delivery.types import Failure, Reason
from tests.support.rig import Rig


def stall_events(rig):
    kinds = (StallBegan, StallLasted, StallCleared)
    return [type(event) for event in rig.events if isinstance(event, kinds)]


def test_a_stall_keeps_its_age_through_retries_restarts_and_rebalances():
    rig = Rig(stall_warning_after=10)
    rig.produce(0)
    rig.wait(2)
    for upset in (rig.crash, rig.rebalance) * 4:
        rig.fail()
        upset()
        rig.wait_for_batch()
        assert rig.lane().stall.since == 2
    assert rig.lane().stall.attempts == 8
    rig.acknowledge()
    assert stall_events(rig) == [StallBegan, StallLasted, StallCleared]


def test_a_stall_is_forgotten_if_another_owner_moved_the_partition():
    rig = Rig()
    rig.produce(0, 2)
    rig.fail()
    rig.committed[0] = 1
    rig.rebalance()
    assert (rig.stalled(), rig.offsets()) == (set(), [1])


def test_a_stall_ends_with_the_commit_and_not_with_the_acknowledgement():
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0)
    rig.fail()
    rig.wait_for_batch()
    rig.acknowledge()
    assert rig.stalled() == {0}
    rig.confirm()
    assert rig.stalled() == set()


def test_an_unanswered_batch_is_a_stall_after_30_seconds_and_is_not_sent_again():
    rig = Rig(batch_timeout=60)
    rig.produce(0)
    rig.wait(29)
    assert rig.stalled() == set()
    rig.wait(2)
    assert (rig.lane().stall.since, list(rig.snapshot().hung)) == (0, [])
    rig.wait(30)
    assert len(list(rig.snapshot().hung)) == 1


def test_a_stall_is_no_older_than_its_committed_offset():
    rig = Rig(batch_records=1)
    rig.confirms_writes = False
    rig.produce(0, 2)
    rig.acknowledge()
    rig.wait(4)
    rig.confirm()
    rig.wait(30)
    assert rig.lane().stall.since == 4


def test_slow_writes_that_keep_coming_are_no_stall():
    rig = Rig(batch_records=1)
    rig.confirms_writes = False
    rig.produce(0, 6)
    rig.acknowledge()
    for _ in range(4):
        rig.acknowledge()
        rig.wait(4)
        rig.confirm()
    assert stall_events(rig) == []


def test_only_partitions_with_records_stall_for_a_streamlet_that_is_away():
    rig = Rig(2)
    rig.machine.conversation_lost("it is away", None, rig.now)
    rig.produce(0)
    rig.wait(6)
    assert rig.stalled() == {0}
    assert rig.lane().stall.failure.message == "it is away"


def test_a_stall_at_a_truncation_does_not_clear_when_the_failed_batch_goes_with_the_log():
    rig = Rig()
    rig.produce(0, 2)
    rig.acknowledge()
    rig.produce(0, 3)
    rig.fail()
    partition = rig.lane().partition
    rig.machine.data_lost(partition, 2, 0, True)
    rig.settle()
    rig.logs[0].truncate(0)
    rig.wait(10)
    assert StallCleared not in stall_events(rig)


def test_a_batch_that_runs_on_past_a_limit_is_a_stall_wherever_a_rebalance_leaves_the_partition():
    rig = Rig()
    rig.produce(0, 2)
    too_many = Failure(Reason.LIMIT_EXCEEDED, "too many emits")
    rig.machine.overflowed(rig.flights[0].batch_id, too_many, rig.now)
    rig.wait(31)
    assert rig.lane().stall.failure.reason is Reason.LIMIT_EXCEEDED
    rig.committed[0] = 1
    rig.rebalance()
    assert rig.lane().stall.failure.reason is Reason.BATCH_UNANSWERED
