"""What the runtime tells its observers, besides the machine's own notices and each `Send`."""

from collections.abc import Callable
from dataclasses import dataclass

from sidecar.delivery.commands import Send
from sidecar.delivery.events import Notice
from sidecar.delivery.types import Emits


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
class DrainTimedOut:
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
    inlet: str


@dataclass(slots=True)
class Committed:
    inlet: str
    seconds: float
    error: str | None


@dataclass(slots=True)
class Discarded:
    """Emits to an outlet that has no topic."""

    outlet: str
    count: int


@dataclass(slots=True)
class NullsFlattened:
    inlet: str
    count: int


@dataclass(slots=True)
class OffsetsVanished:
    inlet: str
    reason: str


Event = (
    Notice
    | Send
    | Assigned
    | Revoked
    | Rebalanced
    | DrainTimedOut
    | Connected
    | Disconnected
    | Written
    | WriteFailed
    | Committed
    | Discarded
    | NullsFlattened
    | OffsetsVanished
)
Observer = Callable[[Event], None]
