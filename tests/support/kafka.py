"""The tests' view of a broker, through confluent-kafka: a client that shares no code with ours."""

import contextlib
import functools
import os
import threading
import time
import uuid
from multiprocessing.connection import Client, Listener
from typing import NamedTuple

import pytest
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from sidecar.local.kafka import KAFKA_VERSION, KafkaUnavailable, classpath, java
from tests.support.versions import SHARED_VERSION, broker_of
from tests.support.wait import wait_until

TIMEOUT = 60


class Record(NamedTuple):
    """A record to produce, or one that was read. Text is produced as UTF-8."""

    value: bytes | str | None
    key: bytes | str | None = None
    headers: list | tuple = ()
    partition: int | None = None
    timestamp: int | None = None
    offset: int | None = None


def values(records):
    return [record.value for record in records]


def unique(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def skip_or_fail(reason):
    """For a test that this machine cannot run. CI must run them all."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_real_kafka(version=KAFKA_VERSION):
    """For a test that starts a `Cluster` of its own, or runs Java clients."""
    try:
        java()
        classpath(version=version)
    except KafkaUnavailable as error:
        skip_or_fail(f"needs Apache Kafka: {error}")


class Kafka:
    """`client_config` is librdkafka's, for every client: what a secured listener needs, say."""

    def __init__(self, bootstrap_servers, client_config=None):
        self.bootstrap_servers = bootstrap_servers
        self.config = {"bootstrap.servers": bootstrap_servers, "log_level": 2}
        self.config.update(client_config or {})

    @functools.cached_property
    def admin(self):
        return AdminClient({**self.config, "allow.auto.create.topics": False})

    def create_topic(self, prefix="test", partitions=1, config=None, *, replicas=1, name=None):
        """Create a topic with a unique name, or exactly `name`, and give the name."""
        name = name or unique(prefix)
        settings = {key: str(value) for key, value in (config or {}).items()}
        topic = NewTopic(name, partitions, replicas, config=settings)
        self.admin.create_topics([topic])[name].result(TIMEOUT)
        self.wait_until_served(name, partitions)
        return name

    def add_partitions(self, topic, total):
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result(TIMEOUT)
        self.wait_until_served(topic, total)

    def configure(self, topic, config):
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        change = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([change])[change].result(TIMEOUT)

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])[topic].result(TIMEOUT)
        wait_until(lambda: topic not in self.topics() and self._is_free(topic), f"{topic} to go")

    def _is_free(self, name):
        """With ZooKeeper, a name stays taken for a moment after its topic has left the list."""
        trial = self.admin.create_topics([NewTopic(name, 1, 1)], validate_only=True)[name]
        return trial.exception(TIMEOUT) is None

    def wait_until_empty(self, group):
        def members():
            return self.admin.describe_consumer_groups([group])[group].result(TIMEOUT).members

        wait_until(lambda: not members(), f"{group} to have no members")

    def delete_group(self, group):
        self.wait_until_empty(group)
        self.admin.delete_consumer_groups([group])[group].result(TIMEOUT)

    def commit(self, group, topic, offsets):
        """For a group that has no members."""
        with contextlib.closing(Consumer({**self.config, "group.id": group})) as consumer:
            positions = [TopicPartition(topic, *each) for each in offsets.items()]
            consumer.commit(offsets=positions, asynchronous=False)

    def wait_until_served(self, topic, partitions):
        wait_until(lambda: self._is_served(topic, partitions), f"leaders for {topic}")

    def _is_served(self, topic, partitions):
        try:
            return len(self.end_offsets(topic)) == partitions
        except KafkaException:
            return False

    def topics(self):
        return set(self.admin.list_topics(timeout=TIMEOUT).topics)

    def partitions(self, topic):
        return sorted(self.admin.list_topics(topic, timeout=TIMEOUT).topics[topic].partitions)

    def producer(self, config=None):
        """A producer that keeps order and places keys as the Java client does."""
        ours = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        # An idempotent producer waits half a second for its id unless it has connected already.
        ours |= {"enable.sparse.connections": False, "message.max.bytes": 100_000_000}
        return Producer({**self.config, **ours, **(config or {})})

    def produce(self, topic, records, *, partition=None, config=None):
        """Write `Record`s or bare values, and wait until all are confirmed."""
        producer = self.producer(config)
        producer.list_topics(topic, timeout=TIMEOUT)
        errors = []
        for each in records:
            record = each if isinstance(each, Record) else Record(each)
            target = partition if record.partition is None else record.partition
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(
                topic,
                record.value,
                record.key,
                partition=-1 if target is None else target,
                timestamp=record.timestamp or 0,
                headers=list(record.headers),
                on_delivery=lambda error, _: error and errors.append(error),
            )
        assert producer.flush(TIMEOUT) == 0, f"records for {topic} were not confirmed"
        assert not errors, errors[0]

    def read(self, topic, *, at_least=0, timeout=TIMEOUT, config=None):
        """Every record of a topic, by partition and offset, once there are `at_least` so many."""
        ours = {"group.id": unique("reader"), "enable.auto.commit": False}
        ours |= {"enable.partition.eof": True, "fetch.wait.max.ms": 20, "check.crcs": True}
        partitions = self.partitions(topic)
        assert partitions, f"there is no topic {topic}"
        records, unfinished = [], set(partitions)
        deadline = time.monotonic() + timeout
        with contextlib.closing(Consumer({**self.config, **ours, **(config or {})})) as consumer:
            consumer.list_topics(topic, timeout=TIMEOUT)
            consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
            while unfinished or len(records) < at_least:
                assert time.monotonic() < deadline, (
                    f"read {len(records)} records of {topic} in {timeout} s, wanted {at_least}"
                )
                for message in consumer.consume(10_000, 0.02):
                    if message.error() is None:
                        unfinished.add(message.partition())
                        records.append(_record(message))
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def committed(self, group, topic):
        """{partition: offset}, without the partitions for which the group has committed nothing."""
        # Not by the admin client, which can crash the process if the coordinator is loading.
        asked = [TopicPartition(topic, each) for each in self.partitions(topic)]
        if not asked:
            return {}
        config = {**self.config, "group.id": group, "enable.auto.commit": False}
        with contextlib.closing(Consumer(config)) as consumer:

            def answer():
                with contextlib.suppress(KafkaException):
                    return consumer.committed(asked, 5)

            found = wait_until(answer, f"the coordinator of {group}", TIMEOUT)
        return {p.partition: p.offset for p in found if p.offset >= 0}

    def end_offsets(self, topic):
        return self._offsets(topic, OffsetSpec.latest())

    def start_offsets(self, topic):
        return self._offsets(topic, OffsetSpec.earliest())

    def _offsets(self, topic, which):
        request = {TopicPartition(topic, each): which for each in self.partitions(topic)}
        answers = self.admin.list_offsets(request) if request else {}
        return {p.partition: answer.result(TIMEOUT).offset for p, answer in answers.items()}

    def wait_until_committed(self, group, topic, offsets=None, timeout=TIMEOUT):
        """Wait until a group has committed `offsets`: by default, all that the topic holds now."""
        if offsets is None:
            offsets = {p: end for p, end in self.end_offsets(topic).items() if end}
        wait_until(
            lambda: offsets.items() <= self.committed(group, topic).items(),
            lambda: f"{group} to commit {offsets}; it is at {self.committed(group, topic)}",
            timeout,
        )


def _record(message):
    return Record(
        message.value(),
        message.key(),
        message.headers() or [],
        message.partition(),
        message.timestamp()[1],
        message.offset(),
    )


class SharedBroker:
    """One broker for a whole run, started when a test first asks for it.

    It belongs to pytest's main process, which outlasts the xdist workers. They ask over a socket.
    """

    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        self._listener = Listener()
        self.address = self._listener.address
        threading.Thread(target=self._serve, daemon=True).start()

    @staticmethod
    def ask(address):
        """The broker's `host:port`. Skips or fails the test when there can be none."""
        with Client(address) as connection:
            outcome, text = connection.recv()
        if outcome == "unavailable":
            skip_or_fail(f"needs Apache Kafka: {text}")
        assert outcome == "started", text
        return text

    def _serve(self):
        while True:
            with contextlib.suppress(ConnectionError), self._listener.accept() as connection:
                connection.send(self._answer)

    @functools.cached_property
    def _answer(self):
        try:
            return "started", self._cleanup.enter_context(broker_of(SHARED_VERSION))
        except KafkaUnavailable as error:
            return "unavailable", str(error)
        except Exception as error:
            return "failed", f"the tests' broker did not start: {error!r}"

    def close(self):
        self._cleanup.close()
