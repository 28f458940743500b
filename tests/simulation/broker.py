"""What a Kafka cluster keeps: partitions of real record batches, and groups with their offsets."""

import asyncio
from bisect import bisect_right
from dataclasses import dataclass, field

from sidecar.records.layout import BatchHeader


class Shelf:
    """One partition of an inlet's topic. Transactions arrive whole, so all of it is stable."""

    def __init__(self):
        self.start = self.end = 0
        self._batches = []
        self._ends = []
        # A producer's id, and the offsets of its first record and of its abort marker.
        self._aborted = []
        self.on_append = []

    def append(self, batches, aborted=()):
        for batch in batches:
            header = BatchHeader.read(batch)
            self.end = header.base_offset + header.last_offset_delta + 1
            self._batches.append(batch)
            self._ends.append(self.end)
        self._aborted += aborted
        for wake in self.on_append:
            wake()

    def read(self, offset, max_bytes):
        """The first batch comes whole, whatever its size, and the last may be cut off."""
        first = last = bisect_right(self._ends, offset)
        size = 0
        while last < len(self._batches) and (size == 0 or size < max_bytes):
            size += len(self._batches[last])
            last += 1
        data = b"".join(self._batches[first:last])[: max(max_bytes, len(self._batches[first]))]
        aborted = [
            (producer, begin)
            for producer, begin, marker in self._aborted
            if marker >= offset and begin < self._ends[last - 1]
        ]
        return data, aborted


@dataclass(eq=False)
class Term:
    """A member's time from one join to the next."""

    generation: int
    committed: dict[int, int]
    ending: asyncio.Event = field(default_factory=asyncio.Event)
    lost: asyncio.Event = field(default_factory=asyncio.Event)


class Group:
    """The classic protocol: everybody gives up everything, and the last to join ends the wait."""

    def __init__(self, shelves, weather, on_commit=None, on_rebalance=None):
        self.shelves = shelves
        self.committed = {}
        self._weather = weather
        self._on_commit = on_commit or (lambda number, offset: None)
        self._on_rebalance = on_rebalance or (lambda since: None)
        self._generation = 0
        self._terms = {}
        self._joining = {}
        self._rebalancing_since = None

    async def join(self, member):
        self._terms[member] = None
        joined = self._joining[member] = asyncio.get_running_loop().create_future()
        self.rebalance()
        return await joined

    def remove(self, member):
        """Gives the member's term. It is not told."""
        if member not in self._terms:
            return None
        self._joining.pop(member, None)
        term = self._terms.pop(member)
        self.rebalance()
        return term

    def is_settled(self, member):
        return self._terms.get(member) is not None

    def rebalance(self):
        loop = asyncio.get_running_loop()
        if self._rebalancing_since is None:
            self._rebalancing_since = loop.time()
            for term in filter(None, self._terms.values()):
                loop.call_later(self._weather.heartbeat(), term.ending.set)
        if self._joining and len(self._joining) == len(self._terms):
            self._assign()

    def commit(self, member, term, offsets):
        if self._terms.get(member) is not term:
            return False
        for number, offset in offsets.items():
            self._store(number, offset)
        return True

    def _assign(self):
        self._generation += 1
        joining, self._joining = self._joining, {}
        for index, member in enumerate(sorted(joining, key=lambda each: each.name)):
            numbers = range(index, len(self.shelves), len(joining))
            for number in numbers:
                if number not in self.committed:
                    self._store(number, self.shelves[number].start)
            term = Term(self._generation, {number: self.committed[number] for number in numbers})
            self._terms[member] = term
            if not joining[member].done():
                joining[member].set_result(term)
        self._on_rebalance(self._rebalancing_since)
        self._rebalancing_since = None

    def _store(self, number, offset):
        self.committed[number] = offset
        self._on_commit(number, offset)


@dataclass
class Sink:
    """An outlet's topic."""

    partitions: int
    max_bytes: int
    # Called with a partition's number and the `Columns` that were appended to it.
    on_append: object
    is_compacted: bool = False
