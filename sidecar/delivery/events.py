"""What the machine tells whoever watches it. Nothing has to be done about these."""

from dataclasses import dataclass
from enum import StrEnum

from sidecar.delivery.types import Failure, Partition, Stall


class Outcome(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    # Its first records were acknowledged, and the rest go into the next batch.
    PARTIAL = "partial"
    FAILED = "failed"
    # The conversation ended first.
    INTERRUPTED = "interrupted"
    # The partition had moved by the time of the answer, or an abort had taken it back.
    DROPPED = "dropped"
    # Acknowledged, but there was no room for its emits. It is delivered again when there is.
    DEFERRED = "deferred"


@dataclass(slots=True)
class BatchEnded:
    batch_id: int
    partition: Partition
    outcome: Outcome
    seconds: float
    failure: Failure | None = None


@dataclass(slots=True)
class StallBegan:
    partition: Partition
    stall: Stall


@dataclass(slots=True)
class StallChanged:
    """The stall goes on, for another reason or at another record."""

    partition: Partition
    stall: Stall


@dataclass(slots=True)
class StallLasted:
    """Given once for each stall that reaches the warning age."""

    partition: Partition
    stall: Stall
    seconds: float


@dataclass(slots=True)
class StallCleared:
    partition: Partition
    seconds: float


@dataclass(slots=True)
class LossPassed:
    """The operator chose to go on past offsets that Kafka no longer has."""

    partition: Partition
    offset: int
    resumed_at: int


@dataclass(slots=True)
class RecordSkipped:
    partition: Partition
    offset: int


@dataclass(slots=True)
class SkipsUnreadable:
    inlet: str
    error: str


@dataclass(slots=True)
class TransactionEnded:
    # Why it was aborted. None if it was committed.
    failure: Failure | None


@dataclass(slots=True)
class DrainTimedOut:
    inlet: str


@dataclass(slots=True)
class Discarded:
    """Emits to an outlet that has no topic."""

    outlet: str
    count: int


@dataclass(slots=True)
class HeaderKeysRepaired:
    inlet: str
    count: int


Event = (
    BatchEnded
    | StallBegan
    | StallChanged
    | StallLasted
    | StallCleared
    | LossPassed
    | RecordSkipped
    | SkipsUnreadable
    | TransactionEnded
    | DrainTimedOut
    | Discarded
    | HeaderKeysRepaired
)
