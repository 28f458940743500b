"""From a streamlet's answer to the Kafka batches that carry it."""

from collections.abc import Sequence
from itertools import pairwise

from sidecar.records._loops import loops
from sidecar.records.columns import Columns
from sidecar.records.layout import (
    BATCH_HEADER,
    CODECS,
    CRC_END,
    LENGTH_END,
    TRANSACTIONAL,
    BatchHeader,
)


def resolve_emits(batch: Columns, sources: bytes, parts: Columns, max_bytes: int) -> Columns:
    """Fills in the parts that one outlet's emits take from the records they came from.

    `sources` holds an int32 for each emit: an index into `batch`, or -1 for none; empty means that
    none has a source. In `parts`, `SAME` as a key length, value length, header count or timestamp
    stands for the source's, and an empty column is all `SAME`. Without a source that gives a null
    key, no headers and the timestamp -1, "when written"; but the value must be given, so that no
    tombstone is written by accident. The result's offsets are the sources', or -1.

    Raises `MalformedColumns`, or `EmitsTooLarge` before allocating more than `max_bytes`.
    """
    fields = loops.resolve(batch, sources, parts, max_bytes)
    return batch if fields is None else Columns(*fields)


def split_by_partition(
    records: Columns, partitions: int, unkeyed_partition: int
) -> dict[int, Columns]:
    """Groups records, in order, by where the Java client would put their keys."""
    if not 0 <= unkeyed_partition < partitions:
        raise ValueError(f"there is no partition {unkeyed_partition} among {partitions}")
    if not records.count:
        return {}
    groups = loops.partition(records, partitions, unkeyed_partition) if partitions > 1 else 0
    if isinstance(groups, int):
        return {groups: records}
    return {number: Columns(*fields) for number, fields in groups.items()}


def split_by_size(records: Columns, max_bytes: int) -> list[Columns]:
    """Cuts records into runs of at most `max_bytes` by `nbytes`. A larger record is left alone."""
    if records.nbytes <= max_bytes:
        return [records]
    cuts = [0, *loops.cut_points(records, max_bytes), records.count]
    return [records.slice(start, stop) for start, stop in pairwise(cuts)]


def encode_batch(
    parts: Sequence[Columns],
    *,
    compression: str,
    producer_id: int,
    producer_epoch: int,
    base_sequence: int,
    now_ms: int,
    is_transactional: bool = False,
) -> bytes:
    """One Kafka batch of all these records. A negative timestamp is written as `now_ms`."""
    if compression not in CODECS:
        raise ValueError(f"unknown compression {compression!r}; use one of {', '.join(CODECS)}")
    attributes = TRANSACTIONAL if is_transactional else 0
    batch = loops.write_batch(parts, producer_id, producer_epoch, base_sequence, now_ms, attributes)
    return batch if compression == "none" else _compress(batch, compression)


def _compress(batch: bytes, codec: str) -> bytes:
    # Loaded on demand, because a streamlet imports this package and never compresses.
    from sidecar.records.compression import compress

    body = compress(codec, memoryview(batch)[BATCH_HEADER.size :])
    if BATCH_HEADER.size + len(body) >= len(batch):
        return batch  # Or a batch that was cut to fit the broker's limit could outgrow it.
    header = BatchHeader.read(batch)
    header = header._replace(
        length=BATCH_HEADER.size - LENGTH_END + len(body),
        attributes=header.attributes | CODECS.index(codec),
    )
    crc = loops.crc32c(body, loops.crc32c(BATCH_HEADER.pack(*header)[CRC_END:]))
    return BATCH_HEADER.pack(*header._replace(crc=crc)) + body
