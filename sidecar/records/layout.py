"""The numbers and shapes of columns and of Kafka's batch format (message format v2)."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, Protocol

# In a column of lengths: there is no key or value at all.
NULL: Final = -1
# In an answer's lengths, header counts and timestamps: take it from the source record.
SAME: Final = -2

# Added to the payload in `Columns.nbytes`. Enough for the longest framing in either protocol, and
# for a Kafka batch's own header when the record travels alone.
RECORD_OVERHEAD: Final = 84
HEADER_OVERHEAD: Final = 18

# The fields of `Columns`, in order, as the loops return them.
Fields = tuple[int, bytes, bytes, bytes, bytes, bytes, bytes, bytes, bytes, bytes, bytes, bytes]

BATCH_HEADER: Final = struct.Struct(">qiibIhiqqqhii")
# A batch's length counts from the end of the length field, and its CRC from the end of its own.
LENGTH_END: Final = 12
MAGIC_AT: Final = 16
CRC_END: Final = 21
MAGIC: Final = 2
# Far beyond any real log, and low enough that sums of offsets cannot overflow.
MAX_OFFSET: Final = 1 << 62
# In one record. Twice what fits in a message of the default size; more is a memory bomb.
MAX_HEADERS: Final = 1 << 20

# The bits of a batch's attributes.
CODEC_MASK: Final = 0x07
LOG_APPEND_TIME: Final = 0x08
TRANSACTIONAL: Final = 0x10
CONTROL: Final = 0x20

# By their number in the attributes.
CODECS: Final = ("none", "gzip", "snappy", "lz4", "zstd")


# Frozen, so that `Columns` fits. As its base class, this would slow every read of a field.
@dataclass(frozen=True)
class ColumnData(Protocol):
    """What the loops read of `Columns`, which they cannot import: its methods call them."""

    count: int
    offsets: bytes
    timestamps: bytes
    key_lengths: bytes
    value_lengths: bytes
    header_counts: bytes
    header_key_lengths: bytes
    header_value_lengths: bytes
    keys: bytes
    values: bytes
    header_keys: bytes
    header_values: bytes


class BatchHeader(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @staticmethod
    def read(data: bytes, at: int = 0) -> "BatchHeader":
        return BatchHeader._make(BATCH_HEADER.unpack_from(data, at))


@dataclass(slots=True)
class OpenBatch:
    """A Kafka batch that has passed its CRC and been decompressed, and how far it has been read."""

    header: BatchHeader
    body: bytes | memoryview
    # Records not yet read; none in a batch that is only moved over.
    remaining: int
    # Where the next record starts in `body`, and the least offset delta that it may have.
    at: int = 0
    next_delta: int = 0


def read_int32s(column: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(column) // 4}i", column)


def read_int64s(column: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(column) // 8}q", column)


def pack_int32s(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def pack_int64s(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)
