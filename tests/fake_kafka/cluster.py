"""A Kafka cluster in memory: its brokers, topics and groups, and what can happen to them.

Replication takes no time, so a partition has one log. A broker that is cut off has a copy.
"""

import itertools
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace

from tests.fake_kafka.groups import Group
from tests.fake_kafka.log import Log
from tests.fake_kafka.transactions import Transactions

# By API: its key, and the oldest and newest version offered.
APIS = {
    "produce": (0, 3, 8),
    "fetch": (1, 4, 11),
    "list_offsets": (2, 1, 10),
    "metadata": (3, 0, 13),
    "offset_commit": (8, 2, 9),
    "offset_fetch": (9, 1, 7),
    "find_coordinator": (10, 0, 3),
    "join_group": (11, 0, 5),
    "heartbeat": (12, 0, 4),
    "leave_group": (13, 0, 2),
    "sync_group": (14, 0, 3),
    "describe_groups": (15, 0, 4),
    "api_versions": (18, 0, 3),
    "init_producer_id": (22, 0, 4),
    "offset_for_leader_epoch": (23, 2, 4),
    "add_partitions_to_txn": (24, 0, 3),
    "add_offsets_to_txn": (25, 0, 3),
    "end_txn": (26, 0, 3),
    "txn_offset_commit": (28, 0, 3),
    "describe_configs": (32, 1, 4),
}


class Weather:
    """How the cluster treats its clients from one request to the next. This one is always fair."""

    def latency(self, connection):
        """Of one frame, in either direction."""
        return 0.001

    def loses_answer(self, call):
        return False

    def detour(self, call):
        """Seconds for which a proxy keeps the request, having hung up on its client."""
        return 0

    def marker_time(self):
        """From a transaction's end until one of its markers is written."""
        return 0.001

    def throttle(self, quota):
        """For how many seconds."""
        return 0

    def error(self, api, topic=None, number=None, batch=None):
        """A code to answer with, instead of carrying out the request."""
        return 0

    def read_time(self, topic, number):
        """Of a read from tiered storage, which is cancelled when the fetch's wait ends."""
        return 0

    def damage(self, topic, number, data):
        return data


@dataclass
class Partition:
    leader: int
    epoch: int = 0
    log: Log = field(default_factory=Log)


@dataclass
class Topic:
    id: uuid.UUID
    partitions: list[Partition]
    max_message_bytes: int = 1024 * 1024 + 12
    is_compacted: bool = False
    # Further settings. They are described, and have no effect.
    settings: dict[str, object] = field(default_factory=dict)


@dataclass
class State:
    """What the controller has decided."""

    topics: dict[str, Topic]
    live: list[int]
    coordinator: int
    transaction_coordinator: int

    def snapshot(self):
        def copied(topic):
            partitions = [replace(each, log=each.log.snapshot()) for each in topic.partitions]
            return replace(topic, partitions=partitions)

        topics = {name: copied(topic) for name, topic in self.topics.items()}
        return State(topics, list(self.live), self.coordinator, self.transaction_coordinator)


class Broker:
    def __init__(self, cluster, node):
        self.cluster = cluster
        self.node = node
        self.address = ("broker", node)
        self.rack = f"zone-{node}"
        self.is_down = self.is_frozen = False
        # What it acts on, and what it tells clients.
        self.state = self.described = cluster.state
        self.connections = {}
        # While it is cut off: by name, each group as it last knew it.
        self.old_groups = {}
        self.fetch_sessions = {}

    @property
    def is_cut_off(self):
        return self.state is not self.cluster.state

    def crash(self):
        self.is_down = True
        self.fetch_sessions.clear()
        for connection in list(self.connections):
            connection.hang_up()

    def freeze(self):
        self.is_frozen = True

    def cut_off(self):
        """From the controller and the other brokers. It goes on calling itself the leader."""
        self.state = self.described = self.cluster.state.snapshot()
        self.old_groups = {name: group.snapshot() for name, group in self.cluster.groups.items()}
        for connection in list(self.connections):
            connection.look_again()

    def lag(self):
        """It acts on the truth, and describes the cluster as it is now."""
        self.described = self.state.snapshot()

    def recover(self):
        self.is_down = self.is_frozen = False
        self.state = self.described = self.cluster.state
        if self.node not in self.state.live:
            self.state.live.append(self.node)
        for connection in list(self.connections):
            connection.look_again()


class Cluster:
    """`newest` lowers the newest version of some APIs: `{"fetch": 6}`."""

    def __init__(self, size=1, weather=None, *, newest=None, cluster_id="fake"):
        self.id = cluster_id
        self.weather = weather or Weather()
        self.versions = {
            key: (oldest, min(last, (newest or {}).get(name, last)))
            for name, (key, oldest, last) in APIS.items()
        }
        self.state = State(
            {}, list(range(1, size + 1)), coordinator=1, transaction_coordinator=size
        )
        self.brokers = {node: Broker(self, node) for node in self.state.live}
        self.groups = {}
        self.transactions = Transactions(self)
        self.verifies_transactions = True
        # Whether a coordinator that is cut off gives offsets from its memory, and whether a commit
        # that was given up can overtake a later one. At least once does not guard against these.
        self.may_give_old_offsets = False
        # It hangs up on a larger request.
        self.max_request_bytes = 100 * 1024 * 1024
        self.selects_replicas = False
        # By API name.
        self.requests = Counter()
        self.on_request = self.on_append = self.on_commit = self.on_rebalance = _ignore
        self.on_transaction = self.on_marker = _ignore
        self.on_pending_commit = self.on_aborted_commit = _ignore
        self.numbers = itertools.count(1)

    def create_topic(self, name, partitions=1, **settings):
        topic_id = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.id} {next(self.numbers)}")
        self.state.topics[name] = Topic(topic_id, [], **settings)
        self.add_partitions(name, partitions)

    def add_partitions(self, name, total):
        partitions, live = self.state.topics[name].partitions, self.state.live
        partitions += [Partition(live[n % len(live)]) for n in range(len(partitions), total)]

    def delete_topic(self, name):
        for partition in self.state.topics.pop(name).partitions:
            partition.log.changed()

    def partition(self, topic, number=0):
        return self.state.topics[topic].partitions[number]

    def group(self, name):
        if name not in self.groups:
            self.groups[name] = Group(self, name)
        return self.groups[name]

    def elect(self, partition, leader, *, truncate_to=None):
        if truncate_to is not None:
            partition.log.truncate(truncate_to)
        partition.leader, partition.epoch = leader, partition.epoch + 1
        partition.log.begin_epoch(partition.epoch)
        partition.log.changed()

    def move_coordinator(self, node):
        self.state.coordinator = node
        for group in self.groups.values():
            group.load()

    def fence(self, node):
        """The controller gives up on a broker. The last one stays."""
        state = self.state
        if node not in state.live or len(state.live) == 1:
            return
        state.live.remove(node)
        successors = itertools.cycle(state.live)
        for topic in state.topics.values():
            for partition in topic.partitions:
                if partition.leader == node:
                    self.elect(partition, next(successors))
        if state.coordinator == node:
            self.move_coordinator(state.live[0])
        if state.transaction_coordinator == node:
            state.transaction_coordinator = state.live[-1]


def _ignore(*_):
    pass
