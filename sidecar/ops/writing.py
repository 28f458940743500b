"""Writing to a topic: in order, once each, and each key where the Java client puts it."""

import asyncio
from collections.abc import Sequence

from sidecar.kafka.producer.config import ProducerConfig
from sidecar.kafka.producer.producer import Producer
from sidecar.kafka.protocol.errors import KafkaError, Throttled
from sidecar.ops.client import OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.records import Columns, Row, split_by_partition, split_by_size

_WHEN_WRITTEN = -1


class Writer:
    """Records without a key all go to one partition, so that they are read in the input's order."""

    def __init__(
        self, topic: OpenTopic, partition: int | None = None, compression: str = "none"
    ) -> None:
        topic.require_partition(partition)
        self._topic = topic
        self._partition = partition
        client, connection = topic.client, topic.client.connection
        config = ProducerConfig(
            topic=topic.name,
            client_id=connection.client_id,
            compression=compression,
            request_timeout=connection.request_timeout,
            max_request_bytes=None,
        )
        self._producer = Producer(client.kafka, config)
        client.start(self._producer.run())
        topic.retry(self._producer.limits.asked.wait)
        self.confirmed = 0

    def write(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        records = Columns.from_rows(
            [Row(-1, _WHEN_WRITTEN, each.key, each.value, each.headers) for each in messages]
        )
        if self._partition is None:
            parts = split_by_partition(records, len(self._topic.partitions), 0)
        else:
            parts = {self._partition: records}
        for partition, part in parts.items():
            # One at a time, so that `confirmed` is exact after a failure.
            for batch in split_by_size(part, self._producer.limits.batch_bytes):
                self._topic.client.call(self._send(partition, batch), "write")

    async def _send(self, partition: int, records: Columns) -> None:
        # The producer's passing errors, and then None.
        news = asyncio.Queue[KafkaError | None]()
        sent = self._producer.send(records, news.put_nowait, partition)
        sent.add_done_callback(lambda _: news.put_nowait(None))

        async def until_done() -> None:
            while not sent.done():
                if (error := await news.get()) and not isinstance(error, Throttled):
                    raise error

        await self._topic.client.retrying(until_done)
        refusal = sent.result()
        self.confirmed += len(records) - (len(refusal.unconfirmed) if refusal else 0)
        if refusal:
            raise CommandError(str(refusal.error))
