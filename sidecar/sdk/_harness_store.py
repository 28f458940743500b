"""What a sidecar would keep for a streamlet, in memory, and by the harness's clock."""

import math
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from sidecar.descriptor import Descriptor
from sidecar.protocol.packed import Changes
from sidecar.records import Columns, pack_column, split_column
from sidecar.records.layout import read_int32s, read_int64s
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_state import CANCELLED

# A name, a partition and a key.
_Place = tuple[str, int, bytes | None]


class Due(NamedTuple):
    time_ms: int
    timer: str
    partition: int
    keys: list[bytes]


class Store:
    """A value is bytes, or a timer's time."""

    def __init__(self, descriptor: Descriptor, now_ms: int) -> None:
        self.now_ms = now_ms
        self._ttls = {state.name: state.ttl_ms or math.inf for state in descriptor.states}
        self._tables = [table.name for table in descriptor.tables]
        # Each with the time at which it expires.
        self._values: dict[_Place, tuple[bytes | int, float]] = {}
        # A heap of times, names, partitions and keys. Some have since been moved or cancelled.
        self._timers: list[tuple[int, str, int, bytes]] = []

    def get(self, name: str, partition: int, key: bytes | None) -> bytes | int | None:
        value, expiry = self._values.get(self._place(name, partition, key), (None, 0))
        return value if self.now_ms < expiry else None

    def set(self, name: str, partition: int, key: bytes | None, value: bytes | int | None) -> None:
        assert key is not None
        place = self._place(name, partition, key)
        if value is None or value == CANCELLED:
            self._values.pop(place, None)
            return
        self._values[place] = value, self.now_ms + self._ttls.get(name, math.inf)
        if isinstance(value, int):
            heappush(self._timers, (value, name, partition, key))

    def entries(self, batch: Batch) -> list[tuple[str, Columns]]:
        entries, keys = [], set(batch.keys())
        for name in [*self._ttls, *self._tables]:
            found = {k: v for k in keys if (v := self.get(name, batch.partition, k)) is not None}
            key_lengths, joined_keys = pack_column(list(found))
            value_lengths, values = pack_column(list(found.values()))
            columns = Columns(
                len(found),
                key_lengths=key_lengths,
                keys=joined_keys,
                value_lengths=value_lengths,
                values=values,
            )
            entries.append((name, columns))
        return entries

    def apply(self, batch: Batch, changes: Changes) -> None:
        name, sources, parts = changes
        keys = batch.keys()
        values: Sequence[bytes | int | None] = (
            split_column(parts.value_lengths, parts.values)
            if name in self._ttls
            else read_int64s(parts.timestamps)
        )
        for source, value in zip(read_int32s(sources), values, strict=True):
            self.set(name, batch.partition, keys[source], value)

    def next_due(self, until_ms: int) -> Due | None:
        """The earliest timer, with all its keys of that time. They stay set."""
        heap = self._timers
        while heap and heap[0][0] <= until_ms:
            time_ms, name, partition = first = heap[0][:3]
            popped = set()
            while heap and heap[0][:3] == first:
                popped.add(heappop(heap)[3])
            if keys := sorted(key for key in popped if self.get(name, partition, key) == time_ms):
                for key in keys:
                    heappush(heap, (*first, key))
                return Due(time_ms, name, partition, keys)
        return None

    def _place(self, name: str, partition: int, key: bytes | None) -> _Place:
        """A test need not know which partition of a table has a key."""
        return name, 0 if name in self._tables else partition, key
