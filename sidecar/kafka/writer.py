"""Writes one outlet's emits: partitioned as the Java client does, idempotent, with acks=all."""

import asyncio
import random

import structlog

from sidecar.config.settings import MIB, Outlet
from sidecar.delivery.terms import Failure, Fault
from sidecar.kafka import errors, wire
from sidecar.kafka.channel import Channel
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.errors import KafkaTrouble
from sidecar.kafka.outbox import Outbox, PendingWrite, Piece
from sidecar.kafka.topic_rules import TopicRules
from sidecar.records import Columns, split_by_partition, split_by_size

logger = structlog.get_logger()

# A request is closed once it holds this much.
_REQUEST_BYTES = 4 * MIB


class Writer:
    """Each broker has one request out at a time. What arrives meanwhile shares the next one."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self.cluster = Cluster(outlet.connection, outlet.topic)
        self.rules = TopicRules(outlet, self.cluster)
        self._outboxes: dict[int, Outbox] = {}
        # Those with something in them, longest waiting first.
        self._loaded: dict[int, Outbox] = {}
        self._senders: dict[int, asyncio.Event] = {}
        self._producer: tuple[int, int] | None = None
        self._getting_producer = asyncio.Lock()
        self._recreations = 0
        self._next_unkeyed = random.randrange(1 << 16)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            self.cluster.on_refresh += [self._report_recreation, self._wake_all]
            self._tasks.create_task(self.cluster.run())
            await self.rules.run()

    def add(self, write: PendingWrite, records: Columns) -> None:
        if self._outlet.empty_as_tombstone:
            records = records.with_empty_values_null()
        count = len(self.cluster.leaders)
        for number, share in split_by_partition(records, count, self._pick_unkeyed()).items():
            if number not in self._outboxes:
                self._outboxes[number] = Outbox(self._outlet.name, self._outlet.compression)
            outbox = self._loaded[number] = self._outboxes[number]
            for part in split_by_size(share, self.rules.batch_bytes):
                outbox.add(Piece(write, part))
            self._wake(number)

    def withdraw_cancelled(self) -> None:
        for number, outbox in list(self._loaded.items()):
            outbox.withdraw_cancelled()
            if not outbox:
                del self._loaded[number]

    def _pick_unkeyed(self) -> int:
        """Records without a key go to one partition a batch, in turn, if it has a leader."""
        count = len(self.cluster.leaders)
        for _ in range(count):
            self._next_unkeyed += 1
            if self.cluster.leader(self._next_unkeyed % count) != wire.NO_LEADER:
                break
        return self._next_unkeyed % count

    def _wake(self, number: int) -> None:
        node = self.cluster.leader(number)
        if node not in self._senders:
            self._senders[node] = asyncio.Event()
            self._tasks.create_task(self._send_for_ever(node, self._senders[node]))
        self._senders[node].set()

    def _report_recreation(self) -> None:
        if self._recreations != self.cluster.recreations:
            self._recreations = self.cluster.recreations
            logger.error(
                "the topic was deleted and created again: earlier emits are gone",
                outlet=self._outlet.name,
                topic=self._outlet.topic,
            )

    def _wake_all(self) -> None:
        for outbox in self._outboxes.values():
            outbox.is_resting = False
        for number, outbox in self._loaded.items():
            if number >= len(self.cluster.leaders) and not outbox.is_sending:
                message = f"{self._outlet.topic} was replaced by a topic with fewer partitions"
                outbox.refuse_all(Failure(Fault.BROKER, message))
            self._wake(number)
        self.withdraw_cancelled()

    async def _send_for_ever(self, node: int, wake: asyncio.Event) -> None:
        # Longer than the broker's own deadline for its replicas, so that it can say what is wrong.
        channel = self.cluster.channel(self._outlet.connection.request_timeout + 2)
        while True:
            wake.clear()
            ready = {
                number: outbox
                for number, outbox in self._loaded.items()
                if not (outbox.is_sending or outbox.is_resting)
                and self.cluster.leader(number) == node
            }
            if ready:
                await self._send(node, channel, ready)
            else:
                await wake.wait()

    async def _send(self, node: int, channel: Channel, ready: dict[int, Outbox]) -> None:
        try:
            link = self.cluster.link(channel, node)
            if not all(outbox.producer for outbox in ready.values()):
                # This may wait, so what is ready is looked at afresh afterwards.
                await self._give_producer_ids(link, list(ready.values()))
                return
            batches = self._seal(ready)
            ready = {number: ready[number] for number, _ in batches}
            topic, timeout = self._outlet.topic, self._outlet.connection.request_timeout
            try:
                codes = await wire.produce(link, topic, batches, timeout)
            finally:
                for outbox in ready.values():
                    outbox.is_sending = False
        except KafkaTrouble as trouble:
            for outbox in ready.values():
                self._delay(outbox, trouble)
            return
        for number, outbox in ready.items():
            self._settle(number, outbox, codes.get(number, -1))
            outbox.withdraw_cancelled()
            del self._loaded[number]
            if outbox:
                self._loaded[number] = outbox
                self._wake(number)

    def _seal(self, ready: dict[int, Outbox]) -> list[tuple[int, bytes]]:
        batches, room = [], min(_REQUEST_BYTES, self._outlet.max_request_bytes or _REQUEST_BYTES)
        for number, outbox in ready.items():
            batch = outbox.seal(self.rules.batch_bytes)
            outbox.is_sending = True
            batches.append((number, batch))
            room -= len(batch)
            if room <= 0:
                break
        return batches

    async def _give_producer_ids(self, link: wire.Link, outboxes: list[Outbox]) -> None:
        """Partitions share the newest id, unless one has used it up."""
        async with self._getting_producer:
            spent = [outbox.spent_producer for outbox in outboxes if outbox.producer is None]
            if self._producer is None or self._producer in spent:
                self._producer = await wire.new_producer_id(link)
            for outbox in outboxes:
                if outbox.producer is None and outbox.spent_producer != self._producer:
                    outbox.producer = self._producer

    def _settle(self, number: int, outbox: Outbox, code: int) -> None:
        if code in (0, errors.DUPLICATE_SEQUENCE_NUMBER):
            outbox.confirm()
            return
        doing = f"cannot write to partition {number} of {self._outlet.topic}"
        trouble = errors.from_code(code, doing)
        if code in errors.TOO_LARGE:
            self.rules.was_too_large(outbox.sealed_bytes)
            outbox.refuse(Failure(Fault.LIMIT, str(trouble)), split_to=self.rules.batch_bytes)
            return
        if code in errors.REFUSED:
            fault = Fault.STREAMLET if code in errors.BAD_RECORDS else Fault.BROKER
            outbox.refuse(Failure(fault, str(trouble)), split_to=None)
            return
        if code in errors.PRODUCER_FORGOTTEN:
            outbox.give_up()
        self._delay(outbox, trouble)

    def _delay(self, outbox: Outbox, trouble: KafkaTrouble) -> None:
        outbox.delay(Failure(Fault.BROKER, str(trouble)))
        self.cluster.doubt()
