"""Writing to a topic: in order, once each, and each key where the Java client puts it."""

import functools
import time
from collections import Counter
from collections.abc import Sequence

from sidecar.kafka.producer import requests
from sidecar.kafka.protocol import errors
from sidecar.ops.client import OpenTopic
from sidecar.ops.message import Message
from sidecar.records import Columns, Row, encode_batch, split_by_partition, split_by_size

# Well under the 1 MB that a topic accepts by default.
_BATCH_BYTES = 256 * 1024
_WHEN_WRITTEN = -1


class Writer:
    """Records without a key all go to one partition, so that they are read in the input's order."""

    def __init__(self, topic: OpenTopic, partition: int | None = None) -> None:
        topic.require_partition(partition)
        self._topic = topic
        self._partition = partition
        client = topic.client
        self._id, self._epoch = topic.retry(
            lambda: client.kafka.ask_any(client.client_id, requests.init_producer_id)
        )
        self._written = Counter[int]()

    @property
    def confirmed(self) -> int:
        return self._written.total()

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
            for piece in split_by_size(part, _BATCH_BYTES):
                self._write_batch(partition, piece)

    def _write_batch(self, partition: int, records: Columns) -> None:
        batch = encode_batch(
            [records],
            compression="none",
            producer_id=self._id,
            producer_epoch=self._epoch,
            base_sequence=self._written[partition] % 2**31,
            now_ms=time.time_ns() // 1_000_000,
        )
        if self._topic.retry(functools.partial(self._produce, partition, batch, len(records))):
            self._written[partition] += len(records)
        else:
            half = len(records) // 2
            self._write_batch(partition, records.slice(0, half))
            self._write_batch(partition, records.slice(half, len(records)))

    async def _produce(self, partition: int, batch: bytes, count: int) -> bool:
        """False if the topic accepts only smaller batches."""
        topic, timeout = self._topic, self._topic.client.connection.request_timeout
        leader = topic.client.connections.to(topic.metadata.leader(partition).node, topic.metadata)
        response = await requests.produce(leader, topic.name, {partition: batch}, timeout)
        code = requests.error_codes(response)[partition]
        if code in errors.TOO_LARGE and count > 1:
            return False
        errors.raise_for(code, f"cannot write to {topic.name}")
        return True
