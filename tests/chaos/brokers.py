"""The cluster of a fault run: who leads what, and how to change that."""

import asyncio
import contextlib
from typing import NamedTuple

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest
from aiokafka.protocol.metadata import MetadataRequest
from confluent_kafka import ElectionType, KafkaException, TopicPartition

from sidecar.local.kafka import Cluster
from sidecar.local.ports import LOOPBACK
from tests.support.kafka import Kafka
from tests.support.wait import wait_until

# It has one partition, whose leader is every group's coordinator.
OFFSETS_TOPIC = "__consumer_offsets"
PATIENCE = 120


class Placement(NamedTuple):
    leader: int
    replicas: list[int]
    in_sync: list[int]


@contextlib.contextmanager
def brokers_of(size):
    properties = {"min.insync.replicas": min(size, 2), "auto.leader.rebalance.enable": "false"}
    # How soon a broker that is dead or frozen loses its partitions. Kafka's default is 9 s.
    properties["broker.session.timeout.ms"] = 4000
    with Cluster(size, properties=properties) as cluster:
        yield Brokers(cluster)


class Brokers:
    """Asks one named broker at a time, since a client that chooses may choose a frozen one."""

    def __init__(self, cluster):
        self.nodes = {node.id: node for node in cluster.nodes}
        self.bootstrap_servers = cluster.bootstrap_servers

    def placements(self, asking=None):
        """{(topic, partition): Placement}, or nothing if that broker does not answer."""
        try:
            response = _ask(asking or self.nodes[1], MetadataRequest())
        except (OSError, KafkaError):
            return {}
        return {
            (topic[1], partition[1]): Placement(*partition[2:5])
            for topic in response.topics
            for partition in topic[3]
        }

    def wait_until(self, is_right, what, asking=None):
        """Until `is_right(name, placement)` of every partition."""

        def all_are():
            found = self.placements(asking)
            return found and all(is_right(*each) for each in found.items())

        wait_until(all_are, lambda: f"{what}: {self.placements(asking)}", PATIENCE, interval=0.2)

    def wait_until_whole(self):
        for node in self.nodes.values():
            self.wait_until(
                lambda _, place: place.leader > 0 and len(place.in_sync) == len(self.nodes),
                "every replica to be in sync",
                node,
            )

    def wait_until_replaced(self, node):
        self.wait_until(
            lambda _, place: place.leader not in (node.id, -1) and node.id not in place.in_sync,
            f"others to take over from broker {node.id}",
            next(other for other in self.nodes.values() if other is not node),
        )

    def move_leaders(self, topics, chance):
        """Give each partition of these topics a leader other than the one that it has."""
        self.wait_until_whole()
        wanted = {
            name: chance.choice(sorted(self.nodes.keys() - {place.leader}))
            for name, place in sorted(self.placements().items())
            if name[0] in topics
        }
        assert wanted, f"there are no partitions of {topics}"
        # The first replica is the preferred one. confluent-kafka cannot reorder them.
        orders = [
            (topic, [(number, [leader, *self.nodes.keys() - {leader}])])
            for (topic, number), leader in wanted.items()
        ]
        admin = Kafka(self.bootstrap_servers, {"log_level": 0}).admin

        def elect():
            with contextlib.suppress(OSError, KafkaError, KafkaException):
                _ask(self.nodes[1], AlterPartitionReassignmentsRequest(10_000, orders))
                partitions = [TopicPartition(*name) for name in wanted]
                admin.elect_leaders(ElectionType.PREFERRED, partitions).result()
            leaders = {name: place.leader for name, place in self.placements().items()}
            return wanted.items() <= leaders.items()

        wait_until(elect, f"the leaders to be {wanted}", PATIENCE, interval=0.2)


def _ask(node, request):
    async def ask():
        async with asyncio.timeout(10):
            connection = await create_conn(LOOPBACK, node.ports["PLAINTEXT"])
            try:
                return await connection.send(request)
            finally:
                connection.close()

    return asyncio.run(ask())
