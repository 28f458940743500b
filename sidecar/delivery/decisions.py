"""What each lane does next, given what the machine has been told."""

from math import inf

from sidecar.delivery import events, stalls
from sidecar.delivery.assignment import Assignment
from sidecar.delivery.budget import Budget
from sidecar.delivery.commands import CancelWrite, Command, Drain, DropAnswer, Restore, Write
from sidecar.delivery.commits import Commits
from sidecar.delivery.dispatch import start_batches
from sidecar.delivery.lane import Lane
from sidecar.delivery.lane_states import Ownership, State
from sidecar.delivery.policy import GRACE, Policy
from sidecar.delivery.presence import Presence
from sidecar.delivery.scheduler import Scheduler
from sidecar.delivery.skips import SkipPoll
from sidecar.delivery.task import Task
from sidecar.delivery.timers import TimerLane
from sidecar.delivery.transaction import Transaction
from sidecar.delivery.types import TIMERS, Failure, Span

# How often every lane is looked over for waits that have become stalls.
_REVIEW_INTERVAL = 1.0
# One being written, and one behind it.
_MAX_OUTPUTS = 2


class Decisions:
    def __init__(
        self,
        policy: Policy,
        assignment: Assignment,
        budget: Budget,
        scheduler: Scheduler,
        streamlet: Presence,
    ) -> None:
        self._policy = policy
        self._assignment = assignment
        self._budget = budget
        self._scheduler = scheduler
        self._streamlet = streamlet
        # What the next step will give. Events add to it too.
        self.out: list[Command | events.Event] = []
        self.commits: Commits | Transaction = Commits(policy)
        if policy.is_exactly_once:
            self.commits = Transaction(policy, assignment, budget, self.out)
        self.skip_polls = {x: SkipPoll(x) for x in policy.batch_limits if x != TIMERS}
        self.is_stopping = False
        self.wake_at = self._review_at = self._lanes_due_at = 0.0
        # Timers that come due before the next review. Each wakes its own lane alone.
        self._due_at: dict[Lane, float] = {}
        self._timers_due_at = inf

    def step(self, now: float) -> list[Command | events.Event]:
        if now >= self._lanes_due_at:
            self._review(now)
        if now >= self._timers_due_at:
            self._wake_timers(now)
        changed = self._assignment.take_changed()
        while True:
            for lane in changed:
                self._advance_output(lane, now)
                if self.is_stopping or lane.ownership is Ownership.DRAINING:
                    self._advance_ownership(lane, now)
                self._advance_input(lane, now)
            self.out += start_batches(
                self._assignment, self._budget, self._scheduler, self._streamlet, now
            )
            if not (changed := self._assignment.take_changed()):
                break
        self.out += self._budget.lend(now)
        commands, due_at = self.commits.start(now)
        self.wake_at = min(self._lanes_due_at, self._timers_due_at, due_at)
        out = [*self.out, *commands]
        self.out.clear()
        return out

    def _review(self, now: float) -> None:
        if now >= self._review_at:
            self._review_at = now + _REVIEW_INTERVAL
            found = [
                (key, lane.stall) for key, lane in self._assignment.lanes.items() if lane.stall
            ]
            self.out += filter(None, (x.start(found, now) for x in self.skip_polls.values()))
        self._lanes_due_at = self._review_at
        self._budget.release_slow_fetches(now)
        self._assignment.touch_all()

    def confirm_written(self, lane: Lane, now: float) -> None:
        if lane.confirm_written(now):
            self.commits.add(lane)

    def _advance_output(self, lane: Lane, now: float) -> None:
        if lane.outputs:
            self.confirm_written(lane, now)
        if not lane.outputs:
            if lane.loss is not None and not (lane.queue or lane.flight):
                self._meet_loss(lane, lane.loss, now)
        elif (output := lane.outputs[0]).is_invalid and lane.skips.any_in(output.span):
            self.cancel_work(lane)
            lane.drop_refused_emits(now)
        elif (
            not output.is_writing
            and self._is_time(output.not_before, now)
            and self.commits.may_write(lane, now)
        ):
            output.start_write(now)
            self.out.append(Write(lane.partition, output.emits))

    def _meet_loss(self, lane: Lane, loss: Failure, now: float) -> None:
        offset, resume_at = lane.queue.position, loss.resume_offset
        if self._policy.continue_on_data_loss and resume_at is not None:
            self.out.append(events.LossPassed(lane.partition, offset, resume_at))
            lane.pass_loss(resume_at, now)
            self.commits.add(lane)
        else:
            lane.fail(Span.at(offset), loss, now)

    def start_drain(self, lane: Lane, now: float) -> None:
        if lane.ownership is Ownership.OWNED:
            lane.start_drain(now)
            self.out.append(Drain(lane.partition, self._policy.drain_time))

    def _advance_ownership(self, lane: Lane, now: float) -> None:
        if self.is_stopping:
            self.start_drain(lane, now)
        if lane.ownership is not Ownership.DRAINING:
            return
        if not lane.has_work_to_finish(now):
            lane.finish_drain()
        elif self._is_time(lane.drain_deadline, now):
            lane.finish_drain()
            if (event := events.DrainTimedOut(lane.partition.inlet)) not in self.out:
                self.out.append(event)

    def _advance_input(self, lane: Lane, now: float) -> None:
        budget, slot = self._budget, self._scheduler.slot(lane.partition)
        if (again := lane.redelivery) is not None:
            lane.drop_truncated()
            if lane.state is State.BACKING_OFF and self._is_time(again.not_before, now):
                lane.end_backoff(now)

        is_shut_out = budget.is_shut_out(lane)
        waits_for = self._streamlet.failure or (stalls.NO_ROOM if is_shut_out else None)
        is_held = False
        if lane.task is not None:
            is_held, cause = self._advance_task(lane, lane.task, now)
            waits_for = cause or waits_for
        if event := stalls.review(lane, slot, waits_for, self.commits.delay, now):
            self.out.append(event)

        is_held = is_held or (is_shut_out and lane.stall is not None)
        may_read = lane.has_use_for_records(slot, now) and not is_held
        if not may_read and lane.queue and (lane.stall or budget.is_crowded):
            lane.rewind(lane.queue.position)
        budget.recount(lane, now)
        if not (may_read and lane.can_fetch):
            budget.withdraw(lane)
        elif fetch := budget.ask(lane, now):
            self.out.append(fetch)

        is_free = waits_for is None and slot is None and len(lane.outputs) < _MAX_OUTPUTS
        if may_read and is_free and lane.has_input and not lane.is_refetching:
            self._scheduler.offer(lane)
        else:
            self._scheduler.withdraw(lane)

    def _advance_task(self, lane: Lane, task: Task, now: float) -> tuple[bool, Failure | None]:
        """Whether the task holds the lane up and, if that is a stall, why."""
        if not self.is_stopping and task.start_restore():
            self.out.append(Restore(task.number))
        if isinstance(lane, TimerLane) and task.state:
            due_at = now + task.state.due_in()
            lane.see_due(due_at <= now)
            if now < due_at < self._review_at:
                self._due_at[lane] = due_at
                self._timers_due_at = min(self._timers_due_at, due_at)
        if not task.is_running:
            return True, task.failure
        # Behind a lane that is merely slow, it keeps its records and its place in the line.
        for other in task.lanes:
            if other is not lane and other.stall and self._is_late(other, now):
                return True, stalls.behind(other.partition.inlet, other.stall)
        return False, None

    def _is_late(self, lane: Lane, now: float) -> bool:
        if lane.outputs and lane.outputs[0].is_late(now):
            return True
        slot = self._scheduler.slot(lane.partition)
        return slot is not None and now - slot.sent_at >= GRACE

    def _wake_timers(self, now: float) -> None:
        for lane in [lane for lane, at in self._due_at.items() if at <= now]:
            del self._due_at[lane]
            self._assignment.touch(lane.partition)
        self._timers_due_at = min(self._due_at.values(), default=inf)

    def cancel_work(self, lane: Lane) -> None:
        if lane.outputs and lane.outputs[0].is_writing:
            self.out.append(CancelWrite(lane.partition))
        if lane.flight is not None:
            self.out.append(DropAnswer(lane.flight.id))

    def _is_time(self, when: float, now: float) -> bool:
        """Whether `when` has come. If it has not, arrange to be woken then."""
        if when > now:
            self._lanes_due_at = min(self._lanes_due_at, when)
        return when <= now
