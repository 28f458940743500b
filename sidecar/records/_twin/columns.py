"""Checking, resolving and regrouping columns, by way of one tuple per record."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from sidecar.records._twin.hashes import murmur2
from sidecar.records.errors import EmitsTooLarge, MalformedColumns
from sidecar.records.layout import (
    HEADER_OVERHEAD,
    NULL,
    RECORD_OVERHEAD,
    SAME,
    ColumnData,
    Fields,
    pack_int32s,
    pack_int64s,
    read_int32s,
    read_int64s,
)


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[bytes, bytes | None]]

    @property
    def nbytes(self) -> int:
        size = RECORD_OVERHEAD + len(self.key or b"") + len(self.value or b"")
        for name, value in self.headers:
            size += HEADER_OVERHEAD + len(name) + len(value or b"")
        return size


_NO_SOURCE = Record(-1, -1, None, None, ())


def split_column(lengths: bytes, data: bytes) -> list[bytes | None]:
    """Cuts `data` by a column of lengths. Raises `MalformedColumns` unless they add up."""
    return _split(_numbers("lengths", lengths, len(lengths) // 4, NULL), data, "contents")


def pack_column(
    items: Iterable[bytes | bytearray | memoryview | int | None],
) -> tuple[bytes, bytes]:
    """The lengths and the contents of items that are each bytes, None or `SAME`."""
    lengths = []
    contents = []
    for item in items:
        if item is None:
            lengths.append(NULL)
        elif isinstance(item, bytes | bytearray | memoryview):
            contents.append(bytes(item))
            lengths.append(len(contents[-1]))
        elif type(item) is int and item == SAME:
            lengths.append(SAME)
        else:
            raise TypeError(f"expected bytes or None, not {type(item).__name__}")
    return pack_int32s(lengths), b"".join(contents)


def total(lengths: bytes, start: int, stop: int) -> int:
    """How much content the lengths from `start` to `stop` stand for."""
    if not 0 <= start <= stop <= len(lengths) // 4:
        raise MalformedColumns("a column of lengths is too short")
    return sum(length for length in read_int32s(lengths[start * 4 : stop * 4]) if length > 0)


def empty_to_null(lengths: bytes) -> bytes:
    return pack_int32s([length or NULL for length in read_int32s(lengths)])


def validate(records: ColumnData) -> None:
    _check_header_keys(to_records(records))


def resolve(batch: ColumnData, sources: bytes, parts: ColumnData, max_bytes: int) -> Fields | None:
    """The loop of `resolve_emits`. None stands for `batch` itself, forwarded whole."""
    count = parts.count
    if count * RECORD_OVERHEAD > max_bytes:
        raise EmitsTooLarge(max_bytes)
    originals = to_records(batch)
    given = to_records(parts, answer=True)
    _check_header_keys(given)
    indexes = _numbers("sources", sources, count, -1) if sources else (-1,) * count
    key_lengths, value_lengths, header_counts = (
        read_int32s(column) or (SAME,) * count
        for column in (parts.key_lengths, parts.value_lengths, parts.header_counts)
    )
    emits = []
    forwarded = count == batch.count
    for i, (index, own) in enumerate(zip(indexes, given, strict=True)):
        if index >= batch.count:
            raise MalformedColumns(f"emit {i} names record {index} of a batch of {batch.count}")
        if index < 0 and value_lengths[i] == SAME:
            raise MalformedColumns(f"emit {i} has neither a value nor a source to take one from")
        if own.timestamp < SAME:
            raise MalformedColumns(f"emit {i} has a negative timestamp")
        source = originals[index] if index >= 0 else _NO_SOURCE
        emits.append(
            Record(
                source.offset,
                source.timestamp if own.timestamp == SAME else own.timestamp,
                source.key if key_lengths[i] == SAME else own.key,
                source.value if value_lengths[i] == SAME else own.value,
                source.headers if header_counts[i] == SAME else own.headers,
            )
        )
        forwarded &= index == i and (
            own.timestamp == key_lengths[i] == value_lengths[i] == header_counts[i] == SAME
        )
    if sum(emit.nbytes for emit in emits) > max_bytes:
        raise EmitsTooLarge(max_bytes)
    return None if forwarded else to_fields(emits)


def partition(records: ColumnData, partitions: int, unkeyed: int) -> int | dict[int, Fields]:
    """The records of each partition, or just the partition when it is the same for all."""
    groups = defaultdict(list)
    for record in to_records(records):
        key = record.key
        groups[unkeyed if key is None else (murmur2(key) & 0x7FFFFFFF) % partitions].append(record)
    if len(groups) == 1:
        return next(iter(groups))
    return {number: to_fields(groups[number]) for number in sorted(groups)}


def cut_points(records: ColumnData, max_bytes: int) -> list[int]:
    """The index of each record that does not fit in the run before it."""
    cuts = []
    used = 0
    for index, record in enumerate(to_records(records)):
        size = record.nbytes
        if index and used + size > max_bytes:
            cuts.append(index)
            used = 0
        used += size
    return cuts


def to_fields(records: Sequence[Record]) -> Fields:
    headers = [header for record in records for header in record.headers]
    key_lengths, keys = pack_column([record.key for record in records])
    value_lengths, values = pack_column([record.value for record in records])
    header_key_lengths, header_keys = pack_column([name for name, _ in headers])
    header_value_lengths, header_values = pack_column([value for _, value in headers])
    return (
        len(records),
        pack_int64s([record.offset for record in records]),
        pack_int64s([record.timestamp for record in records]),
        key_lengths,
        value_lengths,
        pack_int32s([len(record.headers) for record in records]),
        header_key_lengths,
        header_value_lengths,
        keys,
        values,
        header_keys,
        header_values,
    )


def to_records(columns: ColumnData, *, answer: bool = False) -> list[Record]:
    """Checks every length. In an `answer`, columns may be empty and parts may be `SAME`."""
    count = columns.count
    if count < 0:
        raise MalformedColumns("the record count is negative")
    if answer and columns.offsets:
        raise MalformedColumns("emits cannot set offsets")

    def per_record(name: str, least: int | None, width: int = 4) -> Sequence[int]:
        column = getattr(columns, name)
        if answer and not column:
            return (SAME,) * count
        return _numbers(name, column, count, least, width)

    offsets = per_record("offsets", None, 8)
    timestamps = per_record("timestamps", None, 8)
    keys = _split(per_record("key_lengths", SAME if answer else NULL), columns.keys, "keys")
    values = _split(per_record("value_lengths", SAME if answer else NULL), columns.values, "values")
    header_counts = per_record("header_counts", SAME if answer else 0)
    if NULL in header_counts:
        raise MalformedColumns("header_counts holds -1")
    header_count = sum(n for n in header_counts if n > 0)
    name_lengths = _numbers("header_key_lengths", columns.header_key_lengths, header_count, 0)
    lengths = _numbers("header_value_lengths", columns.header_value_lengths, header_count, NULL)
    headers = zip(
        [name or b"" for name in _split(name_lengths, columns.header_keys, "header_keys")],
        _split(lengths, columns.header_values, "header_values"),
        strict=True,
    )
    grouped = [tuple(islice(headers, n)) if n > 0 else () for n in header_counts]
    return list(map(Record, offsets, timestamps, keys, values, grouped))


def _numbers(
    name: str, column: bytes, count: int, least: int | None, width: int = 4
) -> Sequence[int]:
    if len(column) != count * width:
        raise MalformedColumns(f"{name} should hold {count} numbers of {width} bytes")
    numbers = read_int32s(column) if width == 4 else read_int64s(column)
    if numbers and least is not None and min(numbers) < least:
        raise MalformedColumns(f"{name} holds {min(numbers)}")
    return numbers


def _split(lengths: Sequence[int], data: bytes, name: str) -> list[bytes | None]:
    expected = sum(length for length in lengths if length > 0)
    if expected != len(data):
        raise MalformedColumns(f"{name} has {len(data)} bytes, but its lengths come to {expected}")
    items: list[bytes | None] = []
    at = 0
    for length in lengths:
        if length < 0:
            items.append(None)
        else:
            items.append(data[at : at + length])
            at += length
    return items


def _check_header_keys(records: Sequence[Record]) -> None:
    try:
        for record in records:
            for name, _ in record.headers:
                name.decode()
    except UnicodeDecodeError:
        raise MalformedColumns("a header key is not UTF-8") from None
