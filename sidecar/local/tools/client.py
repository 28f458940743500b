"""A blocking Kafka client for commands, on the daemon's own connections and aiokafka's admin.

Every call has a deadline, fails with one line that names the cause, and creates no topic unless
that is its purpose.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Self, TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError as AdminError

from sidecar.config.security import CredentialsError
from sidecar.config.settings import Connection
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.credentials import Credentials
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer.offsets import list_offsets
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import KafkaError
from sidecar.kafka.settings import client_config
from sidecar.local.errors import LocalError
from sidecar.text.names import nearest

T = TypeVar("T")

_RETRY_EVERY = 0.1
# A topic that has just been created takes a moment to reach every broker.
_PATIENCE_WITH_CLUSTER = 2.0


class Client:
    """Connects on entering `with`. Pass whatever else is asked of `admin` through `call`."""

    admin: AIOKafkaAdminClient

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.address = ",".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            for host, port in connection.bootstrap_servers
        )
        self.kafka = KafkaClient(client_config([connection]))
        self.client_id = ClientId(connection.client_id)
        self.connections = Connections(self.kafka, self.client_id, connection.request_timeout)
        self._loop = asyncio.Runner()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # Its lines would only repeat our errors.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._loop)
            cleanup.callback(self.kafka.close)
            self.admin = self.call(self._connect(), "reach Kafka")
            cleanup.callback(lambda: self._loop.run(self.admin.close()))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def call(self, work: Coroutine[Any, Any, T], purpose: str) -> T:
        """Wait for `work`. `purpose` completes "cannot ..." in the error."""
        try:
            return self._loop.run(work)
        except KafkaError as error:
            raise LocalError(str(error)) from error
        except (AdminError, OSError, CredentialsError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else error
            raise LocalError(f"cannot {purpose} at {self.address}: {cause}") from error

    def topics(self) -> dict[str, list[dict[str, Any]]]:
        """The partitions of every topic. Asking `admin` for one by name would create it."""
        described = self.call(self.admin.describe_topics(), "list the topics")
        return {topic["topic"]: topic["partitions"] for topic in described}

    def open(self, topic: str, remedy: str = "") -> "OpenTopic":
        """`remedy` is for a name that is known to be right, and replaces any guess at another."""
        if topic not in (known := self.topics()):
            # What was meant may be an id, which is the last part of a managed topic's name.
            by_id = {name.partition(".")[2]: name for name in known if "." in name}
            likely = nearest(topic, known) or by_id.get(nearest(topic, by_id) or "")
            hint = remedy or (likely and f"did you mean {likely}?")
            missing = f"there is no topic '{topic}' at {self.address}"
            raise LocalError(f"{missing}; {hint}" if hint else missing)
        opened = OpenTopic(self, topic)
        opened.refresh()
        return opened

    async def _connect(self) -> AIOKafkaAdminClient:
        # aiokafka's bootstrap gives one error for every cause, a wrong password included.
        await self.kafka.describe([])
        admin = AIOKafkaAdminClient(
            bootstrap_servers=self.address.split(","),
            client_id=self.connection.client_id,
            request_timeout_ms=int(self.connection.request_timeout * 1000),
            **await Credentials(self.connection.security).connection_arguments(),
        )
        await admin.start()
        return admin


class OpenTopic:
    """One topic, and a connection to each broker that leads a partition of it."""

    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self.client = client
        self.metadata = client.kafka.topic(name)

    @property
    def partitions(self) -> range:
        return range(len(self.metadata.leaders))

    def require_partition(self, wanted: int | None) -> None:
        if wanted is not None and wanted not in self.partitions:
            last = self.partitions[-1]
            raise LocalError(f"topic '{self.name}' has partitions 0 to {last}, and not {wanted}")

    def broker(self, node: int) -> Broker:
        return self.client.connections.to(node, self.metadata)

    async def offsets_at(self, timestamp: int, partitions: Iterable[int]) -> dict[int, int]:
        """Short of any open transaction."""
        found = await list_offsets(
            self.client.connections, self.metadata, partitions, timestamp, read_committed=True
        )
        return {number: position.offset for number, position in found.items()}

    def refresh(self) -> None:
        async def look_up() -> None:
            await self.client.kafka.refresh()
            if self.metadata.error:
                raise KafkaError(str(self.metadata.error))

        self.call(look_up)

    def call(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request, again and again while a leader moves. It must be safe to repeat."""
        return self.client.call(self._retrying(request), f"use topic '{self.name}'")

    async def _retrying(self, request: Callable[[], Awaitable[T]]) -> T:
        started = time.monotonic()
        while True:
            try:
                return await request()
            except KafkaError as error:
                if errors.code_of(error) in errors.REFUSED:
                    raise
                await asyncio.sleep(_RETRY_EVERY)
                await self.client.kafka.refresh()
                waited = time.monotonic() - started
                if self.metadata.error and waited > _PATIENCE_WITH_CLUSTER:
                    raise self.metadata.error from None
                if waited > self.client.connection.request_timeout:
                    raise
