"""The buffer stays bounded, and nobody starves or deadlocks in it."""

from collections import Counter

from sidecar.delivery.commands import DropAnswer
from sidecar.delivery.events import BatchEnded, Outcome
from sidecar.delivery.types import Reason, Room
from sidecar.records import Columns
from tests.support.batches import numbered
from tests.support.rig import Rig

BUFFER = 40_000


def finish(rig, but=()):
    """Acknowledges everything, and gives the most bytes that were held meanwhile."""
    most = 0
    for _ in range(5000):
        most = max(most, rig.snapshot().buffered_bytes)
        if (number := next((n for n in rig.flights if n not in but), None)) is not None:
            rig.acknowledge(number)
        elif any(rig.lane(n).lag for n in rig.committed if n not in but):
            rig.wait(0.1)
        else:
            return most
    raise AssertionError(f"stopped at {rig.committed}")


def test_a_backlog_of_large_kafka_batches_stays_near_the_setting():
    rig = Rig(30, buffer_max_bytes=BUFFER)
    for number in range(30):
        rig.produce(number, 8, size=1000, batches=2)
    assert finish(rig) <= BUFFER + 9000


def test_only_one_partition_decompresses_past_the_setting():
    rig = Rig(8, buffer_max_bytes=BUFFER, batch_records=2)
    for number in range(8):
        rig.produce(number, 5, codec="zstd")
        rig.produce(number, 50, size=1000, codec="zstd")
    assert finish(rig) <= BUFFER + 51_000


def test_a_compressed_backlog_does_not_starve_its_neighbour():
    rig = Rig(2, buffer_max_bytes=BUFFER, batch_records=2)
    rig.produce(0, 31, size=1000, codec="zstd", batches=10)
    rig.produce(1)
    while 1 not in rig.flights:
        rig.acknowledge(0)
    assert rig.lane(0).records_in <= 33


def test_a_kafka_batch_larger_than_the_buffer_gets_its_turn():
    rig = Rig(2, buffer_max_bytes=BUFFER, batch_records=2)
    rig.produce(0, 2, size=500, batches=200)
    rig.produce(1, 50, size=1000)
    while 1 not in rig.flights:
        rig.acknowledge(0)
    assert rig.lane(0).records_in < 50


def test_a_partition_reads_its_share_while_the_loans_are_all_taken():
    rig = Rig(8, buffer_max_bytes=BUFFER)
    rig.produce(0, 50, size=1000)
    rig.produce(1, 2, size=100, batches=50)
    while 1 in rig.flights:
        rig.acknowledge(1)
    assert rig.lane(1).records_in == 100


def test_a_hung_batch_gives_up_the_room_that_others_need():
    rig = Rig(2, buffer_max_bytes=BUFFER)
    rig.produce(0, 50, size=1000, codec="zstd")
    rig.produce(1)
    assert rig.wait_for_batch(1) <= 6


def test_a_suspect_lets_those_go_who_hold_the_room_that_it_needs():
    rig = Rig(3, buffer_max_bytes=BUFFER, batch_records=1)
    rig.produce(0)
    rig.produce(1)
    rig.confirms_writes = False
    rig.produce(2, 50, size=1000, codec="zstd")
    # With two writes waiting it has no batch out, so the crash leaves it all that it has opened.
    rig.acknowledge(2)
    rig.acknowledge(2)
    rig.crash()
    rig.confirms_writes = True
    rig.confirm(2)
    finish(rig)
    assert rig.committed == {0: 1, 1: 1, 2: 50}


def test_half_fetched_redeliveries_neither_deadlock_nor_all_overdraw():
    rig = Rig(12, buffer_max_bytes=BUFFER, batch_records=2)
    # Each batch is two records, the second of which lies in a large Kafka batch.
    for number in range(12):
        rig.machine.conversation_lost("it is away", None, rig.now)
        rig.produce(number)
        rig.produce(number, 30, size=400)
        rig.machine.conversation_started(rig.now)
        rig.settle()
        assert rig.offsets(number) == [0, 1]
        while rig.flights:
            rig.fail(next(iter(rig.flights)))
    rig.machine.conversation_lost("it is away", None, rig.now)
    rig.wait(30)
    assert rig.snapshot().buffered_bytes <= BUFFER // 2 + 2 * 13_000
    rig.machine.conversation_started(rig.now)
    finish(rig)


def test_stalled_partitions_do_not_use_up_the_buffer():
    rig = Rig(20, buffer_max_bytes=BUFFER)
    for number in range(19):
        rig.produce(number, 8, size=1000, batches=3)
        rig.wait_for_batch(number)
        rig.fail(number)
    assert (len(rig.stalled()), rig.snapshot().buffered_bytes) == (19, 0)


def emits_of(nbytes):
    return {"out": Columns.from_rows(numbered(0, size=nbytes))}


def outcomes(rig):
    return Counter(event.outcome for event in rig.events if isinstance(event, BatchEnded))


def test_one_batch_goes_over_the_budget_and_the_next_answer_waits_for_its_write():
    rig = Rig(3, buffer_max_bytes=BUFFER)
    rig.confirms_writes = False
    for number in range(3):
        rig.produce(number)
    rig.acknowledge(0, emits_of(BUFFER))
    assert rig.machine.emitted(rig.flights[1].batch_id, BUFFER, rig.now) is Room.WAIT
    rig.acknowledge(2)
    rig.confirm(0)
    rig.acknowledge(1, emits_of(BUFFER))
    assert outcomes(rig) == {Outcome.ACKNOWLEDGED: 3}


def test_answers_that_come_interleaved_are_deferred_once_and_all_get_through():
    rig = Rig(24, buffer_max_bytes=BUFFER)
    for number in range(24):
        rig.produce(number)
    while rig.flights:
        for nbytes in range(0, BUFFER, 1000):
            for send in rig.flights.values():
                rig.machine.emitted(send.batch_id, nbytes, rig.now)
                assert rig.snapshot().buffered_bytes <= BUFFER // 2 + BUFFER + 24 * 200
        for number in list(rig.flights):
            rig.acknowledge(number, emits_of(BUFFER - 1000))
    rig.wait(1)
    assert rig.committed == dict.fromkeys(range(24), 1)
    assert outcomes(rig) == {Outcome.ACKNOWLEDGED: 24, Outcome.DEFERRED: 23}


def test_refused_emits_stop_only_the_batches_that_no_longer_fit():
    rig = Rig(4, buffer_max_bytes=BUFFER)
    rig.confirms_writes = False
    large = emits_of(BUFFER * 3 // 8)
    for number in range(3):
        rig.produce(number)
    for number in (0, 1):
        rig.acknowledge(number, large)
        rig.refuse(number)
    rig.acknowledge(2, large)
    rig.produce(3)
    rig.acknowledge(3)
    rig.confirm(3)
    rig.wait(7)
    assert (rig.flights, rig.committed[3]) == ({}, 1)
    assert rig.lane(2).stall.failure.reason is Reason.BUFFER_FULL
    assert rig.snapshot().buffered_bytes < BUFFER
    rig.confirm(0)
    assert rig.wait_for_batch(2) <= 1
    rig.acknowledge(2, large)
    assert outcomes(rig) == {Outcome.ACKNOWLEDGED: 4, Outcome.DEFERRED: 1}


def test_emits_that_are_held_up_leave_room_for_a_healthy_partition():
    rig = Rig(30, buffer_max_bytes=100 * BUFFER)
    rig.confirms_writes = False
    for number in range(29):
        rig.produce(number, 100, size=1000, batches=3)
    for _ in range(100):
        for number in list(rig.flights):
            rig.acknowledge(number)
        rig.wait(1)
    rig.produce(29)
    assert (len(rig.stalled()), list(rig.flights)) == (29, [29])
    assert Outcome.DEFERRED not in outcomes(rig)


def test_small_batches_do_not_overtake_a_deferred_one_for_ever():
    rig = Rig(4, buffer_max_bytes=BUFFER)
    rig.confirms_writes = False
    rig.produce(0)
    rig.produce(1)
    rig.acknowledge(0, emits_of(BUFFER))
    rig.refuse(0)
    rig.confirms_writes = True
    for number in (2, 3):
        rig.produce(number, size=3000, batches=50)
    large = emits_of(BUFFER * 9 // 20)
    rig.acknowledge(1, large)
    assert outcomes(rig)[Outcome.DEFERRED] == 1
    for number in (2, 3, 2, 3):
        if 1 not in rig.flights and number in rig.flights:
            rig.acknowledge(number)
    rig.acknowledge(1, large)
    assert rig.lane(1).confirmed == 1


def test_an_answer_does_not_wait_while_an_older_batch_is_about_to_be_taken_for_hung():
    rig = Rig(3, buffer_max_bytes=BUFFER, batch_timeout=6)
    rig.confirms_writes = False
    rig.produce(0)
    rig.wait(3)
    rig.produce(1)
    rig.produce(2)
    rig.acknowledge(1, emits_of(BUFFER))
    assert rig.machine.emitted(rig.flights[2].batch_id, BUFFER, rig.now) is Room.WAIT
    rig.wait(1.5)
    assert rig.machine.emitted(rig.flights[2].batch_id, BUFFER, rig.now) is Room.DROP


def test_the_emits_of_a_revoked_partition_s_batch_are_let_go():
    rig = Rig()
    rig.produce(0)
    rig.rebalance()
    assert DropAnswer(rig.flights[0].batch_id) in rig.events


def test_a_plain_record_waits_neither_for_a_large_decompressed_batch_nor_for_expected_emits():
    rig = Rig(2, buffer_max_bytes=BUFFER, batch_records=1)
    rig.produce(0, 50, size=1000, codec="zstd")
    rig.acknowledge(0, emits_of(BUFFER))
    rig.produce(1)
    assert set(rig.flights) == {0, 1}
