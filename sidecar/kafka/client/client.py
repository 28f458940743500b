"""The client of one cluster and identity. Its consumers and producers share its metadata."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, TypeVar

import structlog

from sidecar.config.security import Security
from sidecar.kafka.client.backoff import (
    MAX_RETRY_BACKOFF,
    first_success,
    next_backoff,
    wait_at_most,
)
from sidecar.kafka.client.connect import Address, Connector
from sidecar.kafka.client.connection import Broker, Connect, Connection
from sidecar.kafka.client.metadata import Metadata, Topic, brokers_of
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import KafkaError

if TYPE_CHECKING:
    from kio.schema.metadata.v12 import MetadataResponse

logger = structlog.get_logger()

T = TypeVar("T")

# Any broker can answer these requests, so one that is slow is soon passed over, and then avoided.
_ANY_BROKER_TIMEOUT = 5.0
_NEXT_BROKER_AFTER = 1.0
_AVOIDED_FOR = 10.0
# When errors last this long, the listed brokers may all be wrong, and the bootstrap list is asked.
_BOOTSTRAP_AGAIN_AFTER = 3.0


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientConfig:
    bootstrap_servers: tuple[Address, ...]
    # For the metadata requests. Each consumer and producer has its own.
    client_id: str
    security: Security
    request_timeout: float
    metadata_max_age: float
    retry_backoff: float
    allow_auto_create_topics: bool


@dataclass(frozen=True, slots=True)
class Environment:
    """What the client takes from outside, besides its event loop. A simulation gives its own."""

    connector: Callable[[Security], Connect] = Connector
    wall_clock: Callable[[], float] = time.time
    random: Random = field(default_factory=Random)
    # Compressing less than this takes no longer than handing it to a thread.
    off_loop_bytes: int = 128 * 1024


class KafkaClient:
    """Whatever hits an error requests a metadata refresh, and backs off until the next one.

    That makes the pace of refreshes the pace of all retries.
    """

    def __init__(self, config: ClientConfig, environment: Environment | None = None) -> None:
        self.config = config
        self.environment = environment or Environment()
        self.metadata = Metadata()
        # Called after each refresh, whether or not it worked.
        self.on_refresh: list[Callable[[], None]] = []
        self._connect = self.environment.connector(config.security)
        self._client_id = ClientId(config.client_id)
        # By who uses it, and where it leads.
        self._connections: dict[tuple[object, Address], Connection] = {}
        self._last_asked: Address | None = None
        self._avoided_until: dict[Address, float] = {}
        self._has_lasting_errors = False
        self._refresh_requested = asyncio.Event()
        self._refreshing = asyncio.Lock()
        self._refreshes_begun = self._refreshes_done = 0

    def topic(self, name: str) -> Topic:
        """Keep this topic's metadata from now on."""
        if name not in self.metadata.topics:
            self.metadata.topics[name] = Topic(name)
        return self.metadata.topics[name]

    def connection(self, user: object, address: Address) -> Connection:
        if (user, address) not in self._connections:
            on_slow = self.request_refresh if user is not self else lambda: None
            self._connections[user, address] = Connection(address, self._connect, on_slow)
        return self._connections[user, address]

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    async def run(self) -> None:
        """Keeps the metadata fresh."""
        config, now = self.config, asyncio.get_running_loop().time
        backoff, calm_at = config.retry_backoff, now()
        while True:
            self._refresh_requested.clear()
            await self.refresh()
            refreshed_at = now()
            if not any(topic.error for topic in self.metadata.topics.values()):
                # Twice as often where one of the two answers may be a deposed broker's.
                age = config.metadata_max_age / (2 if len(self.metadata.brokers) > 1 else 1)
                await wait_at_most(self._refresh_requested, age)
            if now() - refreshed_at > 2 * MAX_RETRY_BACKOFF or not self._is_refresh_needed:
                backoff, calm_at = config.retry_backoff, now()
            self._has_lasting_errors = now() - calm_at > _BOOTSTRAP_AGAIN_AFTER
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)

    async def refresh(self) -> None:
        """Returns after a refresh that began after the call. A failure is each topic's `error`."""
        wanted = self._refreshes_begun + 1
        async with self._refreshing:
            if self._refreshes_done >= wanted:
                return
            self._refreshes_begun += 1
            try:
                await self._update(self._in_turn())
            except KafkaError as error:
                self.metadata.fail(error.with_traceback(None))
            self._refreshes_done = self._refreshes_begun
        self._announce_refresh()

    async def refresh_from_another(self, node: int) -> None:
        """Get a second opinion on what this broker has said, or raise. A lone broker has none."""
        brokers = self.metadata.brokers
        async with self._refreshing:
            others = [address for other, address in brokers.items() if other != node]
            await self._update(others or self._in_turn())
        self._announce_refresh()

    async def describe(self, topics: Sequence[str]) -> "MetadataResponse":
        """Once, without creating or keeping them."""
        return (await self._ask_for_metadata(self._in_turn(), topics, may_create=False))[1]

    async def ask_any(self, client_id: ClientId, request: Callable[[Broker], Awaitable[T]]) -> T:
        """From whichever broker answers first, on connections that the whole client shares."""
        return (await self._ask(self._in_turn(), client_id, request))[1]

    @property
    def _is_refresh_needed(self) -> bool:
        topics = self.metadata.topics.values()
        return self._refresh_requested.is_set() or any(topic.error for topic in topics)

    def _announce_refresh(self) -> None:
        for callback in self.on_refresh:
            callback()

    async def _update(self, addresses: Sequence[Address]) -> None:
        metadata, may_create = self.metadata, self.config.allow_auto_create_topics
        topics = list(metadata.topics)
        asked, response = await self._ask_for_metadata(addresses, topics, may_create)
        if metadata.is_contradicted_by(response):
            # An out-of-date broker lists some that know better, and a current one does not list it.
            others = [address for address in brokers_of(response).values() if address != asked]
            asked, response = await self._ask_for_metadata(others or [asked], topics, may_create)
        self._last_asked = asked
        before, cluster_changes = set(metadata.brokers.values()), metadata.cluster_changes
        metadata.update(response)
        if metadata.cluster_changes != cluster_changes:
            logger.warning("the brokers are of another cluster now", cluster_id=metadata.cluster_id)
        # A request to a frozen broker would otherwise wait out its timeout.
        gone = before - set(metadata.brokers.values())
        for (user, address), connection in list(self._connections.items()):
            if address in gone:
                connection.close("has left the cluster")
                del self._connections[user, address]
            elif metadata.cluster_changes != cluster_changes and (user, address) != (self, asked):
                connection.close("is of another cluster")

    async def _ask_for_metadata(
        self, addresses: Sequence[Address], topics: Sequence[str], may_create: bool
    ) -> tuple[Address, "MetadataResponse"]:
        request = Fields(
            topics=[Fields(name=topic, topic_id=None) for topic in topics],
            allow_auto_topic_creation=may_create,
            include_cluster_authorized_operations=False,
            include_topic_authorized_operations=False,
        )
        return await self._ask(
            addresses, self._client_id, lambda broker: broker.request(apis.METADATA, request)
        )

    async def _ask(
        self,
        addresses: Sequence[Address],
        client_id: ClientId,
        request: Callable[[Broker], Awaitable[T]],
    ) -> tuple[Address, T]:
        timeout = min(_ANY_BROKER_TIMEOUT, self.config.request_timeout)
        address, answer = await first_success(
            addresses,
            lambda each: request(Broker(self.connection(self, each), client_id, timeout)),
            _NEXT_BROKER_AFTER,
        )
        now = asyncio.get_running_loop().time()
        self._avoided_until = {a: at for a, at in self._avoided_until.items() if at > now}
        for passed_over in addresses[: addresses.index(address)]:
            self._avoided_until[passed_over] = now + _AVOIDED_FOR
        return address, answer

    def _in_turn(self) -> list[Address]:
        """Every address, starting after the last one asked, so that no broker is believed alone."""
        listed, bootstrap = list(self.metadata.brokers.values()), self.config.bootstrap_servers
        turns = list(dict.fromkeys([*listed, *bootstrap])) if self._has_lasting_errors else listed
        if self._last_asked in turns:
            after = turns.index(self._last_asked) + 1
            turns = turns[after:] + turns[:after]
        every = dict.fromkeys([*turns, *bootstrap])
        return sorted(every, key=lambda address: address in self._avoided_until)


class Connections:
    """A connection to each broker, for one purpose, so that no other kind of request delays it."""

    def __init__(self, client: KafkaClient, client_id: ClientId, timeout: float) -> None:
        self._client = client
        self._client_id = client_id
        self._timeout = timeout

    def at(self, address: Address) -> Broker:
        return Broker(self._client.connection(self, address), self._client_id, self._timeout)

    def to(self, node: int, topic: Topic) -> Broker:
        """Raises if the node is `NO_NODE`, or another that is not known."""
        if (address := self._client.metadata.addresses.get(node)) is None:
            raise topic.no_leader()
        return self.at(address)
