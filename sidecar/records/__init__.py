"""Batches of records as columns, and Kafka's batch format in and out.

Everything here is plain Python except the loops that run once per record. Those exist twice, in
`_kernel.pyx` and in `_twin/`, and `_loops.py` picks one.
"""

from sidecar.records._loops import KERNEL, pack_column, split_column
from sidecar.records.columns import Columns, Row
from sidecar.records.errors import (
    BatchTooLarge,
    CorruptBatch,
    EmitsTooLarge,
    MalformedColumns,
    UnreadableBatch,
)
from sidecar.records.layout import HEADER_OVERHEAD, NULL, RECORD_OVERHEAD, SAME
from sidecar.records.reading import RecordQueue, skips_offsets
from sidecar.records.writing import encode_batch, resolve_emits, split_by_partition, split_by_size

__all__ = [
    "HEADER_OVERHEAD",
    "KERNEL",
    "NULL",
    "RECORD_OVERHEAD",
    "SAME",
    "BatchTooLarge",
    "Columns",
    "CorruptBatch",
    "EmitsTooLarge",
    "MalformedColumns",
    "RecordQueue",
    "Row",
    "UnreadableBatch",
    "encode_batch",
    "pack_column",
    "resolve_emits",
    "skips_offsets",
    "split_by_partition",
    "split_by_size",
    "split_column",
]
