"""The per-record loops in plain Python, for where the kernel could not be compiled.

They give the same results as the kernel for every input, and serve as its specification.
"""

from sidecar.records._twin.batches import Collector, scan, write_batch
from sidecar.records._twin.columns import (
    cut_points,
    empty_to_null,
    pack_column,
    partition,
    resolve,
    split_column,
    total,
    validate,
)
from sidecar.records._twin.hashes import crc32c, murmur2

__all__ = [
    "Collector",
    "crc32c",
    "cut_points",
    "empty_to_null",
    "murmur2",
    "pack_column",
    "partition",
    "resolve",
    "scan",
    "split_column",
    "total",
    "validate",
    "write_batch",
]
