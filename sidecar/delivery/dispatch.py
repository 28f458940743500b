"""Starts the batches that are ready, for as long as the budget has room for them."""

from collections.abc import Iterator

from sidecar.delivery import events
from sidecar.delivery.assignment import Assignment
from sidecar.delivery.batching import add_state, cut_batch
from sidecar.delivery.budget import Budget
from sidecar.delivery.commands import Send
from sidecar.delivery.lane import Lane
from sidecar.delivery.lane_states import State
from sidecar.delivery.presence import Presence
from sidecar.delivery.scheduler import Scheduler
from sidecar.delivery.timers import TimerLane
from sidecar.delivery.types import CHANGELOG, Entries, Failure, Span
from sidecar.records import Columns


def start_batches(
    assignment: Assignment, budget: Budget, scheduler: Scheduler, streamlet: Presence, now: float
) -> Iterator[Send | events.Event]:
    while budget.may_send and (lane := scheduler.choose(budget, now)):
        if isinstance(lane, TimerLane):
            yield from _start_timers(lane, budget, scheduler, streamlet, now)
        else:
            yield from _start_batch(lane, budget, scheduler, streamlet, now)
        scheduler.withdraw(lane)
        budget.recount(lane, now)
        # With a batch and a fetch both under way, there is nothing more to decide.
        if lane.stall or not (lane.flight and budget.has_asked(lane)):
            assignment.touch(lane.partition)


def _start_batch(
    lane: Lane, budget: Budget, scheduler: Scheduler, streamlet: Presence, now: float
) -> Iterator[Send | events.Event]:
    repaired, held = lane.queue.repaired_header_keys, lane.queue.held_bytes
    span, cut = cut_batch(lane, budget.batch_bytes(lane), may_open=budget.may_open)
    if count := lane.queue.repaired_header_keys - repaired:
        yield events.HeaderKeysRepaired(lane.partition.inlet, count)
    if lane.queue.held_bytes > held:
        # A record that turned out too large for this batch is now held twice.
        budget.drop_if_overdrawn(lane)
    if isinstance(cut, Failure):
        lane.fail(span, cut, now)
    elif isinstance(cut, events.RecordSkipped):
        if lane.skips.note_skipped(cut.offset):
            yield cut
        lane.pass_span(span, {}, now)
    elif span.count == 0:
        lane.pass_span(span, {}, now)
    else:
        yield from _send(lane, span, cut, "", budget, scheduler, streamlet, now)


def _start_timers(
    lane: TimerLane, budget: Budget, scheduler: Scheduler, streamlet: Presence, now: float
) -> Iterator[Send]:
    assert lane.task and lane.task.state
    state = lane.task.state
    if lane.redelivery is None and state.due_in() > 0:
        # A record has moved the timer while the lane waited for its turn.
        return
    span, timer, records = lane.cut(state, budget.batch_bytes(lane))
    if timer:
        yield from _send(lane, span, records, timer, budget, scheduler, streamlet, now)
    elif records:
        state.stage(records)
        lane.pass_span(span, {CHANGELOG: records}, now)
    else:
        lane.pass_span(span, {}, now)


def _send(
    lane: Lane,
    span: Span,
    records: Columns,
    timer: str,
    budget: Budget,
    scheduler: Scheduler,
    streamlet: Presence,
    now: float,
) -> Iterator[Send]:
    entries: Entries = ()
    if lane.task and lane.task.state:
        span, records, entries = add_state(lane, lane.task.state, span, records, budget)
        if not records:
            return
    nbytes = records.nbytes + sum([each.payload_bytes for _, each in entries])
    flight = scheduler.start(lane, span, records, nbytes, streamlet.is_by_record, now)
    is_redelivery = lane.state is not State.READY
    left_over = 0
    if span.first < lane.left_over_end and not is_redelivery:
        left_over = records.count_before(lane.left_over_end)
    yield Send(flight.id, lane.partition, records, is_redelivery, left_over, entries, timer)
    lane.send(flight, left_over)
    budget.batch_sent(lane, flight, now)
    streamlet.batch_sent()
