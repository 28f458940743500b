"""A record, and how a batch's columns become records."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from itertools import islice
from operator import is_
from types import GetSetDescriptorType
from typing import TYPE_CHECKING, Any

from sidecar.records import Columns, Row, split_column
from sidecar.records.layout import read_int32s, read_int64s
from sidecar.registry.wire import SCHEMA_HEADERS
from sidecar.sdk._compiled import COMPILED, short_cuts

Header = tuple[str, bytes]

_SCHEMA_HEADERS = tuple(name.encode() for name in SCHEMA_HEADERS)


class _Null(bytes):
    def __repr__(self) -> str:
        return "NULL"

    def __reduce__(self) -> str:
        return "NULL"


# A null header value. It is empty bytes to code that does not know about nulls, and stays null
# when that code passes it on.
NULL: bytes = _Null()


class Delivery:
    """What the records of one delivered batch share: their headers, decoded on first use.

    It holds no keys or values, so a record that the streamlet keeps does not keep those alive.
    """

    # The `Values` of each state, timer and table, if there are any, until the batch ends.
    state: dict[str, Any] | None = None

    def __init__(self, inlet: str, partition: int, columns: Columns) -> None:
        self.inlet, self.partition = inlet, partition
        self._counts = columns.header_counts
        self._keys = columns.header_key_lengths, columns.header_keys
        self._values = columns.header_value_lengths, columns.header_values
        self._decoded: list[tuple[Header, ...]] | None = None
        # Until a record's headers are read, none of them can have been changed.
        self.headers_were_read = False
        # One search for the batch spares each record of most topics a look at its headers.
        names = columns.header_keys
        self.may_name_schemas = bool(names) and any(name in names for name in _SCHEMA_HEADERS)

    def headers(self, index: int) -> tuple[Header, ...]:
        self.headers_were_read = True
        if not self._keys[0]:
            return ()
        if self._decoded is None:
            names = [(name or b"").decode() for name in split_column(*self._keys)]
            values = [NULL if value is None else value for value in split_column(*self._values)]
            pairs = zip(names, values, strict=True)
            self._decoded = [tuple(islice(pairs, count)) for count in read_int32s(self._counts)]
        return self._decoded[index]


class _Slots:
    """A record that can still be written to. See `delivered_records`."""

    __slots__ = (
        "_delivery",
        "_headers",
        "_index",
        "key",
        "offset",
        "timestamp_ms",
        "tombstone",
        "value",
    )
    # Where the record came from, or None if the streamlet built it.
    _delivery: Delivery | None
    _index: int
    # None until the headers of a delivered record are read.
    _headers: list[Header] | None


if COMPILED and not TYPE_CHECKING:
    _Slots = short_cuts.RecordSlots


class _WithHeaders(_Slots):
    __slots__ = ()

    @property
    def headers(self) -> list[Header]:
        headers = self._headers
        if headers is None:
            assert self._delivery is not None
            headers = list(self._delivery.headers(self._index))
            object.__setattr__(self, "_headers", headers)
        return headers


@dataclass(frozen=True, init=False)
class Record(_WithHeaders):
    """One Kafka record. A tombstone has `tombstone` set, and an empty `value`."""

    __slots__ = ()
    value: bytes
    key: bytes | None
    headers: list[Header]
    offset: int
    timestamp_ms: int
    tombstone: bool

    def __init__(
        self,
        value: bytes = b"",
        key: bytes | None = None,
        headers: Iterable[Header] = (),
        offset: int = -1,
        timestamp_ms: int = 0,
        tombstone: bool = False,
    ) -> None:
        write = object.__setattr__
        write(self, "value", value)
        write(self, "key", key)
        write(self, "_headers", headers if isinstance(headers, list) else header_list(headers))
        write(self, "offset", offset)
        write(self, "timestamp_ms", timestamp_ms)
        # `dataclasses.replace(a_tombstone, value=...)` passes both, and means the value.
        write(self, "tombstone", tombstone and not value)
        write(self, "_delivery", None)

    @property
    def inlet(self) -> str:
        """The name of the port that it came from, or "" if the streamlet built it."""
        return "" if self._delivery is None else self._delivery.inlet

    @property
    def partition(self) -> int:
        """-1 if the streamlet built it."""
        return -1 if self._delivery is None else self._delivery.partition

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.value, self.key, self.headers, self.offset, self.timestamp_ms, self.tombstone
        return type(self), parts


for _field in fields(Record):
    # `dataclass` takes the compiled class's properties for default values.
    if isinstance(_field.default, GetSetDescriptorType):
        _field.default = MISSING


def headers_as_delivered(record: Record) -> bool:
    """False once the streamlet has edited the list, and for a record that it built."""
    if record._headers is None:
        return True
    if record._delivery is None:
        return False
    delivered = record._delivery.headers(record._index)
    # By identity, since a null value and an empty one are equal.
    return len(delivered) == len(record._headers) and all(map(is_, delivered, record._headers))


def is_schema_header(header: Header) -> bool:
    return header[0].startswith(SCHEMA_HEADERS)


def schema_headers(record: object) -> list[Header]:
    """Those that say how its value was written. For a delivered record, as they came."""
    if not isinstance(record, Record):
        return []
    if (delivery := record._delivery) is None:
        # They have not been checked yet.
        return [each for each in record.headers if str(each[0]).startswith(SCHEMA_HEADERS)]
    if not delivery.may_name_schemas:
        return []
    return list(filter(is_schema_header, delivery.headers(record._index)))


def value_of(record: Record | bytes | None) -> bytes | None:
    if isinstance(record, Record):
        return None if record.tombstone else record.value
    if record is None or isinstance(record, bytes):
        return record
    raise TypeError(f"decode takes a Record or bytes, not {type(record).__name__}")


def header_list(headers: Iterable[Any]) -> list[Any]:
    return list(headers.items() if isinstance(headers, dict) else headers)


class _SharingColumns(list[Record]):
    """Records that read their parts from their batch's columns, for as long as this list lives.

    One that the streamlet keeps for longer then gets its own, or it would keep the columns alive.
    """

    __slots__ = ()

    def __del__(self) -> None:
        short_cuts.detach_kept(self)


def delivered_records(columns: Columns, delivery: Delivery) -> list[Record]:
    if COMPILED:
        short_cuts.add_records(sharing := _SharingColumns(), Record, delivery, columns)
        if delivery.may_name_schemas:
            # The compiled `emit` keeps headers that nobody has read, whatever the value becomes.
            for each in sharing:
                _ = each.headers
        return sharing
    parts = (
        read_int64s(columns.offsets),
        read_int64s(columns.timestamps),
        split_column(columns.key_lengths, columns.keys),
        split_column(columns.value_lengths, columns.values),
    )
    records = []
    for index, (offset, timestamp, key, value) in enumerate(zip(*parts, strict=True)):
        # Filling in the writable class and then freezing it is several times faster than
        # `Record(...)`, which has to get round its own `__setattr__` for each field.
        record: Any = _Slots()
        record.key = key
        record.value = value or b""
        record.tombstone = value is None
        record.offset = offset
        record.timestamp_ms = timestamp
        record._delivery = delivery
        record._index = index
        record._headers = None
        record.__class__ = Record
        records.append(record)
    return records


def to_row(record: Record) -> Row:
    headers = [(name, None if value is NULL else value) for name, value in record.headers]
    value = None if record.tombstone else record.value
    return Row(record.offset, record.timestamp_ms, record.key, value, headers)


def from_row(row: Row) -> Record:
    headers = [(name, NULL if value is None else value) for name, value in row.headers]
    return Record(row.value or b"", row.key, headers, row.offset, row.timestamp, row.value is None)
