"""The changelog's timers, and its states that expire, in the order of their times.

The index is in the store alone, next to the changelog's own keys, and is written with them.
"""

from collections.abc import Container, Iterator, Mapping

from sidecar.state import changelog
from sidecar.state.store import StorePartition

DUE, EXPIRY = b"due/", b"expiry/"
_TIME_BYTES = 8
_FIRST_PAGE, _LARGEST_PAGE = 4, 1024

Changes = Mapping[bytes, bytes | None]


def index_changes(cached: StorePartition, changes: Changes) -> dict[bytes, bytes | None]:
    """What the index needs, before these keys and values are written.

    A state that stops expiring leaves its old entry behind, to spare plain states a read.
    """
    for_ever, at = changelog.FOR_EVER, len(cached.prefix)
    timed = [key for key, value in changes.items() if not (value and value.startswith(for_ever))]
    entries: dict[bytes, bytes | None] = {}
    for key, earlier in zip(timed, cached.store.get(timed) if timed else (), strict=True):
        index = cached.prefix + (DUE if key.startswith(changelog.TIMER, at) else EXPIRY)
        if earlier and not earlier.startswith(for_ever):
            entries[index + earlier[1 : changelog.HEADER_BYTES] + key[at:]] = None
        if value := changes[key]:
            entries[index + value[1 : changelog.HEADER_BYTES] + key[at:]] = b""
    return entries


class TimeIndex:
    """It shows what is committed, less the keys that have `changed` since.

    A scan starts where the last one found its first entry. RocksDB would otherwise step over
    every entry that has been deleted, each time.
    """

    def __init__(
        self,
        cached: StorePartition,
        kind: bytes,
        names: tuple[bytes, ...],
        changed: Container[bytes],
    ) -> None:
        self._cached = cached
        self._prefix = self._start = cached.prefix + kind
        # How the keys that count begin. A timer that is no longer declared is kept, and sleeps.
        self._names = names
        self._changed = changed
        self._is_empty = False
        # The time and the key of the first entry, if that is known.
        self._first: tuple[int, bytes] | None = None

    @property
    def first_time(self) -> float:
        if self._first is None or self._first[1] in self._changed:
            self._first = next(self.scan(), None)
        return self._first[0] if self._first else float("inf")

    def scan(self) -> Iterator[tuple[int, bytes]]:
        """Each time, and the store's key."""
        if self._is_empty:
            return
        store, time_at = self._cached.store, len(self._prefix)
        start, page, is_first = self._start, _FIRST_PAGE, True
        while entries := store.keys(self._prefix, start, page):
            for entry in entries:
                key = self._cached.prefix + entry[time_at + _TIME_BYTES :]
                if is_first:
                    self._start = entry
                if key not in self._changed and key.startswith(self._names):
                    is_first = False
                    yield int.from_bytes(entry[time_at : time_at + _TIME_BYTES]), key
            start, page = entries[-1] + b"\0", min(4 * page, _LARGEST_PAGE)
        self._is_empty = is_first

    def entry_of(self, time_ms: int, key: bytes) -> bytes:
        return self._prefix + time_ms.to_bytes(_TIME_BYTES) + key[len(self._cached.prefix) :]

    def see(self, entries: Changes) -> None:
        """These have been written."""
        prefix = self._prefix
        added = [key for key, value in entries.items() if value == b"" and key.startswith(prefix)]
        if added:
            self._start = min(added) if self._is_empty else min(self._start, *added)
            self._is_empty = False
        self._first = None
