"""The delivery promises, as a state machine.

Theory of operation
-------------------

The runtime reports each event by calling the method of that name. After one or several it calls
`step`, and carries out the commands that `decisions` gives back. Time is an argument. Nothing here
waits, so any history can be replayed exactly.

Each owned partition is a `Lane`, in one of the `lane_states`. A record crosses it in four moves:

    fetched -> sent -> acknowledged -> written -> committed

*Commits only on acknowledgement.* A commit carries `Lane.confirmed`. That moves when the oldest
`Output` has nothing left to write, and an `Output` is made only by `Lane.pass_span`: for an
acknowledgement, or a span without records. The two exceptions are at the operator's word: a record
named in `skips`, and `Lane.pass_loss`.

*Never skips.* A batch that ends in any other way rewinds its lane to its start. Its emits never
reach an `Output`. What a partial acknowledgement leaves over goes back to the lane's queue.

*A stall holds one partition.* A lane that fails drops its bytes and sets a time. Nothing waits on
it. See `scheduler` for a batch that breaks the whole conversation.

*Order holds.* A partition has one slot at the streamlet and one write at the log, so the next
batch can be processed while the last is written, and neither can overtake.

*Repeats come only from faults.* A drain stops new batches and lets the rest reach their commit.
A refused write is tried again with its unconfirmed emits alone.

*Memory is bounded.* See `budget`.

*Exactly once*, when that is asked for. See `transaction`.

*State* is read, changed and committed with the batches. See `task`.
"""

from collections.abc import Collection, Mapping, Sequence

from sidecar.delivery import events, stalls
from sidecar.delivery.assignment import Assignment
from sidecar.delivery.batch import Blame, Flight
from sidecar.delivery.budget import Budget
from sidecar.delivery.commands import CloseTask, Command, Drain
from sidecar.delivery.commits import Commits
from sidecar.delivery.decisions import Decisions
from sidecar.delivery.events import Outcome
from sidecar.delivery.lane import Lane
from sidecar.delivery.lane_states import Ownership
from sidecar.delivery.policy import Policy
from sidecar.delivery.presence import Presence, find_culprits
from sidecar.delivery.scheduler import Scheduler
from sidecar.delivery.snapshot import Snapshot
from sidecar.delivery.tasks import Tasks
from sidecar.delivery.transaction import Transaction
from sidecar.delivery.types import CHANGELOG, TIMERS, Emits, Failure, Partition, Room, Skips
from sidecar.records import Columns


class Machine:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._assignment = Assignment()
        self._lanes, self._touch = self._assignment.lanes, self._assignment.touch
        self._budget = Budget(policy)
        self._scheduler = Scheduler(policy.longest_batch)
        self._streamlet = Presence(policy)
        self._decisions = decisions = Decisions(
            policy, self._assignment, self._budget, self._scheduler, self._streamlet
        )
        self._out, self._commits = decisions.out, decisions.commits
        self._skip_polls = decisions.skip_polls
        # The events about stores go to it.
        self.tasks = Tasks(policy, self._assignment, self._add_timers)

    @property
    def wake_at(self) -> float:
        """The runtime must call `step` by this time, even if nothing happens."""
        return self._decisions.wake_at

    @property
    def transaction(self) -> Transaction:
        """For exactly once. The log's events about transactions go to it."""
        assert isinstance(self._commits, Transaction)
        return self._commits

    @property
    def partitions(self) -> Collection[Partition]:
        return self._lanes.keys()

    def is_drained(self, partition: Partition) -> bool:
        lane = self._lanes[partition]
        return lane.ownership is Ownership.DRAINED and all(
            each.ownership is Ownership.DRAINED or each.is_idle
            for each in (lane.task.lanes if lane.task else ())
        )

    def snapshot(self, now: float) -> Snapshot:
        errors = {inlet: poll.error for inlet, poll in self._skip_polls.items()}
        buffered, flights = self._budget.buffered_bytes, self._scheduler.flights
        return Snapshot.of(self._assignment, flights, buffered, errors, self._policy, now)

    # Events from the group, and the stop.

    def assigned(
        self, inlet: str, epoch: int, committed: Mapping[int, int], skips: Mapping[int, Skips]
    ) -> None:
        for number, offset in committed.items():
            lane = Lane(
                Partition(inlet, number), self._policy, offset, epoch, skips.get(number, {})
            )
            self._assignment.add(lane)
            self._budget.open(lane)
            if self._policy.has_store:
                self.tasks.add(lane)
        self._divide_buffer(inlet)

    def drain(self, partition: Partition, now: float) -> None:
        for each in (partition, Partition(TIMERS, partition.number)):
            if lane := self._touch(each):
                self._decisions.start_drain(lane, now)

    def stop(self) -> None:
        self._decisions.is_stopping = True
        self._assignment.touch_all()

    def revoked(self, inlet: str, numbers: Sequence[int]) -> None:
        for number in numbers:
            if (timers := Partition(TIMERS, number)) in self._lanes:
                self._revoke(timers)
            self._revoke(Partition(inlet, number))
        self._divide_buffer(inlet)

    def offsets_vanished(self, inlet: str) -> None:
        self._assignment.forget_revoked(inlet)

    # Events from the log.

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        if (lane := self._reading(partition, offset)) and self._budget.admit(lane, len(data)):
            lane.queue.append(data, aborted)
            self._budget.recount_reading(lane)

    def fetch_too_small(self, partition: Partition, offset: int, batch_bytes: int) -> None:
        if lane := self._reading(partition, offset):
            self._budget.forget_fetch(lane)
            self._budget.expect_batches_of(lane, batch_bytes)

    def data_lost(
        self, partition: Partition, offset: int, resume_at: int, is_truncated: bool
    ) -> None:
        if lane := self._reading(partition, offset):
            self._budget.forget_fetch(lane)
            lane.see_loss(stalls.describe_loss(offset, resume_at, is_truncated))

    def end_seen(self, partition: Partition, end_offset: int) -> None:
        if lane := self._lanes.get(partition):
            lane.see_end(end_offset)

    def fetch_delayed(self, partition: Partition, failure: Failure | None, now: float) -> None:
        """A fetch is failing, and the log keeps trying. None says that it works again."""
        if lane := self._touch(partition):
            lane.fetch_delayed(failure, now)

    def written(self, partition: Partition, now: float) -> None:
        self._commits.written(lane := self._writing(partition))
        self._decisions.confirm_written(lane, now)

    def write_delayed(self, partition: Partition, failure: Failure) -> None:
        self._commits.write_delayed(self._writing(partition), failure)

    def write_refused(
        self, partition: Partition, failure: Failure, unconfirmed: Emits, now: float
    ) -> None:
        self._commits.write_refused(self._writing(partition), failure, unconfirmed, now)

    def commit_ended(self, inlet: str, failure: Failure | None, now: float) -> None:
        assert isinstance(self._commits, Commits)
        for lane in self._commits.by_inlet[inlet].finish(failure, now):
            if lane.stall or lane.ownership is not Ownership.OWNED:
                self._touch(lane.partition)

    def skips_read(self, inlet: str, found: Mapping[int, Skips] | Failure, now: float) -> None:
        if isinstance(found, Failure):
            self._skip_polls[inlet].finish(found.message, now)
            self._out.append(events.SkipsUnreadable(inlet, found.message))
            return
        self._skip_polls[inlet].finish(None, now)
        for number, skips in found.items():
            lane = self._touch(Partition(inlet, number))
            if lane and lane.skips.add(skips, lane.confirmed):
                lane.end_backoff(now)
                self._commits.add(lane)

    # Events from the streamlet.

    def conversation_started(self, now: float, *, is_by_record: bool = False) -> None:
        self._streamlet.start(is_by_record)
        self._assignment.touch_all()
        for lane in self._lanes.values():
            if lane.outputs and lane.outputs[0].is_invalid:
                # The streamlet may have been fixed, so let it make these emits again.
                self._decisions.cancel_work(lane)
                lane.drop_refused_emits(now)
            lane.streamlet_returned(now)

    def conversation_lost(self, reason: str, culprit: int | None, now: float) -> float:
        """Gives the time at which to try for another."""
        failure = self._streamlet.lose(reason, now)
        self._assignment.touch_all()
        flights = list(self._scheduler.flights)
        culprits = find_culprits(flights, culprit, self._policy, now)
        for flight in flights:
            lane = self._end(flight, Outcome.INTERRUPTED, now)
            if lane and flight.id in culprits:
                lane.fail(flight.span, failure, now, culprits[flight.id])
            elif lane:
                lane.interrupt(flight, Blame.NONE if culprits else Blame.SUSPECT, now)
        return self._streamlet.reconnect_at

    def emitted(self, batch_id: int, nbytes: int, now: float) -> Room:
        """The batch's emits have come to this size. After `WAIT`, ask again at each step."""
        flight = self._scheduler.flight(batch_id)
        flight.emitted_bytes, lane = nbytes, self._lanes.get(flight.partition)
        if lane is None or lane.flight is not flight or flight.is_deferred:
            return Room.DROP
        return self._budget.room_for_emits(lane, flight, self._scheduler.flights, now)

    def acknowledged(
        self,
        batch_id: int,
        emits: Emits,
        flaw: Failure | None,
        now: float,
        rest: Columns | None = None,
    ) -> None:
        """All records but the `rest`. `flaw` is why the broker would refuse an emit, if known."""
        flight = self._scheduler.flight(batch_id)
        if flaw is not None:
            self.failed(batch_id, flaw, now)
        elif flight.is_deferred:
            if lane := self._end(flight, Outcome.DEFERRED, now):
                lane.defer(flight, now)
        elif lane := self._end(flight, Outcome.PARTIAL if rest else Outcome.ACKNOWLEDGED, now):
            if rest:
                self._budget.leave_over(lane, flight, rest)
            if not (bound := self._policy.outlets).issuperset(emits):
                self._out += [events.Discarded(x, len(emits[x])) for x in emits if x not in bound]
                emits = {name: emits[name] for name in emits if name in bound}
            if lane.task and lane.task.state and CHANGELOG in emits:
                lane.task.state.stage(emits[CHANGELOG])
            lane.acknowledge(flight, emits, now)
            self._budget.recount_batches(lane, now)

    def failed(self, batch_id: int, failure: Failure, now: float) -> None:
        flight = self._scheduler.flight(batch_id)
        if lane := self._end(flight, Outcome.FAILED, now, failure):
            lane.fail_batch(flight, failure, now)

    def overflowed(self, batch_id: int, failure: Failure, now: float) -> None:
        """The batch has failed, but keeps its slot for as long as the streamlet runs it."""
        flight = self._scheduler.flight(batch_id)
        if (lane := self._touch(flight.partition)) and lane.flight is flight:
            flight.overflowed = True
            lane.fail(flight.span, failure, now)

    def step(self, now: float) -> list[Command | events.Event]:
        """Everything that follows from the events so far."""
        return self._decisions.step(now)

    def _end(
        self, flight: Flight, outcome: Outcome, now: float, failure: Failure | None = None
    ) -> Lane | None:
        """Free a batch's slot, and give its lane if that still waits for this answer."""
        self._scheduler.finish(flight.id)
        if (owner := self._lanes.get(flight.partition)) and owner.task and owner.stall:
            # The task's other lanes were held up, and must get into the line before it.
            for other in (each for each in owner.task.lanes if each is not owner):
                self._touch(other.partition)
        lane = self._touch(flight.partition)
        if lane is not None and lane.flight is not flight:
            lane = None
        if lane is None and not flight.overflowed:
            outcome = Outcome.DROPPED
        seconds = now - flight.sent_at
        self._out.append(events.BatchEnded(flight.id, flight.partition, outcome, seconds, failure))
        return lane

    def _add_timers(self, lane: Lane) -> None:
        self._assignment.add(lane)
        self._budget.open(lane)
        self._divide_buffer(TIMERS)

    def _revoke(self, partition: Partition) -> None:
        lane = self._assignment.remove(partition)
        self._decisions.cancel_work(lane)
        if lane.is_owned:
            self._out.append(Drain(partition, 0.0))
        lane.revoke()
        self._commits.remove(lane)
        self._budget.close(lane)
        self._scheduler.withdraw(lane)
        if lane.task and self.tasks.remove(lane):
            self._out.append(CloseTask(partition.number))

    def _divide_buffer(self, inlet: str) -> None:
        for lane in self._budget.divide(inlet):
            lane.rewind(lane.queue.position)
            self._touch(lane.partition)

    def _writing(self, partition: Partition) -> Lane:
        self._touch(partition)
        return self._lanes[partition]

    def _reading(self, partition: Partition, offset: int) -> Lane | None:
        """The lane, unless it has been revoked or rewound since it asked for this offset."""
        if (lane := self._touch(partition)) and lane.queue.fetch_offset != offset:
            self._budget.forget_fetch(lane)
            return None
        return lane
