"""The three requests that every round sends, packed by hand.

kio checks each field's type in Python, which at low rates took a tenth of the sidecar's CPU. These
give the bytes that kio gives, in every version that we speak.
"""

import struct
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from types import SimpleNamespace as Fields

_INT32 = struct.Struct(">i").pack
_TWO_INT32S = struct.Struct(">ii").pack
_INT64 = struct.Struct(">q").pack
_MILLISECOND = timedelta(milliseconds=1)


def fetch(version: int, request: Fields) -> list[bytes]:
    wait, limits = _milliseconds(request.max_wait), (request.min_bytes, request.max_bytes)
    pieces = [struct.pack(">iiiib", request.replica_id, wait, *limits, request.isolation_level)]
    if version >= 7:
        pieces.append(_TWO_INT32S(request.session_id, request.session_epoch))
    pieces.append(_INT32(len(request.topics)))
    for topic in request.topics:
        pieces += _string(topic.topic), _INT32(len(topic.partitions))
        for each in topic.partitions:
            pieces += (
                _INT32(each.partition),
                _INT32(each.current_leader_epoch) if version >= 9 else b"",
                _INT64(each.fetch_offset),
                _INT64(each.log_start_offset) if version >= 5 else b"",
                _INT32(each.partition_max_bytes),
            )
    if version >= 7:
        pieces.append(_INT32(len(request.forgotten_topics_data)))
        for topic in request.forgotten_topics_data:
            pieces += _string(topic.topic), _INT32(len(topic.partitions))
            pieces += map(_INT32, topic.partitions)
    if version >= 11:
        pieces.append(_string(request.rack_id))
    return pieces


def produce(version: int, request: Fields) -> list[bytes]:
    timeout, topics = _milliseconds(request.timeout), request.topic_data
    pieces = [
        _string(request.transactional_id),
        struct.pack(">hii", request.acks, timeout, len(topics)),
    ]
    for topic in topics:
        pieces += _string(topic.name), _INT32(len(topic.partition_data))
        for each in topic.partition_data:
            pieces += _TWO_INT32S(each.index, len(each.records)), each.records
    return pieces


def offset_commit(version: int, request: Fields) -> list[bytes]:
    pieces = [
        _string(request.group_id),
        _INT32(request.generation_id_or_member_epoch),
        _string(request.member_id),
        _string(request.group_instance_id) if version >= 7 else b"",
        _INT64(_milliseconds(request.retention_time)) if version <= 4 else b"",
        _INT32(len(request.topics)),
    ]
    for topic in request.topics:
        pieces += _string(topic.name), _INT32(len(topic.partitions))
        for each in topic.partitions:
            pieces += (
                _INT32(each.partition_index),
                _INT64(each.committed_offset),
                _INT32(each.committed_leader_epoch) if version >= 6 else b"",
                _string(each.committed_metadata),
            )
    return pieces


BY_NAME: dict[str, Callable[[int, Fields], list[bytes]]] = {
    "fetch": fetch,
    "produce": produce,
    "offset_commit": offset_commit,
}


@lru_cache(maxsize=256)
def _string(text: str | None) -> bytes:
    if text is None:
        return struct.pack(">h", -1)
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded


def _milliseconds(duration: timedelta) -> int:
    return round(duration / _MILLISECOND)
