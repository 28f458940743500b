"""Reading a topic as an inlet would, without aborted records, but outside any consumer group."""

import heapq
import sys
import time
from collections.abc import Iterator, Mapping

from sidecar.config.settings import MIB
from sidecar.kafka.consumer.fetch_session import FetchSession, aborted_transactions
from sidecar.kafka.consumer.offsets import EARLIEST, LATEST
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode
from sidecar.local.errors import LocalError
from sidecar.local.tools.client import OpenTopic
from sidecar.local.tools.message import Message
from sidecar.records import RecordQueue, UnreadableBatch

FOR_EVER = sys.maxsize

# Long enough for a read from tiered storage. A broker that has records answers at once.
_FETCH_WAIT = 0.5
_FETCH_BYTES = MIB
_DECOMPRESS_MAX_BYTES = 256 * MIB
_TAKE_RECORDS = 5000
_REFRESH_EVERY = 2.0


class Reader:
    def __init__(self, topic: OpenTopic) -> None:
        self._topic = topic
        self._session = FetchSession(topic.name, max_bytes=8 * _FETCH_BYTES, read_committed=True)
        self._queues: dict[int, RecordQueue] = {}

    def offsets(self) -> dict[int, range]:
        """The offsets that each partition holds now."""
        topic = self._topic
        first = topic.call(lambda: topic.offsets_at(EARLIEST, topic.partitions))
        end = topic.call(lambda: topic.offsets_at(LATEST, first))
        return {partition: range(first[partition], end[partition]) for partition in sorted(first)}

    def read(
        self, offsets: Mapping[int, range], *, new_partitions: bool = False
    ) -> Iterator[list[Message]]:
        """The records at these offsets, as they arrive. A range may stop at `FOR_EVER`."""
        stops = {partition: each.stop for partition, each in offsets.items()}
        self._queues = {p: _queue(each.start) for p, each in offsets.items() if each}
        refreshed = time.monotonic()
        while self._queues:
            self._topic.call(self._fetch)
            self._drop_finished(stops)
            while any(self._queues.values()):
                taken = [self._take(p, stops[p]) for p, queue in self._queues.items() if queue]
                self._drop_finished(stops)
                # A merge keeps each partition's order, whatever its timestamps.
                yield list(heapq.merge(*taken, key=lambda message: message.timestamp))
            if time.monotonic() - refreshed > _REFRESH_EVERY:
                self._topic.refresh()
                refreshed = time.monotonic()
            if (
                self._topic.metadata.recreations
                or self._topic.client.kafka.metadata.cluster_changes
            ):
                raise LocalError(f"topic '{self._topic.name}' was deleted and created again")
            for partition in self._topic.partitions if new_partitions else ():
                if partition not in stops:
                    stops[partition], self._queues[partition] = FOR_EVER, _queue(0)

    def _drop_finished(self, stops: Mapping[int, int]) -> None:
        self._queues = {p: queue for p, queue in self._queues.items() if queue.position < stops[p]}

    def _take(self, partition: int, stop: int) -> list[Message]:
        queue = self._queues[partition]
        try:
            rows = queue.take(_TAKE_RECORDS, _FETCH_BYTES, stop).rows()
        except UnreadableBatch as error:
            raise LocalError(f"partition {partition} of '{self._topic.name}': {error}") from None
        return [Message(r.value, r.key, r.headers, partition, r.offset, r.timestamp) for r in rows]

    async def _fetch(self) -> None:
        topic = self._topic.metadata
        for node, led in topic.by_leader(self._queues).items():
            wanted = {
                p: (self._queues[p].fetch_offset, _FETCH_BYTES, topic.leader(p).epoch) for p in led
            }
            fetched = await self._session.fetch(self._topic.broker(node), wanted, _FETCH_WAIT)
            for number, answer in fetched.partitions.items():
                if answer.error_code is ErrorCode.offset_out_of_range:
                    await self._move_to_start(number)
                    continue
                errors.raise_for(answer.error_code, f"cannot read {topic.name}")
                self._queues[number].append(answer.records or b"", aborted_transactions(answer))

    async def _move_to_start(self, partition: int) -> None:
        """Retention has removed what we were about to read."""
        start = (await self._topic.offsets_at(EARLIEST, [partition]))[partition]
        if start <= self._queues[partition].position:
            raise errors.from_code(ErrorCode.offset_out_of_range, f"cannot read {self._topic.name}")
        self._queues[partition] = _queue(start)


def _queue(position: int) -> RecordQueue:
    return RecordQueue(position, _DECOMPRESS_MAX_BYTES)
