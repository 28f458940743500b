"""When a stall begins, what it is put down to, how old it is, and when it is over."""

from dataclasses import replace

from sidecar.delivery.batch import Flight
from sidecar.delivery.events import Event, StallBegan, StallChanged, StallCleared, StallLasted
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import GRACE
from sidecar.delivery.types import TIMERS, Failure, Reason, Span, Stall

NO_ROOM = Failure(
    Reason.BUFFER_FULL,
    "the batches and emits of other partitions, which are held up, leave no room in "
    "FLOW_BUFFER_MAX_BYTES. Clear their stalls, or raise it",
)
_UNANSWERED = Failure(Reason.BATCH_UNANSWERED, "the streamlet has not answered this batch")
_SLOW_COMMIT = Failure(Reason.BROKER_SLOW, "the commit has no answer yet")
_SLOW_WRITE = Failure(Reason.BROKER_SLOW, "the write has no answer yet")


def review(
    lane: Lane, slot: Flight | None, waits_for: Failure | None, delay: Failure | None, now: float
) -> Event | None:
    """Bring the lane's stall up to date.

    `slot` is the partition's batch with the streamlet, from this assignment or an earlier one.
    `waits_for` is why it could not send one: there is no streamlet, or no room. `delay` is what
    holds up the transaction, if there is one.
    """
    lane.note_waiting(waits_for is not None, now)
    found = _find(lane, slot, waits_for, delay, now)
    return _update(lane, found, now) if found or lane.stall else None


def _find(
    lane: Lane, slot: Flight | None, waits_for: Failure | None, delay: Failure | None, now: float
) -> Stall | None:
    """The failure nearest to the committed offset."""
    at, again = lane.committed, lane.redelivery
    if lane.uncommitted_since is not None and lane.is_commit_late(now):
        failure = lane.commit_failure or delay or _SLOW_COMMIT
        return Stall(at, lane.uncommitted_since, failure, Span.at(at))
    if lane.outputs and (output := lane.outputs[0]).is_late(now):
        failure = output.failure or delay or _SLOW_WRITE
        retry = output.not_before if output.refusals and not output.is_writing else None
        return Stall(at, output.since, failure, output.span, output.refusals, retry)
    # One that passed a limit is shown as that failure, unless a rebalance has left it behind.
    is_explained = slot and slot.overflowed and again and again.failure
    if slot and now - slot.sent_at >= lane.policy.unanswered_after and not is_explained:
        return Stall(at, slot.sent_at, _UNANSWERED, slot.span, again.attempts if again else 0)
    if lane.fetch_failure and not lane.queue:
        failure, since = lane.fetch_failure
        if now - since >= GRACE:
            return Stall(at, since, failure, Span.at(lane.queue.position))
    if again is not None and again.failure is not None:
        retry = None if slot or waits_for else again.not_before
        return Stall(at, again.since, again.failure, again.span, again.attempts, retry)
    if waits_for and lane.waiting_since is not None and now - lane.waiting_since >= GRACE:
        span = again.span if again else Span.at(lane.queue.position)
        return Stall(at, lane.waiting_since, waits_for, span)
    return None


def _update(lane: Lane, found: Stall | None, now: float) -> Event | None:
    """A stall's age runs for as long as the commit stays put."""
    earlier, partition = lane.stall, lane.partition
    if earlier is None:
        if found is None:
            return None
        lane.note_stall(stall := replace(found, since=max(found.since, lane.moved_at)))
        return StallBegan(partition, stall)

    has_moved = lane.committed != earlier.committed
    if found is None:
        # One cause can give way to another, so only progress or an empty backlog ends a stall.
        if not has_moved and lane.lag != 0:
            return None
        lane.note_stall(None)
        return StallCleared(partition, now - earlier.since)

    since = now if has_moved else earlier.since
    is_long = now - since >= lane.policy.stall_warning_after
    lane.note_stall(stall := replace(found, since=since, is_warned_of=is_long))
    if is_long and not earlier.is_warned_of:
        return StallLasted(partition, stall, now - since)
    if (earlier.failure.reason, earlier.offset) != (stall.failure.reason, stall.offset):
        return StallChanged(partition, stall)
    return None


def behind(inlet: str, stall: Stall) -> Failure:
    """For a lane that waits for another of its task."""
    whose = "its timers" if inlet == TIMERS else f"the inlet {inlet}"
    message = f"it shares state with {whose}, which must finish first: {stall.failure.message}"
    return Failure(stall.failure.reason, message)


def describe_loss(offset: int, resume_at: int, is_truncated: bool) -> Failure:
    if is_truncated:
        what = (
            f"the log was truncated to offset {resume_at} after it had been read up to {offset}, "
            "as by an unclean leader election. What it holds from there is new"
        )
    elif resume_at > offset:
        what = f"offsets {offset} to {resume_at - 1} were deleted before they were processed"
    else:
        what = f"offset {offset} is past the end of the log, which was truncated or replaced"
    way_out = (
        f"To go on from offset {resume_at}, set FLOW_ON_DATA_LOSS=continue, "
        "or stop the group and move it with `flow reset`"
    )
    reason = Reason.LOG_TRUNCATED if is_truncated else Reason.OFFSET_OUT_OF_RANGE
    return Failure(reason, f"{what}. {way_out}", offset, resume_offset=resume_at)
