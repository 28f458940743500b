"""Finding the batch that breaks the conversation, at the least cost to the others."""

from tests.support.rig import Rig


def busy(partitions, **policy):
    rig = Rig(partitions, batch_records=1, **policy)
    for number in range(partitions):
        rig.produce(number, 200)
    return rig


def run(rig, seconds, takes, poisoned):
    """Partition n's batches take `takes[n]` seconds, and then a poisoned one crashes."""
    until = rig.now + seconds
    while rig.now < until:
        rig.wait(0.25)
        for number in list(rig.flights):
            slot = rig.lane(number).flight
            if slot is not None and rig.now - slot.sent_at >= takes[number]:
                rig.crash() if number in poisoned else rig.acknowledge(number)


def test_suspects_go_alone_and_only_the_culprit_backs_off():
    rig = busy(3)
    rig.crash()
    assert rig.stalled() == set()
    while list(rig.flights) != [1]:
        assert len(rig.flights) == 1 or rig.lane(1).flight is None
        rig.acknowledge(next(iter(rig.flights)))
    rig.crash()
    run(rig, 0.25, {0: 0, 2: 0}, ())
    assert (rig.stalled(), set(rig.flights)) == ({1}, {0, 2})


def test_a_culprit_waits_for_the_others_to_finish():
    rig = busy(2, max_backoff=1)
    run(rig, 60, {0: 0, 1: 8}, poisoned={0})
    assert (rig.stalled(), rig.committed[0]) == ({0}, 0)
    assert rig.committed[1] >= 5


def test_a_record_that_is_slow_to_crash_is_still_found():
    rig = busy(3)
    run(rig, 60, {0: 25, 1: 1, 2: 1}, poisoned={0})
    assert rig.stalled() == {0}


def test_a_batch_that_was_blamed_by_chance_gets_through():
    rig = Rig(2, max_backoff=1)
    for number in (0, 1):
        rig.produce(number)
        rig.crash()
    run(rig, 20, {0: 1, 1: 0}, poisoned={1})
    assert (rig.committed, rig.stalled()) == ({0: 1, 1: 0}, {1})


def test_a_suspect_that_hangs_holds_the_others_for_the_drain_time_at_most():
    rig = busy(2)
    rig.crash()
    (hung,) = rig.flights
    assert 20 <= rig.wait_for_batch(1 - hung) <= 21


def test_a_hung_batch_takes_the_blame_for_the_restart_and_holds_nobody():
    rig = busy(2, batch_timeout=10)
    rig.wait(9)
    rig.acknowledge(1)
    rig.wait(1)
    rig.crash()
    rig.wait(1)
    assert (rig.stalled(), set(rig.flights)) == ({0}, {0, 1})


def test_each_of_three_records_that_crash_the_streamlet_keeps_being_retried():
    rig, tries = Rig(3), []
    for number in range(3):
        rig.produce(number)
    while rig.now < 600:
        tries += rig.flights if rig.now > 300 else ()
        rig.crash() if rig.flights else rig.wait(0.25)
    assert min(map(tries.count, range(3))) >= 5
