"""The values that the state machine shares with everything around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from sidecar.records import Columns

# A batch's output, by outlet.
Emits = Mapping[str, Columns]
# The records of a partition that an operator has named to be skipped: each offset's timestamp.
Skips = Mapping[int, int]
# What each state and table holds for a batch's keys, by its name.
Entries = Sequence[tuple[str, Columns]]

# No port can have these names. Due timers come in as if from an inlet, and changes to states and
# timers go out as if to an outlet.
TIMERS, CHANGELOG = "(timers)", "(changelog)"


class Partition(NamedTuple):
    inlet: str
    number: int


class Room(Enum):
    """What to do with the emits that a batch has sent so far."""

    HOLD = auto()
    # Read no further answer. Writes under way will make room.
    WAIT = auto()
    # Drop them, and whatever else the batch emits.
    DROP = auto()


class Fault(StrEnum):
    """Who must act for a stall to clear."""

    STREAMLET = "streamlet"
    BROKER = "broker"
    LIMIT = "limit"


class Reason(StrEnum):
    """Every way of not making progress. The runbook has a line for each."""

    BATCH_FAILED = auto()
    BATCH_UNANSWERED = auto()
    STREAMLET_UNAVAILABLE = auto()
    EMIT_REFUSED = auto()

    LIMIT_EXCEEDED = auto()
    BUFFER_FULL = auto()
    STORE_FAILED = auto()

    CHANGELOG_UNUSABLE = auto()
    STATE_LOST = auto()
    PARTITION_COUNT = auto()
    OFFSET_OUT_OF_RANGE = auto()
    LOG_TRUNCATED = auto()
    CORRUPT_BATCH = auto()
    EMPTY_FETCHES = auto()
    OPEN_TRANSACTION = auto()
    QUOTA = auto()
    BROKER_UNREACHABLE = auto()
    BROKER_SLOW = auto()
    AUTHENTICATION_FAILED = auto()
    NOT_AUTHORIZED = auto()
    UNSUPPORTED_VERSION = auto()
    TOPIC_MISSING = auto()
    NO_LEADER = auto()
    NOT_ENOUGH_REPLICAS = auto()
    NO_COORDINATOR = auto()
    REBALANCING = auto()
    SESSION_EXPIRED = auto()
    FENCED_INSTANCE = auto()
    PRODUCER_FENCED = auto()
    TRANSACTION_TIMEOUT = auto()
    BROKER_ERROR = auto()

    # Only for readiness.
    NO_INLET = auto()
    STARTING = auto()
    STOPPING = auto()


_FAULTS = {
    Reason.BATCH_FAILED: Fault.STREAMLET,
    Reason.BATCH_UNANSWERED: Fault.STREAMLET,
    Reason.STREAMLET_UNAVAILABLE: Fault.STREAMLET,
    Reason.EMIT_REFUSED: Fault.STREAMLET,
    Reason.LIMIT_EXCEEDED: Fault.LIMIT,
    Reason.BUFFER_FULL: Fault.LIMIT,
    Reason.STORE_FAILED: Fault.LIMIT,
}


@dataclass(frozen=True, slots=True)
class Failure:
    reason: Reason
    message: str
    # The input record at fault, when that is known.
    offset: int | None = None
    # The streamlet's own stack trace.
    trace: str = ""
    # After a loss, where the log can be read again.
    resume_offset: int | None = None
    # The wait that the streamlet has asked for, in seconds.
    retry_after: float | None = None

    @property
    def fault(self) -> Fault:
        return _FAULTS.get(self.reason, Fault.BROKER)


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
        """The span of a failure that came before any record was read."""
        return cls(offset, offset, offset, offset, 0)


@dataclass(frozen=True, slots=True)
class Stall:
    """Why a partition's committed offset is not moving, and since when."""

    committed: int
    since: float
    failure: Failure
    span: Span
    attempts: int = 0
    next_retry: float | None = None
    is_warned_of: bool = False

    @property
    def offset(self) -> int | None:
        """The record at fault: the one reported, or else the only one that it can be."""
        if self.failure.offset is None and self.span.count == 1:
            return self.span.first
        return self.failure.offset
