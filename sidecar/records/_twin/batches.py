"""Reading and writing the records of Kafka batches."""

import struct
from collections.abc import Sequence

from sidecar.records._twin.columns import Record, to_fields, to_records
from sidecar.records._twin.hashes import crc32c
from sidecar.records.layout import (
    BATCH_HEADER,
    CRC_END,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_AT,
    MAX_HEADERS,
    MAX_OFFSET,
    BatchHeader,
    ColumnData,
    Fields,
    OpenBatch,
)

# The base offset, the length and the magic byte, which every message format has in these places.
_PREFIX = struct.Struct(">qi4xB")
_UINT64 = (1 << 64) - 1


class _BadRecord(Exception):
    pass


def scan(data: bytes) -> tuple[int, int, int, str]:
    """Walks the headers of a fetch, as far as its batches are whole and plausible.

    Returns where they end, the offset after them, the size of the largest, and the name of the
    field that stopped the walk, if one did.
    """
    at = next_offset = largest = 0
    before_last = (0, 0)
    while len(data) - at > MAGIC_AT:
        base_offset, length, magic = _PREFIX.unpack_from(data, at)
        size = LENGTH_END + length
        if magic != MAGIC and size > MAGIC_AT:
            return at, next_offset, largest, "magic"
        if size < BATCH_HEADER.size:
            return at, next_offset, largest, "length"
        if size > len(data) - at:
            break
        last_delta = BatchHeader.read(data, at).last_offset_delta
        if not 0 <= base_offset < MAX_OFFSET or last_delta < 0:
            return at, next_offset, largest, "offset"
        if base_offset < next_offset:
            # No CRC covers base offsets, so either batch may be the damaged one. To trust the
            # first could carry the position past records that were never delivered.
            return *before_last, largest, "offset"
        before_last = (at, next_offset)
        at += size
        next_offset = base_offset + last_delta + 1
        largest = max(largest, size)
    return at, next_offset, largest, ""


class Collector:
    """Gathers the records of one `take`, from any number of batches."""

    def __init__(self, position: int, before: int, max_records: int, max_bytes: int) -> None:
        self.position = position
        self.full = False
        self.repaired_header_keys = 0
        self._before = before
        self._max_records = max_records
        self._room = max_bytes
        self._records: list[Record] = []

    def add_whole_batches(self, data: bytes, at: int, stop: int) -> int:
        """A short cut through plain batches that returns where it stopped. The twin has none."""
        return at

    def add_records(self, batch: OpenBatch) -> bool:
        """Reads on in the batch until a limit is met. Returns False at a malformed record."""
        while batch.remaining:
            try:
                record, repaired, end = _read_record(batch)
            except (_BadRecord, IndexError):
                return False
            if record.offset >= self.position:
                self.position = max(self.position, min(record.offset, self._before))
                if record.offset >= self._before:
                    break
                size = record.nbytes
                if self.full or (self._records and size > self._room):
                    self.full = True
                    break
                self._records.append(record)
                self._room -= size
                self.full = len(self._records) >= self._max_records
                self.repaired_header_keys += repaired
                self.position = record.offset + 1
            batch.at = end
            batch.remaining -= 1
            batch.next_delta = record.offset - batch.header.base_offset + 1
        return True

    def fields(self) -> Fields:
        return to_fields(self._records)


def _read_record(batch: OpenBatch) -> tuple[Record, int, int]:
    """The next record, how many of its header keys were repaired, and where it ends."""
    header = batch.header
    length, start = _read_varint(batch.body, batch.at)
    end = start + length
    if length < 1 or end > len(batch.body) or (batch.remaining == 1 and end != len(batch.body)):
        raise _BadRecord
    data = bytes(batch.body[start:end])
    timestamp_delta, at = _read_varint(data, 1)  # After the attributes, which are unused.
    offset_delta, at = _read_varint(data, at)
    key, at = _read_bytes(data, at)
    value, at = _read_bytes(data, at)
    header_count, at = _read_varint(data, at)
    if not 0 <= header_count <= MAX_HEADERS:
        raise _BadRecord
    headers = []
    repaired = 0
    for _ in range(header_count):
        name, at = _read_bytes(data, at)
        header_value, at = _read_bytes(data, at)
        text = (name or b"").decode(errors="replace").encode()
        repaired += text != name
        headers.append((text, header_value))
    in_range = batch.next_delta <= offset_delta <= header.last_offset_delta
    if at != length or not in_range:
        raise _BadRecord
    if header.attributes & LOG_APPEND_TIME:
        timestamp = header.max_timestamp
    else:
        # Wraps around, as a Java long does.
        timestamp = (header.base_timestamp + timestamp_delta + (1 << 63) & _UINT64) - (1 << 63)
    return Record(header.base_offset + offset_delta, timestamp, key, value, headers), repaired, end


def _read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise _BadRecord
    number = (number | byte << shift) & _UINT64
    return (number >> 1) ^ -(number & 1), at + 1


def _read_bytes(data: bytes, at: int) -> tuple[bytes | None, int]:
    length, at = _read_varint(data, at)
    if length < 0:
        return None, at
    if at + length > len(data):
        raise _BadRecord
    return data[at : at + length], at + length


def write_batch(
    parts: Sequence[ColumnData],
    producer_id: int,
    producer_epoch: int,
    base_sequence: int,
    now_ms: int,
    attributes: int,
) -> bytes:
    """One uncompressed Kafka batch."""
    records = [record for part in parts for record in to_records(part)]
    if not records:
        raise ValueError("a Kafka batch needs at least one record")
    timestamps = [now_ms if record.timestamp < 0 else record.timestamp for record in records]
    batch = bytearray(BATCH_HEADER.size)
    for index, record in enumerate(records):
        pieces = [b"\0", _varint(timestamps[index] - timestamps[0]), _varint(index)]
        pieces += _sized(record.key), _sized(record.value), _varint(len(record.headers))
        for name, value in record.headers:
            pieces += _sized(name), _sized(value)
        batch += _sized(b"".join(pieces))
    header = BatchHeader(
        base_offset=0,
        length=len(batch) - LENGTH_END,
        leader_epoch=-1,
        magic=MAGIC,
        crc=0,
        attributes=attributes,
        last_offset_delta=len(records) - 1,
        base_timestamp=timestamps[0],
        max_timestamp=max(timestamps),
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        record_count=len(records),
    )
    BATCH_HEADER.pack_into(batch, 0, *header)
    batch[CRC_END - 4 : CRC_END] = crc32c(memoryview(batch)[CRC_END:]).to_bytes(4)
    return bytes(batch)


def _varint(number: int) -> bytes:
    number = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data
