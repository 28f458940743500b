"""A consumer group from outside: its members, and its offsets."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from aiokafka.errors import BrokerResponseError, IncompatibleBrokerVersion

from sidecar.config.settings import Inlet
from sidecar.kafka import errors, wire
from sidecar.kafka.errors import KafkaTrouble
from sidecar.local.errors import LocalError
from sidecar.local.tools.client import Client, OpenTopic
from sidecar.text.names import did_you_mean

T = TypeVar("T")

# The coordinator is loading, is not chosen yet, or has moved.
_COORDINATOR_BUSY = {14, 15, 16}
_RETRY_EVERY = 0.2
# Kafka takes a commit from this generation only while the group has no members.
_OUTSIDER = (-1, "")


class Group:
    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self._client = client

    def members(self) -> list[str]:
        """Each one's client id and host."""

        async def describe() -> list[str]:
            (response,) = await self._client.admin.describe_consumer_groups([self.name])
            code, _, _, _, _, members, *_ = response.groups[0]  # type: ignore[attr-defined]
            errors.raise_for(code, f"cannot describe the group {self.name}")
            return sorted(f"{client} at {host.lstrip('/')}" for _, client, host, *_ in members)

        return self._call(describe)

    def topics(self) -> list[str]:
        """Those on which it has offsets."""
        stored = self._call(lambda: self._client.admin.list_consumer_group_offsets(self.name))
        return sorted({each.topic for each in stored})

    def likely_name(self) -> str:
        """The end of a message about a group that is not there."""
        with contextlib.suppress(LocalError):
            names = [each[0] for each in self._call(self._client.admin.list_consumer_groups)]
            in_full = [name for name in names if name.endswith(f".{self.name}")]
            if len(in_full) == 1:
                return f"; did you mean {in_full[0]}?"
            return did_you_mean(self.name, set(names) - {self.name})
        return ""

    def committed(self, topic: OpenTopic, partitions: Iterable[int]) -> dict[int, tuple[int, str]]:
        """The offset and its note, for each partition that has a commit."""
        inlet = Inlet(name="", topic=topic.name, group=self.name, connection=topic.cluster.settings)

        async def fetch() -> dict[int, tuple[int, str]]:
            return await wire.committed_offsets(await self._coordinator(topic), inlet, partitions)

        return self._call(fetch)

    def commit(self, topic: OpenTopic, offsets: Mapping[int, int]) -> None:
        # Sidecars keep in the note where partitions that are added later should start.
        note = max(
            (note for _, note in self.committed(topic, topic.partitions).values()), default=""
        )

        async def send() -> None:
            link, generation = (
                await self._coordinator(topic),
                wire.Generation(self.name, *_OUTSIDER),
            )
            try:
                await wire.commit_offsets(link, generation, topic.name, offsets, note)
            except KafkaTrouble as trouble:
                if trouble.code in {*errors.MEMBERSHIP_LOST, errors.REBALANCE_IN_PROGRESS}:
                    message = f"nothing was moved: a member has just joined the group {self.name}"
                    raise LocalError(message) from None
                raise

        self._call(send)

    async def _coordinator(self, topic: OpenTopic) -> wire.Link:
        address = await topic.cluster.ask_any(lambda link: wire.find_coordinator(link, self.name))
        return wire.Link(topic.cluster.channel(), address)

    def _call(self, request: Callable[[], Awaitable[T]]) -> T:
        async def patiently() -> T:
            deadline = time.monotonic() + self._client.connection.request_timeout
            while True:
                try:
                    return await request()
                except IncompatibleBrokerVersion:
                    raise LocalError(
                        f"the broker at {self._client.address} cannot describe groups, so none can "
                        "be moved safely. The in-memory broker is one such"
                    ) from None
                except (KafkaTrouble, BrokerResponseError) as error:
                    code = error.code if isinstance(error, KafkaTrouble) else error.errno
                    if code not in _COORDINATOR_BUSY or time.monotonic() > deadline:
                        if isinstance(error, KafkaTrouble):
                            raise
                        raise errors.from_code(error.errno, f"group {self.name}") from None
                await asyncio.sleep(_RETRY_EVERY)

        return self._client.call(patiently(), f"use the group {self.name}")
