"""A blocking Kafka client for commands, on the daemon's own client and aiokafka's admin.

Every call has a deadline, fails with one line that names the cause, and creates no topic unless
that is its purpose. The event loop runs only during a call.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import replace
from typing import Any, Self, TypeVar

import structlog
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError as AdminError

from sidecar.config.security import CredentialsError
from sidecar.config.settings import Connection
from sidecar.kafka.client.backoff import next_backoff
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.credentials import Credentials
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer.offsets import EARLIEST, LATEST, list_offsets
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, KafkaError
from sidecar.kafka.settings import client_config
from sidecar.ops.errors import CommandError, NotAuthorized
from sidecar.text.names import nearest

T = TypeVar("T")

# `flow tail` sees a new partition within this time.
_METADATA_MAX_AGE = 2.0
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
        max_age = min(connection.metadata_max_age, _METADATA_MAX_AGE)
        ours = replace(connection, metadata_max_age=max_age, allow_auto_create_topics=False)
        self.kafka = KafkaClient(client_config([ours]))
        self.client_id = ClientId(connection.client_id)
        self.connections = Connections(self.kafka, self.client_id, connection.request_timeout)
        self._loop = asyncio.Runner()
        self._background: set[asyncio.Task[None]] = set()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # Their lines would only repeat our errors.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(structlog.configure, **structlog.get_config())
            structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
            cleanup.enter_context(self._loop)
            cleanup.callback(self.kafka.close)
            self.admin = self.call(self._connect(), "reach Kafka")
            cleanup.callback(lambda: self._loop.run(self._close()))
            self.start(self.kafka.run())
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def call(self, work: Coroutine[Any, Any, T], purpose: str) -> T:
        """Wait for `work`. `purpose` completes "cannot ..." in the error."""
        try:
            return self._loop.run(self._beside_background(work))
        except KafkaError as error:
            is_denied = errors.code_of(error) in errors.NOT_AUTHORIZED
            raise (NotAuthorized if is_denied else CommandError)(str(error)) from error
        except (AdminError, OSError, CredentialsError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else error
            raise CommandError(f"cannot {purpose} at {self.address}: {cause}") from error

    def retry(self, request: Callable[[], Awaitable[T]], purpose: str) -> T:
        """`call`, again while a leader or a coordinator moves. It must be safe to repeat."""
        return self.call(self.retrying(request), purpose)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run endless `work` during every later call, until it is passed to `stop`."""
        task = self._loop.get_loop().create_task(work)
        self._background.add(task)
        return task

    def stop(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        task.cancel()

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
            raise CommandError(f"{missing}; {hint}" if hint else missing)
        opened = OpenTopic(self, topic)

        async def look_up() -> None:
            await self.kafka.refresh()
            if opened.metadata.error:
                raise opened.metadata.error

        opened.retry(look_up)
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

    async def _close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.admin.close()

    async def _beside_background(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, *self._background], return_when=asyncio.FIRST_COMPLETED)
            # These end only by a bug, which would otherwise leave the command waiting for ever.
            for ended in filter(asyncio.Task.done, self._background):
                ended.result()
            return task.result()
        finally:
            task.cancel()

    async def retrying(self, request: Callable[[], Awaitable[T]]) -> T:
        started, backoff = time.monotonic(), self.connection.retry_backoff
        while True:
            try:
                return await request()
            except KafkaError as error:
                waited = time.monotonic() - started
                if _is_refusal(error):
                    raise
                for topic in self.kafka.metadata.topics.values():
                    if topic.error and waited > _PATIENCE_WITH_CLUSTER:
                        raise topic.error from None
                if waited > self.connection.request_timeout:
                    raise
            self.kafka.request_refresh()
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)


def _is_refusal(error: KafkaError) -> bool:
    if not isinstance(error, BrokerError) or error.code in errors.SEQUENCE_LOST:
        return False
    return error.code in errors.REFUSED or not error.code.retriable


class OpenTopic:
    """A topic that exists, and whose metadata is kept fresh."""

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
            raise CommandError(f"topic '{self.name}' has partitions 0 to {last}, and not {wanted}")

    def offsets(self) -> dict[int, range]:
        """The offsets that each partition holds now."""
        first = self.offsets_at(EARLIEST, self.partitions)
        end = self.offsets_at(LATEST, first)
        return {partition: range(first[partition], end[partition]) for partition in sorted(first)}

    def offsets_at(self, timestamp: int, partitions: Collection[int]) -> dict[int, int]:
        """Short of any open transaction."""
        found = self.retry(
            lambda: list_offsets(
                self.client.connections, self.metadata, partitions, timestamp, read_committed=True
            )
        )
        return {number: position.offset for number, position in found.items()}

    def retry(self, request: Callable[[], Awaitable[T]]) -> T:
        return self.client.retry(request, f"use topic '{self.name}'")
