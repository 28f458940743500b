"""One transactional id, and its transactions, one after another (KIP-98).

A transaction is aborted in one way only: by asking for the producer id again. That raises the
epoch, so the brokers refuse whatever is still on its way under the old one. With `EndTxn` the epoch
would stay, and a late request could join or end a later transaction (KAFKA-17754). For the same
reason, a request that got no answer is never sent again: its transaction fails.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from sidecar.kafka.client.backoff import next_backoff
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.coordinator import Coordinator, KeyType
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.producer.accumulator import ProducerId
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError, TransactionTimeout

T = TypeVar("T")
TopicPartition = tuple[str, int]

# The commonest wait is for the last transaction's markers, which take a few milliseconds.
_FIRST_BACKOFF = 0.002


@dataclass(frozen=True, slots=True, kw_only=True)
class TransactionConfig:
    transactional_id: str
    client_id: str
    timeout: float
    request_timeout: float


class Transactions:
    """After `on_failure`, or any error from a call, nothing works until `abort` has returned."""

    def __init__(self, client: KafkaClient, config: TransactionConfig) -> None:
        self.id = config.transactional_id
        self.client_id = ClientId(config.client_id)
        self._config = config
        self._coordinator = Coordinator(client, self.client_id, self.id, KeyType.TRANSACTIONAL_ID)
        self._connections = Connections(client, self.client_id, config.request_timeout)
        # A failure, or else the id to write under.
        self._state: ProducerId | KafkaError = errors.Starting(f"getting the id of {self.id}")
        self._added: set[TopicPartition] = set()
        self._to_add: dict[TopicPartition, None] = {}
        self._must_add = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None
        # Whether the coordinator may have a transaction open.
        self.is_open = False
        self.on_failure: Callable[[KafkaError], None] = lambda error: None
        # Told why a request is being retried, and None once it has worked.
        self.on_delay: Callable[[KafkaError | None], None] = lambda error: None
        # By topic. It is told of partitions that were added, or of why they cannot be.
        self.on_added: dict[str, Callable[[KafkaError | None], None]] = {}

    @property
    def producer(self) -> ProducerId | None:
        return self._state if isinstance(self._state, ProducerId) else None

    def includes(self, partition: TopicPartition) -> bool:
        return partition in self._added

    def add(self, partition: TopicPartition) -> None:
        """It must be in the transaction before anything is written to it."""
        self._to_add[partition] = None
        self._must_add.set()

    def fail(self, error: KafkaError) -> None:
        if self.producer is not None:
            self._state = error
            self._clear()
            self.on_failure(error)

    async def run(self) -> None:
        """Adds partitions, all that are waiting in one request."""
        while True:
            await self._must_add.wait()
            self._must_add.clear()
            if not (producer := self.producer) or not self._to_add:
                continue
            wanted = list(self._to_add)
            try:
                await self._add_partitions(wanted)
            except KafkaError as error:
                if self.producer is producer:
                    self.fail(error)
                continue
            self._added.update(wanted)
            self._to_add = {each: None for each in self._to_add if each not in self._added}
            for topic in dict.fromkeys(topic for topic, _ in wanted):
                self.on_added[topic](None)

    async def add_group(self, group: str) -> None:
        """It must be in the transaction before its offsets are."""

        async def request(coordinator: Broker, producer: ProducerId) -> None:
            fields = self.naming(producer, group_id=group)
            answer = await coordinator.request(apis.ADD_OFFSETS_TO_TXN, fields, may_resend=False)
            errors.raise_for(answer.error_code, f"cannot add the group {group} to a transaction")

        self._open()
        await self._ask(request)

    async def commit(self) -> None:
        """After an error it may have been committed all the same."""

        async def request(coordinator: Broker, producer: ProducerId) -> None:
            fields = self.naming(producer, committed=True)
            answer = await coordinator.request(apis.END_TXN, fields, may_resend=False)
            errors.raise_for(answer.error_code, f"the transaction of {self.id} was not committed")

        self._clear()
        await self._ask(request)
        self.is_open = False

    async def abort(self, *, is_first: bool = False) -> None:
        """End whatever is open under this id, even an earlier process's, and get a new epoch.

        It tries for ever, except that the first raises what no retry can mend.
        """
        self.fail(KafkaError("the transaction is being aborted"))
        backoff = _FIRST_BACKOFF
        while True:
            try:
                self._state = await self._coordinator.call(self._connections, self._init)
            except KafkaError as error:
                is_refusal = errors.code_of(error) in errors.TRANSACTIONS_REFUSED
                if is_first and (is_refusal or isinstance(error, errors.UnsupportedVersion)):
                    raise
                self.on_delay(error)
            else:
                self.is_open = False
                self.on_delay(None)
                return
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)

    async def retry(self, request: Callable[[ProducerId], Awaitable[T]]) -> T:
        """Again for as long as a coordinator answers that it is busy, and the transaction lasts."""
        state, backoff = self._state, _FIRST_BACKOFF
        while isinstance(state, ProducerId) and self._state is state:
            try:
                result = await request(state)
            except BrokerError as error:
                if error.code not in errors.TRANSACTION_WAITS:
                    raise
                self.on_delay(error)
            else:
                if self._state is not state:
                    break
                if backoff > _FIRST_BACKOFF:
                    self.on_delay(None)
                return result
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)
        failure = self._state if isinstance(self._state, KafkaError) else None
        raise failure or KafkaError("the transaction was aborted")

    def naming(self, producer: ProducerId, **more: object) -> Fields:
        return Fields(
            transactional_id=self.id, producer_id=producer.id, producer_epoch=producer.epoch, **more
        )

    async def _ask(self, request: Callable[[Broker, ProducerId], Awaitable[None]]) -> None:
        await self.retry(
            lambda producer: self._coordinator.call(
                self._connections, lambda coordinator: request(coordinator, producer)
            )
        )

    async def _init(self, coordinator: Broker) -> ProducerId:
        timeout = timedelta(seconds=self._config.timeout)
        request = Fields(transactional_id=self.id, transaction_timeout=timeout)
        response = await coordinator.request(apis.INIT_PRODUCER_ID, request)
        for api in apis.OF_TRANSACTIONS:
            api.negotiate(coordinator.connection.versions)
        errors.raise_for(response.error_code, f"cannot use the transactional id {self.id}")
        return ProducerId(response.producer_id, response.producer_epoch)

    async def _add_partitions(self, partitions: list[TopicPartition]) -> None:
        by_topic = defaultdict(list)
        for topic, number in partitions:
            by_topic[topic].append(number)

        async def request(coordinator: Broker, producer: ProducerId) -> None:
            fields = Fields(
                v3_and_below_transactional_id=self.id,
                v3_and_below_producer_id=producer.id,
                v3_and_below_producer_epoch=producer.epoch,
                v3_and_below_topics=[Fields(name=x, partitions=by_topic[x]) for x in by_topic],
            )
            answer = await coordinator.request(apis.ADD_PARTITIONS_TO_TXN, fields, may_resend=False)
            for topic in answer.results_by_topic_v3_and_below:
                for code in (each.partition_error_code for each in topic.results_by_partition):
                    # That is said of all the others, when one partition is at fault.
                    if code and code is not ErrorCode.operation_not_attempted:
                        error = errors.from_code(code, f"cannot add {topic.name} to a transaction")
                        if code in errors.TOPIC_UNUSABLE and self.producer is producer:
                            self.on_added[topic.name](error)
                        raise error

        self._open()
        await self._ask(request)

    def _open(self) -> None:
        self.is_open = True
        if self._deadline is None and self.producer is not None:
            timeout = self._config.timeout
            late = TransactionTimeout(
                f"a transaction did not finish within FLOW_TRANSACTION_TIMEOUT, {timeout:g} s"
            )
            self._deadline = asyncio.get_running_loop().call_later(timeout, self.fail, late)

    def _clear(self) -> None:
        self._added, self._to_add = set(), {}
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = None
