"""Reads a topic's partitions outside any group, each from a position that its user keeps."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.fetcher import Fetcher
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.protocol.errors import KafkaError


class Fetched(NamedTuple):
    # None if the log no longer has the position, or is not the log that was read.
    data: bytes | None
    aborted: Sequence[tuple[int, int]] = ()


@dataclass(slots=True)
class OpenPartition:
    number: int
    fetcher: Fetcher
    on_delay: Callable[[KafkaError | None], None]
    end: int | None = None
    answer: asyncio.Future[Fetched] | None = None

    def fetch(self, offset: int, max_bytes: int) -> asyncio.Future[Fetched]:
        """It stands until there is data. Errors go to `on_delay`, and are retried."""
        self.answer = asyncio.get_running_loop().create_future()
        self.fetcher.fetch(self.number, offset, max_bytes)
        return self.answer

    def position(self, offset: int) -> Position:
        return self.fetcher.position(self.number, offset)


class Reader:
    """Only the config's topic, client and settings for fetching count."""

    def __init__(self, client: KafkaClient, config: ConsumerConfig) -> None:
        self.client_id = ClientId(config.client_id)
        self.topic = client.topic(config.topic)
        self._lookups = Connections(client, self.client_id, config.request_timeout)
        self._fetcher = Fetcher(client, self.client_id, config, self._lookups, lambda: math.inf)
        self._open: dict[int, OpenPartition] = {}

    async def run(self) -> None:
        await self._fetcher.run(self)

    async def offset(
        self, number: int, timestamp: int, *, read_committed: bool = False
    ) -> Position:
        """At `EARLIEST` or `LATEST`, or a `KafkaError`."""
        found = await offsets.list_offsets(
            self._lookups, self.topic, [number], timestamp, read_committed=read_committed
        )
        return found[number]

    @contextmanager
    def open(
        self, number: int, start: Position, on_delay: Callable[[KafkaError | None], None]
    ) -> Iterator[OpenPartition]:
        self._open[number] = OpenPartition(number, self._fetcher, on_delay)
        self._fetcher.add({number: start})
        try:
            yield self._open[number]
        finally:
            self._fetcher.remove([number])
            del self._open[number]

    # What the fetcher calls.

    def fetched(
        self, partition: int, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        self._answer(partition, Fetched(data, aborted))

    def fetch_too_small(self, partition: int, offset: int, batch_bytes: int) -> None:
        """It gets its turn to be first in a request."""

    def out_of_range(self, partition: int, offset: int, resume_at: int) -> None:
        self._answer(partition, Fetched(None))

    def truncated(self, partition: int, offset: int, resume_at: int) -> None:
        self._answer(partition, Fetched(None))

    def end_seen(self, partition: int, end_offset: int) -> None:
        self._open[partition].end = end_offset

    def fetch_delayed(self, partition: int, error: KafkaError | None) -> None:
        if partition in self._open:
            self._open[partition].on_delay(error)

    def _answer(self, partition: int, fetched: Fetched) -> None:
        if (answer := self._open[partition].answer) and not answer.done():
            answer.set_result(fetched)
