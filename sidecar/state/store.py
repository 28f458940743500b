"""The local store: a cache of partitions of the changelog and the tables.

Each partition's keys have a prefix of their own. Every write carries the partition's checkpoint,
so whatever a crash leaves is that partition as it was at some offset.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from sidecar.kafka.consumer.offsets import Position
from sidecar.state.engine import Engine, StoreError

# It changes with the layout of the keys. A partition of another is read again.
_LAYOUT = 1
_CHECKPOINT = struct.Struct(">Bqidd")
_CHECKPOINTS, _DATA = b"c", b"d"
_MOST_PARTITIONS = 1_000_000


class Checkpoint(NamedTuple):
    # Tells the topic from any other of its name.
    topic_id: bytes
    position: Position
    # When, by the wall clock, the partition was last known to be at its end, or was empty.
    synced_at: float
    # The topic's `delete.retention.ms` then. Raising it brings back no deletion that has gone.
    tombstone_seconds: float


class Store:
    """After its first `StoreError` it is closed, and every call raises that."""

    def __init__(self, engine: Engine, on_failure: Callable[[StoreError], None]) -> None:
        self._engine = engine
        self._on_failure = on_failure
        self.error: StoreError | None = None

    def get(self, keys: list[bytes]) -> Sequence[bytes | None]:
        with self._guard():
            return self._engine.get(keys)

    def write(self, entries: Iterable[tuple[bytes, bytes | None]], clear: bytes = b"") -> None:
        with self._guard():
            self._engine.write(entries, clear)

    def keys(self, prefix: bytes, start: bytes, count: int) -> list[bytes]:
        with self._guard():
            return self._engine.keys(prefix, start, count)

    def size(self) -> int:
        return self._engine.size()

    def close(self) -> None:
        if self.error is None:
            self.error = StoreError("the store is closed")
            self._engine.close()

    def partition_names(self) -> list[bytes]:
        keys = self.keys(_CHECKPOINTS, _CHECKPOINTS, _MOST_PARTITIONS)
        return [key.removeprefix(_CHECKPOINTS) for key in keys]

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self.error is not None:
            raise StoreError(str(self.error))
        try:
            yield
        except StoreError as error:
            self.close()
            self.error = StoreError(str(error))
            self._on_failure(self.error)
            raise


def partition_name(source: str, number: int) -> bytes:
    """`source` is a table's name, or empty for the changelog."""
    return f"{number}/{source}/".encode()


class StorePartition:
    def __init__(self, store: Store, name: bytes) -> None:
        self.store = store
        self.prefix = _DATA + name
        self._checkpoint_key = _CHECKPOINTS + name
        (stored,) = store.get([self._checkpoint_key])
        self._has_keys = stored is not None
        self.checkpoint: Checkpoint | None = None
        if stored and stored[0] == _LAYOUT:
            _, offset, epoch, *times = _CHECKPOINT.unpack_from(stored)
            topic_id = stored[_CHECKPOINT.size :]
            self.checkpoint = Checkpoint(topic_id, Position(offset, epoch), *times)

    def clear(self) -> None:
        if self._has_keys:
            self.store.write([(self._checkpoint_key, None)], clear=self.prefix)
        self._has_keys, self.checkpoint = False, None

    def write(self, entries: Iterable[tuple[bytes, bytes | None]], at: Checkpoint) -> None:
        """The keys begin with `prefix`."""
        stored = _CHECKPOINT.pack(_LAYOUT, *at.position, at.synced_at, at.tombstone_seconds)
        self.store.write(chain(entries, [(self._checkpoint_key, stored + at.topic_id)]))
        self._has_keys, self.checkpoint = True, at
