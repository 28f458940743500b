"""For a test that runs on the fake cluster and on Apache Kafka, and must pass on both.

Each has an input and an output topic of two partitions. The output is compacted.
"""

import asyncio
import contextlib
from collections import defaultdict

import pytest
from confluent_kafka import TopicPartition

from sidecar.config.settings import Connection
from sidecar.records.layout import TRANSACTIONAL
from tests.fake_kafka.cluster import Cluster
from tests.fake_kafka.server import listening
from tests.support.batches import batch_of, marker, numbered, read_by_aiokafka
from tests.support.kafka import Record, unique

TOPIC_MAX_BYTES = 5000


def on_either_cluster(test):
    @pytest.mark.parametrize("kind", ["fake", "kafka"])
    def run(kind, request):
        async def main():
            async with contextlib.AsyncExitStack() as stack:
                if kind == "fake":
                    cluster = _Fake(await stack.enter_async_context(listening(Cluster())))
                else:
                    cluster = _Real(request.getfixturevalue("kafka"))
                await asyncio.wait_for(test(cluster), 120)

        asyncio.run(main())

    return run


class _Fake:
    input, output, group = "in", "out", "group"

    def __init__(self, cluster):
        self._cluster = cluster
        cluster.create_topic("in", 2)
        cluster.create_topic("out", 2, max_message_bytes=TOPIC_MAX_BYTES, is_compacted=True)
        self._log = cluster.partition("in").log
        servers = (cluster.brokers[1].address,)
        self.connection = Connection(bootstrap_servers=servers, client_id="test")

    def produce(self, count, *, aborted=False):
        base = self._log.end
        rows = numbered(*range(base, base + count))
        if aborted:
            batch, end = batch_of(rows, attributes=TRANSACTIONAL, producer_id=7), base + count
            self._log.append([batch, marker(7, end, commit=False)], [(7, base, end)])
        else:
            self._log.append([batch_of(rows)])

    def delete_before(self, offset):
        self._log.start = offset

    def committed(self):
        return self._cluster.group("group").committed("in")

    def written(self):
        logs = enumerate(each.log for each in self._cluster.state.topics["out"].partitions)
        rows = {number: read_by_aiokafka(b"".join(log.batches)) for number, log in logs}
        return {n: [(row.key, row.value) for row in each] for n, each in rows.items() if each}


class _Real:
    def __init__(self, kafka):
        self._kafka = kafka
        self.input, self.group = kafka.create_topic("in", 2), unique("group")
        config = {"cleanup.policy": "compact", "max.message.bytes": TOPIC_MAX_BYTES}
        self.output = kafka.create_topic("out", 2, config)
        host, port = kafka.bootstrap_servers.split(",")[0].rsplit(":", 1)
        self.connection = Connection(bootstrap_servers=((host, int(port)),), client_id=unique())

    def produce(self, count, *, aborted=False):
        """As one Kafka batch."""
        if not aborted:
            records = [Record(b"v" * 10)] * count
            self._kafka.produce(self.input, records, partition=0, config={"linger.ms": 5000})
            return
        producer = self._kafka.producer({"transactional.id": unique()})
        producer.init_transactions(60)
        producer.list_topics(self.input, timeout=60)
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(self.input, b"v", partition=0)
        producer.flush(60)
        producer.abort_transaction(60)

    def delete_before(self, offset):
        asked = [TopicPartition(self.input, 0, offset)]
        for deleted in self._kafka.admin.delete_records(asked).values():
            deleted.result(60)

    def committed(self):
        return self._kafka.committed(self.group, self.input)

    def written(self):
        written = defaultdict(list)
        for record in self._kafka.read(self.output):
            written[record.partition].append((record.key, record.value))
        return written
