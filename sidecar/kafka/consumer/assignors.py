"""How a group's leader hands out partitions, and the bytes in which members say what they have."""

import io
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from kio.serial import entity_reader, entity_writer
from kio.serial.errors import SerialError

from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import KafkaError

COOPERATIVE_STICKY, RANGE = "cooperative-sticky", "range"

# By topic.
Partitions = dict[str, list[int]]

_VERSION = struct.Struct(">h")
_GENERATION = struct.Struct(">i")
_NEWEST_VERSION = 3


class Subscription(NamedTuple):
    topics: Sequence[str]
    owned: Partitions
    # In which they were owned.
    generation: int
    rack: str | None = None


def assign_cooperatively(count: int, members: Mapping[str, tuple[list[int], int]]) -> Partitions:
    """One topic, by member, given what each owns and its generation (KIP-429).

    Each keeps as much as is even. A partition that must move goes to nobody while anybody still
    claims it: its owner releases it and joins again, and that rebalance hands it on.
    """
    owner: dict[int, str] = {}
    for member in sorted(members, key=lambda member: members[member][1]):
        owner |= {number: member for number in members[member][0] if number < count}
    owned: Partitions = {member: [] for member in members}
    for number in sorted(owner):
        owned[owner[number]].append(number)

    each, spare = divmod(count, len(members))
    by_claim = sorted(members, key=lambda member: len(owned[member]) <= each)
    quota = {member: each + (rank < spare) for rank, member in enumerate(by_claim)}
    plan = {member: owned[member][: quota[member]] for member in members}
    for number in range(count):
        if number not in owner:
            wanting = (member for member in members if len(plan[member]) < quota[member])
            plan[min(wanting, key=lambda member: len(plan[member]))].append(number)
    return plan


def assign_ranges(count: int, members: Mapping[str, tuple[list[int], int]]) -> Partitions:
    each, spare = divmod(count, len(members))
    starts = [rank * each + min(rank, spare) for rank in range(len(members) + 1)]
    return {member: list(range(*starts[rank : rank + 2])) for rank, member in enumerate(members)}


# In order of preference.
ASSIGNORS: dict[str, Callable[[int, Mapping[str, tuple[list[int], int]]], Partitions]] = {
    COOPERATIVE_STICKY: assign_cooperatively,
    RANGE: assign_ranges,
}


def assign(
    assignor: str,
    subscriptions: Mapping[str, Subscription],
    counts: Mapping[str, int],
    together: Collection[str] = (),
) -> dict[str, Partitions]:
    """By member. `subscriptions` must be in an order that outlasts a rebalance.

    Each partition number of the topics that go `together` has one owner. So has that of any topic
    that a member reads with them, as during a rollout that adds one.
    """
    linked = {
        x for each in subscriptions.values() if {*together} & {*each.topics} for x in each.topics
    }
    plan: dict[str, Partitions] = {member: {} for member in subscriptions}
    for topics in [sorted(linked & counts.keys()), *([x] for x in counts if x not in linked)]:
        readers = {
            member: (sorted({n for x in topics for n in each.owned.get(x, [])}), each.generation)
            for member, each in subscriptions.items()
            if {*topics} & {*each.topics}
        }
        count = max((counts[topic] for topic in topics), default=0)
        for member, numbers in (ASSIGNORS[assignor](count, readers) if readers else {}).items():
            for topic in (each for each in topics if each in subscriptions[member].topics):
                if existing := sorted(number for number in numbers if number < counts[topic]):
                    plan[member][topic] = existing
    return plan


def encode_subscription(subscription: Subscription) -> bytes:
    fields = Fields(
        topics=subscription.topics,
        # Where Java's cooperative assignor looked for the generation before Kafka 3.4.
        user_data=_GENERATION.pack(subscription.generation),
        owned_partitions=_listed(subscription.owned),
        generation_id=subscription.generation,
        rack_id=subscription.rack,
    )
    return _encode("subscription", _NEWEST_VERSION, fields)


def decode_subscription(data: bytes) -> Subscription:
    read = _decode("subscription", data)
    generation = getattr(read, "generation_id", -1)
    if generation < 0 and len(read.user_data or b"") == _GENERATION.size:
        (generation,) = _GENERATION.unpack(read.user_data)
    return Subscription(read.topics, _by_topic(getattr(read, "owned_partitions", ())), generation)


def encode_assignment(partitions: Partitions) -> bytes:
    # With user data, the broker could not convert the group for a KIP-848 consumer.
    return _encode("assignment", 0, Fields(assigned_partitions=_listed(partitions), user_data=None))


def decode_assignment(data: bytes) -> Partitions:
    return _by_topic(_decode("assignment", data).assigned_partitions) if data else {}


def _listed(partitions: Partitions) -> list[Fields]:
    return [Fields(topic=name, partitions=each) for name, each in partitions.items() if each]


def _by_topic(listed: Sequence[Any]) -> Partitions:
    partitions: Partitions = {}
    for each in listed:
        partitions.setdefault(each.topic, []).extend(n for n in each.partitions if n >= 0)
    return partitions


def _schema(kind: str, version: int) -> Any:
    module = import_module(f"kio.schema.consumer_protocol_{kind}.v{version}")
    return getattr(module, f"ConsumerProtocol{kind.title()}")


def _encode(kind: str, version: int, fields: Fields) -> bytes:
    buffer = io.BytesIO()
    entity_writer(_schema(kind, version))(buffer, fields)
    return _VERSION.pack(version) + buffer.getvalue()


def _decode(kind: str, data: bytes) -> Any:
    """The broker passes on these bytes from other members without looking at them."""
    try:
        (version,) = _VERSION.unpack_from(data)
        # A later version only adds fields at the end.
        schema = _schema(kind, max(0, min(version, _NEWEST_VERSION)))
        return entity_reader(schema)(data, _VERSION.size)[0]
    except (SerialError, ValueError, struct.error):
        raise KafkaError(f"another member's {kind} cannot be read") from None
