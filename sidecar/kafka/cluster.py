"""One port's view of its cluster: the brokers, and who leads each partition of its topic."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from sidecar.config.settings import Connection
from sidecar.kafka import errors, wire
from sidecar.kafka.channel import Address, Channel
from sidecar.kafka.client.credentials import Credentials
from sidecar.kafka.errors import KafkaTrouble
from sidecar.kafka.pacing import MAX_RETRY_BACKOFF, next_backoff, wait_at_most

T = TypeVar("T")

# Any broker can answer these requests, so one that is slow is soon passed over.
_ANY_BROKER_TIMEOUT = 5.0
# A broker that is cut off from its cluster goes on describing it as it was. So when trouble lasts
# this long, another is asked.
_SECOND_OPINION_AFTER = 3.0


class Cluster:
    """Whatever hits an error calls `doubt` and rests. Each refresh, good or bad, wakes it.

    That makes the pace of refreshes the pace of all retries.
    """

    def __init__(self, settings: Connection, topic: str) -> None:
        self.settings = settings
        self.topic = topic
        # By partition. Empty until the topic has been seen.
        self.leaders: list[int] = []
        self.problem: str | None = f"looking up the topic {topic}"
        # How often the topic has been replaced by another of its name.
        self.recreations = 0
        self.found = asyncio.Event()
        self.on_refresh: list[Callable[[], None]] = []
        self._credentials = Credentials(settings.security)
        self._channels: list[Channel] = []
        self._any = self.channel(min(_ANY_BROKER_TIMEOUT, settings.request_timeout))
        self._asking = asyncio.Lock()
        self._last_good: Address | None = None
        self._brokers: dict[int, Address] = {}
        self._topic_ids: list[wire.TopicId] = []
        self._doubted = asyncio.Event()

    @property
    def topic_id(self) -> wire.TopicId | None:
        return self._topic_ids[-1] if self._topic_ids else None

    def channel(self, timeout: float | None = None) -> Channel:
        timeout = timeout or self.settings.request_timeout
        self._channels.append(Channel(self.settings, self._credentials, timeout))
        return self._channels[-1]

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def leader(self, partition: int) -> int:
        node = self.leaders[partition] if partition < len(self.leaders) else wire.NO_LEADER
        return node if node in self._brokers else wire.NO_LEADER

    def link(self, channel: Channel, node: int) -> wire.Link:
        if node not in self._brokers:
            raise KafkaTrouble(self.problem or f"a partition of {self.topic} has no leader")
        return wire.Link(channel, self._brokers[node])

    def by_leader(self, partitions: Iterable[int]) -> dict[int, list[int]]:
        grouped = defaultdict(list)
        for partition in partitions:
            grouped[self.leader(partition)].append(partition)
        return grouped

    def doubt(self) -> None:
        self._doubted.set()

    async def run(self) -> None:
        backoff = self.settings.retry_backoff
        loop = asyncio.get_running_loop()
        trusted_at = loop.time()
        while True:
            self._doubted.clear()
            await self.refresh()
            refreshed_at = loop.time()
            if self.problem is None:
                await wait_at_most(self._doubted, self.settings.metadata_max_age)
            if loop.time() - refreshed_at > 2 * MAX_RETRY_BACKOFF:
                backoff, trusted_at = self.settings.retry_backoff, loop.time()
            elif loop.time() - trusted_at > _SECOND_OPINION_AFTER and self._is_in_trouble:
                self._turn_to_next_broker()
                trusted_at = loop.time()
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)

    async def refresh(self) -> None:
        try:
            described = await self._describe([self.topic], self.settings.allow_auto_create_topics)
        except KafkaTrouble as trouble:
            self.problem = str(trouble)
        else:
            self._learn(described[self.topic])
        for callback in self.on_refresh:
            callback()

    async def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        described = await self._describe(topics, may_create=False) if topics else {}
        return {topic: len(metadata.leaders) for topic, metadata in described.items()}

    async def ask_any(self, request: Callable[[wire.Link], Awaitable[T]]) -> T:
        """Try each known broker, and then the bootstrap list, in case they have all moved."""
        # In turn, so that each learns from the last. If all waited for a frozen broker, the one
        # that looks for the coordinator would hold up the heartbeats past the session's end.
        async with self._asking:
            last_good = [self._last_good] if self._last_good else []
            troubles = []
            for address in dict.fromkeys([*last_good, *self._addresses]):
                try:
                    answer = await request(wire.Link(self._any, address))
                except KafkaTrouble as trouble:
                    if trouble.code is not None:
                        raise
                    troubles.append(trouble)
                else:
                    self._last_good = address
                    return answer
            raise troubles[0]

    @property
    def _addresses(self) -> list[Address]:
        return list(dict.fromkeys([*self._brokers.values(), *self.settings.bootstrap_servers]))

    @property
    def _is_in_trouble(self) -> bool:
        return self.problem is not None or self._doubted.is_set()

    def _turn_to_next_broker(self) -> None:
        addresses = self._addresses
        if self._last_good in addresses:
            self._last_good = addresses[(addresses.index(self._last_good) + 1) % len(addresses)]

    async def _describe(
        self, topics: Sequence[str], may_create: bool
    ) -> dict[str, wire.TopicMetadata]:
        brokers, described = await self.ask_any(
            lambda link: wire.describe_topics(link, topics, may_create)
        )
        if brokers:
            gone = {*self._brokers.values()} - {*brokers.values()}
            self._brokers = brokers
            for channel in self._channels:
                channel.abandon(gone)
        return described

    def _learn(self, topic: wire.TopicMetadata) -> None:
        if topic.error_code or not topic.leaders:
            if topic.error_code in (0, errors.UNKNOWN_TOPIC_OR_PARTITION):
                self.problem = f"the topic {self.topic} does not exist"
            else:
                self.problem = str(errors.from_code(topic.error_code, f"topic {self.topic}"))
            self.leaders = [wire.NO_LEADER] * len(self.leaders)
            return
        # A broker that lags can still describe the topic as it was. Neither change is ever undone.
        if topic.id in self._topic_ids[:-1]:
            return
        if topic.id is not None and topic.id not in self._topic_ids:
            self.recreations += bool(self._topic_ids)
            # A failover to another cluster can be undone, so that one's ids are forgotten.
            earlier = [each for each in self._topic_ids if each.cluster == topic.id.cluster]
            self._topic_ids = [*earlier, topic.id]
        elif topic.id is not None and len(topic.leaders) < len(self.leaders):
            return
        self.leaders, self.problem = topic.leaders, None
        self.found.set()
