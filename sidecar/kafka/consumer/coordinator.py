"""Finding a group's coordinator, and finding it again when it moves."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connect import Address
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError

T = TypeVar("T")

_GROUP_KEY = 0
# Only the group's coordinator can say these.
_FROM_THE_COORDINATOR = errors.MEMBERSHIP_LOST | {ErrorCode.rebalance_in_progress}


class Coordinator:
    def __init__(self, client: KafkaClient, client_id: ClientId, group: str) -> None:
        self._client = client
        self._client_id = client_id
        self._group = group
        self._found: tuple[int, Address] | None = None

    async def call(self, connections: Connections, request: Callable[[Broker], Awaitable[T]]) -> T:
        """Tries once."""
        # One that is cut off from the controller still answers heartbeats, but is not listed.
        if self._found is None or self._found[0] not in self._client.metadata.brokers:
            self._found = await self._client.ask_any(self._client_id, self._find)
        try:
            return await request(connections.at(self._found[1]))
        except KafkaError as error:
            if errors.code_of(error) not in _FROM_THE_COORDINATOR:
                self.forget()
                self._client.request_refresh()
            raise

    def forget(self) -> None:
        self._found = None

    async def _find(self, broker: Broker) -> tuple[int, Address]:
        request = Fields(key=self._group, key_type=_GROUP_KEY)
        response = await broker.request(apis.FIND_COORDINATOR, request)
        doing = f"cannot find the coordinator of the group {self._group}"
        errors.raise_for(response.error_code, doing)
        return response.node_id, (response.host, response.port)
