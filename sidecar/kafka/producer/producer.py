"""A producer for one topic: partitioned as the Java client does, idempotent, with acks=all."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sidecar.kafka.client.backoff import wait_at_most
from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import NO_NODE
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.producer import encoding, requests
from sidecar.kafka.producer.accumulator import (
    MAX_IN_FLIGHT,
    Accumulator,
    Batch,
    Part,
    ProducerId,
    Refusal,
    Send,
)
from sidecar.kafka.producer.config import ProducerConfig
from sidecar.kafka.producer.limits import Limits
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import BrokerError, Disconnected, ErrorCode, KafkaError
from sidecar.records import Columns, split_by_partition, split_by_size
from sidecar.records.layout import BatchHeader

if TYPE_CHECKING:
    from kio.schema.produce.v8 import ProduceResponse

# While a request is out, less than half a full batch waits so long for company.
_LINGER_WHILE_BUSY = 0.05
_WORTH_A_REQUEST_BYTES = 1024 * 1024
# Some services hang up on a request of about this size.
_LARGE_REQUEST_BYTES = 1_000_000
# Records are near expiry once they have used this much of the topic's retention.
_NEAR_EXPIRY = 0.9


class _Request(NamedTuple):
    answer: "asyncio.Future[ProduceResponse]"
    # By partition: the accumulator's attempt when its batch went.
    attempts: dict[int, int]
    broker: Broker
    nbytes: int
    sent_at: float


class Producer:
    def __init__(
        self, client: KafkaClient, config: ProducerConfig, transactional_id: str | None = None
    ) -> None:
        self.client_id = ClientId(config.client_id)
        self.topic = client.topic(config.topic)
        self.limits = Limits(client, self.client_id, config, transactional_id)
        # Told of each written batch that is near expiry: its count, age and retention in seconds.
        self.on_near_expiry: Callable[[int, float, float], None] | None = None
        # Told of each written batch: its partition, and the offset after it.
        self.on_written: Callable[[int, int], None] | None = None
        self._client = client
        self._config = config
        self._transactional_id = transactional_id
        # Longer than the broker's own deadline for its replicas, so that it can say what is wrong.
        self._connections = Connections(client, self.client_id, config.request_timeout + 2)
        self._accumulators: dict[int, Accumulator] = {}
        # Those with something in them, longest waiting first.
        self._loaded: dict[int, Accumulator] = {}
        # As of the last refresh, to see what the next one changes.
        self._leaders = list(self.topic.leaders)
        self._identity = (client.metadata.cluster_changes, self.topic.recreations)
        self._senders: dict[int, asyncio.Event] = {}
        self._producer_id: ProducerId | None = None
        self._needs_id = asyncio.Event()
        self._next_unkeyed = client.environment.random.randrange(1 << 16)

    async def run(self) -> None:
        self._now = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self.limits.run())
            self._client.on_refresh.append(self._on_refresh)
            try:
                await self._get_producer_ids()
            finally:
                self._client.on_refresh.remove(self._on_refresh)

    def send(
        self,
        records: Columns,
        on_delay: Callable[[KafkaError], None],
        partition: int | None = None,
        on_done: Callable[[], None] | None = None,
    ) -> asyncio.Future[Refusal | None]:
        """Done once every record is confirmed or refused. The topic must have been found.

        Passing errors go to `on_delay`, and are retried for ever without repeating a record. To
        withdraw what has not been sent, cancel it and call `withdraw_cancelled`. `on_done` is
        called as the result is set, a turn of the loop before a callback on the future would be,
        and an error in it ends the producer.
        """
        send, count = Send(on_delay, on_done), len(self.topic.leaders)
        if partition is None:
            shares = split_by_partition(records, count, self._pick_unkeyed())
        else:
            shares = {partition: records}
        max_bytes = self.limits.batch_bytes
        for number, share in shares.items():
            if number not in self._accumulators:
                self._accumulators[number] = Accumulator(
                    self._config.compression, is_transactional=self._transactional_id is not None
                )
            accumulator = self._loaded[number] = self._accumulators[number]
            for part in split_by_size(share, max_bytes):
                accumulator.add(Part(send, part))
            self._wake(number)
        return send.done

    def withdraw_cancelled(self) -> None:
        for number, accumulator in list(self._loaded.items()):
            accumulator.withdraw_cancelled()
            if not accumulator:
                del self._loaded[number]

    def _pick_unkeyed(self) -> int:
        """Records without a key go to one partition a send, in turn, if it has a leader."""
        count = len(self.topic.leaders)
        for _ in range(count):
            self._next_unkeyed += 1
            if self.topic.leaders[self._next_unkeyed % count].node != NO_NODE:
                break
        return self._next_unkeyed % count

    def _wake(self, number: int) -> None:
        node = self.topic.leader(number).node
        if node not in self._senders:
            self._senders[node] = asyncio.Event()
            self._tasks.create_task(self._send_for_ever(node, self._senders[node]))
        self._senders[node].set()

    def _on_refresh(self) -> None:
        topic, identity = (
            self.topic,
            (self._client.metadata.cluster_changes, self.topic.recreations),
        )
        before, self._leaders = self._leaders, list(topic.leaders)
        if identity[0] != self._identity[0]:
            # On another cluster, our id may be somebody else's.
            self._producer_id = None
        for number, accumulator in self._accumulators.items():
            accumulator.is_backing_off = False
            if identity[0] != self._identity[0]:
                accumulator.start_new_epoch(new_id=True)
            elif identity != self._identity or before[number : number + 1] != [
                topic.leader(number)
            ]:
                # The old leader may be frozen, so its answer is not waited for.
                accumulator.retry()
        self._identity = identity
        for number, accumulator in self._loaded.items():
            if number >= len(topic.leaders):
                message = f"{topic.name} was replaced by a topic with fewer partitions"
                accumulator.refuse_all(BrokerError(ErrorCode.unknown_topic_or_partition, message))
            self._wake(number)
        self.withdraw_cancelled()

    async def _get_producer_ids(self) -> None:
        while True:
            await self._needs_id.wait()
            cluster_changes = self._client.metadata.cluster_changes
            try:
                new = await self._client.ask_any(self.client_id, requests.init_producer_id)
            except KafkaError as error:
                for accumulator in self._loaded.values():
                    if accumulator.producer is None:
                        self._back_off(accumulator, error)
            else:
                if cluster_changes == self._client.metadata.cluster_changes:
                    self._producer_id = new
            self._needs_id.clear()
            for number in self._loaded:
                self._wake(number)

    def _has_id(self, number: int, accumulator: Accumulator) -> bool:
        """Partitions share the newest id, unless one has used it up."""
        if accumulator.producer is None:
            if self._producer_id is None or self._producer_id.id == accumulator.spent_id:
                self._needs_id.set()
                return False
            accumulator.producer = self._producer_id
        return True

    async def _send_for_ever(self, node: int, wake: asyncio.Event) -> None:
        in_flight: deque[_Request] = deque()
        try:
            while True:
                wake.clear()
                while in_flight and in_flight[0].answer.done():
                    self._complete(in_flight.popleft())
                wait = self._send_what_is_ready(node, in_flight, wake)
                if wait is None:
                    await wake.wait()
                elif wait:
                    await wait_at_most(wake, wait)
        finally:
            for request in in_flight:
                # An error that nobody has read would be logged.
                request.answer.cancel() or request.answer.exception()

    def _send_what_is_ready(
        self, node: int, in_flight: deque[_Request], wake: asyncio.Event
    ) -> float | None:
        """How soon to look again, if nothing happens before."""
        leader, now = self.topic.leader, self._now()
        led = {n: each for n, each in self._loaded.items() if leader(n).node == node}
        ready = {n: each for n, each in led.items() if each.can_send(now) and self._has_id(n, each)}
        if not led:
            return None
        try:
            broker = self._connections.to(node, self.topic)
        except KafkaError as error:
            for accumulator in ready.values():
                self._back_off(accumulator, error)
            return None
        if (muted_for := broker.connection.muted_until - now) > 0:
            for accumulator in led.values():
                accumulator.report(errors.throttled("produce", self.client_id.name, broker.name))
            return muted_for + 0.001
        if not ready or len(in_flight) >= MAX_IN_FLIGHT:
            return None
        linger = in_flight[-1].sent_at + _LINGER_WHILE_BUSY - now if in_flight else 0.0
        max_bytes = self.limits.batch_bytes
        if linger > 0 and sum(each.unsent_bytes for each in ready.values()) < max_bytes // 2:
            return linger + 0.001
        now_ms = int(self._client.environment.wall_clock() * 1000)
        sealed = {n: each.next_batch(max_bytes, now_ms) for n, each in ready.items()}
        if self._config.compression != "none":
            for group in encoding.large_groups(sealed, self._client.environment.off_loop_bytes):
                self._tasks.create_task(self._encode_off_loop(group))
            sealed = {n: batch for n, batch in sealed.items() if not batch.is_being_encoded}
        if sealed:
            in_flight.append(self._produce(broker, sealed, MAX_IN_FLIGHT - len(in_flight)))
            in_flight[-1].answer.add_done_callback(lambda _: wake.set())
        return 0.0 if any(each.can_send(now) for each in ready.values()) else None

    async def _encode_off_loop(self, batches: dict[int, Batch]) -> None:
        await encoding.encode_off_loop(list(batches.values()))
        for number in batches:
            self._wake(number)

    def _produce(self, broker: Broker, sealed: dict[int, Batch], requests_left: int) -> _Request:
        # A broker answers a request only once it has read all of it. So megabytes are spread over
        # the requests that may be sent, and the first partitions go on while the last are written.
        even = sum([each.nbytes for each in sealed.values()]) // requests_left
        room = min(max(even, _WORTH_A_REQUEST_BYTES), self.limits.request_bytes)
        batches: dict[int, bytes] = {}
        attempts, nbytes = {}, 0
        for number, each in sealed.items():
            accumulator = self._accumulators[number]
            batch = each.data = each.data or each.encode()
            if batches and nbytes + len(batch) + requests.BATCH_OVERHEAD > room:
                break
            nbytes += len(batch) + requests.BATCH_OVERHEAD
            accumulator.in_flight += 1
            batches[number], attempts[number] = batch, accumulator.attempt
            self._loaded[number] = self._loaded.pop(number)
        answer = requests.produce(
            broker, self.topic.name, batches, self._config.request_timeout, self._transactional_id
        )
        return _Request(answer, attempts, broker, nbytes, self._now())

    def _complete(self, request: _Request) -> None:
        error, now = request.answer.exception(), self._now()
        if error is not None and not isinstance(error, KafkaError):
            raise error
        codes = requests.error_codes(request.answer.result()) if error is None else {}
        for number, attempt in request.attempts.items():
            accumulator = self._accumulators[number]
            if accumulator.attempt != attempt:
                continue
            if error is not None:
                self._no_answer(accumulator, request, error)
            elif code := codes.get(number, ErrorCode.unknown_server_error):
                index = requests.first_refused(request.answer.result(), number)
                self._not_written(number, accumulator, code, index)
            else:
                self._check_expiry(accumulator.sealed[0].data)
                if (
                    self.on_written
                    and (at := requests.base_offset(request.answer.result(), number)) >= 0
                ):
                    self.on_written(number, at + accumulator.sealed[0].count)
                accumulator.confirm(now)
            if accumulator and not accumulator.in_flight:
                accumulator.withdraw_cancelled()
            if not accumulator:
                del self._loaded[number]

    def _check_expiry(self, batch: bytes) -> None:
        """Retention goes by a segment's newest timestamp, so a batch lasts as its newest does."""
        if self.on_near_expiry is None or self.limits.retention_ms is None:
            return
        header, retention = BatchHeader.read(batch), self.limits.retention_ms / 1000
        age = self._client.environment.wall_clock() - header.max_timestamp / 1000
        if age > retention * _NEAR_EXPIRY:
            self.on_near_expiry(header.record_count, age, retention)

    def _no_answer(self, accumulator: Accumulator, request: _Request, error: KafkaError) -> None:
        is_first = not accumulator.sealed[0].may_be_written
        accumulator.retry()
        if not isinstance(error, Disconnected):
            self._back_off(accumulator, error)
        elif not is_first:
            # The first time is no error: brokers close expired SASL sessions unasked.
            if request.nbytes > _LARGE_REQUEST_BYTES:
                error = Disconnected(
                    f"{request.broker.name} closed the connection on a request of "
                    f"{request.nbytes} bytes; if it always does, lower max.request.size"
                )
            self._back_off(accumulator, error)

    def _not_written(
        self, number: int, accumulator: Accumulator, code: ErrorCode, index: int | None
    ) -> None:
        error = errors.from_code(code, f"cannot write to partition {number} of {self.topic.name}")
        batch = accumulator.sealed[0]
        if code in errors.TOO_LARGE:
            # One record that is too large says nothing of how large a batch may be.
            if batch.count > 1:
                self.limits.was_too_large(batch.nbytes)
            accumulator.refuse(error, split_to=self.limits.batch_bytes)
        elif code in errors.BAD_RECORDS or (code in errors.REFUSED and not batch.may_be_written):
            # An ACL that went after an attempt with no answer says nothing of that attempt.
            accumulator.refuse(error, split_to=None, index=index)
        elif code in errors.SEQUENCE_LOST:
            accumulator.start_new_epoch(new_id=batch.sequence == 0)
            self._back_off(accumulator, error)
        else:
            accumulator.retry()
            self._back_off(accumulator, error)

    def _back_off(self, accumulator: Accumulator, error: KafkaError) -> None:
        accumulator.is_backing_off = True
        accumulator.report(error)
        self._client.request_refresh()
