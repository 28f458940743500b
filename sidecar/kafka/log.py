"""`runtime.log.Log` on the Kafka client: a consumer for each inlet, a producer for each outlet."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import structlog

from sidecar.config.settings import Connection, Inlet, Outlet, Settings
from sidecar.config.variables import port_variable
from sidecar.delivery.types import CHANGELOG, Emits, Failure, Partition, Reason, Skips
from sidecar.kafka import settings as configs
from sidecar.kafka.client.client import Environment, KafkaClient
from sidecar.kafka.consumer.consumer import Consumer
from sidecar.kafka.producer.accumulator import Refusal, earliest
from sidecar.kafka.producer.limits import Oversized
from sidecar.kafka.producer.producer import Producer
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError
from sidecar.kafka.reasons import failure_of
from sidecar.runtime.events import EmitsNearExpiry
from sidecar.runtime.log import CommitFailed, LogListener, Throttle, WriteRefused

logger = structlog.get_logger()

# By outlet.
Sends = Mapping[str, asyncio.Future[Refusal | None]]


class KafkaLog:
    def __init__(self, settings: Settings, environment: Environment | None = None) -> None:
        ports: list[Inlet | Outlet] = [*settings.inlets, *settings.outlets]
        sharing: dict[object, list[Connection]] = defaultdict(list)
        for port in ports:
            sharing[configs.cluster_and_identity(port.connection)].append(port.connection)
        self._clients = {
            key: KafkaClient(configs.client_config(connections), environment)
            for key, connections in sharing.items()
        }
        self._consumers: dict[str, Consumer] = {}
        for inlet in settings.inlets:
            config = configs.consumer_config(
                inlet,
                is_transactional=settings.is_exactly_once,
                is_copartitioned=settings.store is not None,
            )
            first = next(iter(self._consumers.values()), None) if settings.store else None
            self._consumers[inlet.name] = Consumer(self.client_of(inlet), config, first)
        self._outlets = {outlet.name: outlet for outlet in settings.outlets}
        if settings.store and settings.store.changelog:
            self._outlets[CHANGELOG] = replace(settings.store.changelog, name=CHANGELOG)
        self._producers = self._make_producers(settings)
        for outlet in settings.outlets:
            self._watch_for_recreation(outlet)
        self._is_consuming = False

    @property
    def consumers(self) -> Mapping[str, Consumer]:
        return self._consumers

    @property
    def changelog_producer(self) -> Producer | None:
        return self._producers.get(CHANGELOG)

    def client_of(self, port: Inlet | Outlet) -> KafkaClient:
        return self._clients[configs.cluster_and_identity(port.connection)]

    async def run(self, listener: LogListener) -> None:
        def near_expiry(outlet: Outlet, count: int, age: float, retention: float) -> None:
            event = EmitsNearExpiry(outlet.name, outlet.topic, count, age, retention)
            listener.emits_near_expiry(event)

        async with asyncio.TaskGroup() as tasks:
            for producer, name in {each: name for name, each in self._producers.items()}.items():
                producer.on_near_expiry = partial(near_expiry, self._outlets[name])
                tasks.create_task(producer.run())
            for client in self._clients.values():
                tasks.create_task(client.run())
            await self._prepare_to_write(listener, tasks)
            self._is_consuming = True
            for inlet, consumer in self._consumers.items():
                tasks.create_task(consumer.run(_InletListener(inlet, listener)))

    async def leave(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                self._say_goodbye(tasks)
        finally:
            for client in self._clients.values():
                client.close()

    def not_ready(self) -> list[Failure]:
        reasons = [
            failure_of(
                producer.topic.error, "changelog: " if name == CHANGELOG else f"outlet {name}: "
            )
            for name, producer in self._producers.items()
            if producer.topic.error
        ]
        if not self._consumers:
            message = "the streamlet has no inlet, so it gets no records and can emit none"
            reasons.append(Failure(Reason.NO_INLET, message))
        for name, consumer in self._consumers.items():
            if not (self._is_consuming or consumer.topic.error):
                waiting = f"waiting for the outlets, to join the group {consumer.group}"
                reasons.append(Failure(Reason.STARTING, f"inlet {name}: {waiting}"))
            elif error := consumer.error:
                reasons.append(failure_of(error, f"inlet {name}: "))
        return reasons

    def throttles(self) -> list[Throttle]:
        ports: dict[str, Consumer | Producer] = {**self._consumers, **self._producers}
        return [
            Throttle(port, each.client_id.name, quota, throttle.until, throttle.total_seconds)
            for port, each in ports.items()
            for quota, throttle in each.client_id.throttles.items()
            if quota != ("fetch" if port in self._producers else "produce")
        ]

    def fetch(self, partition: Partition, offset: int, max_bytes: int) -> None:
        self._consumers[partition.inlet].fetch(partition.number, offset, max_bytes)

    def check(self, emits: Emits) -> Failure | None:
        for outlet, records in emits.items():
            if outlet not in self._producers:
                continue
            limits, topic = self._producers[outlet].limits, self._outlets[outlet].topic
            if limits.is_compacted and records.has_null_key():
                message = f"an emit to '{outlet}' has no key, and {topic} is compacted"
                offset = records.source_at(records.first_null_key())
                return Failure(Reason.EMIT_REFUSED, message, offset)
            if oversized := limits.find_oversized(records):
                return _failure_of_oversized(outlet, oversized)
        return None

    def write(
        self,
        emits: Emits,
        delayed: Callable[[Failure], None],
        ended: Callable[[WriteRefused | None], None],
        number: int = 0,
    ) -> Callable[[], None]:
        def on_done() -> None:
            if all(map(asyncio.Future.done, sends.values())):
                ended(self._refused(sends))

        def cancel() -> None:
            for outlet, send in sends.items():
                send.cancel()
                self._producers[outlet].withdraw_cancelled()

        sends = self._send(emits, delayed, on_done, number)
        return cancel

    def _send(
        self,
        emits: Emits,
        delayed: Callable[[Failure], None],
        on_done: Callable[[], None],
        number: int,
    ) -> Sends:
        sends = {}
        for outlet, records in emits.items():
            if self._outlets[outlet].empty_as_tombstone:
                records = records.with_empty_values_null()
            if self._outlets[outlet].timestamp == "now":
                records = records.without_timestamps()
            sends[outlet] = self._producers[outlet].send(
                records,
                lambda error: delayed(failure_of(error)),
                number if outlet == CHANGELOG else None,
                on_done,
            )
        return sends

    def _refused(self, sends: Sends) -> WriteRefused | None:
        refusals = {outlet: refusal for outlet in sends if (refusal := sends[outlet].result())}
        if not refusals:
            return None
        first = earliest(refusals.values())
        outlet = next(name for name, each in refusals.items() if each is first)
        failure = _failure_of_refusal(self._outlets[outlet], first)
        return WriteRefused(failure, {name: each.unconfirmed for name, each in refusals.items()})

    async def commit(
        self,
        inlet: str,
        offsets: Mapping[int, int],
        epochs: Mapping[int, int],
        skips: Mapping[int, Skips],
    ) -> None:
        try:
            await self._consumers[inlet].commit(offsets, epochs, skips)
        except KafkaError as error:
            raise CommitFailed(failure_of(error, "cannot commit: ")) from None

    async def read_skips(self, inlet: str, numbers: Sequence[int]) -> Mapping[int, Skips] | Failure:
        try:
            return await self._consumers[inlet].read_skips(numbers)
        except KafkaError as error:
            return failure_of(error)

    def _make_producers(self, settings: Settings) -> Mapping[str, Producer]:
        return {
            outlet.name: Producer(self.client_of(outlet), configs.producer_config(outlet))
            for outlet in settings.outlets
        }

    async def _prepare_to_write(self, listener: LogListener, tasks: asyncio.TaskGroup) -> None:
        # Emits can be neither checked nor partitioned until their topics are known.
        for producer in self._producers.values():
            await producer.limits.asked.wait()

    def _say_goodbye(self, tasks: asyncio.TaskGroup) -> None:
        async def leave(consumer: Consumer) -> None:
            try:
                await consumer.leave()
            except KafkaError as error:
                logger.warning("left without telling the group", error=str(error))

        for consumer in self._consumers.values():
            tasks.create_task(leave(consumer))

    def _watch_for_recreation(self, outlet: Outlet) -> None:
        topic, seen = self._producers[outlet.name].topic, 0

        def report() -> None:
            nonlocal seen
            if seen != topic.recreations:
                seen = topic.recreations
                event = "the topic was deleted and created again: earlier emits are gone"
                logger.error(event, outlet=outlet.name, topic=outlet.topic)

        self.client_of(outlet).on_refresh.append(report)


def _failure_of_oversized(outlet: str, oversized: Oversized) -> Failure:
    nbytes, setting, limit, offset = oversized
    message = f"takes {nbytes} bytes, and {setting} is {limit}"
    if outlet == CHANGELOG:
        message = f"a state's value {message}. Raise it, or keep less for one key"
    else:
        message = f"an emit to '{outlet}' {message}"
    return Failure(Reason.LIMIT_EXCEEDED, message, offset)


def _failure_of_refusal(outlet: Outlet, refusal: Refusal) -> Failure:
    failure, code = failure_of(refusal.error), errors.code_of(refusal.error)
    message = failure.message
    if code is ErrorCode.invalid_timestamp:
        remedy = f"set {port_variable('outlet', outlet.name, 'timestamp')}=now"
        if outlet.timestamp == "now" or outlet.name == CHANGELOG:
            remedy = "correct the sidecar's clock or the broker's"
        message += f"; {remedy}, or raise the topic's message.timestamp.before.max.ms"
        message += " or message.timestamp.after.max.ms"
    reason = Reason.EMIT_REFUSED if code in errors.BAD_RECORDS else failure.reason
    return Failure(reason, message, refusal.offset)


class _InletListener:
    """A consumer's listener, which names the inlet to the log's."""

    def __init__(self, inlet: str, listener: LogListener) -> None:
        self._inlet = inlet
        self._to = listener

    def rebalanced(self) -> None:
        self._to.rebalanced(self._inlet)

    def assigned(
        self, epoch: int, committed: Mapping[int, int], skips: Mapping[int, Skips]
    ) -> None:
        self._to.assigned(self._inlet, epoch, committed, skips)

    async def drain(self, partitions: Sequence[int], release: Callable[[list[int]], None]) -> None:
        await self._to.drain(self._inlet, partitions, release)

    def revoked(self, partitions: Sequence[int]) -> None:
        self._to.revoked(self._inlet, partitions)

    def offsets_vanished(self, reason: str) -> None:
        self._to.offsets_vanished(self._inlet, reason)

    def fetched(
        self, partition: int, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        self._to.fetched(Partition(self._inlet, partition), offset, data, aborted)

    def fetch_too_small(self, partition: int, offset: int, batch_bytes: int) -> None:
        self._to.fetch_too_small(Partition(self._inlet, partition), offset, batch_bytes)

    def out_of_range(self, partition: int, offset: int, resume_at: int) -> None:
        self._to.data_lost(Partition(self._inlet, partition), offset, resume_at, is_truncated=False)

    def truncated(self, partition: int, offset: int, resume_at: int) -> None:
        self._to.data_lost(Partition(self._inlet, partition), offset, resume_at, is_truncated=True)

    def end_seen(self, partition: int, end_offset: int) -> None:
        self._to.end_seen(Partition(self._inlet, partition), end_offset)

    def fetch_delayed(self, partition: int, error: KafkaError | None) -> None:
        failure = None if error is None else failure_of(error)
        self._to.fetch_delayed(Partition(self._inlet, partition), failure)
