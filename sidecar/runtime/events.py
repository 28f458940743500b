"""What the runtime tells its observers, besides the machine's own events and each `Send`."""

from collections.abc import Callable
from dataclasses import dataclass

from sidecar.config.settings import Settings
from sidecar.delivery import events as delivery
from sidecar.delivery.commands import Send
from sidecar.delivery.types import Emits, Reason


@dataclass(slots=True)
class Assigned:
    inlet: str
    committed: dict[int, int]


@dataclass(slots=True)
class Revoked:
    inlet: str
    partitions: list[int]


@dataclass(slots=True)
class Rebalanced:
    inlet: str


@dataclass(slots=True)
class Connected:
    protocol: str
    is_reconnect: bool


@dataclass(slots=True)
class Disconnected:
    reason: str


@dataclass(slots=True)
class Written:
    inlet: str
    emits: Emits
    seconds: float


@dataclass(slots=True)
class WriteFailed:
    """It is tried again."""

    inlet: str
    reason: Reason


@dataclass(slots=True)
class Committed:
    inlet: str
    seconds: float
    error: str | None


@dataclass(slots=True)
class EmitsNearExpiry:
    """Their timestamps are so old that the topic's retention deletes them at once, or soon."""

    outlet: str
    topic: str
    count: int
    age_seconds: float
    retention_seconds: float


@dataclass(slots=True)
class NullsFlattened:
    inlet: str
    count: int


@dataclass(slots=True)
class OffsetsVanished:
    inlet: str
    reason: str


@dataclass(slots=True)
class Reconfigured:
    """For the states, timers and tables that discovery found."""

    settings: Settings


Event = (
    delivery.Event
    | Send
    | Assigned
    | Revoked
    | Rebalanced
    | Connected
    | Disconnected
    | Written
    | WriteFailed
    | Committed
    | EmitsNearExpiry
    | NullsFlattened
    | OffsetsVanished
    | Reconfigured
)
Observer = Callable[[Event], None]
