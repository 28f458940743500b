"""A producer for one topic, whose every write is part of a transaction."""

import asyncio

from sidecar.kafka.client.client import KafkaClient
from sidecar.kafka.client.metadata import NO_NODE
from sidecar.kafka.producer.accumulator import Accumulator, Batch
from sidecar.kafka.producer.config import ProducerConfig
from sidecar.kafka.producer.producer import Producer
from sidecar.kafka.producer.transactions import Transactions
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError

# Every other write waits for the transaction, so one that keeps failing must leave it.
_LONGEST_RETRIES = 1.5
# A broker cannot verify a write while another partition is being added to its transaction, and
# says NOT_ENOUGH_REPLICAS (KIP-890). That passes in milliseconds, and needs no new metadata.
_QUICK_BACKOFFS = (0.002, 0.005, 0.015, 0.05)


class TransactionalProducer(Producer):
    """Only the coordinator can raise its epoch, so giving up on any batch fails the transaction.

    A refusal then ends its send at once, and the other sends never end. Sequences go by the
    producer id and the partition, so a transactional id can have one of these for each topic.
    """

    def __init__(
        self, client: KafkaClient, config: ProducerConfig, transactions: Transactions
    ) -> None:
        super().__init__(client, config, transactions.longest_id)
        self._transactions = transactions
        # The oldest batch of each accumulator that has had errors, and since when.
        self._failing: dict[Accumulator, tuple[Batch | None, float]] = {}
        transactions.on_added[config.topic] = self._on_added

    def clear(self) -> None:
        """Drop all that belongs to a failed transaction."""
        for accumulator in self._accumulators.values():
            accumulator.clear()
        self._loaded.clear()
        self._failing.clear()

    def _has_id(self, number: int, accumulator: Accumulator) -> bool:
        transactions, partition = self._transactions, (self.topic.name, number)
        if (producer := transactions.producer) is None:
            return False
        if accumulator.spent_id is not None or accumulator.producer not in (None, producer):
            transactions.fail(KafkaError(f"the sequence numbers of {self.topic.name} must restart"))
        elif transactions.includes(partition):
            accumulator.producer, self._transactional_id = producer, transactions.id
            return True
        elif self.topic.leader(number).node == NO_NODE:
            # Once it was added, not even an abort could finish without a leader to take the marker.
            self._refuse([accumulator], self.topic.no_leader())
        elif error := transactions.why_unwritable(partition):
            self._refuse([accumulator], error)
        elif transactions.is_open or not self._is_throttled():
            transactions.add(partition)
        return False

    def _is_throttled(self) -> bool:
        """A quota's wait is better spent before the transaction's time begins to run."""
        nodes = {self.topic.leader(number).node for number in self._loaded} - {NO_NODE}
        brokers = (self._connections.to(node, self.topic) for node in nodes)
        return any(broker.connection.muted_until > self._now() for broker in brokers)

    def _on_added(self, error: KafkaError | None) -> None:
        if error is not None:
            self._refuse(list(self._loaded.values()), error)
        for number in self._loaded:
            self._wake(number)

    def _on_refresh(self) -> None:
        before = self._identity
        super()._on_refresh()
        if self._identity != before:
            self._transactions.fail(KafkaError(f"{self.topic.name} or its cluster was replaced"))

    def _not_written(
        self, number: int, accumulator: Accumulator, code: ErrorCode, index: int | None
    ) -> None:
        error = errors.from_code(code, f"cannot write to partition {number} of {self.topic.name}")
        batch = accumulator.sealed[0]
        if code is ErrorCode.not_enough_replicas and batch.quick_retries < len(_QUICK_BACKOFFS):
            accumulator.retry()
            accumulator.is_backing_off = True
            self._tasks.create_task(self._resume(number, _QUICK_BACKOFFS[batch.quick_retries]))
            batch.quick_retries += 1
            return
        if code in errors.TOO_LARGE and batch.count > 1:
            self.limits.was_too_large(batch.nbytes)
        elif code in errors.TOO_LARGE | errors.REFUSED:
            batch.refuse(error, index)
        elif code not in errors.TRANSACTION_LOST:
            super()._not_written(number, accumulator, code, index)
            return
        accumulator.retry()
        self._transactions.fail(error)

    async def _resume(self, number: int, backoff: float) -> None:
        await asyncio.sleep(backoff)
        self._accumulators[number].is_backing_off = False
        self._wake(number)

    def _back_off(self, accumulator: Accumulator, error: KafkaError) -> None:
        super()._back_off(accumulator, error)
        oldest = accumulator.sealed[0] if accumulator.sealed else None
        if accumulator not in self._failing or self._failing[accumulator][0] is not oldest:
            self._failing[accumulator] = oldest, self._now()
        elif self._now() - self._failing[accumulator][1] >= _LONGEST_RETRIES:
            failing = {n: x for n, x in self._loaded.items() if x.is_backing_off}
            for number in failing:
                self._transactions.note_unwritable((self.topic.name, number), error)
            self._refuse(list(failing.values()), error)

    def _refuse(self, accumulators: list[Accumulator], error: KafkaError) -> None:
        for accumulator in accumulators:
            for send in accumulator.sends:
                send.refuse(error, None)
        self._client.request_refresh()
        self._transactions.fail(error)
