"""One inlet partition through a run: what arrives, what is cut off, and what takes its place."""

import asyncio
from collections import deque

from sidecar.records.layout import BatchHeader
from tests.support.batches import altered

# Added to the timestamps of records that are written again after a truncation.
_LATER = 1_000_000


class Input:
    """Truncated records come again at the same offsets. Only their timestamps tell them apart."""

    def __init__(self, cluster, partition, records):
        self._cluster = cluster
        self.partition = partition
        self.log = partition.log
        # By offset: the timestamp of the record that must be delivered in the end.
        self.timestamps = {offset: row.timestamp for offset, row in records.items()}
        # The (offset, timestamp) of each record that was acknowledged.
        self.acknowledged = set()
        self.was_truncated = False
        self._written = []
        self._to_write = deque()
        self._is_held = False

    def arrive(self, arrival):
        self._to_write.append(arrival)
        self.write()

    def write(self, *, release=False):
        self._is_held &= not release
        while self._to_write and not self._is_held:
            if self._cluster.brokers[self.partition.leader].is_cut_off:
                # It can confirm no write, so the producer waits for it, or for a new leader.
                asyncio.get_running_loop().call_later(0.1, self.write)
                return
            arrival = self._to_write.popleft()
            self._written.append((self.log.end, arrival))
            self.log.append(arrival.batches, arrival.aborted)

    def truncate(self, leader, random):
        """An unclean election. Nothing is written from here until `write(release=True)`."""
        choices = [n for n, (start, _) in enumerate(self._written) if start >= self.log.start]
        if not choices:
            return
        first = random.choice(choices)
        (offset, _), end = self._written[first], self.log.end
        self._to_write.extendleft(_again(each) for _, each in reversed(self._written[first:]))
        del self._written[first:]
        for each in self.timestamps:
            self.timestamps[each] += _LATER * (offset <= each < end)
        self._is_held = self.was_truncated = True
        self._cluster.elect(self.partition, leader, truncate_to=offset)

    @property
    def is_whole(self):
        return not self._to_write

    def was_replaced(self, offset):
        return self.timestamps[offset] >= _LATER

    def skipped(self):
        return [each[0] for each in self.timestamps.items() if each not in self.acknowledged]


def _again(arrival):
    def later(batch):
        header = BatchHeader.read(batch)
        first, last = header.base_timestamp + _LATER, header.max_timestamp + _LATER
        return altered(batch, base_timestamp=first, max_timestamp=last)

    return arrival._replace(batches=list(map(later, arrival.batches)))
