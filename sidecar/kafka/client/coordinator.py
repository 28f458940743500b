"""Finding the coordinator of a group or a transactional id, and finding it again when it moves."""

from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import TypeVar

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connect import Address
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError

T = TypeVar("T")

# Only the coordinator can say these.
_FROM_THE_COORDINATOR = errors.MEMBERSHIP_LOST | {
    ErrorCode.rebalance_in_progress,
    ErrorCode.concurrent_transactions,
    ErrorCode.unstable_offset_commit,
}


class KeyType(IntEnum):
    GROUP = 0
    TRANSACTIONAL_ID = 1


class Coordinator:
    def __init__(
        self, client: KafkaClient, client_id: ClientId, key: str, key_type: KeyType = KeyType.GROUP
    ) -> None:
        self._client = client
        self._client_id = client_id
        self._key, self._key_type = key, key_type
        self._found: tuple[int, Address] | None = None
        self._last_node: int | None = None
        # How often it has been found on another broker than before.
        self.moves = 0

    async def call(self, connections: Connections, request: Callable[[Broker], Awaitable[T]]) -> T:
        """Tries once."""
        # One that is cut off from the controller still answers heartbeats, but is not listed.
        if self._found is None or self._found[0] not in self._client.metadata.brokers:
            self._found = node, _ = await self._client.ask_any(self._client_id, self._find)
            self.moves, self._last_node = self.moves + (node != self._last_node), node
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
        is_group = self._key_type is KeyType.GROUP
        api = apis.FIND_COORDINATOR if is_group else apis.FIND_TRANSACTION_COORDINATOR
        response = await broker.request(api, Fields(key=self._key, key_type=self._key_type))
        what = "group" if is_group else "transactional id"
        doing = f"cannot find the coordinator of the {what} {self._key}"
        errors.raise_for(response.error_code, doing)
        return response.node_id, (response.host, response.port)
