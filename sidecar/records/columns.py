"""A batch of records, held as a dozen byte strings however many records there are."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import NamedTuple

from sidecar.records._loops import loops
from sidecar.records.layout import (
    HEADER_OVERHEAD,
    NULL,
    RECORD_OVERHEAD,
    pack_int32s,
    pack_int64s,
    read_int32s,
    read_int64s,
)

# Four 0xff bytes. A real length ends in a byte below 0x80, so a search cannot match across two.
_NULL_LENGTH = pack_int32s([NULL])


class Row(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()


@dataclass(frozen=True, slots=True, repr=False)
class Columns:
    """Numbers are little-endian, a length of -1 is a null, and the contents lie end to end."""

    count: int = 0
    # An int64 for each record.
    offsets: bytes = b""
    timestamps: bytes = b""
    # An int32 for each record.
    key_lengths: bytes = b""
    value_lengths: bytes = b""
    header_counts: bytes = b""
    # An int32 for each header.
    header_key_lengths: bytes = b""
    header_value_lengths: bytes = b""
    keys: bytes = b""
    values: bytes = b""
    header_keys: bytes = b""
    header_values: bytes = b""

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        # No contents, so that they cannot reach a log through a traceback.
        return f"<Columns: {self.count} records, {self.payload_bytes} bytes>"

    @property
    def payload_bytes(self) -> int:
        return len(self.keys) + len(self.values) + len(self.header_keys) + len(self.header_values)

    @property
    def nbytes(self) -> int:
        """At least the size of these records in either protocol or as a plain Kafka batch."""
        size = len(self.keys) + len(self.values) + self.count * RECORD_OVERHEAD
        if self.header_key_lengths:
            size += len(self.header_key_lengths) // 4 * HEADER_OVERHEAD
            size += len(self.header_keys) + len(self.header_values)
        return size

    def offset_at(self, index: int) -> int:
        return self._int64_at(self.offsets, index)

    def timestamp_at(self, index: int) -> int:
        return self._int64_at(self.timestamps, index)

    def count_before(self, offset: int) -> int:
        """How many of these records, which must be in order, have a lower offset."""
        return bisect_left(range(self.count), offset, key=self.offset_at)

    def source_at(self, index: int) -> int | None:
        """The offset of the record that an emit came from, if the protocol has told it."""
        return offset if (offset := self.offset_at(index)) >= 0 else None

    def rows(self) -> list[Row]:
        """The records one by one, each with its headers as a tuple."""
        names = loops.split_column(self.header_key_lengths, self.header_keys)
        headers = zip(
            [(name or b"").decode() for name in names],
            loops.split_column(self.header_value_lengths, self.header_values),
            strict=True,
        )
        return list(
            map(
                Row,
                read_int64s(self.offsets),
                read_int64s(self.timestamps),
                loops.split_column(self.key_lengths, self.keys),
                loops.split_column(self.value_lengths, self.values),
                [tuple(islice(headers, n)) if n else () for n in read_int32s(self.header_counts)],
            )
        )

    @staticmethod
    def from_rows(rows: Iterable[Row]) -> "Columns":
        rows = list(rows)
        headers = [header for row in rows for header in row.headers]
        key_lengths, keys = loops.pack_column([row.key for row in rows])
        value_lengths, values = loops.pack_column([row.value for row in rows])
        name_lengths, names = loops.pack_column([name.encode() for name, _ in headers])
        header_value_lengths, header_values = loops.pack_column([value for _, value in headers])
        return Columns(
            len(rows),
            pack_int64s([row.offset for row in rows]),
            pack_int64s([row.timestamp for row in rows]),
            key_lengths,
            value_lengths,
            pack_int32s([len(row.headers) for row in rows]),
            name_lengths,
            header_value_lengths,
            keys,
            values,
            names,
            header_values,
        )

    @staticmethod
    def concat(parts: Iterable["Columns"]) -> "Columns":
        parts = [part for part in parts if part.count]
        if len(parts) == 1:
            return parts[0]
        return Columns(
            sum(part.count for part in parts),
            *(b"".join([getattr(part, name) for part in parts]) for name in _COLUMN_NAMES),
        )

    def slice(self, start: int, stop: int) -> "Columns":
        """The records that `rows()[start:stop]` would hold."""
        chosen = range(self.count)[start:stop]
        if len(chosen) == self.count:
            return self
        start, stop = chosen.start, chosen.start + len(chosen)
        first_header, end_header = _span(self.header_counts, start, stop)
        return Columns(
            stop - start,
            self.offsets[start * 8 : stop * 8],
            self.timestamps[start * 8 : stop * 8],
            self.key_lengths[start * 4 : stop * 4],
            self.value_lengths[start * 4 : stop * 4],
            self.header_counts[start * 4 : stop * 4],
            self.header_key_lengths[first_header * 4 : end_header * 4],
            self.header_value_lengths[first_header * 4 : end_header * 4],
            _contents(self.key_lengths, self.keys, start, stop),
            _contents(self.value_lengths, self.values, start, stop),
            _contents(self.header_key_lengths, self.header_keys, first_header, end_header),
            _contents(self.header_value_lengths, self.header_values, first_header, end_header),
        )

    def validate(self) -> None:
        """Raises `MalformedColumns` unless the columns agree and every header key is UTF-8."""
        loops.validate(self)

    def null_values(self) -> int:
        """How many values and header values are null."""
        in_headers = self.header_value_lengths.count(_NULL_LENGTH)
        return self.value_lengths.count(_NULL_LENGTH) + in_headers

    def has_null_key(self) -> bool:
        return _NULL_LENGTH in self.key_lengths

    def first_null_key(self) -> int:
        """Its index. There must be one."""
        return self.key_lengths.index(_NULL_LENGTH) // 4

    def without_timestamps(self) -> "Columns":
        """Each becomes -1, for which `encode_batch` writes the time."""
        return replace(self, timestamps=pack_int64s([-1]) * self.count)

    def with_empty_values_null(self) -> "Columns":
        """Turns empty values into tombstones. Header values stay as they are."""
        lengths = loops.empty_to_null(self.value_lengths)
        return self if lengths == self.value_lengths else replace(self, value_lengths=lengths)

    def _int64_at(self, column: bytes, index: int) -> int:
        at = range(self.count)[index] * 8
        return int.from_bytes(column[at : at + 8], "little", signed=True)


_COLUMN_NAMES = [field.name for field in fields(Columns)[1:]]


def _span(lengths: bytes, start: int, stop: int) -> tuple[int, int]:
    begin = loops.total(lengths, 0, start)
    return begin, begin + loops.total(lengths, start, stop)


def _contents(lengths: bytes, data: bytes, start: int, stop: int) -> bytes:
    begin, end = _span(lengths, start, stop)
    return data[begin:end]
