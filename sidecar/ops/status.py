"""A sidecar's `/status`, as the commands read it."""

import operator
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from sidecar.delivery.types import TIMERS

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Stall:
    first_offset: int | None
    last_offset: int | None
    # The record at fault, when the streamlet named one.
    offset: int | None
    attempts: int
    seconds: float
    error: str
    fault: str = "streamlet"
    # By the sidecar's clock, in ISO 8601.
    since: str = ""
    next_retry: str | None = None
    # The first release gives neither.
    reason: str = ""
    resume_offset: int | None = None
    # Why the sidecar cannot read requests to skip.
    skip_error: str | None = None


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    inlet: str
    topic: str
    partition: int
    state: str
    committed_offset: int | None
    lag: int | None
    records_in: int
    stall: Stall | None
    group: str = ""
    end_offset: int | None = None
    # Accepted skips that are not yet behind the commit. None from a sidecar that cannot skip.
    skipping: tuple[int, ...] | None = None
    # The last few offsets that this sidecar passed over.
    skipped: tuple[int, ...] = ()

    @property
    def is_timers(self) -> bool:
        """Stalled timers are listed as if an inlet, but they have no records or offsets."""
        return self.inlet == TIMERS


@dataclass(frozen=True, slots=True)
class StorePartition:
    partition: int
    state: str
    # In offsets.
    restore_remaining: int | None
    timer_lateness_seconds: float
    error: str | None


@dataclass(frozen=True, slots=True)
class Store:
    bytes: int
    changelog: str | None
    partitions: tuple[StorePartition, ...]


@dataclass(frozen=True, slots=True)
class Status:
    ready: bool
    not_ready: tuple[str, ...]
    partitions: tuple[PartitionStatus, ...]
    pipeline: str = ""
    streamlet: str = ""
    guarantee: str = "at-least-once"
    # If the streamlet has a state, a timer or a table.
    store: Store | None = None


def parse_status(document: dict[str, Any]) -> Status:
    """Raises `LookupError` or `TypeError` for a document of another shape."""
    partitions = tuple(map(_partition, document["partitions"]))
    not_ready = tuple(map(str, document["not_ready"]))
    store = _store(document["store"]) if document.get("store") else None
    parsed = {"partitions": partitions, "not_ready": not_ready, "store": store}
    return _typed(Status, {"guarantee": "at-least-once", **document, **parsed})


def _store(entry: dict[str, Any]) -> Store:
    partitions = tuple(_typed(StorePartition, each) for each in entry["partitions"])
    return _typed(Store, {**entry, "partitions": partitions})


def _partition(entry: dict[str, Any]) -> PartitionStatus:
    added = {"reason": "", "resume_offset": None, "skip_error": None}
    stall = entry["stall"] and _typed(Stall, {**added, **entry["stall"]})
    skipping = _offsets(entry["skipping"]) if "skipping" in entry else None
    skips = {"skipping": skipping, "skipped": _offsets(entry.get("skipped", []))}
    return _typed(PartitionStatus, {**entry, "stall": stall, **skips})


def _offsets(listed: list[Any]) -> tuple[int, ...]:
    return tuple(map(operator.index, listed))


def _typed(kind: type[T], entry: dict[str, Any]) -> T:
    """Fields that a later version adds are ignored."""
    hints = get_type_hints(kind)
    for name, hint in hints.items():
        # The callers make the tuples, and check what is in them.
        is_tuple = any(get_origin(each) is tuple for each in (hint, *get_args(hint)))
        if not is_tuple and not isinstance(entry[name], {float: int | float}.get(hint, hint)):
            raise TypeError(name)
    return kind(**{name: entry[name] for name in hints})
