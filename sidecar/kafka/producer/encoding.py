"""Compressing batches on threads, where the codecs run without the GIL."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from sidecar.kafka.producer.accumulator import Batch

# Each one that is at work holds a batch twice more.
_MAX_THREADS = 4


def large_groups(batches: Mapping[int, Batch], least_bytes: int) -> Iterator[dict[int, Batch]]:
    """Those still to be encoded, in groups that are each worth a thread, and marked as taken."""
    group: dict[int, Batch] = {}
    nbytes = 0
    for number, batch in batches.items():
        if batch.data:
            continue
        group[number] = batch
        nbytes += batch.nbytes
        if nbytes >= least_bytes:
            for each in group.values():
                each.is_being_encoded = True
            yield group
            group, nbytes = {}, 0


async def encode_off_loop(batches: Sequence[Batch]) -> None:
    loop = asyncio.get_running_loop()
    encoded = await loop.run_in_executor(_threads(), lambda: [each.encode() for each in batches])
    for batch, data in zip(batches, encoded, strict=True):
        batch.data, batch.is_being_encoded = data, False


@cache
def _threads() -> ThreadPoolExecutor:
    # Not the loop's own, whose threads may all be stuck in DNS lookups.
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS), "encoder")
