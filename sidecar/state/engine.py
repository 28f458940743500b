"""What the store needs of a key-value engine. `rocksdb` is the real one."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class StoreError(Exception):
    """Its message names the cause and the remedy. The engine that raised it must be closed."""


class Engine(Protocol):
    """Keys are in byte order. After a crash it has some of the writes: the first so many, whole."""

    def get(self, keys: list[bytes]) -> Sequence[bytes | None]: ...

    def write(self, entries: Iterable[tuple[bytes, bytes | None]], clear: bytes = b"") -> None:
        """All at once. None deletes a key. First, every key that begins with `clear` is deleted."""

    def keys(self, prefix: bytes, start: bytes, count: int) -> list[bytes]:
        """The first so many with this prefix, from `start` on."""

    def size(self) -> int:
        """In bytes, on the disk."""

    def close(self) -> None:
        """If it was found to be damaged, it opens empty the next time."""


def end_of(prefix: bytes) -> bytes:
    """The first key after all those that begin with it."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1])
