"""The cluster of a fault run: who leads what, and how to change that."""

import contextlib
import io
import socket
import time
from datetime import timedelta
from typing import NamedTuple

from confluent_kafka import ElectionType, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic
from kio.index import load_response_schema
from kio.schema.alter_client_quotas.v1 import request as quotas
from kio.schema.alter_partition_reassignments.v0 import request as reassignments
from kio.schema.fetch.v4 import request as fetch
from kio.schema.list_offsets.v7 import request as offsets
from kio.schema.metadata.v12.request import MetadataRequest
from kio.serial import entity_reader, entity_writer

from sidecar.local.kafka import Cluster
from sidecar.local.ports import LOOPBACK
from sidecar.records import Row
from sidecar.records.layout import BATCH_HEADER, LENGTH_END, TRANSACTIONAL, BatchHeader
from tests.support import raw_kafka
from tests.support.batches import batch_of
from tests.support.kafka import Kafka, unique
from tests.support.severable import SeverableCluster
from tests.support.wait import wait_until

# It has one partition, whose leader is every group's coordinator.
OFFSETS_TOPIC = "__consumer_offsets"
# Likewise for every transactional id.
TRANSACTIONS_TOPIC = "__transaction_state"
PATIENCE = 120


class Placement(NamedTuple):
    leader: int
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]


@contextlib.contextmanager
def brokers_of(size):
    # One broker may be away.
    properties = {"min.insync.replicas": max(size - 1, 1), "auto.leader.rebalance.enable": "false"}
    # How soon a broker that is dead or frozen loses its partitions. Kafka's default is 9 s.
    properties["broker.session.timeout.ms"] = 4000
    # A quota bites after a second's worth of bytes. By default it takes ten.
    properties["quota.window.num"] = 2
    with (SeverableCluster if size > 1 else Cluster)(size, properties=properties) as cluster:
        yield Brokers(cluster)


class Brokers:
    """Asks one named broker at a time, since a client that chooses may choose a frozen one."""

    def __init__(self, cluster):
        self.nodes = {node.id: node for node in cluster.nodes}
        self.bootstrap_servers = cluster.bootstrap_servers
        self.cluster = cluster

    def placements(self, asking=None):
        """{(topic, partition): Placement}, or nothing if that broker does not answer."""
        request = MetadataRequest(topics=None, include_topic_authorized_operations=False)
        try:
            response = _ask(asking or self.nodes[1], request)
        except OSError:
            return {}
        return {
            (topic.name, p.partition_index): Placement(p.leader_id, p.replica_nodes, p.isr_nodes)
            for topic in response.topics
            for p in topic.partitions
        }

    def led_by(self, node):
        """The partitions that this broker believes it leads."""
        return {name for name, place in self.placements(node).items() if place.leader == node.id}

    def wait_until(self, is_right, what, asking=None):
        """Until `is_right(name, placement)` of every partition."""

        def all_are():
            found = self.placements(asking)
            return found and all(is_right(*each) for each in found.items())

        wait_until(all_are, lambda: f"{what}: {self.placements(asking)}", PATIENCE, interval=0.2)

    def wait_until_whole(self):
        for node in self.nodes.values():
            self.wait_until(
                lambda _, place: place.leader > 0 and len(place.in_sync) == len(place.replicas),
                "every replica to be in sync",
                node,
            )

    def wait_until_replaced(self, node):
        self.wait_until(
            lambda _, place: place.leader not in (node.id, -1) and node.id not in place.in_sync,
            f"others to take over from broker {node.id}",
            next(other for other in self.nodes.values() if other is not node),
        )

    def wait_until_leading(self, node, topic):
        wait_until(
            lambda: (topic, 0) in self.led_by(node), f"broker {node.id} to lead {topic}", PATIENCE
        )

    def end_offsets(self, topic, but):
        """{partition: offset}, from leaders other than this broker."""

        def ends():
            found = {}
            for node in (node for node in self.nodes.values() if node is not but):
                found |= _end_offsets(node, topic, numbers)
            return len(found) == len(numbers) and found

        other = next(node for node in self.nodes.values() if node is not but)
        numbers = [number for name, number in self.placements(other) if name == topic]
        return wait_until(ends, f"the end offsets of {topic}", PATIENCE, interval=0.2)

    def producers(self, topic):
        """By (partition, offset): the id and epoch under which a transaction wrote that record."""
        found = {}
        for (name, number), place in self.placements().items():
            offset = 0
            while name == topic and (
                data := _fetch(self.nodes[place.leader], topic, number, offset)
            ):
                for header in _whole_batches(data):
                    offset = header.base_offset + header.last_offset_delta + 1
                    if header.attributes & TRANSACTIONAL:
                        keys = ((number, each) for each in range(header.base_offset, offset))
                        found |= dict.fromkeys(keys, (header.producer_id, header.producer_epoch))
        return found

    def create_topic(self, prefix, nodes, config=None):
        """One partition, on these brokers and led by the first. Gives its name."""
        name, config = unique(prefix), {"min.insync.replicas": "1", **(config or {})}
        topic = NewTopic(name, 1, replica_assignment=[[node.id for node in nodes]], config=config)
        admin = self._admin()
        admin.create_topics([topic])[name].result(PATIENCE)
        self.wait_until_leading(nodes[0], name)
        return name

    def write(self, node, topic, values):
        """To partition 0 on this very broker, whatever the others say of its leader."""
        self.wait_until_leading(node, topic)
        # A broker says that it leads a moment before its replica does.
        wait_until(lambda: _end_offsets(node, topic, [0]), f"{topic} to be served", PATIENCE)
        now = int(time.time() * 1000)
        rows = [Row(number, now, None, value) for number, value in enumerate(values)]
        raw_kafka.produce(Kafka(node.address()), topic, batch_of(rows))

    def set_quota(self, client_id, name, bytes_a_second):
        """On each broker. None lifts it."""
        entry = quotas.EntryData(
            entity=(quotas.EntityData(entity_type="client-id", entity_name=client_id),),
            ops=(quotas.OpData(key=name, value=bytes_a_second or 0, remove=not bytes_a_second),),
        )
        request = quotas.AlterClientQuotasRequest(entries=(entry,), validate_only=False)
        [answer] = _ask(self.nodes[1], request).entries
        assert not answer.error_code, answer

    def move_leaders(self, topics, chance):
        """Give each partition of these topics a leader other than the one that it has."""
        self.wait_until_whole()
        wanted = {
            name: chance.choice(sorted(self.nodes.keys() - {place.leader}))
            for name, place in sorted(self.placements().items())
            if name[0] in topics
        }
        assert wanted, f"there are no partitions of {topics}"
        self.elect(wanted)

    def elect(self, wanted):
        """`wanted` is {(topic, partition): broker id}, for partitions that are on every broker."""
        # The first replica is the preferred one. confluent-kafka cannot reorder them.
        orders = tuple(
            reassignments.ReassignableTopic(
                name=topic,
                partitions=(
                    reassignments.ReassignablePartition(
                        partition_index=number, replicas=(leader, *self.nodes.keys() - {leader})
                    ),
                ),
            )
            for (topic, number), leader in wanted.items()
        )
        admin = self._admin()

        def elected():
            with contextlib.suppress(OSError, KafkaException):
                _ask(self.nodes[1], reassignments.AlterPartitionReassignmentsRequest(topics=orders))
                partitions = [TopicPartition(*name) for name in wanted]
                admin.elect_leaders(ElectionType.PREFERRED, partitions).result()
            leaders = {name: place.leader for name, place in self.placements().items()}
            return wanted.items() <= leaders.items()

        wait_until(elected, f"the leaders to be {wanted}", PATIENCE, interval=0.2)

    def _admin(self):
        return Kafka(self.bootstrap_servers, {"log_level": 0}).admin


def read_answer(api, version, frame):
    schema = load_response_schema(api, version)
    _, header_size = entity_reader(schema.__header_schema__)(frame, 0)
    return entity_reader(schema)(frame, header_size)[0]


def _end_offsets(node, topic, numbers):
    """Of those of these partitions that the broker leads."""
    latest = tuple(offsets.ListOffsetsPartition(partition_index=n, timestamp=-1) for n in numbers)
    asked = offsets.ListOffsetsTopic(name=topic, partitions=latest)
    request = offsets.ListOffsetsRequest(replica_id=-1, isolation_level=0, topics=(asked,))
    [answer] = _ask(node, request).topics
    return {p.partition_index: p.offset for p in answer.partitions if not p.error_code}


def _fetch(node, topic, number, offset):
    wanted = fetch.FetchPartition(partition=number, fetch_offset=offset, partition_max_bytes=2**24)
    request = fetch.FetchRequest(
        replica_id=-1,
        max_wait=timedelta(0),
        min_bytes=0,
        topics=(fetch.FetchTopic(topic=topic, partitions=(wanted,)),),
    )
    [answer] = _ask(node, request).responses[0].partitions
    assert not answer.error_code, answer
    return answer.records


def _whole_batches(data):
    at = 0
    while at + BATCH_HEADER.size <= len(data):
        header = BatchHeader.read(data, at)
        at += LENGTH_END + header.length
        if at <= len(data):
            yield header


def _ask(node, request):
    api, version, frame = request.__api_key__, request.__version__, io.BytesIO()
    header = request.__header_schema__(
        request_api_key=api, request_api_version=version, correlation_id=0, client_id="chaos"
    )
    for part in (header, request):
        entity_writer(type(part))(frame, part)
    address = LOOPBACK, node.ports["PLAINTEXT"]
    with socket.create_connection(address, 10) as broker, broker.makefile("rb") as answers:
        broker.sendall(frame.tell().to_bytes(4) + frame.getvalue())
        if not (answer := answers.read(int.from_bytes(answers.read(4)))):
            raise ConnectionResetError
    return read_answer(api, version, answer)
