"""A consumer group from outside: its members, its offsets, and the requests to skip."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TypeVar

from aiokafka.errors import BrokerResponseError, IncompatibleBrokerVersion

from sidecar.kafka import admin
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.coordinator import Coordinator
from sidecar.kafka.consumer import offsets, skips
from sidecar.kafka.consumer.commit_metadata import CommitMetadata, initial_partitions
from sidecar.kafka.consumer.offsets import Committed, Generation, Position
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError, UnsupportedVersion
from sidecar.ops.client import Client, OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.text.names import did_you_mean

T = TypeVar("T")


class Group:
    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self._client = client
        self._coordinator = Coordinator(client.kafka, client.client_id, name)
        self._of_skips = Coordinator(client.kafka, client.client_id, skips.request_group(name))

    def members(self) -> list[str]:
        """Each one's client id and host."""
        members = self._ask(lambda coordinator: admin.describe_group(coordinator, self.name))
        return sorted(f"{each.client_id} at {each.host.lstrip('/')}" for each in members)

    def topics(self) -> list[str]:
        """Those on which it has offsets."""
        stored = self._call(lambda: self._client.admin.list_consumer_group_offsets(self.name))
        return sorted({each.topic for each in stored})

    def has_state(self) -> bool:
        """Whether its streamlet has a state, a timer or a table."""
        stored = self._call(lambda: self._client.admin.list_consumer_group_offsets(self.name))
        if any(CommitMetadata.read(each.metadata or "").state for each in stored.values()):
            return True
        # After a reset, the commits no longer tell.
        return f"{self.name.rpartition('.')[0]}.changelog" in self._client.topics()

    def likely_name(self) -> str:
        """The end of a message about a group that is not there."""
        with contextlib.suppress(CommandError):
            names = [each[0] for each in self._call(self._client.admin.list_consumer_groups)]
            in_full = [name for name in names if name.endswith(f".{self.name}")]
            if len(in_full) == 1:
                return f"; did you mean {in_full[0]}?"
            return did_you_mean(self.name, set(names) - {self.name})
        return ""

    def committed(self, topic: OpenTopic, *, stable: bool = False) -> dict[int, Committed]:
        """As a sidecar would read them: without any that were for an earlier topic of this name.

        `stable` waits for every transaction that has offsets of the group to end.
        """
        asked = self.name, topic.name, topic.partitions
        stored = self._ask(lambda broker: offsets.fetch_committed(broker, *asked, stable=stable))
        return {
            number: each
            for number, each in stored.items()
            if not CommitMetadata.read(each.metadata).is_of_earlier_topic(topic.metadata.id)
        }

    def commit(self, topic: OpenTopic, moves: Mapping[int, int]) -> None:
        """Without what sidecars noted of their state, so they accept the changelog as it is."""
        # Sidecars keep in the metadata where partitions that are added later should start.
        stored = (CommitMetadata.read(each.metadata) for each in self.committed(topic).values())
        metadata = str(CommitMetadata(initial_partitions(stored), topic.metadata.id))
        positions = {number: Position(offset) for number, offset in moves.items()}

        async def send(coordinator: Broker) -> None:
            outsider = Generation.outsider(self.name)
            try:
                await offsets.commit_offsets(coordinator, outsider, topic.name, positions, metadata)
            except KafkaError as error:
                if errors.code_of(error) in {
                    *errors.MEMBERSHIP_LOST,
                    ErrorCode.rebalance_in_progress,
                }:
                    message = f"nothing was moved: a member has just joined the group {self.name}"
                    raise CommandError(message) from None
                raise

        self._ask(send)

    def requested_skips(self, topic: OpenTopic, partitions: Collection[int]) -> dict[int, int]:
        """The offset of each request that stands."""
        found = self._ask_of_skips(
            lambda b: skips.requested(b, self.name, topic.metadata, partitions)
        )
        return {number: min(named) for number, named in found.items()}

    def request_skip(self, topic: OpenTopic, record: Message) -> None:
        named = record.partition, record.offset, record.timestamp
        self._ask_of_skips(lambda b: skips.request(b, self.name, topic.metadata, *named))

    def withdraw_skips(self, topic: OpenTopic, partitions: Collection[int]) -> None:
        self._ask_of_skips(lambda b: skips.withdraw(b, self.name, topic.metadata, partitions))

    def _ask_of_skips(self, request: Callable[[Broker], Awaitable[T]]) -> T:
        return self._call(lambda: self._of_skips.call(self._client.connections, request))

    def _ask(self, request: Callable[[Broker], Awaitable[T]]) -> T:
        return self._call(lambda: self._coordinator.call(self._client.connections, request))

    def _call(self, request: Callable[[], Awaitable[T]]) -> T:
        async def once() -> T:
            try:
                return await request()
            except (IncompatibleBrokerVersion, UnsupportedVersion):
                raise CommandError(
                    f"the broker at {self._client.address} cannot describe groups, so none can "
                    "be moved safely. The in-memory broker is one such"
                ) from None
            except BrokerResponseError as error:
                raise errors.from_code(ErrorCode(error.errno), f"group {self.name}") from None

        return self._client.retry(once, f"use the group {self.name}")
