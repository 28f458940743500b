"""Kafka's requests, and their answers as plain values.

This is the one module that knows the shapes of aiokafka's request and response types, which are
not its public interface. That is why its version is pinned.
"""

import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocol
from aiokafka.protocol import (
    admin,
    commit,
    coordination,
    group,
    metadata,
    offset,
    transaction,
    types,
)
from aiokafka.protocol.api import Request, RequestStruct, Response

from sidecar.config.settings import Inlet
from sidecar.kafka import bulk
from sidecar.kafka.channel import Address, Channel
from sidecar.kafka.errors import MEMBER_ID_REQUIRED, KafkaTrouble, raise_for

EARLIEST, LATEST = -2, -1
NO_LEADER = -1
_TOPIC_RESOURCE = 2


class Link(NamedTuple):
    channel: Channel
    address: Address

    async def send(self, request: Any) -> Any:
        return await self.channel.request(self.address, request)


# Metadata. aiokafka stops at version 5, and only later ones have the topic's id, which is how a
# topic that was deleted and made again is told from the old one.

_Text = types.CompactString()
_Id = types.Schema(("high", types.Int64), ("low", types.Int64))
_Nodes = types.CompactArray(types.Int32)


def _flexible(**fields: Any) -> types.Schema:
    return types.Schema(*fields.items(), tagged_fields=())


class _MetadataResponse12(Response):
    API_KEY = 3
    API_VERSION = 12
    SCHEMA = _flexible(
        throttle_time_ms=types.Int32,
        brokers=types.CompactArray(
            _flexible(id=types.Int32, host=_Text, port=types.Int32, rack=_Text)
        ),
        cluster_id=_Text,
        controller_id=types.Int32,
        topics=types.CompactArray(
            _flexible(
                error_code=types.Int16,
                name=_Text,
                id=_Id,
                is_internal=types.Boolean,
                partitions=types.CompactArray(
                    _flexible(
                        error_code=types.Int16,
                        index=types.Int32,
                        leader=types.Int32,
                        leader_epoch=types.Int32,
                        replicas=_Nodes,
                        in_sync=_Nodes,
                        offline=_Nodes,
                    )
                ),
                authorized_operations=types.Int32,
            )
        ),
    )


class _MetadataRequest12(RequestStruct):
    API_KEY = 3
    API_VERSION = 12
    RESPONSE_TYPE = _MetadataResponse12
    SCHEMA = _flexible(
        topics=types.CompactArray(_flexible(id=_Id, name=_Text)),
        allow_auto_topic_creation=types.Boolean,
        include_authorized_operations=types.Boolean,
    )


class _MetadataRequest(Request[metadata.MetadataRequest_v4 | _MetadataRequest12]):
    API_KEY = 3

    def __init__(self, topics: Sequence[str], may_create: bool) -> None:
        self._topics, self._may_create = topics, may_create

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class is _MetadataRequest12:
            named = [((0, 0), topic) for topic in self._topics]
            return _MetadataRequest12(named, self._may_create, False)
        return request_struct_class(self._topics, self._may_create)


class TopicId(NamedTuple):
    cluster: str
    topic: str


class TopicMetadata(NamedTuple):
    error_code: int
    id: TopicId | None
    leaders: list[int]


async def describe_topics(
    link: Link, topics: Sequence[str], may_create: bool
) -> tuple[dict[int, Address], dict[str, TopicMetadata]]:
    response = await link.send(_MetadataRequest(topics, may_create))
    described = {}
    for topic in response.topics:
        has_id = response.API_VERSION >= 12
        partitions = sorted(topic[4] if has_id else topic[3], key=lambda partition: partition[1])
        topic_id = None
        if has_id and any(topic[2]):
            topic_id = TopicId(response.cluster_id or "", struct.pack(">qq", *topic[2]).hex())
        described[topic[1]] = TopicMetadata(topic[0], topic_id, [p[2] for p in partitions])
    return {node: (host, port) for node, host, port, _ in response.brokers}, described


async def topic_config(link: Link, topic: str, names: list[str]) -> dict[str, str]:
    response = await link.send(admin.DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, names)]))
    ((code, _, _, _, entries),) = response.resources
    raise_for(code, f"cannot read the settings of {topic}")
    return {entry[0]: entry[1] for entry in entries if entry[1] is not None}


# Reading.


async def fetch_records(
    link: Link, inlet: Inlet, wanted: list[tuple[int, int, int]], max_wait: float
) -> tuple[list[bulk.FetchedPartition], float]:
    """Fetch each (partition, offset, max bytes). Also gives how long a quota tells us to wait."""
    fetched: bulk.Fetched = await link.send(
        bulk.fetch_request(
            inlet.topic, wanted, _ms(max_wait), inlet.fetch_max_bytes, inlet.read_committed
        )
    )
    raise_for(fetched.error_code, f"cannot fetch from {inlet.topic}")
    return fetched.partitions, fetched.throttle_ms / 1000


async def list_offsets(
    link: Link, topic: str, partitions: Iterable[int], which: int, read_committed: bool
) -> list[tuple[int, int, int]]:
    """Each partition's (number, error code, offset) at `EARLIEST` or `LATEST`."""
    asked = [(topic, [(number, which) for number in partitions])]
    response = await link.send(offset.OffsetRequest(-1, read_committed, asked))
    return [(p[0], p[1], p[3]) for _, entries in response.topics for p in entries]


# Writing.


async def new_producer_id(link: Link) -> tuple[int, int]:
    response = await link.send(transaction.InitProducerIdRequest(None, 0))  # type: ignore[arg-type]
    raise_for(response.error_code, "cannot get a producer id")
    return response.producer_id, response.producer_epoch


async def produce(
    link: Link, topic: str, batches: list[tuple[int, bytes]], timeout: float
) -> dict[int, int]:
    """Write one batch to each partition with acks=all, and give each one's error code."""
    codes: dict[int, int] = await link.send(bulk.produce_request(topic, batches, _ms(timeout)))
    return codes


# The group.


class Generation(NamedTuple):
    group: str
    number: int
    member_id: str


class MemberIdGiven(Exception):
    """A first join only gives an id to join with."""

    def __init__(self, member_id: str) -> None:
        self.member_id = member_id


async def find_coordinator(link: Link, group_id: str) -> Address:
    response = await link.send(coordination.FindCoordinatorRequest(group_id, 0))
    raise_for(response.error_code, f"cannot find the coordinator of the group {group_id}")
    return response.host, response.port


async def join_group(
    link: Link, inlet: Inlet, member_id: str, user_data: bytes
) -> tuple[Generation, dict[str, list[str]]]:
    """The new generation and, for its leader alone, the topics of each member."""
    subscription = ConsumerProtocol.METADATA(0, [inlet.topic], user_data)
    response = await link.send(
        group.JoinGroupRequest(
            inlet.group,
            _ms(inlet.session_timeout),
            _ms(inlet.rebalance_timeout),
            member_id,
            inlet.group_instance_id,  # type: ignore[arg-type]
            ConsumerProtocol.PROTOCOL_TYPE,
            [(RangePartitionAssignor.name, subscription.encode())],
        )
    )
    if response.error_code == MEMBER_ID_REQUIRED:
        raise MemberIdGiven(response.member_id)
    raise_for(response.error_code, f"cannot join the group {inlet.group}")
    members = {
        member[0]: _decode(ConsumerProtocol.METADATA, member[-1], "a subscription").subscription
        for member in response.members
    }
    return Generation(inlet.group, response.generation_id, response.member_id), members


def _decode(kind: Any, data: bytes, what: str) -> Any:
    """The broker passes on these bytes from other members without looking at them."""
    try:
        return kind.decode(data)
    except (ValueError, struct.error):
        raise KafkaTrouble(f"a member of the group sent {what} that cannot be read") from None


class Share(NamedTuple):
    partitions: list[int]
    # How many the leader handed out in all. Only a sidecar says.
    out_of: int | None = None


class _PartitionCounts(dict[str, int]):
    """As much of aiokafka's cluster metadata as its assignor asks for."""

    def partitions_for_topic(self, topic: str) -> set[int]:
        return set(range(self.get(topic, 0)))


async def sync_group(
    link: Link,
    inlet: Inlet,
    generation: Generation,
    members: Mapping[str, list[str]],
    partition_counts: Mapping[str, int],
) -> Share:
    """Hand out the partitions if we lead, and give our own."""
    plan = RangePartitionAssignor.assign(
        _PartitionCounts(partition_counts),  # type: ignore[arg-type]
        {member: RangePartitionAssignor.metadata(topics) for member, topics in members.items()},
    )
    for member, assignment in plan.items():
        if inlet.topic in members[member]:
            assignment.user_data = b"flow-partitions=%d" % partition_counts[inlet.topic]
    response = await link.send(
        group.SyncGroupRequest(
            *generation,
            inlet.group_instance_id,  # type: ignore[arg-type]
            [(member, assignment.encode()) for member, assignment in plan.items()],
        )
    )
    raise_for(response.error_code, f"cannot join the group {inlet.group}")
    if not response.member_assignment:
        return Share([])
    ours = _decode(ConsumerProtocol.ASSIGNMENT, response.member_assignment, "an assignment")
    partitions = sorted(number for topic, number in ours.partitions() if topic == inlet.topic)
    said = re.fullmatch(rb"flow-partitions=(\d{1,9})", ours.user_data or b"")
    return Share(partitions, int(said[1]) if said else None)


async def heartbeat(link: Link, generation: Generation) -> None:
    response = await link.send(group.HeartbeatRequest(*generation))
    raise_for(response.error_code, f"cannot stay in the group {generation.group}")


async def leave_group(link: Link, group_id: str, member_id: str) -> None:
    response = await link.send(group.LeaveGroupRequest(group_id, member_id))
    raise_for(response.error_code, f"cannot leave the group {group_id}")


async def committed_offsets(
    link: Link, inlet: Inlet, partitions: Iterable[int]
) -> dict[int, tuple[int, str]]:
    """The offset and its note, for each partition that has a commit."""
    request = commit.OffsetFetchRequest(inlet.group, [(inlet.topic, list(partitions))])
    response = await link.send(request)
    doing = f"cannot read the offsets of the group {inlet.group}"
    # A coordinator that is loading or has moved says so only here, beside an empty list that
    # would otherwise read as "nothing committed".
    raise_for(response.error_code, doing)
    committed = {}
    for _, entries in response.topics:
        for number, at, note, code in entries:
            raise_for(code, doing)
            if at >= 0:
                committed[number] = (at, note or "")
    return committed


async def commit_offsets(
    link: Link, generation: Generation, topic: str, offsets: Mapping[int, int], note: str
) -> None:
    entries = [(number, at, note) for number, at in offsets.items()]
    response = await link.send(commit.OffsetCommitRequest(*generation, -1, [(topic, entries)]))
    for _, results in response.topics:
        for _, code in results:
            raise_for(code, f"the group {generation.group} refused offsets of {topic}")


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
