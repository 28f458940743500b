"""The delivery promises, as a state machine.

Theory of operation
-------------------

The runtime reports each event by calling the method of that name, then calls `step`, and carries
out the commands that come back. Time is an argument. Nothing here waits, so any history can be
replayed exactly.

Each owned partition is a `Lane`, and a record crosses it in four moves:

    fetched -> sent -> acknowledged -> written -> committed

*Commits only on acknowledgement.* A commit carries `Lane.confirmed`. That moves when the oldest
`Output` has nothing left to write, and an `Output` is made only from an acknowledgement or from a
span without records. The one exception is `_meet_loss`, at the operator's word.

*Never skips.* A batch that ends in any other way goes through `redelivery.redeliver`, which
rewinds the lane to its start. Its emits never reach an `Output`.

*A stall holds one partition.* A lane that fails drops its bytes and sets a time. Nothing waits on
it. See `turns` for a batch that breaks the whole conversation.

*Order holds.* A partition has one slot at the streamlet and one write at the log, so the next
batch can be processed while the last is written, and neither can overtake.

*Repeats come only from faults.* A drain stops new batches and lets the rest reach their commit.
A refused write is tried again with its unconfirmed emits alone.

*Memory is bounded.* See `budget`.
"""

from collections.abc import Collection, Mapping, Sequence

from sidecar.delivery import redelivery
from sidecar.delivery.batching import cut_batch
from sidecar.delivery.budget import Budget
from sidecar.delivery.commands import CancelWrite, Command, Send, Write
from sidecar.delivery.commits import Commits
from sidecar.delivery.events import BatchEnded, HeaderKeysRepaired, LossPassed, Notice, Outcome
from sidecar.delivery.lane import Flight, Lane, Obstacle, Output, Span
from sidecar.delivery.policy import Policy
from sidecar.delivery.scheduler import Turns
from sidecar.delivery.stalls import review_stall
from sidecar.delivery.types import Emits, Failure, Partition, Reason

# How often every lane is looked over for waits that have become stalls.
_REVIEW_INTERVAL = 1.0
# One being written, and one behind it.
_MAX_OUTPUTS = 2
_NO_ROOM = Failure(
    Reason.BUFFER_FULL,
    "the batches and emits of other partitions, which are held up, take all of "
    "FLOW_BUFFER_MAX_BYTES. Clear their stalls, or raise it",
)
# A fetch that is held up by one of these is being served, however slowly.
_SLOW_READS = (Reason.QUOTA, Reason.BROKER_SLOW, Reason.EMPTY_FETCHES)


class Machine:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._commits = {inlet: Commits(inlet) for inlet in policy.batch_limits}
        self._lanes: dict[Partition, Lane] = {}
        # Revoked lanes, kept in case a rebalance hands them back.
        self._parked: dict[Partition, Lane] = {}
        self._budget = Budget(policy)
        self._turns = Turns(policy.longest_batch)
        self._away: Failure | None = Failure(
            Reason.STREAMLET_UNAVAILABLE, "the streamlet has not answered yet"
        )
        self._changed: dict[Lane, None] = {}
        self._out: list[Command | Notice] = []
        # The runtime must call `step` by this time, even if nothing happens.
        self.wake_at = 0.0

    @property
    def lanes(self) -> Collection[Lane]:
        return self._lanes.values()

    @property
    def buffered_bytes(self) -> int:
        return self._budget.buffered_bytes

    def slot(self, partition: Partition) -> Flight | None:
        return self._turns.slot(partition)

    def hung_flights(self, now: float) -> list[Flight]:
        return [f for f in self._turns.flights if redelivery.is_hung(f, self._policy, now)]

    def is_drained(self, partition: Partition, now: float) -> bool:
        return self._lanes[partition].is_drained(now)

    # Events from the group.

    def assigned(self, inlet: str, epoch: int, committed: Mapping[int, int]) -> None:
        for number, offset in committed.items():
            lane = Lane(Partition(inlet, number), self._policy, offset, epoch)
            if earlier := self._parked.pop(lane.partition, None):
                lane.inherit(earlier)
            self._lanes[lane.partition] = lane
            self._budget.open(lane)
            self._changed[lane] = None
        self._divide_buffer(inlet)

    def drain(self, partition: Partition) -> None:
        if lane := self._touch(partition):
            lane.is_draining = True

    def revoked(self, inlet: str, numbers: Sequence[int]) -> None:
        for number in numbers:
            lane = self._lanes.pop(Partition(inlet, number))
            self._parked[lane.partition] = lane
            if lane.outputs:
                self._drop_outputs(lane)
                lane.redelivery = None
            lane.rewind(lane.committed)
            self._commits[inlet].forget(lane)
            self._budget.close(lane)
            self._turns.withdraw(lane)
            self._changed.pop(lane, None)
        self._divide_buffer(inlet)

    def offsets_vanished(self, inlet: str) -> None:
        self._parked = {key: lane for key, lane in self._parked.items() if key.inlet != inlet}

    # Events from the log.

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        lane = self._reading(partition, offset)
        if lane is not None and self._budget.admit(lane, len(data)):
            lane.queue.append(data, aborted)

    def fetch_too_small(self, partition: Partition, offset: int, batch_bytes: int) -> None:
        if lane := self._reading(partition, offset):
            self._budget.forget_fetch(lane)
            self._budget.expect_batches_of(lane, batch_bytes)

    def data_lost(
        self, partition: Partition, offset: int, resume_at: int, is_truncated: bool
    ) -> None:
        if lane := self._reading(partition, offset):
            self._budget.forget_fetch(lane)
            lane.loss = redelivery.describe_loss(offset, resume_at, is_truncated)

    def end_seen(self, partition: Partition, end_offset: int) -> None:
        if lane := self._lanes.get(partition):
            lane.end_offset = end_offset

    def read_troubled(self, partition: Partition, failure: Failure | None, now: float) -> None:
        """A fetch is failing, and the log keeps trying. None says that it works again."""
        if lane := self._touch(partition):
            since = lane.read_obstacle.since if lane.read_obstacle else now
            span = Span.at(lane.queue.position)
            lane.read_obstacle = Obstacle(failure, span, since) if failure else None
            if failure and failure.reason not in _SLOW_READS and lane.is_refilling:
                # Half a batch is of no use, and others may need its room.
                lane.rewind(lane.queue.position)

    def written(self, partition: Partition) -> None:
        self._oldest_output(partition).leave({})

    def write_delayed(self, partition: Partition, failure: Failure) -> None:
        self._oldest_output(partition).failure = failure

    def write_refused(
        self, partition: Partition, failure: Failure, unconfirmed: Emits, now: float
    ) -> None:
        output = self._oldest_output(partition)
        output.leave(unconfirmed)
        output.failure, output.writing = failure, False
        output.refusals += 1
        output.not_before = now + self._policy.backoff(output.refusals)

    def commit_ended(self, inlet: str, failure: Failure | None, now: float) -> None:
        self._changed.update(dict.fromkeys(self._commits[inlet].finish(failure, now)))

    # Events from the streamlet.

    def conversation_started(self, now: float) -> None:
        self._away = None
        for lane in self._lanes.values():
            self._changed[lane] = None
            if lane.outputs and lane.outputs[0].refusals:
                # The streamlet may have been fixed, so let it make these emits again.
                span = lane.outputs[0].span
                self._drop_outputs(lane)
                lane.redelivery = None
                redelivery.redeliver(lane, span, now)
            elif again := lane.redelivery:
                # A culprit's backoff is the time that the others get before it strikes again.
                again.not_before = now + (again.delay if again.ended_a_conversation else 0.0)

    def conversation_lost(self, reason: str, culprit: int | None, now: float) -> None:
        self._away = Failure(Reason.STREAMLET_UNAVAILABLE, reason)
        self._changed.update(dict.fromkeys(self._lanes.values()))
        flights = list(self._turns.flights)
        culprits = redelivery.find_culprits(flights, culprit, self._policy, now)
        for flight in flights:
            if lane := self._end(flight, Outcome.INTERRUPTED, now):
                redelivery.interrupt(lane, flight, culprits, self._away, now)

    def acknowledged(self, batch_id: int, emits: Emits, emitted_bytes: int, now: float) -> None:
        """`emitted_bytes` also counts what was discarded, as the limit on emits does."""
        flight = self._turns.flight(batch_id)
        if lane := self._end(flight, Outcome.ACKNOWLEDGED, now):
            policy, inlet, count = self._policy, lane.partition.inlet, flight.span.count
            lane.max_records = min(
                policy.next_batch_records(inlet, lane.max_records, count, now - flight.sent_at),
                policy.records_that_fit(count, emitted_bytes),
            )
            self._accept(lane, flight.span, emits, now)

    def failed(self, batch_id: int, failure: Failure, now: float) -> None:
        flight = self._turns.flight(batch_id)
        if lane := self._end(flight, Outcome.FAILED, now, failure):
            redelivery.fail(lane, flight.span, failure, now)

    def overflowed(self, batch_id: int, failure: Failure, now: float) -> None:
        """The batch has failed, but keeps its slot for as long as the streamlet runs it."""
        flight = self._turns.flight(batch_id)
        lane = self._touch(flight.partition)
        if lane is not None and lane.flight is flight:
            flight.overflowed = True
            redelivery.fail(lane, flight.span, failure, now)

    # Deciding.

    def step(self, now: float) -> list[Command | Notice]:
        """Everything that follows from the events so far."""
        if now >= self.wake_at:
            self.wake_at = now + _REVIEW_INTERVAL
            self._budget.release_slow_fetches(now)
            self._changed.update(dict.fromkeys(self._lanes.values()))
        while True:
            changed, self._changed = self._changed, {}
            for lane in changed:
                self._advance(lane, now)
            self._send_batches(now)
            if not self._changed:
                break
        self._out += self._budget.lend(now)
        for commits in self._commits.values():
            due = commits.due_at()
            if due is not None and self._is_time(due, now):
                self._out.append(commits.start(now))
        out, self._out = self._out, []
        return out

    def _advance(self, lane: Lane, now: float) -> None:
        slot = self._turns.slot(lane.partition)
        self._write(lane, now)
        if lane.loss is not None and not (lane.queue or lane.flight or lane.outputs):
            self._meet_loss(lane, lane.loss, now)
        if lane.redelivery is not None and lane.end_offset is not None and lane.flight is None:
            redelivery.cut_to_log(lane, lane.end_offset)

        hindrance = self._away or (_NO_ROOM if self._budget.is_exhausted else None)
        lane.note_waiting(hindrance, now)
        if notice := review_stall(lane, lane.obstacle(now, slot, hindrance), now):
            self._out.append(notice)

        is_due = lane.redelivery is None or self._is_time(lane.redelivery.not_before, now)
        may_go = is_due and not lane.is_held_up(slot, now) and not lane.is_draining
        if not may_go and lane.queue and (lane.stall or self._budget.is_crowded):
            lane.rewind(lane.queue.position)
        self._budget.recount(lane, now)
        if not (may_go and lane.can_fetch):
            self._budget.withdraw(lane)
        elif fetch := self._budget.ask(lane, now):
            self._out.append(fetch)

        is_free = self._away is None and slot is None and len(lane.outputs) < _MAX_OUTPUTS
        if may_go and is_free and lane.queue and not lane.is_refilling:
            self._turns.offer(lane)
        else:
            self._turns.withdraw(lane)

    def _write(self, lane: Lane, now: float) -> None:
        while lane.outputs and not lane.outputs[0].emits:
            self._confirm(lane, lane.outputs.popleft().span.end, now)
        if lane.outputs:
            output = lane.outputs[0]
            if not output.writing and self._is_time(output.not_before, now):
                if not output.refusals:
                    output.since = now
                output.writing = True
                self._out.append(Write(lane.partition, output.emits))

    def _meet_loss(self, lane: Lane, loss: Failure, now: float) -> None:
        offset, resume_at = lane.queue.position, loss.resume_offset
        if self._policy.continue_on_data_loss and resume_at is not None:
            self._out.append(LossPassed(lane.partition, offset, resume_at))
            lane.redelivery = None
            lane.rewind(resume_at)
            self._confirm(lane, resume_at, now)
        else:
            redelivery.fail(lane, Span.at(offset), loss, now)

    def _confirm(self, lane: Lane, offset: int, now: float) -> None:
        lane.confirm(offset, now)
        self._commits[lane.partition.inlet].note_progress(lane)

    def _divide_buffer(self, inlet: str) -> None:
        for lane in self._budget.divide(inlet):
            lane.rewind(lane.queue.position)
            self._changed[lane] = None

    def _send_batches(self, now: float) -> None:
        budget = self._budget
        while budget.may_send and (lane := self._turns.choose(budget.has_room_for, now)):
            self._send_batch(lane, now)
            self._turns.withdraw(lane)
            budget.recount(lane, now)
            self._changed[lane] = None

    def _send_batch(self, lane: Lane, now: float) -> None:
        budget, repaired = self._budget, lane.queue.repaired_header_keys
        span, records = cut_batch(lane, budget.batch_bytes(lane), may_open=budget.may_open)
        if count := lane.queue.repaired_header_keys - repaired:
            self._out.append(HeaderKeysRepaired(lane.partition.inlet, count))
        if isinstance(records, Failure):
            redelivery.fail(lane, span, records, now)
        elif span.count == 0:
            self._accept(lane, span, {}, now)
        else:
            budget.batch_taken(lane, records.nbytes)
            lane.records_in += span.count
            lane.flight = self._turns.take_off(lane, span, records.nbytes, now)
            is_redelivery = lane.redelivery is not None
            self._out.append(Send(lane.flight.id, lane.partition, records, is_redelivery))

    def _accept(self, lane: Lane, span: Span, emits: Emits, now: float) -> None:
        lane.flight = None
        lane.outputs.append(Output(span, emits, now))
        redelivery.pass_span(lane, span)

    def _end(
        self, flight: Flight, outcome: Outcome, now: float, failure: Failure | None = None
    ) -> Lane | None:
        """Free a batch's slot, and give its lane if that still waits for this answer."""
        self._turns.land(flight.id)
        lane = self._touch(flight.partition)
        if lane is not None and lane.flight is not flight:
            lane = None
        if lane is None and not flight.overflowed:
            outcome = Outcome.DROPPED
        seconds = now - flight.sent_at
        self._out.append(BatchEnded(flight.id, flight.partition, outcome, seconds, failure))
        return lane

    def _drop_outputs(self, lane: Lane) -> None:
        if lane.outputs[0].writing:
            self._out.append(CancelWrite(lane.partition))
        lane.outputs.clear()

    def _oldest_output(self, partition: Partition) -> Output:
        lane = self._lanes[partition]
        self._changed[lane] = None
        return lane.outputs[0]

    def _reading(self, partition: Partition, offset: int) -> Lane | None:
        """The lane, unless it has been revoked or rewound since it asked for this offset."""
        lane = self._touch(partition)
        if lane is None:
            return None
        if lane.queue.fetch_offset != offset:
            self._budget.forget_fetch(lane)
            return None
        return lane

    def _touch(self, partition: Partition) -> Lane | None:
        lane = self._lanes.get(partition)
        if lane is not None:
            self._changed[lane] = None
        return lane

    def _is_time(self, when: float, now: float) -> bool:
        """Whether `when` has come. If it has not, arrange to be woken then."""
        if when > now:
            self.wake_at = min(self.wake_at, when)
        return when <= now
