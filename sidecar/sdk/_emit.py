"""What a streamlet yields. An emit is a source record and the parts that differ from it."""

import enum
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from sidecar.records import Row
from sidecar.sdk._batch import Batch
from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._record import (
    NULL,
    Header,
    Record,
    from_row,
    header_list,
    headers_as_delivered,
    schema_headers,
)
from sidecar.sdk._unused_emits import dropped


class _Keep(enum.Enum):
    KEEP = enum.auto()

    def __repr__(self) -> str:
        return "KEEP"


# "As in the source record."
KEEP: Literal[_Keep.KEEP] = _Keep.KEEP
Keep = Literal[_Keep.KEEP]

# Key, value, headers and timestamp, already checked and copied. None is null.
Changes = tuple[bytes | Keep | None, bytes | Keep | None, Sequence[Header] | Keep, int | Keep]
UNCHANGED: Changes = (KEEP, KEEP, KEEP, KEEP)

WHEN_WRITTEN = -1


class _Watched:
    """It reports being freed before it was used."""

    __slots__ = ("_is_used",)
    _is_used: bool

    def __del__(self) -> None:
        if not getattr(self, "_is_used", False):
            dropped(getattr(self, "outlet", ""), 1)


if COMPILED and not TYPE_CHECKING:
    _Watched = short_cuts.Watched


@dataclass(init=False)
class _Fields(_Watched):
    __slots__ = ("outlet",)
    outlet: str
    record: Record


class Emit(_Fields):
    """One record for one outlet. `Outlet.emit` makes these."""

    __slots__ = ("_changes", "_source")
    _source: Record | None
    # None when the streamlet holds `_source` as this emit's `record`, and can still edit it.
    _changes: Changes | None

    def __init__(self, outlet: str, record: Record) -> None:
        self.outlet = outlet
        self._source = checked_record(record)
        self._changes = None

    @property
    def record(self) -> Record:  # type: ignore[override]
        source = self._source
        if self._changes is not None:
            key, value, headers, timestamp = filled_in(source, self._changes)
            offset = -1 if source is None else source.offset
            source = from_row(Row(offset, max(timestamp, 0), key, value, headers))
            self._source, self._changes = source, None
        assert source is not None
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        self._is_used = True
        return type(self), (self.outlet, self.record)


@dataclass(frozen=True, repr=False)
class Forward(_Watched):
    """Many records of a batch for one outlet. `Outlet.forward` makes these."""

    outlet: str
    _batch: Batch
    _indexes: Sequence[int]
    # One for each index, or none at all.
    _changes: Sequence[Changes]

    def __reduce__(self) -> tuple[Any, ...]:
        object.__setattr__(self, "_is_used", True)
        return type(self), (self.outlet, self._batch, self._indexes, self._changes)

    def __repr__(self) -> str:
        return f"<Forward of {len(self._indexes)} records to {self.outlet!r}>"


def changes_to(
    record: Record | None,
    key: object = KEEP,
    value: object = KEEP,
    headers: Iterable[Any] | None = None,
    timestamp_ms: int | None = None,
) -> Changes:
    """Only a delivered record has parts that can be kept. Any other's are all spelled out."""
    if value is not KEEP and (stale := schema_headers(record)) and record and value != record.value:
        # They name the schema of the old value, and a reader would believe them.
        headers = checked_headers(record.headers if headers is None else headers)
        headers = without_inherited(headers, stale)
    if record is None or record._delivery is None:
        built = _BLANK if record is None else record
        key = built.key if key is KEEP else key
        if value is KEEP:
            value = None if built.tombstone else checked_bytes("value", built.value)
        headers = built.headers if headers is None else headers
        if timestamp_ms is None:
            timestamp_ms = built.timestamp_ms or WHEN_WRITTEN
    elif headers is None and not headers_as_delivered(record):
        headers = record._headers
    return (
        key if key is KEEP or key is None or type(key) is bytes else checked_bytes("key", key),
        value if value is KEEP or value is None else checked_bytes("value", value),
        KEEP if headers is None else checked_headers(headers),
        KEEP if timestamp_ms is None else _checked_timestamp(timestamp_ms),
    )


_BLANK = Record()


def without_inherited(headers: list[Header], inherited: list[Header]) -> list[Header]:
    """By identity, since an equal header that the streamlet made itself is meant."""
    return [
        header
        for header in headers
        if not any(header[0] == name and header[1] is value for name, value in inherited)
    ]


def filled_in(
    source: Record | None, changes: Changes
) -> tuple[bytes | None, bytes | None, Sequence[Header], int]:
    """`changes` with the kept parts copied in, for when the sidecar no longer has the source."""
    key, value, headers, timestamp = changes
    source = _BLANK if source is None else source
    if headers is KEEP:
        headers = source._delivery.headers(source._index) if source._delivery else source.headers
    if value is KEEP:
        value = None if source.tombstone else source.value
    return (
        source.key if key is KEEP else key,
        value,
        headers,
        max(source.timestamp_ms, WHEN_WRITTEN) if timestamp is KEEP else timestamp,
    )


def checked_record(record: object) -> Record:
    if not isinstance(record, Record):
        kind = type(record).__name__
        raise TypeError(f"expected a Record, not {kind}; to build one, use emit(value=...)")
    return record


def checked_bytes(part: str, data: object) -> bytes:
    if type(data) is bytes:
        return data
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    cure = {str: "; use .encode()", dict: "; use json.dumps()", list: "; use json.dumps()"}
    kind: Any = type(data)
    raise TypeError(f"a {part} must be bytes, not {kind.__name__}{cure.get(kind, '')}")


def checked_headers(headers: Iterable[Any]) -> list[Header]:
    checked = header_list(headers)
    for header in checked:
        if (
            type(header) is not tuple
            or len(header) != 2
            or type(header[0]) is not str
            or type(header[1]) is not bytes
        ):
            return list(map(_converted_header, checked))
    return checked


def _converted_header(header: object) -> Header:
    match header:
        case (str(name), value) if value is None or value is NULL:
            return name, NULL
        case (str(name), value):
            return name, checked_bytes("header value", value)
    raise TypeError("a header must be a pair of a str and bytes")


def _checked_timestamp(timestamp_ms: int) -> int:
    if not hasattr(timestamp_ms, "__index__"):
        raise TypeError(f"timestamp_ms must be an int, not {type(timestamp_ms).__name__}")
    if not WHEN_WRITTEN <= timestamp_ms < 2**63:
        raise ValueError(f"timestamp_ms must be milliseconds since 1970, not {timestamp_ms}")
    return operator.index(timestamp_ms)
