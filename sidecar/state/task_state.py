"""`delivery.task.TaskState`: one task's part of the store, under its uncommitted changes.

Changes reach the store only once they are committed. So an abort need only drop this object.
"""

import heapq
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice, takewhile
from typing import NamedTuple

from sidecar.delivery.types import Entries
from sidecar.descriptor import Descriptor
from sidecar.kafka.consumer.offsets import Position
from sidecar.records import RECORD_OVERHEAD, Columns, split_column
from sidecar.records.layout import pack_int64s
from sidecar.runtime.stores import entry_columns
from sidecar.state import changelog
from sidecar.state.changes import records_of
from sidecar.state.engine import StoreError
from sidecar.state.store import Store, StorePartition
from sidecar.state.time_index import Indexer, TimeIndex

# Reads are on the event loop, so on a slow disk a batch ends after this long.
_READ_SECONDS = 0.05
# Sizes are known only afterwards, so keys are looked up a few at first, and then more at a time.
_FIRST_KEYS, _MOST_KEYS = 16, 1024
# The two lengths of a key and its value, in a message.
_ENTRY_OVERHEAD = 8
# Expired values are hidden at once. Deleting them can wait, so that one write takes many.
_DELETE_AFTER_MS = 1000


class Clocks(NamedTuple):
    wall: Callable[[], float]
    monotonic: Callable[[], float]

    @property
    def now_ms(self) -> int:
        return int(self.wall() * 1000)


class CachedState:
    def __init__(
        self,
        declared: Descriptor,
        store: Store,
        own: StorePartition | None,
        tables: Mapping[str, StorePartition],
        changelog_end: Callable[[], int],
        clocks: Clocks,
    ) -> None:
        """`own` is the changelog's partition. `changelog_end` is where the last write ended."""
        self.is_sound = True
        self._store, self._own = store, own
        self._changelog_end, self._clocks = changelog_end, clocks
        # All by the store's keys: each batch's changes until they are written, those that are
        # written, and both together.
        self._staged: deque[dict[bytes, bytes | None]] = deque()
        self._written: dict[bytes, bytes | None] = {}
        self._changed: dict[bytes, bytes | None] = {}
        self._prefix = prefix = own.prefix if own else b""
        self._states = {
            each.name: prefix + changelog.prefix(changelog.STATE, each.name)
            for each in declared.states
        }
        self._tables = {name: cached.prefix for name, cached in tables.items()}
        self._timers: list[TimeIndex] = []
        self._expiries: list[TimeIndex] = []
        if own is not None:
            self._indexer = Indexer(own)
            heads = (changelog.prefix(changelog.TIMER, each.name) for each in declared.timers)
            self._timers = [TimeIndex(own, head, self._time_of_timer) for head in heads]
            self._expiries = [TimeIndex(own, changelog.STATE, self._time_of_expiry)]

    def read(self, records: Columns, max_bytes: int) -> tuple[int, Entries]:
        if not (self._states or self._tables):
            return len(records), ()
        every = split_column(records.key_lengths, records.keys)
        keys = [key for key in dict.fromkeys(every) if key is not None]
        try:
            fitting, found = self._look_up(keys, max_bytes)
        except StoreError:
            return 0, ()
        entries = []
        for name, values in found.items():
            pairs = [x for x in zip(keys[:fitting], values, strict=False) if x[1] is not None]
            if pairs:
                entries.append((name, entry_columns(*zip(*pairs, strict=True))))
        return every.index(keys[fitting]) if fitting < len(keys) else len(records), entries

    def _look_up(
        self, keys: list[bytes], max_bytes: int
    ) -> tuple[int, dict[str, list[bytes | None]]]:
        """How many of the first keys fit, and at least their values, by each state and table."""
        found: dict[str, list[bytes | None]] = {name: [] for name in (*self._states, *self._tables)}
        done, step, room = 0, _FIRST_KEYS, max_bytes
        deadline = self._clocks.monotonic() + _READ_SECONDS
        while done < len(keys) and (not done or self._clocks.monotonic() < deadline):
            some, sizes = keys[done : done + step], []
            for name, values in self._values_of(some):
                found[name] += values
                pairs = zip(some, values, strict=True)
                sizes.append(
                    [0 if v is None else len(k) + len(v) + _ENTRY_OVERHEAD for k, v in pairs]
                )
            by_key = sizes[0] if len(sizes) == 1 else list(map(sum, zip(*sizes, strict=True)))
            if (nbytes := sum(by_key)) > room:
                return max(1, done + bisect_right(list(accumulate(by_key)), room)), found
            done, room = done + len(some), room - nbytes
            step = min(4 * step, _MOST_KEYS, 1 + max_bytes // max(1, *by_key))
        return done, found

    def _values_of(self, keys: list[bytes]) -> Iterator[tuple[str, Sequence[bytes | None]]]:
        now_ms, for_ever, time_of = self._clocks.now_ms, changelog.FOR_EVER, changelog.time_of
        for name, prefix in self._states.items():
            values = [
                value[changelog.HEADER_BYTES :]
                if value and (value.startswith(for_ever) or time_of(value) > now_ms)
                else None
                for value in self._get([prefix + key for key in keys])
            ]
            yield name, values
        for name, prefix in self._tables.items():
            yield name, self._store.get([prefix + key for key in keys])

    def _get(self, keys: list[bytes]) -> Sequence[bytes | None]:
        changed = self._changed
        unchanged = [key for key in keys if key not in changed]
        if len(unchanged) == len(keys):
            return self._store.get(keys)
        stored = iter(self._store.get(unchanged) if unchanged else ())
        return [changed[key] if key in changed else next(stored) for key in keys]

    def _time_of_timer(self, key: bytes, committed_ms: int) -> int | None:
        """A key that is set by every batch always has a change, and must still fire."""
        if key not in self._changed:
            return committed_ms
        if (value := self._changed[key]) is None:
            return None
        time_ms = changelog.time_of(value)
        return time_ms if time_ms <= max(committed_ms, self._clocks.now_ms) else None

    def _time_of_expiry(self, key: bytes, committed_ms: int) -> int | None:
        return None if key in self._changed else committed_ms

    def due_in(self) -> float:
        due = min(_first_time(self._timers), _first_time(self._expiries) + _DELETE_AFTER_MS)
        return (due - self._clocks.now_ms) / 1000

    @property
    def timer_lateness(self) -> float:
        return max(0.0, (self._clocks.now_ms - _first_time(self._timers)) / 1000)

    def due_timers(self, offset: int, max_records: int, max_bytes: int) -> tuple[str, Columns]:
        """Those with the name of the earliest, but for keys that have another timer before it."""
        timer, times, passed_over = "", dict[bytes, int](), set()
        with suppress(StoreError):
            for time_ms, stored in islice(self._due(self._timers), 4 * max_records):
                _, name, key = changelog.split_key(stored[len(self._prefix) :])
                if name != (timer := timer or name):
                    passed_over.add(key)
                elif key not in passed_over:
                    max_bytes -= len(key) + RECORD_OVERHEAD
                    if times and (max_bytes < 0 or len(times) == max_records):
                        break
                    times[key] = time_ms
        offsets = pack_int64s(range(offset, offset + len(times)))
        return timer, records_of(
            [*times], [b""] * len(times), offsets, pack_int64s([*times.values()])
        )

    def expired(self, max_records: int, max_bytes: int) -> Columns:
        keys = []
        with suppress(StoreError):
            for _, key in islice(self._due(self._expiries), max_records):
                keys.append(key[len(self._prefix) :])
                if (max_bytes := max_bytes - len(key) - RECORD_OVERHEAD) <= 0:
                    break
        return records_of(keys, [None] * len(keys))

    def _due(self, indexes: list[TimeIndex]) -> Iterator[tuple[int, bytes]]:
        now_ms = self._clocks.now_ms
        entries = heapq.merge(*(index.scan() for index in indexes))
        return takewhile(lambda entry: entry[0] <= now_ms, entries)

    def stage(self, changes: Columns) -> None:
        prefix = self._prefix
        keys = [prefix + (key or b"") for key in split_column(changes.key_lengths, changes.keys)]
        values = split_column(changes.value_lengths, changes.values)
        self._staged.append(dict(zip(keys, values, strict=True)))
        self._changed.update(self._staged[-1])

    def written(self) -> None:
        self._written.update(self._staged.popleft())

    def committed(self) -> None:
        own, written, self._written = self._own, self._written, {}
        if not (written and self.is_sound and own and own.checkpoint):
            return
        at = own.checkpoint._replace(
            position=Position(self._changelog_end()), synced_at=self._clocks.wall()
        )
        with suppress(StoreError):
            entries = self._indexer.entries_for(written)
            own.write(chain(written.items(), entries.items()), at)
            self._changed.clear()
            for changes in self._staged:
                self._changed.update(changes)
            for index in (*self._timers, *self._expiries):
                index.see(entries)


def _first_time(indexes: list[TimeIndex]) -> float:
    with suppress(StoreError):
        return min((index.first_time for index in indexes), default=math.inf)
    return math.inf
