"""Fetch and Produce, the two requests that carry records, packed and read with `struct`.

aiokafka's schemas make several calls for each field of each partition, and copy the records once
for each level of nesting. The versions here are the first with zstd, from Kafka 2.1.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from sidecar.kafka.pipe import Encoded

_FETCH, _FETCH_VERSION = 1, 10
_PRODUCE, _PRODUCE_VERSION = 0, 7
_NONE = -1
_ALL_REPLICAS = -1

_INT16, _INT32 = struct.Struct(">h"), struct.Struct(">i")
# Replica, wait, least and most bytes, isolation, session id and epoch, and the count of topics.
_FETCH_START = struct.Struct(">iiiibiii")
# Partition, leader epoch, offset, log start and most bytes.
_WANTED = struct.Struct(">iiqqi")
# Throttle time, error and session id.
_FETCHED_START = struct.Struct(">ih4x")
# Partition, error, high watermark, last stable offset, log start, and the count of aborted.
_FETCHED = struct.Struct(">ihqq8xi")
# Producer id and first offset.
_ABORTED = struct.Struct(">qq")
# Transactional id, acks, timeout and the count of topics.
_PRODUCE_START = struct.Struct(">hhii")
# Partition and the size of its batch.
_BATCH = struct.Struct(">ii")
# Partition, error, base offset, append time and log start.
_PRODUCED = struct.Struct(">ih24x")


class FetchedPartition(NamedTuple):
    number: int
    error_code: int
    end_offset: int
    aborted: Sequence[tuple[int, int]]
    data: bytes


class Fetched(NamedTuple):
    error_code: int
    throttle_ms: int
    partitions: list[FetchedPartition]


def fetch_request(
    topic: str,
    wanted: Sequence[tuple[int, int, int]],
    wait_ms: int,
    max_bytes: int,
    read_committed: bool,
) -> Encoded:
    """For each (partition, offset, max bytes), without a fetch session. Its answer is `Fetched`."""
    pieces = [
        _FETCH_START.pack(_NONE, wait_ms, 1, max_bytes, read_committed, 0, _NONE, 1),
        _topic(topic, len(wanted)),
        *[_WANTED.pack(number, _NONE, offset, _NONE, size) for number, offset, size in wanted],
        # No topics to forget.
        _INT32.pack(0),
    ]
    body = b"".join(pieces)
    return Encoded(_FETCH, _FETCH_VERSION, [body], lambda data: _fetched(data, read_committed))


def _fetched(data: memoryview, read_committed: bool) -> Fetched:
    throttle_ms, error_code = _FETCHED_START.unpack_from(data)
    count, at = _partitions_of_topic(data, _FETCHED_START.size)
    partitions = []
    for _ in range(count):
        number, code, high, stable, aborted_count = _FETCHED.unpack_from(data, at)
        at += _FETCHED.size
        aborted: Sequence[tuple[int, int]] = ()
        if aborted_count > 0:
            start, at = at, at + aborted_count * _ABORTED.size
            aborted = list(_ABORTED.iter_unpack(data[start:at]))
        (size,) = _INT32.unpack_from(data, at)
        start = at + _INT32.size
        at = start + max(size, 0)
        end = stable if read_committed and stable >= 0 else high
        # A copy, because each partition lets go of its bytes in its own time.
        partitions.append(FetchedPartition(number, code, end, aborted, bytes(data[start:at])))
    if at != len(data):
        raise ValueError("the answer to a fetch is not as long as its parts")
    return Fetched(error_code, throttle_ms, partitions)


def produce_request(topic: str, batches: Sequence[tuple[int, bytes]], timeout_ms: int) -> Encoded:
    """One batch for each partition, with acks=all. Its answer is each partition's error code."""
    pieces = [_PRODUCE_START.pack(_NONE, _ALL_REPLICAS, timeout_ms, 1), _topic(topic, len(batches))]
    for number, batch in batches:
        pieces += (_BATCH.pack(number, len(batch)), batch)
    return Encoded(_PRODUCE, _PRODUCE_VERSION, pieces, _produced)


def _produced(data: memoryview) -> dict[int, int]:
    count, at = _partitions_of_topic(data, 0)
    return dict(_PRODUCED.unpack_from(data, at + index * _PRODUCED.size) for index in range(count))


def _topic(name: str, partitions: int) -> bytes:
    encoded = name.encode()
    return _INT16.pack(len(encoded)) + encoded + _INT32.pack(partitions)


def _partitions_of_topic(data: memoryview, at: int) -> tuple[int, int]:
    """How many there are, and where they start. A throttled or failed answer names no topic."""
    (topics,) = _INT32.unpack_from(data, at)
    at += _INT32.size
    if topics == 0:
        return 0, at
    at += _INT16.size + _INT16.unpack_from(data, at)[0]
    return _INT32.unpack_from(data, at)[0], at + _INT32.size
