"""How large a batch is, and what happens to one that fails or outlives its assignment."""

from sidecar.delivery.events import LossPassed, Outcome
from tests.support.rig import Rig


def sizes(rig, seconds_a_record, batches):
    rig.produce(0, 1000, batches=12)
    found = []
    for _ in range(batches):
        found.append(len(rig.offsets()))
        rig.wait(found[-1] * seconds_a_record)
        rig.acknowledge()
    return found


def test_batches_grow_for_a_fast_streamlet():
    assert sizes(Rig(), 0.00001, 5) == [100, 400, 1600, 5000, 4900]


def test_batches_shrink_to_a_third_of_the_drain_time():
    assert sizes(Rig(drain_time=30), 0.25, 3) == [100, 40, 40]


def test_batches_do_not_grow_into_the_batch_timeout():
    assert sizes(Rig(batch_timeout=3), 1 / 128, 3) == [100, 128, 128]


def test_batches_do_not_grow_into_the_limit_on_emits():
    rig, found = Rig(emits_max_bytes=4_000_000), []
    rig.produce(0, 1000, batches=2)
    for emitted_a_record in (5000, 5000, 20_000, 0, 0):
        send = rig.flights.pop(0)
        found.append(len(send.records))
        rig.machine.emitted(send.batch_id, found[-1] * emitted_a_record, rig.now)
        rig.machine.acknowledged(send.batch_id, {}, None, rig.now)
        rig.settle()
    assert found == [100, 200, 200, 50, 200]


def test_a_failed_batch_comes_back_unchanged_with_a_doubling_wait():
    rig = Rig(max_backoff=3)
    rig.produce(0, 3)
    first, waits = rig.flights[0].records, []
    for _ in range(5):
        rig.fail()
        rig.produce(0)
        waits.append(rig.wait_for_batch())
        assert rig.flights[0].records == first
    assert waits == [0.5, 1, 2, 3, 3]
    assert rig.committed == {0: 0}


def test_a_failure_to_fetch_a_failed_batch_again_does_not_change_it():
    rig = Rig()
    rig.produce(0, 3)
    rig.fail()
    rig.produce(0, 3)
    rig.logs[0].start = 1
    rig.wait(1)
    rig.logs[0].start = 0
    rig.wait_for_batch()
    assert rig.offsets() == [0, 1, 2]


def test_a_restarted_streamlet_gets_a_failed_batch_at_once():
    rig = Rig()
    rig.produce(0)
    rig.fail()
    rig.crash()
    assert rig.offsets() == [0]


def test_narrowing_settles_on_the_record_and_skips_nothing():
    rig, passed = Rig(narrow_after=2), []
    rig.produce(0, 16)
    for _ in range(10):
        rig.wait_for_batch()
        if 11 in rig.offsets():
            rig.fail()
        else:
            passed += rig.offsets()
            rig.acknowledge()
    rig.wait_for_batch()
    assert (passed, rig.committed, rig.offsets()) == (list(range(11)), {0: 11}, [11])
    assert rig.lane().stall.offset == 11


def test_the_next_batch_goes_during_a_write_but_its_own_write_waits():
    rig = Rig(batch_records=1)
    rig.confirms_writes = False
    rig.produce(0, 3)
    rig.acknowledge()
    rig.acknowledge()
    rig.wait(1)
    assert (rig.writes[0].emits["out"].offset_at(0), rig.flights, rig.committed) == (0, {}, {0: 0})
    rig.confirm()
    assert (rig.writes[0].emits["out"].offset_at(0), rig.committed) == (1, {0: 1})


def test_a_refused_write_is_retried_without_what_was_confirmed():
    rig = Rig()
    rig.confirms_writes = False
    rig.produce(0, 3)
    rig.acknowledge()
    rest = {"out": rig.writes[0].emits["out"].slice(2, 3)}
    rig.refuse(unconfirmed=rest)
    rig.wait(0.5)
    assert (rig.writes[0].emits, rig.flights) == (rest, {})
    rig.crash()
    assert rig.offsets() == [0, 1, 2]


def test_a_slot_stays_taken_over_a_rebalance_and_the_old_answer_is_dropped():
    rig = Rig()
    rig.produce(0, 2)
    old = rig.flights[0]
    rig.rebalance()
    rig.wait(2)
    assert rig.flights[0] is old
    rig.acknowledge()
    assert rig.events[-1].outcome is Outcome.DROPPED
    assert (rig.offsets(), rig.committed) == ([0, 1], {0: 0})


def test_a_drain_waits_for_a_slow_batch_that_may_finish_within_the_drain_time():
    rig = Rig(drain_time=240, batch_records=1)
    rig.produce(0, 2)
    rig.wait(60)
    rig.machine.drain(rig.lane().partition, rig.now)
    rig.settle()
    assert not rig.machine.is_drained(rig.lane().partition)
    rig.acknowledge()
    assert rig.machine.is_drained(rig.lane().partition)
    assert (rig.committed, rig.flights) == ({0: 1}, {})


def test_a_drain_does_not_wait_for_a_hung_or_a_failed_batch():
    rig = Rig(2)
    rig.produce(0)
    rig.wait(30)
    rig.produce(1)
    rig.fail(1)
    rig.machine.stop()
    rig.settle()
    assert all(map(rig.machine.is_drained, rig.machine.partitions))


def test_a_batch_is_not_awaited_past_the_end_of_a_log_that_was_truncated():
    rig = Rig()
    rig.produce(0, 2, batches=2)
    rig.produce(0, 2, batches=2)
    rig.acknowledge()
    assert rig.offsets() == [4, 5, 6, 7]
    rig.logs[0].truncate(6)
    rig.fail()
    rig.wait_for_batch()
    assert rig.offsets() == [4, 5]
    rig.acknowledge()
    rig.wait(1)
    assert (rig.committed, rig.stalled()) == ({0: 6}, set())


def test_lost_records_are_passed_only_on_request():
    for is_allowed in (False, True):
        rig = Rig(continue_on_data_loss=is_allowed)
        rig.logs[0].start = 4
        rig.produce(0, 6)
        rig.wait(1)
        if is_allowed:
            assert (rig.committed, rig.offsets()) == ({0: 4}, [4, 5])
            assert rig.events == [LossPassed(rig.lane().partition, 0, 4)]
        else:
            assert (rig.committed, rig.flights) == ({0: 0}, {})
            assert "offsets 0 to 3 were deleted" in rig.lane().stall.failure.message
