"""A scripted streamlet, at the far end of the sidecar's real conversation code.

Only the socket and discovery are missing: both ends encode and decode every message for real.
"""

import asyncio

from sidecar.delivery.types import Partition
from sidecar.process.answers import Answers
from sidecar.process.conversation import AnkkaConversation, PackedConversation
from sidecar.protocol import packed
from sidecar.protocol.generated.ankka_pb2 import Start, Stop
from sidecar.records import SAME, Columns, Row, pack_column
from sidecar.records.layout import pack_int32s, read_int64s
from sidecar.runtime.streamlet import ConversationLost
from sidecar.sdk import Retry
from sidecar.sdk import _dialects as dialects
from sidecar.sdk._raised import Raised
from tests.support.history import Delivery

OUTLETS = ("out", "side")
UNBOUND_OUTLET = "nowhere"


def read_tag(tag):
    """The (source, offset, delivery, index) that an emit's header holds."""
    inlet, number, offset, delivery, index = tag.decode().split()
    return Partition(inlet, int(number)), int(offset), int(delivery), int(index)


class Process:
    """`runtime.streamlet.Streamlet`. It outlives a sidecar, as a pod's other container does."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.down_until = 0.0
        self.stream = self.log = None

    def sidecar_knows_limits(self):
        return self.log.check({"out": Columns.from_rows([Row(0, 0, b"", bytes(10_000))])})

    async def converse(self, listener):
        world = self.world
        await asyncio.sleep(max(world.latency(), self.down_until - world.now()))
        if world.strikes("no streamlet", None):
            raise ConversationLost("nothing listens")
        settings = world.settings
        self.stream = self._new_stream(settings)
        answers = Answers(
            settings, {*(each.name for each in settings.outlets), UNBOUND_OUTLET}, listener
        )
        kind = PackedConversation if settings.protocol == "packed" else AnkkaConversation
        await kind(self.stream, settings, answers, listener).run(Start())

    def _new_stream(self, settings):
        return Stream(self, settings)

    def crash(self, down_for=0.0):
        self.world.note(self.name, "the streamlet dies")
        self.down_until = self.world.now() + down_for
        if self.stream:
            self.stream.close()


class Stream:
    """One conversation. To the sidecar it is a channel with one call on it."""

    def __init__(self, process, settings):
        self._process = process
        self._world = process.world
        self._settings = settings
        self._dialect = dialects.Packed() if settings.protocol == "packed" else dialects.Ankka()
        self._later = asyncio.get_running_loop().call_later
        self._answers = asyncio.Queue()
        self._may_gather = False
        self._running = 0
        # By partition: its batch, and the timer that will answer it.
        self._working = {}
        self._is_open = True
        self._is_stopping = False

    def stream_stream(self, method):
        return lambda metadata: self

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (message := await self._answers.get()) is None:
            raise StopAsyncIteration
        messages = [message]
        while self._may_gather and self._can_join(messages) and self._world.toss():
            messages.append(self._answers.get_nowait())
        return packed.gather(messages)

    def _can_join(self, messages):
        """A failure is read after the answers in its message, so nothing may follow one."""
        waiting = self._answers._queue
        is_failure = isinstance(packed.decode_from_process(messages[-1]), packed.Fail)
        return bool(waiting and waiting[0]) and not is_failure

    async def write(self, data):
        if not self._is_open:
            raise asyncio.InvalidStateError
        match message := self._dialect.decode(data):
            case Start():
                is_older = self._settings.protocol == "packed" and self._world.toss()
                features = [] if is_older else [packed.BATCHES]
                if self._world.is_by_record:
                    assert packed.PARTIAL_ACK in self._dialect.offer(data).features
                    features += [packed.PARTIAL_ACK, packed.DRAIN]
                features += [packed.STATE] if self._settings.store else []
                self._send(self._dialect.ready(features))
            case packed.Drain(inlet, number):
                if (working := self._working.pop((inlet, number), None)) and self._world.toss():
                    batch, delivery, timer = working
                    timer.cancel()
                    self._answer(
                        batch, delivery, self._world.random.randint(1, batch.records.count)
                    )
            case Stop():
                self._is_stopping = True
                self._send([])
            case list():
                self._may_gather = True
                for batch in message:
                    self._begin(batch)
            case _:
                self._begin(message)

    async def done_writing(self):
        pass

    def cancel(self):
        self._is_open = False

    def close(self):
        self._is_open = False
        self._answers.put_nowait(None)

    def lose_answers(self):
        while not self._answers.empty():
            self._answers.get_nowait()

    def _send(self, messages):
        for message in messages:
            self._answers.put_nowait(message)
        if self._is_stopping and not self._running:
            self.close()

    def _begin(self, batch):
        world, source = self._world, Partition(batch.inlet, batch.partition)
        offsets = list(read_int64s(batch.records.offsets))
        deliveries = world.history.deliveries
        delivery = Delivery(len(deliveries), self, source, offsets, world.now())
        deliveries.append(delivery)
        self._running += 1
        seconds = world.scenario.work_time(len(offsets)) * world.random.uniform(0.5, 1)
        if world.strikes("late answers", source):
            seconds += world.random.choice((3, 8, 35))
        self._working[source] = batch, delivery, self._later(seconds, self._answer, batch, delivery)

    def _answer(self, batch, delivery, reached=None):
        """One that works a record at a time has `reached` so many."""
        if not self._is_open:
            return
        world, count = self._world, batch.records.count
        self._working.pop(delivery.source, None)
        if world.is_by_record and not reached and world.toss():
            reached = world.random.randint(1, count)
        offsets = delivery.offsets[:reached]
        timestamps = read_int64s(batch.records.timestamps)[:reached]
        poison = world.poison_in(delivery.source, offsets, timestamps)
        kind, bad = (poison.kind, poison.offset) if poison else (None, None)
        if world.strikes("flaky", delivery.source) and world.toss():
            kind = "failing record"
        if world.is_by_record and kind == "failing record":
            bad = bad if poison else world.random.choice(offsets)
            before = offsets[: offsets.index(bad)]
            if before and not world.poison_in(delivery.source, before, timestamps) and world.toss():
                kind, offsets = None, before
        first = len(offsets) if len(offsets) < count else None
        emits = self._emits(delivery, offsets)
        if kind == "oversized emit" and not self._process.sidecar_knows_limits():
            # It would be the broker's to refuse, which is another fault.
            kind = "failing record"
        match kind:
            case None:
                messages = self._dialect.acknowledge(
                    batch, emits, world.random.choice((600, 2**20)), first or 0
                )
                if world.strikes("repeated answers", None) and world.toss():
                    messages.append(messages[-1])
                delivery.first = first
                self._end(delivery, messages, acknowledged=True)
                records = zip(offsets, timestamps, strict=False)
                world.inputs[delivery.source].acknowledged.update(records)
            case "failing record":
                offset = bad if bad is not None and world.toss() else None
                error = ValueError("no")
                if world.is_by_record and world.toss():
                    error = Retry(after=world.random.uniform(0, 1))
                fail = self._dialect.fail(batch.batch_id, Raised(error, offset))
                self._end(delivery, [*self._without_ack(batch, emits), fail])
            case "crashing record":
                self._send(self._without_ack(batch, emits))
                self._process.crash(world.random.uniform(0, 1))
            case "hanging record":
                self._later(poison.end - world.now() + 0.001, self._answer, batch, delivery)
            case "undeclared outlet":
                self._send(self._without_ack(batch, [*emits, _lump("undeclared", 1)]))
            case "oversized emit":
                lump = _lump("out", world.scenario.topic_max_bytes)
                self._end(delivery, self._dialect.acknowledge(batch, [*emits, lump], 2**20))
            case "overflowing record":
                lump = _lump("out", self._settings.emits_max_bytes)
                self._send(self._without_ack(batch, [*emits, lump]))
                seconds = world.random.choice((0.01, max(0.01, poison.end - world.now())))
                self._later(seconds, self._end, delivery, self._dialect.acknowledge(batch, [], 600))

    def _end(self, delivery, messages, acknowledged=False):
        if self._is_open:
            delivery.ended, delivery.acknowledged = self._world.now(), acknowledged
            self._running -= 1
            self._send(messages)

    def _without_ack(self, batch, emits):
        if self._settings.protocol == "packed":
            return [packed.encode_answer(batch.batch_id, emits, ack=False)]
        return self._dialect.acknowledge(batch, emits, 2**20)[:-1]

    def _emits(self, delivery, offsets):
        """Each record's key and value go on as they are, with a tag that says whence."""
        source, scenario, emits = delivery.source, self._world.scenario, []
        for which, outlet in enumerate(OUTLETS):
            picks = [
                (at, f"{source.inlet} {source.number} {offset} {delivery.id} {index}".encode())
                for at, offset in enumerate(offsets)
                for index in range(which, scenario.emit_count(source, offset), len(OUTLETS))
            ]
            if picks:
                sources, tags = zip(*picks, strict=True)
                emits.append(packed.Emits(outlet, pack_int32s(sources), _tagged(tags)))
        if delivery.id % 16 == 0:
            emits.append(_lump(UNBOUND_OUTLET, 1))
        return emits


def _tagged(tags):
    count = len(tags)
    lengths, values = pack_column(tags)
    ones = pack_int32s([1] * count)
    return Columns(
        count,
        value_lengths=pack_int32s([SAME] * count),
        header_counts=ones,
        header_key_lengths=ones,
        header_value_lengths=lengths,
        header_keys=b"t" * count,
        header_values=values,
    )


def _lump(outlet, size):
    whole = Columns.from_rows([Row(0, -1, None, b"x" * size)])
    return packed.Emits(
        outlet, b"", Columns(1, value_lengths=whole.value_lengths, values=whole.values)
    )
