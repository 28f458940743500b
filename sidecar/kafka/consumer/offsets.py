"""Requests about offsets: where a log begins and ends, and what a group has committed."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

from sidecar.kafka.client.client import Connections
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import NO_EPOCH, Topic
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import raise_for

EARLIEST, LATEST = -2, -1
CONSUMER_REPLICA_ID = -1
_BROKERS_RETENTION = timedelta(milliseconds=-1)


class Position(NamedTuple):
    offset: int
    # Of the record before it. It tells this log from one that was cut and has grown back (KIP-320).
    leader_epoch: int = NO_EPOCH


class Committed(NamedTuple):
    position: Position
    metadata: str


class Generation(NamedTuple):
    group: str
    number: int
    member_id: str
    instance_id: str | None = None

    @classmethod
    def outsider(cls, group: str) -> "Generation":
        """Kafka takes a commit from this one only while the group has no members."""
        return cls(group, -1, "")


async def list_offsets(
    connections: Connections,
    topic: Topic,
    partitions: Iterable[int],
    timestamp: int,
    *,
    read_committed: bool = False,
) -> dict[int, Position]:
    """Every partition's offset at `EARLIEST`, `LATEST` or a time, or a `KafkaError`."""
    found: dict[int, Position] = {}
    for node, led in topic.by_leader(partitions).items():
        asked = [
            Fields(
                partition_index=n, current_leader_epoch=topic.leader(n).epoch, timestamp=timestamp
            )
            for n in led
        ]
        request = Fields(
            replica_id=CONSUMER_REPLICA_ID,
            isolation_level=read_committed,
            topics=[Fields(name=topic.name, partitions=asked)],
        )
        response = await connections.to(node, topic).request(apis.LIST_OFFSETS, request)
        for answer in (each for named in response.topics for each in named.partitions):
            raise_for(answer.error_code, f"cannot read the offsets of {topic.name}")
            epoch = getattr(answer, "leader_epoch", NO_EPOCH) if topic.id else NO_EPOCH
            found[answer.partition_index] = Position(answer.offset, epoch)
    return found


async def fetch_committed(
    coordinator: Broker, group: str, topic: str, partitions: Iterable[int], *, stable: bool = False
) -> dict[int, Committed]:
    """For each partition that has a commit. If `stable`, one that is in a transaction raises."""
    asked = Fields(name=topic, partition_indexes=list(partitions))
    request = Fields(group_id=group, topics=[asked], require_stable=stable)
    response = await coordinator.request(apis.OFFSET_FETCH, request)
    doing = f"cannot read the offsets of the group {group}"
    # A coordinator that is loading or has moved says so only here, beside an empty list that
    # would otherwise read as "nothing committed".
    raise_for(response.error_code, doing)
    committed = {}
    for answer in (each for named in response.topics for each in named.partitions):
        raise_for(answer.error_code, doing)
        if answer.committed_offset >= 0:
            epoch = getattr(answer, "committed_leader_epoch", NO_EPOCH)
            position = Position(answer.committed_offset, epoch)
            committed[int(answer.partition_index)] = Committed(position, answer.metadata or "")
    return committed


async def commit_offsets(
    coordinator: Broker,
    generation: Generation,
    topic: str,
    positions: Mapping[int, Position],
    metadata: str | Mapping[int, str],
    *,
    may_resend: bool = True,
) -> None:
    """`metadata` is for all the partitions, or by partition."""
    request = Fields(
        group_id=generation.group,
        generation_id_or_member_epoch=generation.number,
        member_id=generation.member_id,
        group_instance_id=generation.instance_id,
        retention_time=_BROKERS_RETENTION,
        topics=[_to_commit(topic, positions, metadata)],
    )
    response = await coordinator.request(apis.OFFSET_COMMIT, request, may_resend=may_resend)
    for answer in (each for named in response.topics for each in named.partitions):
        raise_for(answer.error_code, f"the group {generation.group} refused offsets of {topic}")


async def commit_in_transaction(
    coordinator: Broker,
    generation: Generation,
    topic: str,
    positions: Mapping[int, Position],
    metadata: Mapping[int, str],
    transaction: Fields,
) -> None:
    """`transaction` names its id and its producer. The generation is what fences a zombie."""
    request = Fields(
        **vars(transaction),
        group_id=generation.group,
        generation_id=generation.number,
        member_id=generation.member_id,
        group_instance_id=generation.instance_id,
        topics=[_to_commit(topic, positions, metadata)],
    )
    response = await coordinator.request(apis.TXN_OFFSET_COMMIT, request, may_resend=False)
    for answer in (each for named in response.topics for each in named.partitions):
        raise_for(answer.error_code, f"the group {generation.group} refused offsets of {topic}")


def _to_commit(
    topic: str, positions: Mapping[int, Position], metadata: str | Mapping[int, str]
) -> Fields:
    partitions = [
        Fields(
            partition_index=number,
            committed_offset=offset,
            committed_leader_epoch=epoch,
            committed_metadata=metadata if isinstance(metadata, str) else metadata[number],
        )
        for number, (offset, epoch) in positions.items()
    ]
    return Fields(name=topic, partitions=partitions)
