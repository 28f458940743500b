"""Records that have run but are not acknowledged, so that they need not run again.

Forgetting is always safe, but for one thing: a record must not run again while a later one of its
key does not, or their side effects would end up in the wrong order. So results are kept from the
front, and any surprise clears the whole partition.

With state, a result holds only while its key's states and table values are what the record saw. A
timer, another inlet or a table can change those, and then that key's records run again.
"""

import math
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from sidecar.sdk._answer import Result, result_bytes
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_state import BatchState, Effect
from sidecar.sdk._record import Record

# For all of a process's partitions.
MAX_BYTES = 32 * 1024 * 1024
_ENTRY_BYTES = 300


class Wait(NamedTuple):
    """A `Retry` that set a time."""

    until: float
    reason: str


class Known(NamedTuple):
    """By index in a batch."""

    results: dict[int, Result]
    waits: dict[int, Wait]


class _Entry(NamedTuple):
    digest: int
    content: Result | Wait
    nbytes: int
    # Only for a result, with state.
    key: bytes | None = None
    effect: Effect | None = None


@dataclass
class _Partition:
    # Where its next batch should begin.
    start: int = 0
    by_offset: dict[int, _Entry] = field(default_factory=dict)


class Memory:
    def __init__(self) -> None:
        self._partitions: dict[tuple[str, int], _Partition] = {}
        self._bytes = 0

    def recall(self, batch: Batch, state: BatchState | None) -> Known:
        """The changes of the records that need not run again are made in `state`."""
        known, place = Known({}, {}), (batch.inlet, batch.partition)
        if not len(batch) or (kept := self._partitions.get(place)) is None:
            return known
        # What was acknowledged comes again if the sidecar could not write it.
        is_sound = batch.columns.offset_at(0) >= kept.start
        for index, record in enumerate(batch.records):
            if entry := kept.by_offset.get(record.offset):
                # A truncation can give an offset to another record.
                is_sound = is_sound and entry.digest == _digest(record)
                if not isinstance(entry.content, Wait):
                    known.results[index] = entry.content
                elif entry.content.until > monotonic():
                    known.waits[index] = entry.content
        if not is_sound:
            self.forget(place)
            return Known({}, {})
        if state:
            self._restore(kept, batch, state, known)
        return known

    def _restore(self, kept: _Partition, batch: Batch, state: BatchState, known: Known) -> None:
        # For each key, the offset of its first record that must run.
        runs_from: dict[bytes | None, int] = {}
        for index, record in enumerate(batch.records):
            if (key := record.key) is None:
                continue
            effect = kept.by_offset[record.offset].effect if index in known.results else None
            if key in runs_from or not (effect and state.restore(index, key, effect)):
                runs_from.setdefault(key, record.offset)
                known.results.pop(index, None)
        # Those beyond this batch go too.
        for offset, entry in list(kept.by_offset.items()):
            if offset >= runs_from.get(entry.key, math.inf):
                self._bytes -= kept.by_offset.pop(offset).nbytes

    def update(
        self, batch: Batch, state: BatchState | None, acknowledged: int, left_over: Known
    ) -> None:
        place, columns = (batch.inlet, batch.partition), batch.columns
        if not columns.count or not (place in self._partitions or any(left_over)):
            return
        kept = self._partitions.setdefault(place, _Partition())
        kept.start = (
            columns.offset_at(acknowledged - 1) + 1 if acknowledged else columns.offset_at(0)
        )
        for offset in [offset for offset in kept.by_offset if offset < kept.start]:
            self._bytes -= kept.by_offset.pop(offset).nbytes
        for index, wait in left_over.waits.items():
            record = batch.records[index]
            self._keep(kept, record, _Entry(_digest(record), wait, _ENTRY_BYTES))
        effects = state.effects(left_over.results) if state else {}
        for index, result in sorted(left_over.results.items()):
            record, effect = batch.records[index], effects.get(index)
            nbytes = _ENTRY_BYTES + result_bytes(result)
            key = record.key if effect else None
            nbytes += effect.nbytes + len(key or b"") if effect else 0
            if (entry := kept.by_offset.get(record.offset)) and not isinstance(entry.content, Wait):
                continue
            if self._bytes + nbytes > MAX_BYTES:
                break
            self._keep(kept, record, _Entry(_digest(record), result, nbytes, key, effect))
        if not kept.by_offset:
            del self._partitions[place]

    def forget(self, place: tuple[str, int]) -> None:
        if kept := self._partitions.pop(place, None):
            self._bytes -= sum(entry.nbytes for entry in kept.by_offset.values())

    def _keep(self, kept: _Partition, record: Record, entry: _Entry) -> None:
        earlier = kept.by_offset.get(record.offset)
        self._bytes += entry.nbytes - (earlier.nbytes if earlier else 0)
        kept.by_offset[record.offset] = entry


def _digest(record: Record) -> int:
    # Not `record.headers`, which the streamlet may have edited.
    headers = record._delivery and record._delivery.headers(record._index)
    return hash((record.timestamp_ms, record.key, record.value, record.tombstone, headers))
