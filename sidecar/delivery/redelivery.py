"""What happens to a batch that was not acknowledged: it is fetched and delivered again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sidecar.delivery.lane import Blame, Flight, Lane, Redelivery, Span
from sidecar.delivery.policy import FIRST_BACKOFF, Policy
from sidecar.delivery.types import Failure, Reason


def redeliver(lane: Lane, span: Span, now: float) -> Redelivery:
    """Go back to the start of a batch. This is the only way out for one without an ack."""
    lane.flight = None
    lane.rewind(span.start)
    if lane.redelivery is None:
        lane.redelivery = Redelivery(span, span.count, now)
    elif not lane.redelivery.span.count:
        # The earlier trouble came before there was a batch.
        lane.redelivery.span, lane.redelivery.max_records = span, span.count
    return lane.redelivery


def fail(lane: Lane, span: Span, failure: Failure, now: float, blame: Blame = Blame.NONE) -> None:
    again = redeliver(lane, span, now)
    # Trouble in fetching it again does not change which batch is owed.
    if span.count:
        again.span, again.max_records = span, span.count
    again.failure, again.blame = failure, blame
    again.attempts += 1
    again.delay = lane.policy.backoff(again.attempts)
    narrow_after = lane.policy.narrow_after
    if narrow_after is not None and again.attempts >= narrow_after and span.count > 1:
        # Each split is progress, so it does not wait, beyond a turn for the other partitions.
        again.max_records = (span.count + 1) // 2
        again.delay = FIRST_BACKOFF if again.ended_a_conversation else 0.0
    again.not_before = now + again.delay


def pass_span(lane: Lane, span: Span) -> None:
    """Take an acknowledged span out of what is still to be delivered again."""
    again = lane.redelivery
    if again is None:
        return
    if span.end > again.span.last or span.end >= again.span.end:
        lane.redelivery = None
    else:
        count = max(again.span.count - span.count, 1)
        again.span = replace(again.span, start=span.end, first=span.end, count=count)


def cut_to_log(lane: Lane, end_offset: int) -> None:
    """What a truncation took cannot be delivered again, and must not be waited for."""
    again = lane.redelivery
    if again is None or not again.span.count or again.span.end <= end_offset:
        return
    if again.span.first >= end_offset:
        lane.redelivery = None
    else:
        again.span = replace(again.span, end=end_offset, last=min(again.span.last, end_offset - 1))


def find_culprits(
    flights: Sequence[Flight], named: int | None, policy: Policy, now: float
) -> dict[int, Blame]:
    """Which batches broke the conversation, by the best evidence there is. Empty, if unknown."""
    if any(flight.id == named for flight in flights):
        return {flight.id: Blame.CULPRIT for flight in flights if flight.id == named}
    if hung := {flight.id: Blame.HUNG for flight in flights if is_hung(flight, policy, now)}:
        return hung
    # If two that went alone are both out, the older has had all its time and broken nothing.
    alone = [flight for flight in flights if flight.went_alone or len(flights) == 1]
    return {alone[-1].id: Blame.CULPRIT} if alone else {}


def interrupt(
    lane: Lane, flight: Flight, culprits: Mapping[int, Blame], failure: Failure, now: float
) -> None:
    if flight.id in culprits:
        fail(lane, flight.span, failure, now, culprits[flight.id])
        return
    again = redeliver(lane, flight.span, now)
    if not again.ended_a_conversation:
        again.blame = Blame.NONE if culprits else Blame.SUSPECT


def is_hung(flight: Flight, policy: Policy, now: float) -> bool:
    return policy.batch_timeout is not None and now - flight.sent_at >= policy.batch_timeout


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
