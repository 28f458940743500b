"""What is known of a cluster: its brokers, and who leads each partition of the topics in use.

A broker that is cut off from the controller goes on describing the cluster as it was, and nothing
in its answer says so. So a leader is never replaced by one of an older epoch (KIP-320).
"""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sidecar.kafka.client.connect import Address
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError, Starting

if TYPE_CHECKING:
    from kio.schema.metadata.v12.response import MetadataResponse, MetadataResponseTopic

NO_NODE = NO_EPOCH = -1


class TopicId(NamedTuple):
    cluster: str
    topic: str


class Leader(NamedTuple):
    node: int = NO_NODE
    epoch: int = NO_EPOCH


class Topic:
    """Kept up to date by `Metadata`."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Brokers before Kafka 2.8 give none.
        self.id: TopicId | None = None
        # By partition. Empty until the topic has been seen.
        self.leaders: list[Leader] = []
        self.in_sync: list[Sequence[int]] = []
        self.error: KafkaError | None = Starting(f"looking up the topic {name}")
        # How often it has been deleted and created again on one cluster.
        self.recreations = 0
        self.found = asyncio.Event()

    def leader(self, partition: int) -> Leader:
        return self.leaders[partition] if partition < len(self.leaders) else Leader()

    def by_leader(self, partitions: Iterable[int]) -> dict[int, list[int]]:
        grouped = defaultdict(list)
        for partition in partitions:
            grouped[self.leader(partition).node].append(partition)
        return grouped

    def no_leader(self) -> KafkaError:
        if self.error is not None:
            return copy.copy(self.error)
        return BrokerError(
            ErrorCode.leader_not_available, f"a partition of {self.name} has no leader"
        )


class Metadata:
    def __init__(self) -> None:
        self.cluster_id: str | None = None
        # How often the addresses have turned out to lead to another cluster, such as a mirror.
        self.cluster_changes = 0
        # Those that the cluster lists now, and where each was last known to be.
        self.brokers: dict[int, Address] = {}
        self.addresses: dict[int, Address] = {}
        self.topics: dict[str, Topic] = {}

    def fail(self, error: KafkaError) -> None:
        for topic in self.topics.values():
            topic.error = error

    def is_contradicted_by(self, response: "MetadataResponse") -> bool:
        """Whether it says that the cluster or a topic is gone or replaced. Those have no epoch."""
        if self.cluster_id not in (None, response.cluster_id or ""):
            return True
        for topic, described in self._described_in(response):
            if described.error_code or not described.partitions:
                if any(leader.node != NO_NODE for leader in topic.leaders):
                    return True
            elif topic.id is not None and _id_of(response, described) not in (None, topic.id):
                return True
        return False

    def update(self, response: "MetadataResponse") -> None:
        if self.cluster_id not in (None, response.cluster_id or ""):
            self.cluster_changes += 1
            self.addresses = {}
            for topic in self.topics.values():
                topic.id, topic.leaders = None, [Leader()] * len(topic.leaders)
        self.cluster_id = response.cluster_id or ""
        brokers = brokers_of(response)
        is_current = True
        for topic, described in self._described_in(response):
            if described.error_code or not described.partitions:
                topic.error = _topic_error(topic.name, described.error_code)
                topic.leaders = [Leader(NO_NODE, leader.epoch) for leader in topic.leaders]
            else:
                is_current &= _update(topic, _id_of(response, described), described, brokers)
        if is_current and brokers:
            self.brokers = brokers
        self.addresses = brokers | self.addresses | self.brokers

    def _described_in(
        self, response: "MetadataResponse"
    ) -> list[tuple[Topic, "MetadataResponseTopic"]]:
        return [
            (self.topics[each.name], each) for each in response.topics if each.name in self.topics
        ]


def brokers_of(response: "MetadataResponse") -> dict[int, Address]:
    return {broker.node_id: (broker.host, broker.port) for broker in response.brokers}


def partition_count(described: "MetadataResponseTopic") -> int:
    # Under ZooKeeper, a partition that has never had a leader is left out.
    return max((each.partition_index + 1 for each in described.partitions), default=0)


def _update(
    topic: Topic,
    topic_id: TopicId | None,
    described: "MetadataResponseTopic",
    brokers: dict[int, Address],
) -> bool:
    """False if the broker is seen to be out of date."""
    if topic.id is None or topic_id not in (None, topic.id):
        topic.recreations += topic.id is not None
        topic.id, topic.leaders, topic.in_sync = topic_id, [], []
    count = partition_count(described)
    is_current = count >= len(topic.leaders)
    for _ in range(count - len(topic.leaders)):
        topic.leaders.append(Leader())
        topic.in_sync.append(())
    for partition in described.partitions:
        number = partition.partition_index
        # Without an id, a lower epoch could as well be a new topic's (KAFKA-12257).
        epoch = partition.leader_epoch if topic_id else NO_EPOCH
        if topic_id and epoch < topic.leaders[number].epoch:
            is_current = False
        else:
            node = partition.leader_id if partition.leader_id in brokers else NO_NODE
            topic.leaders[number], topic.in_sync[number] = Leader(node, epoch), partition.isr_nodes
    topic.error = None
    topic.found.set()
    return is_current


def _id_of(response: "MetadataResponse", described: "MetadataResponseTopic") -> TopicId | None:
    topic_id = getattr(described, "topic_id", None)
    return TopicId(response.cluster_id or "", topic_id.hex) if topic_id else None


def _topic_error(name: str, code: ErrorCode) -> BrokerError:
    if code in (ErrorCode.none, ErrorCode.unknown_topic_or_partition):
        return BrokerError(ErrorCode.unknown_topic_or_partition, f"the topic {name} does not exist")
    return errors.from_code(code, f"topic {name}")
