"""A batch in each of its forms: with the streamlet, acknowledged, or to be delivered again."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from sidecar.delivery.policy import FIRST_BACKOFF, GRACE, LONGEST_RETRY, SHORTEST_RETRY, Policy
from sidecar.delivery.types import Emits, Failure, Fault, Partition, Span
from sidecar.records.layout import read_int64s


@dataclass(slots=True)
class Flight:
    """A batch that is with the streamlet."""

    id: int
    partition: Partition
    span: Span
    nbytes: int
    sent_at: float
    went_alone: bool
    # The column of its records' offsets.
    offsets: bytes
    # Whether its streamlet works a record at a time, and so acknowledges in part.
    is_by_record: bool
    # What it has emitted so far, and the room that the budget has given it for that.
    emitted_bytes: int = 0
    granted_bytes: int = 0
    # Its emits found no room, and are being dropped as they come.
    is_deferred: bool = False
    # It has failed by passing a limit, and is still running.
    overflowed: bool = False

    def before(self, offset: int) -> Span:
        """The span of its records before this one, or of the first alone if there are none."""
        offsets = read_int64s(self.offsets)
        count = max(1, bisect_left(offsets, offset))
        if count == len(offsets):
            return self.span
        return replace(self.span, end=offsets[count], last=offsets[count - 1], count=count)

    def next_batch_records(self, policy: Policy, limit: int, now: float) -> int:
        """The size of the partition's next batch, now that `span` is acknowledged."""
        inlet, done = self.partition.inlet, self.span.count
        if self.is_by_record:
            is_whole = done == len(self.offsets) // 8
            limit = policy.next_batch_by_record(inlet, limit, done, is_whole=is_whole)
        else:
            limit = policy.next_batch_records(inlet, limit, done, now - self.sent_at)
        return min(limit, policy.records_that_fit(done, self.emitted_bytes))


@dataclass(slots=True)
class Output:
    """An acknowledged batch's unconfirmed emits."""

    span: Span
    emits: Emits
    # When it was first given to the log.
    since: float
    # By outlet, a hash of all its emits. They are taken at the first refusal.
    hashes: dict[str, int] = field(default_factory=dict)
    is_writing: bool = False
    # The latest error, which the log may be retrying by itself, and the latest that it gave up on.
    failure: Failure | None = None
    refusal: Failure | None = None
    refusals: int = 0
    not_before: float = 0.0
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.keep_only(self.emits)

    def keep_only(self, unconfirmed: Emits) -> None:
        self.emits = unconfirmed
        self.nbytes = sum([records.nbytes for records in unconfirmed.values()])

    def start_write(self, now: float) -> None:
        self.is_writing = True
        if not self.refusals:
            self.since = now

    def withdraw(self) -> None:
        """Its transaction has failed."""
        self.is_writing = False

    def refuse(self, failure: Failure, unconfirmed: Emits, not_before: float) -> None:
        if not self.refusals:
            self.hashes |= {outlet: hash(records) for outlet, records in self.emits.items()}
        self.keep_only(unconfirmed)
        self.failure = self.refusal = failure
        self.refusals += 1
        self.is_writing, self.not_before = False, not_before

    @property
    def confirmed_hashes(self) -> dict[str, int]:
        """Of the outlets that have confirmed all their emits."""
        return {outlet: each for outlet, each in self.hashes.items() if outlet not in self.emits}

    def is_late(self, now: float) -> bool:
        return self.refusals > 0 or now - self.since >= GRACE

    @property
    def is_invalid(self) -> bool:
        """Whether the emits themselves were refused, so that other emits might be taken."""
        return self.refusal is not None and self.refusal.fault is not Fault.BROKER


class Blame(Enum):
    """What a batch had to do with a broken conversation."""

    NONE = auto()
    SUSPECT = auto()
    CULPRIT = auto()
    # It ran past the batch timeout, for which the streamlet was restarted.
    HUNG = auto()


@dataclass(slots=True)
class Redelivery:
    """A batch that is to be delivered again."""

    span: Span
    # The whole span, unless it is being narrowed.
    max_records: int
    since: float
    # None for a batch that has never failed.
    failure: Failure | None = None
    attempts: int = 0
    blame: Blame = Blame.NONE
    # Whether it is what ended the latest conversation, and not an earlier one.
    ended_the_latest: bool = False
    delay: float = 0.0
    not_before: float = 0.0
    # If it was deferred, the size of its records and of their emits.
    input_bytes: int = 0
    emitted_bytes: int = 0
    # If its emits were refused, their span and `Output.confirmed_hashes`.
    confirmed: tuple[Span, Mapping[str, int]] | None = None

    @property
    def goes_alone(self) -> bool:
        return self.blame in (Blame.SUSPECT, Blame.CULPRIT)

    @property
    def ended_a_conversation(self) -> bool:
        return self.blame in (Blame.CULPRIT, Blame.HUNG)

    def back_off(
        self, policy: Policy, failure: Failure, blame: Blame, now: float, *, may_split: bool
    ) -> None:
        self._count(failure, blame)
        delay = policy.backoff(self.attempts)
        narrows = policy.narrows(self.attempts, names_a_record=failure.offset is not None)
        if may_split and narrows and failure.retry_after is None:
            # Each split is progress, so it does not wait, beyond a turn for the other partitions.
            self.max_records = (self.span.count + 1) // 2
            delay = FIRST_BACKOFF if self.ended_a_conversation else 0.0
        self._wait(delay, failure, now)

    def back_off_from_record(self, policy: Policy, failure: Failure, now: float) -> None:
        self._count(failure, Blame.NONE)
        self._wait(policy.record_backoff(self.attempts), failure, now)

    def _count(self, failure: Failure, blame: Blame) -> None:
        self.failure, self.blame = failure, blame
        self.ended_the_latest = self.ended_a_conversation
        self.attempts += 1

    def _wait(self, delay: float, failure: Failure, now: float) -> None:
        if failure.retry_after is not None:
            delay = min(max(failure.retry_after, SHORTEST_RETRY), LONGEST_RETRY)
        self.delay, self.not_before = delay, now + delay

    def confirmed_before(self, span: Span, emits: Emits) -> dict[str, int]:
        """The outlets that confirmed these very emits when this batch was delivered before."""
        if self.confirmed is None or self.confirmed[0] != span:
            return {}
        hashes = self.confirmed[1]
        return {x: hashes[x] for x in hashes if x in emits and hash(emits[x]) == hashes[x]}

    def take_front(self, done: Span) -> bool:
        """Take out the part that is done, and say whether any is left."""
        if done.end > self.span.last or done.end >= self.span.end:
            return False
        count = max(self.span.count - done.count, 1)
        self.span = replace(self.span, start=done.end, first=done.end, count=count)
        return True

    def cut_at(self, end_offset: int) -> bool:
        """Take out what a truncation has removed, and say whether anything is still owed."""
        span = self.span
        if not span.count or span.end <= end_offset:
            return True
        if span.first < end_offset:
            self.span = replace(span, end=end_offset, last=min(span.last, end_offset - 1))
            return True
        # The batch is gone, but a stall at the loss itself goes on.
        self.span = Span.at(span.start)
        return self.failure is not None and self.failure.resume_offset is not None
