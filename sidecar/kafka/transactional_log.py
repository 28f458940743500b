"""`runtime.log.TransactionalLog`: the log for exactly once, with one transactional id for all."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import structlog

from sidecar.config.settings import Inlet, Outlet, Settings
from sidecar.delivery.commands import Commit
from sidecar.delivery.types import Emits, Failure, Partition
from sidecar.kafka import settings as configs
from sidecar.kafka.client.backoff import MAX_RETRY_BACKOFF, next_backoff
from sidecar.kafka.client.client import Environment
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.log import KafkaLog
from sidecar.kafka.producer.transactional import TransactionalProducer
from sidecar.kafka.producer.transactions import TransactionConfig, Transactions
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError
from sidecar.kafka.reasons import failure_of
from sidecar.runtime.log import CommitFailed, LogListener, LogRefused, WriteRefused

logger = structlog.get_logger()

_FIRST_READ_BACKOFF = 0.02
_TOO_FEW_BROKERS = (
    ". If this lasts, the cluster may have fewer brokers than its "
    "transaction.state.log.replication.factor"
)
_REMEDIES: Mapping[ErrorCode | None, str] = {
    ErrorCode.transactional_id_authorization_failed: (
        "Allow Write on the transactional ids with that prefix, or choose a prefix that is "
        "allowed with FLOW_TRANSACTIONAL_ID_PREFIX"
    ),
    ErrorCode.invalid_transaction_timeout: "Lower FLOW_TRANSACTION_TIMEOUT",
}


def open_log(settings: Settings, environment: Environment | None = None) -> KafkaLog:
    needs_transactions = settings.is_exactly_once and settings.inlets
    return (TransactionalKafkaLog if needs_transactions else KafkaLog)(settings, environment)


class TransactionalKafkaLog(KafkaLog):
    def __init__(self, settings: Settings, environment: Environment | None = None) -> None:
        self._by_topic: dict[str, TransactionalProducer] = {}
        self._start_error: KafkaError | None = None
        super().__init__(settings, environment)

    def not_ready(self) -> list[Failure]:
        if (error := self._start_error) is None:
            return super().not_ready()
        if errors.code_of(error) is ErrorCode.coordinator_not_available:
            error = BrokerError(ErrorCode.coordinator_not_available, f"{error}{_TOO_FEW_BROKERS}")
        return [failure_of(error, "exactly once: ")]

    def write(
        self,
        emits: Emits,
        delayed: Callable[[Failure], None],
        ended: Callable[[WriteRefused | None], None],
        number: int = 0,
    ) -> Callable[[], None]:
        def on_done() -> None:
            done = {outlet: send for outlet, send in sends.items() if send.done()}
            if (refused := self._refused(done)) or len(done) == len(sends):
                stop_listening()
                ended(refused)

        def stop_listening() -> None:
            for send in sends.values():
                send.cancel()

        def cancel() -> None:
            stop_listening()
            self._transactions.fail(KafkaError("a write was withdrawn"))

        sends = self._send(emits, delayed, on_done, number)
        return cancel

    async def commit_transaction(self, commits: Sequence[Commit]) -> None:
        try:
            for outcome in await asyncio.gather(*map(self._add, commits), return_exceptions=True):
                if outcome is not None:
                    raise outcome
            if not all(self._consumers[each.inlet].owns(each.epochs) for each in commits):
                raise BrokerError(ErrorCode.illegal_generation, "a partition has moved")
            await self._transactions.commit()
        except KafkaError as error:
            raise CommitFailed(failure_of(error, "cannot commit: ")) from None

    async def abort_transaction(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        by_inlet: dict[str, dict[int, int]] = defaultdict(dict)
        for partition, epoch in epochs.items():
            by_inlet[partition.inlet][partition.number] = epoch
        while True:
            await self._transactions.abort()
            for producer in self._by_topic.values():
                producer.clear()
            stable = {x: await self._read_stable(x, by_inlet[x]) for x in by_inlet}
            if self._transactions.producer is not None:
                break
        return {
            Partition(inlet, number): offset
            for inlet, positions in stable.items()
            for number, offset in self._consumers[inlet].rewind(positions, by_inlet[inlet]).items()
        }

    async def _add(self, commit: Commit) -> None:
        consumer, transactions = self._consumers[commit.inlet], self._transactions
        await transactions.add_group(consumer.group)
        await transactions.retry(
            lambda producer: consumer.commit(
                commit.offsets, commit.epochs, commit.skips, transactions.naming(producer)
            )
        )

    async def _read_stable(self, inlet: str, epochs: Mapping[int, int]) -> dict[int, Position]:
        backoff = _FIRST_READ_BACKOFF
        while True:
            try:
                return await self._consumers[inlet].read_stable(epochs)
            except KafkaError as error:
                self._transactions.on_delay(error)
            if backoff >= MAX_RETRY_BACKOFF and len(self._consumers) > 1:
                # The other inlets must not wait for this group. It reads them when it starts again.
                self._consumers[inlet].start_again()
            await asyncio.sleep(backoff)
            backoff = next_backoff(backoff)

    def _make_producers(self, settings: Settings) -> dict[str, TransactionalProducer]:
        ports: list[Inlet | Outlet] = [*settings.outlets, *settings.inlets]
        client = self.client_of(ports[0])
        # The generation does the fencing, so any id will do. A static member's is the same after a
        # restart, which then ends at once what the last process left open.
        static = (inlet.group_instance_id for inlet in settings.inlets if inlet.group_instance_id)
        suffix = next(static, None) or f"{client.environment.random.getrandbits(64):016x}"
        prefix = settings.transactional_id_prefix or f"{settings.pipeline}.{settings.streamlet}."
        config = TransactionConfig(
            transactional_id=prefix + suffix,
            client_id=ports[0].connection.client_id,
            timeout=settings.transaction_timeout,
            request_timeout=ports[0].connection.request_timeout,
        )
        self._transactions = Transactions(client, config)
        for outlet in self._outlets.values():
            if outlet.topic not in self._by_topic:
                self._by_topic[outlet.topic] = TransactionalProducer(
                    self.client_of(outlet), configs.producer_config(outlet), self._transactions
                )
        return {outlet.name: self._by_topic[outlet.topic] for outlet in self._outlets.values()}

    async def _prepare_to_write(self, listener: LogListener, tasks: asyncio.TaskGroup) -> None:
        def note_start_error(error: KafkaError | None) -> None:
            self._start_error = error

        def delayed(error: KafkaError | None) -> None:
            listener.transaction_delayed(None if error is None else failure_of(error))

        transactions = self._transactions
        transactions.on_delay = note_start_error
        try:
            await transactions.abort(is_first=True)
        except errors.UnsupportedVersion as error:
            raise LogRefused(f"exactly once needs Kafka 2.5 or later: {error}") from None
        except KafkaError as error:
            remedy = _REMEDIES.get(errors.code_of(error), "")
            raise LogRefused(f"exactly once cannot start: {error}. {remedy}") from None
        logger.info("writing in transactions", transactional_id=transactions.id)
        transactions.on_delay = delayed
        transactions.on_failure = lambda error: listener.transaction_failed(failure_of(error))
        tasks.create_task(transactions.run())
        await super()._prepare_to_write(listener, tasks)

    def _say_goodbye(self, tasks: asyncio.TaskGroup) -> None:
        # Left open, it would hold up the outlets' readers and the next owner until its timeout.
        if self._transactions.is_open:
            tasks.create_task(self._transactions.abort())
        super()._say_goodbye(tasks)
