"""Reading a topic with an inlet's fetcher, without aborted records, and outside any group."""

import asyncio
import heapq
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from sidecar.config.settings import MIB, Inlet
from sidecar.kafka.client.backoff import wait_at_most
from sidecar.kafka.consumer.fetcher import Fetcher
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.protocol.errors import KafkaError, OpenTransaction, Throttled
from sidecar.kafka.settings import consumer_config
from sidecar.ops.client import OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.records import Columns, RecordQueue, UnreadableBatch

FOR_EVER = sys.maxsize

_FETCH_BYTES = MIB
_DECOMPRESS_MAX_BYTES = 256 * MIB
_TAKE_RECORDS = 5000
# How long one broker's records wait for another's, to be merged with them.
_MERGE_WAIT = 0.5


def read(
    topic: OpenTopic, offsets: Mapping[int, range], *, new_partitions: bool = False
) -> Iterator[list[Message]]:
    """The records at these offsets, as they arrive. A range may stop at `FOR_EVER`."""
    for taken in read_columns(topic, offsets, new_partitions=new_partitions):
        each = (
            [Message(r.value, r.key, r.headers, partition, r.offset, r.timestamp) for r in c.rows()]
            for partition, c in taken.items()
        )
        # A merge keeps each partition's order, whatever its timestamps.
        yield list(heapq.merge(*each, key=lambda message: message.timestamp))


def read_columns(
    topic: OpenTopic, offsets: Mapping[int, range], *, new_partitions: bool = False
) -> Iterator[dict[int, Columns]]:
    """As `read`, by partition."""
    reading = _Reading(topic)
    fetching = topic.client.start(reading.fetcher.run(reading))
    try:
        topic.retry(lambda: reading.add(offsets))
        while reading.queues:
            topic.retry(reading.fetch)
            yield from reading.take()
            if new_partitions and (added := set(topic.partitions) - reading.stops.keys()):
                topic.retry(partial(reading.add, dict.fromkeys(added, range(FOR_EVER))))
    finally:
        topic.client.stop(fetching)


class _Reading:
    """The fetcher's listener."""

    def __init__(self, topic: OpenTopic) -> None:
        client, self._topic = topic.client, topic
        inlet = Inlet(
            name="",
            topic=topic.name,
            group="",
            connection=client.connection,
            fetch_max_bytes=8 * _FETCH_BYTES,
        )
        self.fetcher = Fetcher(
            client.kafka,
            client.client_id,
            consumer_config(inlet),
            client.connections,
            session_ends_at=lambda: math.inf,
        )
        self.stops: dict[int, int] = {}
        self.queues: dict[int, RecordQueue] = {}
        # The offset of each fetch that has no answer yet.
        self._pending: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._delays: dict[int, KafkaError] = {}
        self._lost: str | None = None
        self._answered = asyncio.Event()

    async def add(self, offsets: Mapping[int, range]) -> None:
        """A coroutine, so that the fetcher has started by the time it runs."""
        for partition, wanted in offsets.items():
            self.stops[partition] = wanted.stop
            if wanted:
                self.queues[partition] = RecordQueue(wanted.start, _DECOMPRESS_MAX_BYTES)
                self.fetcher.add({partition: Position(wanted.start)})

    async def fetch(self) -> None:
        """Fill the queues that are empty, or raise what keeps a partition from being read."""
        for partition, queue in self.queues.items():
            if not queue and partition not in self._pending:
                self._pending[partition] = queue.fetch_offset
                self.fetcher.fetch(partition, queue.fetch_offset, _FETCH_BYTES)
        await wait_at_most(self._answered, _MERGE_WAIT)
        self._answered.clear()
        if self._topic.metadata.recreations or self._topic.client.kafka.metadata.cluster_changes:
            raise CommandError(f"topic '{self._topic.name}' was deleted and created again")
        if self._lost:
            raise CommandError(self._lost)
        for error in self._delays.values():
            raise error

    def take(self) -> Iterator[dict[int, Columns]]:
        while True:
            self.queues = {p: q for p, q in self.queues.items() if q.position < self.stops[p]}
            if not (taken := {p: self._take(p) for p, queue in self.queues.items() if queue}):
                return
            yield taken

    def _take(self, partition: int) -> Columns:
        queue, stop = self.queues[partition], self.stops[partition]
        try:
            return queue.take(_TAKE_RECORDS, _FETCH_BYTES, stop)
        except UnreadableBatch as error:
            raise CommandError(f"partition {partition} of '{self._topic.name}': {error}") from None

    def fetched(
        self, partition: int, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        self.queues[partition].append(data, aborted)
        del self._pending[partition]
        self._wake_unless_more_is_due()

    def fetch_too_small(self, partition: int, offset: int, batch_bytes: int) -> None:
        self.fetcher.fetch(partition, offset, batch_bytes)

    def out_of_range(self, partition: int, offset: int, resume_at: int) -> None:
        if resume_at <= offset:
            self.truncated(partition, offset, resume_at)
            return
        # Retention has removed what we were about to read.
        self.queues[partition] = RecordQueue(resume_at, _DECOMPRESS_MAX_BYTES)
        del self._pending[partition]
        self._wake_unless_more_is_due()

    def truncated(self, partition: int, offset: int, resume_at: int) -> None:
        self._lost = (
            f"partition {partition} of '{self._topic.name}' was truncated below offset {offset}"
        )

    def end_seen(self, partition: int, end_offset: int) -> None:
        self._ends[partition] = end_offset
        self._wake_unless_more_is_due()

    def fetch_delayed(self, partition: int, error: KafkaError | None) -> None:
        # A quota or an open transaction is only a reason to wait.
        if error is None or isinstance(error, Throttled | OpenTransaction):
            self._delays.pop(partition, None)
        else:
            self._delays[partition] = error

    def _wake_unless_more_is_due(self) -> None:
        if all(offset >= self._ends.get(p, FOR_EVER) for p, offset in self._pending.items()):
            self._answered.set()
