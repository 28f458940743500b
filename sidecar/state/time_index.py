"""The changelog's timers, and its states that expire, in the order of their times.

    "index/" + head + time + rest    empty; the head is "timer/<name>/" or "state/"
    "time/" + head + rest            the time, so that no large value is read to find its entry

These keys are in the store alone, next to the changelog's own, and are written with them.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from sidecar.state import changelog
from sidecar.state.store import StorePartition

_INDEX, _TIME = b"index/", b"time/"
_TIME_BYTES = 8
_FIRST_PAGE, _LARGEST_PAGE = 4, 1024

Changes = Mapping[bytes, bytes | None]


class Indexer:
    """Keeps one partition's index in step with its keys."""

    def __init__(self, cached: StorePartition) -> None:
        self._cached = cached
        expiring = cached.prefix + _INDEX + changelog.STATE
        # Until a state has a time, no change to one needs a look at the store.
        self.has_expiries = bool(cached.store.keys(expiring, expiring, 1))

    def entries_for(self, changes: Changes) -> dict[bytes, bytes | None]:
        """What must be written together with these keys and values."""
        prefix, for_ever = self._cached.prefix, changelog.FOR_EVER
        at, states = len(prefix), prefix + changelog.STATE
        keys = [
            key
            for key, value in changes.items()
            if not key.startswith(states) or (value and not value.startswith(for_ever))
        ]
        self.has_expiries = self.has_expiries or any(key.startswith(states) for key in keys)
        keys = list(changes) if self.has_expiries else keys
        time_keys = [prefix + _TIME + key[at:] for key in keys]
        earlier = self._cached.store.get(time_keys) if keys else ()
        entries: dict[bytes, bytes | None] = {}
        for key, time_key, before in zip(keys, time_keys, earlier, strict=True):
            cut = len(states) if key.startswith(states) else key.index(b"/", len(states)) + 1
            head, rest, value = prefix + _INDEX + key[at:cut], key[cut:], changes[key]
            if before:
                entries[head + before + rest] = entries[time_key] = None
            if value and not value.startswith(for_ever):
                time = entries[time_key] = value[1 : changelog.HEADER_BYTES]
                entries[head + time + rest] = b""
        return entries


class TimeIndex:
    """One timer's keys, or all the states that expire, as they are committed.

    `current` gives a key's time in view of the changes since, or None to leave the key out.
    A scan starts where the last one found its first entry. RocksDB would otherwise step over
    every entry that has been deleted, each time.
    """

    def __init__(
        self, cached: StorePartition, head: bytes, current: Callable[[bytes, int], int | None]
    ) -> None:
        self._store, self._current = cached.store, current
        self._key_prefix = cached.prefix + head
        self._prefix = self._start = cached.prefix + _INDEX + head
        self._is_empty = False
        # The time and the key of the first entry, if that is known.
        self._first: tuple[int, bytes] | None = None

    @property
    def first_time(self) -> float:
        if self._first is None or self._current(self._first[1], self._first[0]) != self._first[0]:
            self._first = next(self.scan(), None)
        return self._first[0] if self._first else math.inf

    def scan(self) -> Iterator[tuple[int, bytes]]:
        """Each time, and the store's key."""
        if self._is_empty:
            return
        time_at, rest_at = len(self._prefix), len(self._prefix) + _TIME_BYTES
        start, page, is_first = self._start, _FIRST_PAGE, True
        while entries := self._store.keys(self._prefix, start, page):
            for entry in entries:
                key = self._key_prefix + entry[rest_at:]
                if is_first:
                    self._start = entry
                time_ms = self._current(key, int.from_bytes(entry[time_at:rest_at]))
                if time_ms is not None:
                    is_first = False
                    yield time_ms, key
            start, page = entries[-1] + b"\0", min(4 * page, _LARGEST_PAGE)
        self._is_empty = is_first

    def see(self, entries: Changes) -> None:
        """These have been written."""
        prefix = self._prefix
        added = [key for key, value in entries.items() if value == b"" and key.startswith(prefix)]
        if added:
            self._start = min(added) if self._is_empty else min(self._start, *added)
            self._is_empty = False
        self._first = None
