"""A producer's transactions, one after another (KIP-98).

A transaction is aborted in one way only: by asking for the producer id again. That raises the
epoch, so the brokers refuse whatever is still on its way under the old one. With `EndTxn` the epoch
would stay, and a late request could join or end a later transaction (KAFKA-17754). For the same
reason, a request that got no answer is never sent again: its transaction fails.

A transaction has not ended until each of its partitions has taken a marker, and until then its id
can begin no other. So an id that is stuck on one partition is retired, and another takes over.
Offsets are safe from the old one: it cannot commit without them, and they are then not stable.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

from sidecar.kafka.client.backoff import MAX_RETRY_BACKOFF, next_backoff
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
# Markers that take longer are waiting for a partition that cannot be written. Giving up on those
# of a commit fails the next transaction, so a cluster that is merely slow must have had its time.
_LONGEST_COMMIT, _LONGEST_ABORT = 3.0, 1.0
_ID_SUFFIXES = ("", ".1", ".2", ".3", ".4")


@dataclass(frozen=True, slots=True, kw_only=True)
class TransactionConfig:
    transactional_id: str
    client_id: str
    timeout: float
    request_timeout: float


@dataclass(frozen=True, slots=True, eq=False)
class _TransactionalId:
    name: str
    coordinator: Coordinator
    # Those of its last transaction that could not be written, and why.
    unwritable: dict[TopicPartition, KafkaError] = field(default_factory=dict)


class _MarkerWait:
    """How long a coordinator has been saying that the last transaction is still ending."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._since: float | None = None

    def is_too_long(self, error: KafkaError) -> bool:
        if errors.code_of(error) is not ErrorCode.concurrent_transactions:
            return False
        now = asyncio.get_running_loop().time()
        self._since = now if self._since is None else self._since
        return now - self._since >= self._longest


class Transactions:
    """After `on_failure`, or any error from a call, nothing works until `abort` has returned."""

    def __init__(self, client: KafkaClient, config: TransactionConfig) -> None:
        self.client_id = ClientId(config.client_id)
        self._config = config
        names = [config.transactional_id + suffix for suffix in _ID_SUFFIXES]
        self.longest_id = names[-1]
        self._id, *spares = (
            _TransactionalId(x, Coordinator(client, self.client_id, x, KeyType.TRANSACTIONAL_ID))
            for x in names
        )
        self._spares = spares
        self._retired: list[_TransactionalId] = []
        self._has_retired = asyncio.Event()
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
    def id(self) -> str:
        return self._id.name

    @property
    def producer(self) -> ProducerId | None:
        return self._state if isinstance(self._state, ProducerId) else None

    def includes(self, partition: TopicPartition) -> bool:
        return partition in self._added

    def add(self, partition: TopicPartition) -> None:
        """It must be in the transaction before anything is written to it."""
        self._to_add[partition] = None
        self._must_add.set()

    def note_unwritable(self, partition: TopicPartition, error: KafkaError) -> None:
        self._id.unwritable[partition] = error

    def why_unwritable(self, partition: TopicPartition) -> KafkaError | None:
        """While a retired id waits for it, adding it would only get another stuck."""
        return next(filter(None, (each.unwritable.get(partition) for each in self._retired)), None)

    def fail(self, error: KafkaError) -> None:
        if self.producer is not None:
            self._state = error
            self._clear()
            self.on_failure(error)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_retired_ids())
            await self._add_for_ever()

    async def _add_for_ever(self) -> None:
        """All the partitions that are waiting go in one request."""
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
        backoff, markers = _FIRST_BACKOFF, _MarkerWait(_LONGEST_ABORT)
        while True:
            try:
                self._state = await self._init(self._id)
            except KafkaError as error:
                if self._spares and markers.is_too_long(error):
                    self._retired.append(self._id)
                    self._has_retired.set()
                    self._id = self._spares.pop(0)
                    backoff, markers = _FIRST_BACKOFF, _MarkerWait(_LONGEST_ABORT)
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
        state, backoff, markers = self._state, _FIRST_BACKOFF, _MarkerWait(_LONGEST_COMMIT)
        while isinstance(state, ProducerId) and self._state is state:
            try:
                result = await request(state)
            except BrokerError as error:
                if error.code not in errors.TRANSACTION_WAITS or markers.is_too_long(error):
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
            lambda producer: self._id.coordinator.call(
                self._connections, lambda coordinator: request(coordinator, producer)
            )
        )

    async def _init(self, transactional_id: _TransactionalId) -> ProducerId:
        async def request(coordinator: Broker) -> ProducerId:
            name, timeout = transactional_id.name, timedelta(seconds=self._config.timeout)
            fields = Fields(transactional_id=name, transaction_timeout=timeout)
            response = await coordinator.request(apis.INIT_PRODUCER_ID, fields)
            for api in apis.OF_TRANSACTIONS:
                api.negotiate(coordinator.connection.versions)
            errors.raise_for(response.error_code, f"cannot use the transactional id {name}")
            transactional_id.unwritable.clear()
            return ProducerId(response.producer_id, response.producer_epoch)

        return await transactional_id.coordinator.call(self._connections, request)

    async def _watch_retired_ids(self) -> None:
        while True:
            await self._has_retired.wait()
            await asyncio.sleep(MAX_RETRY_BACKOFF)
            for each in list(self._retired):
                with suppress(KafkaError):
                    await self._init(each)
                    self._retired.remove(each)
                    self._spares.append(each)
            if not self._retired:
                self._has_retired.clear()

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
