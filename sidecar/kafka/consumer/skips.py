"""How an operator's request to skip a record reaches the partition's owner.

Kafka refuses an outsider's commit to a group that has members, so the request is a commit to a
second group, which never has any. The broker's ACLs thus decide who may make one. The owner copies
it into the metadata of its own commits, where every later owner finds it, until the record is
behind the commit.
"""

from collections.abc import Iterable

from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import Topic
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.commit_metadata import CommitMetadata, Skips
from sidecar.kafka.consumer.offsets import Generation, Position

# Kafka's "no commit". Deleting the offset would take the Delete ACL as well.
_WITHDRAWN = Position(-1)


def request_group(group: str) -> str:
    """Each function below takes this group's coordinator."""
    return f"{group}.skip"


async def request(
    coordinator: Broker, group: str, topic: Topic, number: int, offset: int, timestamp: int
) -> None:
    """It replaces the partition's earlier request.

    `timestamp` is the record's, in milliseconds. A truncation can give its offset to another
    record, which is then delivered.
    """
    outsider = Generation.outsider(request_group(group))
    metadata = str(CommitMetadata(None, topic.id, {offset: timestamp}))
    positions = {number: Position(offset)}
    await offsets.commit_offsets(coordinator, outsider, topic.name, positions, metadata)


async def withdraw(coordinator: Broker, group: str, topic: Topic, numbers: Iterable[int]) -> None:
    """This does not take back what the owner has copied."""
    outsider = Generation.outsider(request_group(group))
    positions = dict.fromkeys(numbers, _WITHDRAWN)
    await offsets.commit_offsets(coordinator, outsider, topic.name, positions, "")


async def requested(
    coordinator: Broker, group: str, topic: Topic, numbers: Iterable[int]
) -> dict[int, Skips]:
    """For each of these partitions that has a request."""
    stored = await offsets.fetch_committed(coordinator, request_group(group), topic.name, numbers)
    said = {number: CommitMetadata.read(each.metadata) for number, each in stored.items()}
    # An ordinary consumer that happens to use the group's name writes no `skips`.
    return {n: each.skips for n, each in said.items() if each.skips and each.topic_id == topic.id}
