"""One owned partition, from its committed offset to the end of what was fetched.

    committed <= confirmed <= acknowledged <= queue.position <= queue.fetch_offset
              |            |               |                 |
      awaits a commit   `outputs`       `flight`          `queue`

Everything right of `confirmed` can be thrown away and fetched again, which is how every failure
is handled. Only the lane's own methods assign its fields.

A lane is in one `State`, which says where its next batch is, and in one `Ownership`. Each has
a table of changes in `lane_states`. Writes and commits run behind the next batch in every state. A
stall is not a state: it is a report that the commit has stopped, which `stalls` works out.
"""

from collections import deque

from sidecar.delivery.batch import Blame, Flight, Output, Redelivery
from sidecar.delivery.lane_states import OWNERSHIP_CHANGES, STATE_CHANGES, Ownership, State
from sidecar.delivery.policy import FIRST_BACKOFF, FIRST_BATCH_RECORDS, GRACE, Policy
from sidecar.delivery.skips import LaneSkips
from sidecar.delivery.task import Task
from sidecar.delivery.types import Emits, Failure, Fault, Partition, Reason, Skips, Span, Stall
from sidecar.records import Columns, RecordQueue

# A fetch that is held up by one of these is being served, however slowly.
_SLOW_READS = (Reason.QUOTA, Reason.BROKER_SLOW, Reason.EMPTY_FETCHES)


class Lane:
    def __init__(
        self, partition: Partition, policy: Policy, committed: int, epoch: int, skips: Skips
    ) -> None:
        self.partition = partition
        self.policy = policy
        # Tells this time of owning the partition from any other, so that a commit is for this one.
        self.epoch = epoch
        self.state = State.READY
        self.ownership = Ownership.OWNED
        self.drain_deadline = 0.0
        self.task: Task | None = None

        self.committed = self.confirmed = committed
        self.outputs: deque[Output] = deque()
        self.flight: Flight | None = None
        self.redelivery: Redelivery | None = None
        self.queue = RecordQueue(committed, policy.decompress_max_bytes)
        self.end_offset: int | None = None
        # Set once the log has said that `queue.fetch_offset` is gone.
        self.loss: Failure | None = None
        self.skips = LaneSkips(dict(skips))

        # What earlier batches say of the next.
        self.max_records = min(FIRST_BATCH_RECORDS, policy.batch_limits[partition.inlet].records)
        self.expected_emit_bytes = 0
        self.records_in = 0
        # The end of the records that partial acknowledgements have left over.
        self.left_over_end = 0

        # What `stalls` goes by. Each time is when a wait began.
        self.stall: Stall | None = None
        self.moved_at = 0.0
        self.fetch_failure: tuple[Failure, float] | None = None
        self.uncommitted_since: float | None = None
        self.commit_failure: Failure | None = None
        self.waiting_since: float | None = None

    # Changes of state.

    def send(self, flight: Flight, left_over: int) -> None:
        self._enter(State.IN_FLIGHT)
        self.flight = flight
        self.records_in += flight.span.count - left_over

    def acknowledge(self, flight: Flight, emits: Emits, now: float) -> None:
        self.max_records = flight.next_batch_records(self.policy, self.max_records, now)
        self.expected_emit_bytes = flight.emitted_bytes
        self.pass_span(flight.span, emits, now)

    def leave_over(self, rest: Columns, *, may_keep: bool) -> None:
        """Take back the end of a batch whose front is about to be acknowledged."""
        self.left_over_end = max(self.left_over_end, self.queue.position)
        # This is progress, so what is left is owed as new records are, with no backoff.
        self.redelivery = None
        self.take_back(rest, rest.offset_at(0), may_keep=may_keep)

    def pass_span(self, span: Span, emits: Emits, now: float) -> None:
        """The one way towards a commit: for a span that is acknowledged, empty or skipped."""
        again = self.redelivery
        if hashes := again.confirmed_before(span, emits) if again else {}:
            emits = {outlet: emits[outlet] for outlet in emits if outlet not in hashes}
        self.outputs.append(Output(span, emits, now, hashes))
        if again is not None and again.take_front(span):
            self._enter(State.REDELIVERING)
        else:
            self._enter(State.READY)

    def fail(self, span: Span, failure: Failure, now: float, blame: Blame = Blame.NONE) -> None:
        again = self._go_back(State.BACKING_OFF, span, now)
        # A failure to fetch it again does not change which batch is owed.
        if span.count:
            again.span, again.max_records = span, span.count
        again.back_off(self.policy, failure, blame, now, may_split=span.count > 1)

    def fail_batch(self, flight: Flight, failure: Failure, now: float) -> None:
        if not flight.is_by_record or failure.offset is None:
            self.fail(flight.span, failure, now)
            return
        # The records before the bad one go first, and then it goes alone.
        span = flight.before(failure.offset)
        again = self._go_back(State.BACKING_OFF, span, now)
        again.span, again.max_records = span, span.count
        again.back_off_from_record(self.policy, failure, now)

    def interrupt(self, flight: Flight, blame: Blame, now: float) -> None:
        """The conversation broke, and this batch is not known to be the cause."""
        again = self._go_back(State.REDELIVERING, flight.span, now)
        if not again.ended_a_conversation:
            again.blame = blame

    def defer(self, flight: Flight, now: float) -> None:
        """It was acknowledged, but its emits found no room. It goes again when they will."""
        again = self._go_back(State.REDELIVERING, flight.span, now)
        again.input_bytes, again.emitted_bytes = flight.nbytes, flight.emitted_bytes

    def drop_refused_emits(self, now: float) -> None:
        """Deliver their batch again, and all after it, in the hope of other emits."""
        refused = self.outputs[0]
        self.outputs.clear()
        self.redelivery = None
        again = self._go_back(State.REDELIVERING, refused.span, now)
        again.confirmed = refused.span, refused.confirmed_hashes

    def roll_back(self, offset: int) -> None:
        """Its transaction was aborted, and the group has this offset."""
        if self.redelivery is None or self.redelivery.span.start != offset:
            self._enter(State.READY)
        elif self.flight is not None:
            self._enter(State.REDELIVERING)
        self.outputs.clear()
        self.rewind(offset)
        self.confirmed, self.left_over_end, self.fetch_failure = offset, 0, None

    def fail_transaction(
        self, span: Span, failure: Failure, attempts: int, has_lasted: bool, now: float
    ) -> None:
        """After `roll_back`. Each of its earlier `attempts` was acknowledged, and so forgotten."""
        again = self._go_back(State.BACKING_OFF, span, now)
        again.attempts = max(again.attempts, attempts)
        is_passing = failure.fault is Fault.BROKER
        may_split = not is_passing or failure.reason is Reason.TRANSACTION_TIMEOUT
        again.back_off(
            self.policy, failure, Blame.NONE, now, may_split=may_split and span.count > 1
        )
        if is_passing and not has_lasted:
            # An election is no stall.
            again.failure = None

    def shrink_batches(self, records: int) -> None:
        self.max_records = max(1, records)

    def end_backoff(self, now: float) -> None:
        if self.state is State.BACKING_OFF and self.redelivery is not None:
            self.redelivery.not_before = now
            self._enter(State.REDELIVERING)

    def streamlet_returned(self, now: float) -> None:
        """It may have been fixed, so a failed batch goes at once, unless it broke the streamlet."""
        again = self.redelivery
        if again is None or not again.ended_a_conversation:
            self.end_backoff(now)
            return
        # Its backoff is the time that other partitions get before it may end this one too. One
        # that ended an earlier conversation has waited already, and must not lose its turn.
        delay = again.delay if again.ended_the_latest else FIRST_BACKOFF
        again.not_before, again.ended_the_latest = max(again.not_before, now + delay), False
        self._enter(State.BACKING_OFF)

    def drop_truncated(self) -> None:
        again, end = self.redelivery, self.end_offset
        if again and end is not None and not self.flight and not again.cut_at(end):
            self._enter(State.READY)

    def pass_loss(self, resume_at: int, now: float) -> None:
        self._enter(State.READY)
        self.rewind(resume_at)
        self._confirm(resume_at, now)

    def inherit(self, earlier: "Lane") -> None:
        """Carry on from before a rebalance, if nobody has moved the partition since."""
        self.skips.skipped = earlier.skips.skipped
        if earlier.committed != self.committed:
            return
        self.stall, self.moved_at = earlier.stall, earlier.moved_at
        self.max_records, self.records_in = earlier.max_records, earlier.records_in
        if earlier.confirmed == self.committed and earlier.redelivery is not None:
            self.redelivery = earlier.redelivery
            self._enter(State.BACKING_OFF)

    def _go_back(self, state: State, span: Span, now: float) -> Redelivery:
        """Rewind to the start of a batch. This is the only way out for one that is not passed."""
        self._enter(state)
        self.rewind(span.start)
        if self.redelivery is None:
            self.redelivery = Redelivery(span, span.count, now)
        elif not self.redelivery.span.count:
            # The earlier failure came before there was a batch.
            self.redelivery.span, self.redelivery.max_records = span, span.count
        return self.redelivery

    def _enter(self, state: State) -> None:
        assert state is self.state or (self.state, state) in STATE_CHANGES, (self.state, state)
        self.state, self.flight = state, None
        if state is State.READY:
            self.redelivery = None

    # Changes of ownership.

    def join(self, task: Task) -> None:
        self.task = task
        task.lanes.append(self)

    def start_drain(self, now: float) -> None:
        self._own(Ownership.DRAINING)
        self.drain_deadline = now + self.policy.drain_time

    def finish_drain(self) -> None:
        self._own(Ownership.DRAINED)

    def revoke(self) -> None:
        """What is left is only for `inherit` to read."""
        self._own(Ownership.REVOKED)
        if self.outputs:
            # The next lane starts before them, so a later batch is not the one that it owes.
            self.outputs.clear()
            self.redelivery = None
        self.rewind(self.committed)

    def _own(self, ownership: Ownership) -> None:
        assert (self.ownership, ownership) in OWNERSHIP_CHANGES, (self.ownership, ownership)
        self.ownership = ownership

    # Fetching, writing and committing, which change neither.

    def rewind(self, offset: int) -> None:
        """Drop what was fetched, and read from `offset` next."""
        self.queue = RecordQueue(offset, self.policy.decompress_max_bytes)
        self.loss = None

    def take_back(self, records: Columns, position: int, *, may_keep: bool) -> None:
        """The last that were cut, from `position` on."""
        if may_keep:
            self.queue.put_back(records, position)
        else:
            self.rewind(position)

    def see_end(self, end_offset: int) -> None:
        self.end_offset = end_offset

    def see_loss(self, loss: Failure) -> None:
        self.loss = loss

    def fetch_delayed(self, failure: Failure | None, now: float) -> None:
        since = self.fetch_failure[1] if self.fetch_failure else now
        self.fetch_failure = (failure, since) if failure else None
        if failure and failure.reason not in _SLOW_READS and self.is_refetching:
            # Half a batch is of no use, and others may need its room.
            self.rewind(self.queue.position)

    def confirm_written(self, now: float) -> bool:
        """Whether `confirmed` moved."""
        before = len(self.outputs)
        while self.outputs and not self.outputs[0].emits:
            self._confirm(self.outputs.popleft().span.end, now)
        return len(self.outputs) < before

    def _confirm(self, offset: int, now: float) -> None:
        self.confirmed = offset
        if self.uncommitted_since is None:
            self.uncommitted_since = now

    def commit_ended(self, offset: int, failure: Failure | None, now: float) -> None:
        self.commit_failure = failure
        if failure is not None:
            return
        if offset != self.committed:
            self.committed, self.moved_at = offset, now
        self.uncommitted_since = None if self.confirmed == offset else now
        if self.skips.named:
            self.skips.forget_before(offset)

    def note_waiting(self, is_kept_waiting: bool, now: float) -> None:
        """For the streamlet, room in the buffer, or a store, which may hold timers that are due."""
        has_work = self.lag or (self.task is not None and self.task.failure is not None)
        if not is_kept_waiting or self.flight or not has_work:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = now

    def note_stall(self, stall: Stall | None) -> None:
        self.stall = stall

    # Questions.

    @property
    def is_owned(self) -> bool:
        return self.ownership is Ownership.OWNED

    @property
    def is_idle(self) -> bool:
        return not (self.flight or self.outputs) and self.confirmed == self.committed

    @property
    def has_input(self) -> bool:
        return bool(self.queue)

    @property
    def lag(self) -> int | None:
        return None if self.end_offset is None else max(0, self.end_offset - self.committed)

    @property
    def is_behind(self) -> bool:
        return self.end_offset is not None and self.queue.fetch_offset < self.end_offset

    @property
    def has_backlog(self) -> bool:
        """Whether more waits, here or in the log, than its next batch will take."""
        return self.is_behind or self.queue.fetch_offset - self.queue.position > self.max_records

    @property
    def can_fetch(self) -> bool:
        return self.loss is None and not self.queue.broken

    @property
    def is_refetching(self) -> bool:
        """Whether a batch to be delivered again has not all been fetched yet."""
        again = self.redelivery
        return again is not None and self.can_fetch and self.queue.fetch_offset < again.span.end

    def is_commit_late(self, now: float) -> bool:
        return self.uncommitted_since is not None and now - self.uncommitted_since >= GRACE

    def has_use_for_records(self, slot: Flight | None, now: float) -> bool:
        """A lane whose batch, write or commit is late reads no more: others may need the room."""
        if self.ownership is not Ownership.OWNED or self.state is State.BACKING_OFF:
            return False
        if self.stall is not None and (slot or self.outputs or self.is_commit_late(now)):
            return False
        return slot is None or now - slot.sent_at < GRACE

    def has_work_to_finish(self, now: float) -> bool:
        """Whether waiting may yet bring a commit."""
        if self.confirmed != self.committed:
            return True
        if self.outputs:
            # A write that is merely late may yet land, and giving up on it would repeat it.
            return not self.outputs[0].refusals
        hopeless_after = max(self.policy.unanswered_after, self.policy.drain_time)
        return self.flight is not None and now - self.flight.sent_at < hopeless_after
