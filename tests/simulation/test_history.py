"""Each of the checker's rules fires on a small history, and keeps quiet on its lawful twin."""

import pytest

from tests.support.history import Commit, Delivery, Fault, History, Output, Rule, Skip, check


def batch(name, offsets, started, ended, acknowledged=True, conversation="first"):
    return Delivery(name, conversation, "in-0", offsets, started, ended, acknowledged)


def emit(offset, delivery, at, key=b"k", index=0):
    return Output("out", key, "in-0", offset, delivery, at, index)


def commit(offset, at):
    return Commit("in-0", offset, at)


def broken(history):
    return {violation.rule for violation in check(history)}


@pytest.fixture
def history():
    """Two batches, around a gap in the offsets."""
    return History(
        inputs={"in-0": [0, 1, 5]},
        deliveries=[batch("a", [0, 1], 1, 2), batch("b", [5], 3, 4)],
        outputs=[emit(0, "a", 3), emit(1, "a", 3), emit(5, "b", 5)],
        commits=[commit(0, 0), commit(5, 4), commit(6, 6)],
    )


def test_a_lawful_run_passes(history):
    assert check(history) == []


def test_a_missing_emit_is_a_lost_record(history):
    del history.outputs[1]
    assert broken(history) == {Rule.LOST, Rule.COMMIT_BEFORE_WRITE}
    history.emit_count = lambda source, offset: 0 if offset == 1 else 1
    assert broken(history) == set()


def test_every_emit_of_a_record_counts(history):
    history.emit_count = lambda source, offset: 2 if offset == 5 else 1
    assert Rule.LOST in broken(history)
    history.outputs.append(emit(5, "b", 5, index=1))
    assert broken(history) == set()


def test_a_skipped_record_is_lost_unless_waived(history):
    del history.deliveries[1], history.outputs[2]
    assert broken(history) == {Rule.LOST, Rule.COMMIT_BEFORE_ACK}
    history.waived = {("in-0", 5)}
    assert broken(history) == set()


@pytest.mark.parametrize(
    ("at", "rule"), [(1.5, Rule.COMMIT_BEFORE_ACK), (2.5, Rule.COMMIT_BEFORE_WRITE)]
)
def test_an_early_commit(history, at, rule):
    history.commits[1] = commit(5, at)
    assert broken(history) == {rule}
    history.clock_error = 1.5
    assert broken(history) == set()


def test_a_commit_that_goes_backwards(history):
    history.commits.append(commit(5, 7))
    assert broken(history) == {Rule.COMMIT_BACKWARDS}


@pytest.mark.parametrize("ended", [0.5, None])
def test_an_emit_of_a_failed_or_unanswered_batch(history, ended):
    history.deliveries.append(batch("x", [0, 1], 0, ended, False, conversation="earlier"))
    assert broken(history) == set()
    history.outputs.insert(0, emit(0, "x", 0.7))
    assert broken(history) == {Rule.FAILED_EMIT}


def test_an_emit_written_before_its_acknowledgement(history):
    history.outputs[0] = emit(0, "a", 1.5)
    assert broken(history) == {Rule.FAILED_EMIT}


def test_order_is_by_key(history):
    history.outputs[1:] = [emit(5, "b", 4), emit(1, "a", 4)]
    assert broken(history) == {Rule.REORDERED}
    for key in (b"other", None):
        history.outputs[2] = emit(1, "a", 4, key)
        assert broken(history) == set()


def test_a_repeat_may_come_late_but_not_shuffled(history):
    history.faults.append(Fault("freeze", 2, 8))
    history.deliveries.append(batch("again", [0, 1], 7, 8, conversation="second"))
    history.outputs += [emit(0, "again", 9), emit(1, "again", 9)]
    assert broken(history) == set()
    history.outputs[3:] = reversed(history.outputs[3:])
    assert broken(history) == {Rule.REORDERED}


def test_two_batches_in_flight_within_a_conversation(history):
    history.deliveries[1].started = 1.5
    assert broken(history) == {Rule.TWO_IN_FLIGHT}
    history.deliveries[1].conversation = "second"
    assert broken(history) == set()


def test_a_batch_with_an_aborted_record(history):
    history.deliveries[1].offsets = [4, 5]
    assert broken(history) == {Rule.NOT_A_RUN}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault("crash", 5, 6), set()),
        (Fault("crash before the first delivery", 0, 2), {Rule.REPEAT}),
        (Fault("crash after the second", 8, 9), {Rule.REPEAT}),
        (Fault("clean stop", 5, 6, may_repeat=False), {Rule.REPEAT}),
        (Fault("elsewhere", 5, 6, sources={"in-1"}), {Rule.REPEAT}),
    ],
)
def test_a_repeat_needs_a_fault_between_the_two_deliveries(history, fault, expected):
    history.deliveries.append(batch("again", [5], 7, 8))
    history.faults.append(fault)
    assert broken(history) == expected


def test_no_fault_excuses_writing_an_answer_twice(history):
    history.outputs.append(emit(5, "b", 5.5))
    history.faults.append(Fault("broker down", 0))
    assert broken(history) == {Rule.REPEAT}


def test_a_partition_may_pause_only_for_its_own_faults(history):
    history.commits[2] = commit(6, 100)
    history.faults = [Fault("poison", 10, 90, sources={"in-1"})]
    assert broken(history) == {Rule.STOPPED}
    history.faults = [Fault("outage", 10, 20), Fault("outage", 60, 90)]
    assert broken(history) == {Rule.STOPPED}
    history.faults.append(Fault("poison", 30, 50, sources={"in-0"}))
    assert broken(history) == set()


def test_a_partition_with_nothing_to_read_has_not_stopped(history):
    history.commits[2] = commit(6, 100)
    history.arrivals = {"in-0": [0, 0, 99]}
    assert broken(history) == set()


def test_a_partition_that_never_finishes(history):
    del history.commits[2]
    assert broken(history) == {Rule.STOPPED}


def test_a_skip_excuses_its_own_record_and_only_from_its_request(history):
    history.deliveries[0].offsets = [0]
    del history.outputs[1]
    history.skips["in-0", 1] = Skip(requested=3, accepted=3.5)
    assert broken(history) == set()
    history.skips["in-0", 1] = Skip(requested=4.5, accepted=4.5)
    assert broken(history) == {Rule.COMMIT_BEFORE_ACK}
    history.skips = {("in-0", 5): Skip(requested=3.5, accepted=3.5)}
    assert Rule.LOST in broken(history)


def test_a_record_is_not_delivered_once_its_skip_is_accepted(history):
    history.skips["in-0", 5] = Skip(requested=1, accepted=2)
    assert broken(history) == {Rule.NOT_SKIPPED}


@pytest.fixture
def exact(history):
    """The same, each batch in a transaction of one producer."""
    history.is_exactly_once = True
    history.outputs = [each._replace(producer="p") for each in history.outputs]
    history.commits[1:] = [each._replace(producer="p") for each in history.commits[1:]]
    assert check(history) == []
    return history


def test_no_fault_excuses_a_duplicate_with_exactly_once(exact):
    exact.faults.append(Fault("crash", 0))
    exact.deliveries.append(batch("again", [5], 4.5, 4.6))
    exact.outputs.append(emit(5, "again", 5)._replace(producer="p"))
    assert broken(exact) == {Rule.DUPLICATE}
    exact.is_exactly_once = False
    assert broken(exact) == set()


def test_an_emit_whose_offset_was_aborted_is_an_aborted_read(exact):
    exact.aborted_commits.append(exact.commits[2])
    assert broken(exact) == set()
    exact.commits[2] = commit(6, 6)
    assert broken(exact) == {Rule.ABORTED_READ}


def test_an_emit_that_was_committed_without_its_offset_is_torn(exact):
    exact.commits[2] = commit(6, 6)
    assert broken(exact) == {Rule.TORN}


def test_a_transaction_without_its_emits_is_a_lost_write_and_with_only_some_is_torn_too(exact):
    del exact.outputs[2]
    assert broken(exact) == {Rule.LOST_WRITE, Rule.LOST, Rule.COMMIT_BEFORE_WRITE}
    del exact.outputs[1]
    assert Rule.TORN in broken(exact)
