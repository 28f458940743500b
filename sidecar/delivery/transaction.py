"""Exactly once: which writes go into the one open transaction, and when it commits or aborts.

    IDLE -> OPEN -> CLOSING -> COMMITTING -> IDLE
              \\________\\___________\\______ FAILED -> ABORTING -> IDLE

Only an acknowledged batch has a write, so a slow or failed one is never in a transaction. A commit
waits for every write to end, and carries the confirmed offset of every lane that wrote.

Whatever goes wrong, the transaction is aborted, and each of its lanes goes back to the offset that
the group has. That is right even if a commit without an answer had in fact worked. A lane whose
emits were refused then writes them in transactions of its own, so that it aborts nobody else twice.

The lanes of a task commit and abort together. See `task`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from sidecar.delivery import events
from sidecar.delivery.assignment import Assignment
from sidecar.delivery.budget import Budget
from sidecar.delivery.commands import (
    AbortTransaction,
    CancelWrite,
    Command,
    CommitTransaction,
    Drain,
    DropAnswer,
)
from sidecar.delivery.commits import commit_of
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import COMMIT_INTERVAL, GRACE, Policy
from sidecar.delivery.task import Task
from sidecar.delivery.types import CHANGELOG, TIMERS, Emits, Failure, Fault, Partition, Reason, Span

_PARTITION_GONE = Failure(Reason.REBALANCING, "a partition moved before its emits were committed")
# A commit stops all writes. On a backlog, where latency is lost anyway, commits are spaced so that
# they take this share of the time, if that keeps them within the longest interval.
_COMMITTING_SHARE = 0.05
_LONGEST_INTERVAL = 1.0
# Changes stay in memory until their commit, and all else waits while they then go to the store.
_MAX_CHANGE_BYTES = 4 * 1024 * 1024


class Phase(Enum):
    IDLE = auto()
    # Writes may start.
    OPEN = auto()
    # Those that have started must end.
    CLOSING = auto()
    COMMITTING = auto()
    FAILED = auto()
    ABORTING = auto()


@dataclass(slots=True)
class _Aborts:
    """Of one lane, since it last committed."""

    since: float
    # Those that were shown as its failure.
    attempts: int = 0
    # The end of its batch whose emits were refused, and whether that was for want of a broker.
    alone_until: int = -1
    is_outage: bool = False


class Transaction:
    def __init__(
        self,
        policy: Policy,
        assignment: Assignment,
        budget: Budget,
        out: list[Command | events.Event],
    ) -> None:
        self._policy = policy
        self._assignment = assignment
        self._budget = budget
        self._out = out
        self._phase = Phase.IDLE
        self.delay: Failure | None = None
        self._failure = _PARTITION_GONE

        # The lanes that are in it. Once its commit has begun, with the offset of each.
        self._lanes: dict[Lane, int | None] = {}
        self._writing: dict[Lane, None] = {}
        self._refused: dict[Lane, Failure] = {}
        # Set if it is for this lane's write alone.
        self._alone: Lane | None = None
        # Whether it failed before it had begun.
        self._is_empty = False
        self._opened_at = self._closed_at = 0.0
        self._nbytes = self._change_bytes = 0

        self._uncommitted: dict[Lane, None] = {}
        # Those with a write for a later transaction, longest waiting first.
        self._waiting: dict[Lane, None] = {}
        self._aborts: dict[Lane, _Aborts] = {}
        self._not_before = self._backlog_not_before = 0.0
        self._max_bytes = inf

    # What the machine calls, as it does of `Commits`.

    def may_write(self, lane: Lane, now: float) -> bool:
        """If so, its oldest output is in the transaction from now on."""
        self._waiting[lane] = None
        if self._phase is Phase.IDLE:
            alone = self._next_alone(now)
            if alone is not lane and (alone or self._goes_alone(lane)):
                return False
            self._phase, self._alone = Phase.OPEN, alone
            self._opened_at, self._nbytes, self._change_bytes = now, 0, 0
        elif self._phase is not Phase.OPEN or self._goes_alone(lane):
            return False
        del self._waiting[lane]
        self._lanes[lane] = self._writing[lane] = None
        self._nbytes += lane.outputs[0].nbytes
        if changes := lane.outputs[0].emits.get(CHANGELOG):
            self._change_bytes += changes.nbytes
        if (
            self._alone
            or self._nbytes >= self._max_bytes
            or self._change_bytes >= _MAX_CHANGE_BYTES
        ):
            self._phase, self._closed_at = Phase.CLOSING, now
        return True

    def write_delayed(self, lane: Lane, failure: Failure) -> None:
        lane.outputs[0].failure = self.delay = failure

    def written(self, lane: Lane) -> None:
        del self._writing[lane]
        if CHANGELOG in lane.outputs[0].emits and lane.task and lane.task.state:
            lane.task.state.written()
        lane.outputs[0].keep_only({})

    def write_refused(self, lane: Lane, failure: Failure, unconfirmed: Emits, now: float) -> None:
        del self._writing[lane]
        lane.outputs[0].withdraw()
        self._refused[lane] = failure
        self.failed(failure)

    def add(self, lane: Lane) -> None:
        self._uncommitted[lane] = None

    def remove(self, lane: Lane) -> None:
        is_in_it = lane in self._lanes or lane.task in self._tasks
        if is_in_it and self._phase is not Phase.COMMITTING:
            self.failed(_PARTITION_GONE)
        for each in (self._lanes, self._writing, self._refused, self._uncommitted, self._aborts):
            each.pop(lane, None)
        self._waiting.pop(lane, None)
        self._touch_waiting()

    def start(self, now: float) -> tuple[list[Command], float]:
        if self._phase is Phase.FAILED:
            return self._abort(now), inf
        if self._phase is Phase.OPEN or (self._phase is Phase.IDLE and self._uncommitted):
            if now < self._not_before:
                return [], self._not_before
            if now < self._backlog_not_before and self._lanes and not self._is_awaited:
                return [], self._backlog_not_before
            self._phase, self._closed_at = Phase.CLOSING, now
        if self._phase is Phase.CLOSING and not self._writing:
            return [self._commit(now)], inf
        return [], inf

    # Events from the log.

    def delayed(self, failure: Failure | None) -> None:
        self.delay = failure

    def failed(self, failure: Failure) -> None:
        """A commit or an abort that is under way will meet the failure itself."""
        if self._phase in (Phase.IDLE, Phase.OPEN, Phase.CLOSING):
            self._is_empty = self._phase is Phase.IDLE
            self._phase, self._failure, self.delay = Phase.FAILED, failure, failure

    def commit_ended(self, failure: Failure | None, now: float) -> None:
        if failure is not None:
            self._phase, self._failure, self.delay = Phase.FAILED, failure, failure
            return
        self._touch_waiting()
        if any(lane.has_backlog for lane in self._waiting):
            longest = min(_LONGEST_INTERVAL, self._policy.transaction_timeout / 10)
            interval = (now - self._closed_at) / _COMMITTING_SHARE
            self._backlog_not_before = now + min(interval, longest)
        if self._alone in self._aborts and self._aborts[self._alone].is_outage:
            self._end_outage(now)
        for lane, offset in self._lanes.items():
            assert offset is not None
            self._committed(lane, offset, now)
        for task in self._tasks:
            if task.state:
                task.state.committed()
        self._end(None, now)

    def abort_ended(self, offsets: Mapping[Partition, int], now: float) -> None:
        """`offsets` are the group's, for every lane that is still in the transaction."""
        self._touch_waiting()
        others = [x for task in self._tasks for x in task.lanes if x not in self._lanes]
        # The group has none for timers. What became of those, the changelog will tell.
        timers = (x for task in self._tasks for x in task.lanes if x.partition.inlet == TIMERS)
        offsets = {**offsets, **{lane.partition: lane.committed for lane in timers}}
        was_committed = any(
            offsets[lane.partition] == offset != lane.committed
            for lane, offset in self._lanes.items()
        )
        for lane in self._lanes:
            self._roll_back(lane, offsets[lane.partition], now)
        for lane in others:
            self._go_back(lane, offsets[lane.partition], now)
        for task in self._tasks:
            task.drop_state()
        self._end(None if was_committed else self._failure, now)

    # Deciding.

    @property
    def _tasks(self) -> dict[Task, None]:
        """Those that have a lane in it."""
        return {x.task: None for x in self._lanes if x.task} if self._policy.has_store else {}

    def _inlet_lanes(self) -> list[Lane]:
        """Those whose offsets it commits."""
        every = dict.fromkeys([*self._lanes, *(x for task in self._tasks for x in task.lanes)])
        return [lane for lane in every if lane.partition.inlet != TIMERS]

    def _goes_alone(self, lane: Lane) -> bool:
        return lane in self._aborts and lane.committed < self._aborts[lane].alone_until

    @property
    def _is_awaited(self) -> bool:
        """Whether a lane can neither leave nor write until this transaction has ended."""
        is_leaving = (not lane.is_owned for lane in self._uncommitted)
        return any(is_leaving) or any(map(self._goes_alone, self._waiting))

    def _end_outage(self, now: float) -> None:
        """One lane has got through. The rest need not each show that by themselves."""
        for lane, aborts in self._aborts.items():
            if aborts.is_outage:
                aborts.alone_until, aborts.is_outage = -1, False
                lane.end_backoff(now)
                self._assignment.touch(lane.partition)

    def _next_alone(self, now: float) -> Lane | None:
        """These have their turn in the time between two commits of the others."""
        if not self._aborts:
            return None
        do_others_wait = self._uncommitted or not all(map(self._goes_alone, self._waiting))
        if do_others_wait and now >= self._not_before:
            return None
        # With nothing else uncommitted, a refusal takes it back to exactly the refused batch.
        ready = (x for x in self._waiting if self._goes_alone(x) and x not in self._uncommitted)
        return next(ready, None)

    def _commit(self, now: float) -> CommitTransaction:
        self._resize(now)
        self._phase, self.delay = Phase.COMMITTING, None
        self._lanes = {lane: lane.confirmed for lane in self._lanes | self._uncommitted}
        self._uncommitted = {}
        by_inlet: dict[str, list[Lane]] = {}
        for lane in self._inlet_lanes():
            by_inlet.setdefault(lane.partition.inlet, []).append(lane)
        return CommitTransaction([commit_of(*each) for each in by_inlet.items()])

    def _abort(self, now: float) -> list[Command]:
        if self._writing:
            self._resize(now)
        commands: list[Command] = []
        for lane in self._writing:
            commands.append(CancelWrite(lane.partition))
            lane.outputs[0].withdraw()
            if self._failure.reason is Reason.TRANSACTION_TIMEOUT:
                lane.shrink_batches(lane.outputs[0].span.count // 4)
                if (cause := lane.outputs[0].failure or self._failure).reason is not Reason.QUOTA:
                    self._refused[lane] = cause
        self._phase, self._writing = Phase.ABORTING, {}
        return [*commands, AbortTransaction({x.partition: x.epoch for x in self._inlet_lanes()})]

    def _resize(self, now: float) -> None:
        """Under a quota or on a slow link, a transaction must still end well within its timeout."""
        nbytes, self._nbytes = self._nbytes, 0
        seconds, aim = now - self._opened_at, self._policy.transaction_timeout / 4
        if nbytes and seconds > aim:
            self._max_bytes = nbytes * aim / seconds
        elif nbytes:
            self._max_bytes = max(self._max_bytes, nbytes * min(2, aim / max(seconds, 1e-6)))

    def _committed(self, lane: Lane, offset: int, now: float) -> None:
        has_moved = offset != lane.committed
        lane.commit_ended(offset, None, now)
        if has_moved and self._goes_alone(lane):
            self._aborts[lane].since = now
        elif has_moved:
            self._aborts.pop(lane, None)
        for each in lane.task.lanes if lane.task else (lane,):
            self._assignment.touch(each.partition)

    def _go_back(self, lane: Lane, offset: int, now: float) -> None:
        if lane.flight is not None:
            self._out += [DropAnswer(lane.flight.id), Drain(lane.partition, 0.0)]
        lane.roll_back(offset)
        self._committed(lane, offset, now)
        self._budget.forget_fetch(lane)
        self._waiting.pop(lane, None)
        self._uncommitted.pop(lane, None)
        if lane.skips.named:
            self.add(lane)

    def _roll_back(self, lane: Lane, offset: int, now: float) -> None:
        """Go back, and judge whether the abort is this lane's failure."""
        refusal, failure = self._refused.get(lane), self._failure
        span = lane.outputs[0].span if refusal else Span.at(offset)
        has_moved = offset != lane.committed
        self._go_back(lane, offset, now)
        if has_moved:
            return

        aborts = self._aborts.setdefault(lane, _Aborts(now))
        has_lasted = now - aborts.since >= GRACE
        if refusal is not None:
            aborts.alone_until = max(aborts.alone_until, span.end)
            aborts.is_outage = refusal.fault is Fault.BROKER
            is_to_blame = lane is self._alone and span.start == offset
        else:
            # One abort is only a retry. So is any that another partition caused.
            is_to_blame = has_lasted and not self._refused and failure is not _PARTITION_GONE
        if is_to_blame:
            lane.fail_transaction(span, refusal or failure, aborts.attempts, has_lasted, now)
            aborts.attempts += 1

    def _end(self, failure: Failure | None, now: float) -> None:
        if not self._is_empty:
            self._out.append(events.TransactionEnded(failure))
        if self._alone is None:
            self._not_before = now + COMMIT_INTERVAL
        self._phase, self.delay = Phase.IDLE, None
        self._alone, self._is_empty = None, False
        self._lanes, self._refused = {}, {}

    def _touch_waiting(self) -> None:
        for lane in self._waiting:
            self._assignment.touch(lane.partition)
