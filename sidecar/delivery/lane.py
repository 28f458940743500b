"""One owned partition, from its committed offset to the end of what was fetched.

    committed <= confirmed <= acknowledged <= queue.position <= queue.fetch_offset
              |            |               |                 |
      awaits a commit   `outputs`       `flight`          `queue`

Everything right of `confirmed` can be thrown away and fetched again, which is how every failure
is handled. Nothing moves `confirmed` but `confirm`.
"""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from sidecar.delivery.policy import FIRST_BATCH_RECORDS, GRACE, Policy
from sidecar.delivery.types import Emits, Failure, Partition, Reason
from sidecar.records import RecordQueue


@dataclass(frozen=True, slots=True)
class Span:
    """The offsets that a batch covers.

    `start` and `end` are positions, so they take in the gaps that compaction and transactions
    leave around its records. `first` and `last` are records.
    """

    start: int
    end: int
    first: int
    last: int
    count: int

    @classmethod
    def at(cls, offset: int) -> "Span":
        """A span for trouble that came before any record was read."""
        return cls(offset, offset, offset, offset, 0)


@dataclass(slots=True)
class Flight:
    """A batch that is with the streamlet."""

    id: int
    partition: Partition
    span: Span
    nbytes: int
    sent_at: float
    went_alone: bool
    overflowed: bool = False


@dataclass(slots=True)
class Output:
    """An acknowledged batch's unconfirmed emits."""

    span: Span
    emits: Emits
    # When it was first given to the log.
    since: float
    writing: bool = False
    failure: Failure | None = None
    refusals: int = 0
    not_before: float = 0.0
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.leave(self.emits)

    def leave(self, unconfirmed: Emits) -> None:
        self.emits = unconfirmed
        self.nbytes = sum([records.nbytes for records in unconfirmed.values()])

    def is_late(self, now: float) -> bool:
        return self.refusals > 0 or now - self.since >= GRACE


class Blame(Enum):
    """What a batch had to do with a broken conversation."""

    NONE = auto()
    SUSPECT = auto()
    CULPRIT = auto()
    # It ran past the batch timeout, for which the streamlet was restarted.
    HUNG = auto()


@dataclass(slots=True)
class Redelivery:
    span: Span
    # The whole span, unless it is being narrowed.
    max_records: int
    since: float
    # None for a batch that was only interrupted.
    failure: Failure | None = None
    attempts: int = 0
    blame: Blame = Blame.NONE
    delay: float = 0.0
    not_before: float = 0.0

    @property
    def goes_alone(self) -> bool:
        return self.blame in (Blame.SUSPECT, Blame.CULPRIT)

    @property
    def ended_a_conversation(self) -> bool:
        return self.blame in (Blame.CULPRIT, Blame.HUNG)


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a partition is not moving."""

    failure: Failure
    span: Span
    since: float
    attempts: int = 0
    next_retry: float | None = None

    @property
    def offset(self) -> int | None:
        """The record at fault: the one reported, or else the only one that it can be."""
        if self.failure.offset is None and self.span.count == 1:
            return self.span.first
        return self.failure.offset


@dataclass(slots=True)
class Stall:
    committed: int
    since: float
    obstacle: Obstacle
    warned: bool = False


@dataclass(slots=True, eq=False)
class Lane:
    partition: Partition
    policy: Policy
    committed: int
    # Tells this time of owning the partition from any other, so that a commit is for this one.
    epoch: int
    is_draining: bool = False
    confirmed: int = field(init=False)
    queue: RecordQueue = field(init=False)
    flight: Flight | None = None
    outputs: deque[Output] = field(default_factory=deque)
    redelivery: Redelivery | None = None
    stall: Stall | None = None
    end_offset: int | None = None
    max_records: int = FIRST_BATCH_RECORDS
    records_in: int = 0
    # When `committed` last moved.
    moved_at: float = 0.0

    # Set once the log has said that `queue.fetch_offset` is gone.
    loss: Failure | None = None
    read_obstacle: Obstacle | None = None
    uncommitted_since: float | None = None
    commit_failure: Failure | None = None
    # When records began to wait for something that no partition can do without.
    waiting_since: float | None = None

    def __post_init__(self) -> None:
        self.confirmed = self.committed
        self.max_records = min(
            self.max_records, self.policy.batch_limits[self.partition.inlet].records
        )
        self.rewind(self.committed)

    def rewind(self, offset: int) -> None:
        """Drop what was fetched, and read from `offset` next."""
        self.queue = RecordQueue(offset, self.policy.decompress_max_bytes)
        self.loss = None

    def confirm(self, offset: int, now: float) -> None:
        self.confirmed = offset
        if self.uncommitted_since is None:
            self.uncommitted_since = now

    def note_waiting(self, hindrance: Failure | None, now: float) -> None:
        if hindrance is None or self.flight or not self.lag:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = now

    def inherit(self, earlier: "Lane") -> None:
        """Carry on from before a rebalance, if nobody has moved the partition since."""
        if earlier.committed != self.committed:
            return
        self.stall, self.moved_at = earlier.stall, earlier.moved_at
        self.max_records = earlier.max_records
        self.records_in = earlier.records_in
        if earlier.confirmed == self.committed:
            self.redelivery = earlier.redelivery

    @property
    def lag(self) -> int | None:
        return None if self.end_offset is None else max(0, self.end_offset - self.committed)

    @property
    def is_behind(self) -> bool:
        return self.end_offset is not None and self.queue.fetch_offset < self.end_offset

    @property
    def can_fetch(self) -> bool:
        return self.loss is None and not self.queue.broken

    @property
    def is_refilling(self) -> bool:
        """Whether a batch to be delivered again has not all been fetched yet."""
        again = self.redelivery
        return again is not None and self.can_fetch and self.queue.fetch_offset < again.span.end

    def is_drained(self, now: float) -> bool:
        """Whether all that can still finish has been committed."""
        if self.confirmed != self.committed:
            return False
        if self.outputs:
            # A write that is merely late may yet land, and giving up on it would repeat it.
            return self.outputs[0].refusals > 0
        hopeless_after = max(self.policy.unanswered_after, self.policy.drain_time)
        return self.flight is None or now - self.flight.sent_at >= hopeless_after

    def is_stuck(self, now: float) -> bool:
        """Whether its batch or its emits have been out for too long to count on their return."""
        if self.outputs and self.outputs[0].is_late(now):
            return True
        return self.flight is not None and now - self.flight.sent_at >= GRACE

    def is_held_up(self, slot: Flight | None, now: float) -> bool:
        """Whether it has no use for more records until something that is late has ended."""
        if self.stall is not None and (slot or self.outputs or self.is_commit_overdue(now)):
            return True
        return slot is not None and now - slot.sent_at >= GRACE

    def is_commit_overdue(self, now: float) -> bool:
        return self.uncommitted_since is not None and now - self.uncommitted_since >= GRACE

    def obstacle(
        self, now: float, slot: Flight | None, hindrance: Failure | None
    ) -> Obstacle | None:
        """The trouble nearest to the committed offset.

        `slot` is the partition's batch with the streamlet, from this assignment or an earlier
        one, and `hindrance` is why no partition can send one.
        """
        if self.uncommitted_since is not None and self.is_commit_overdue(now):
            failure = self.commit_failure or Failure(
                Reason.BROKER_SLOW, "the commit has no answer yet"
            )
            return Obstacle(failure, Span.at(self.committed), self.uncommitted_since)
        if self.outputs and (output := self.outputs[0]).is_late(now):
            failure = output.failure or Failure(Reason.BROKER_SLOW, "the write has no answer yet")
            retry = None if output.writing else output.not_before
            return Obstacle(failure, output.span, output.since, output.refusals, retry)
        again = self.redelivery
        if slot and now - slot.sent_at >= self.policy.unanswered_after and not slot.overflowed:
            failure = Failure(Reason.BATCH_UNANSWERED, "the streamlet has not answered this batch")
            return Obstacle(failure, slot.span, slot.sent_at, again.attempts if again else 0)
        if self.read_obstacle and now - self.read_obstacle.since >= GRACE and not self.queue:
            return self.read_obstacle
        if again is not None and again.failure is not None:
            retry = None if slot or hindrance else again.not_before
            return Obstacle(again.failure, again.span, again.since, again.attempts, retry)
        if hindrance and self.waiting_since is not None and now - self.waiting_since >= GRACE:
            span = again.span if again else Span.at(self.queue.position)
            return Obstacle(hindrance, span, self.waiting_since)
        return None
