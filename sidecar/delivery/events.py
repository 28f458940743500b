"""What the machine tells whoever watches it. Nothing has to be done about a notice."""

from dataclasses import dataclass
from enum import StrEnum

from sidecar.delivery.lane import Stall
from sidecar.delivery.types import Failure, Partition


class Outcome(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"
    # The conversation ended first.
    INTERRUPTED = "interrupted"
    # The partition had moved by the time of the answer.
    DROPPED = "dropped"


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
class HeaderKeysRepaired:
    inlet: str
    count: int


Notice = (
    BatchEnded
    | StallBegan
    | StallChanged
    | StallLasted
    | StallCleared
    | LossPassed
    | HeaderKeysRepaired
)
