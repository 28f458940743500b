"""Which record of a batch may start next, when several run at once."""

from collections.abc import Callable, Container, Sequence
from heapq import heappop, heappush


class KeyOrder:
    """Records go by their indexes. The earliest goes first whose key has none before it to finish.

    One that fails is never `finished`, so the rest of its key stays behind it.
    """

    def __init__(self, keys: Sequence[bytes | None], finished: Container[int]) -> None:
        self._ready: list[int] = []
        self._next_of_its_key: dict[int, int] = {}
        last: dict[bytes, int] = {}
        for index, key in enumerate(keys):
            if index in finished:
                continue
            if key is not None and key in last:
                self._next_of_its_key[last[key]] = index
            else:
                self._ready.append(index)
            if key is not None:
                last[key] = index

    def take(self, may_start: Callable[[int], bool]) -> int | None:
        return heappop(self._ready) if self._ready and may_start(self._ready[0]) else None

    def finished(self, index: int) -> None:
        if index in self._next_of_its_key:
            heappush(self._ready, self._next_of_its_key.pop(index))
