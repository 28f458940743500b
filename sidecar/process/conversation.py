"""The conversation: one task writes to the stream and one reads it.

grpc.aio leaves little choice. Concurrent writes kill a stream, and cancelling a read or a write
cancels the whole call, so neither has a timeout unless the conversation is to end with it. gRPC is
given no serializers, because it would turn a message that does not parse into None.
"""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from typing import ClassVar, NamedTuple

import grpc

from sidecar.config.settings import MESSAGE_ENVELOPE_BYTES, Settings
from sidecar.delivery.types import TIMERS, Entries, Partition
from sidecar.process.answers import Answer, Answers, Violation
from sidecar.process.channel import explain
from sidecar.protocol import (
    ANKKA,
    ANKKA_RUN,
    EMITS_MAX_BYTES_KEY,
    PACKED,
    PACKED_RUN,
    MalformedMessage,
    ankka,
    packed,
)
from sidecar.protocol.generated import ankka_pb2
from sidecar.protocol.generated.ankka_pb2 import Start, Stop
from sidecar.records import Columns
from sidecar.runtime.streamlet import ConversationLost, StreamletListener, StreamletRefused
from sidecar.runtime.supervisor import policy_from
from sidecar.text.units import format_duration

# What a write raises once the call is over. The reader is the one to say why it ended.
_CALL_ENDED = (grpc.aio.BaseError, asyncio.InvalidStateError)
# Gathering costs a copy, which past this takes longer than a message of its own does.
_GATHER_BYTES = 512 * 1024
OFFERED = (packed.PARTIAL_ACK, packed.RETRY_AFTER, packed.DRAIN, packed.STATE)


class _Queued(NamedTuple):
    answer: Answer
    partition: Partition
    records: Columns
    entries: Entries

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + sum([each.nbytes for _, each in self.entries])


def _on_the_wire(partition: Partition) -> tuple[str, int]:
    return "" if partition.inlet == TIMERS else partition.inlet, partition.number


class GrpcConversation(ABC):
    """All that the two protocols share. A subclass translates messages."""

    protocol: ClassVar[str]
    _method: ClassVar[str]

    def __init__(
        self,
        channel: grpc.aio.Channel,
        settings: Settings,
        answers: Answers,
        listener: StreamletListener,
    ) -> None:
        run: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(self._method)
        self.call = run(metadata=((EMITS_MAX_BYTES_KEY, str(settings.emits_max_bytes)),))
        # Only the packed protocol has a place for it. `flow conform` plays other sidecars by it.
        self.offer: packed.Offer | None = packed.Offer(OFFERED, policy_from(settings).batch_time)
        self._settings = settings
        self._answers = answers
        self._listener = listener
        # Bytes are a message that is ready to go.
        self._to_send: deque[_Queued | bytes | Stop] = deque()
        self._has_queued = asyncio.Event()
        # How many bytes of batches may share a message.
        self._gather_bytes = 0
        self._stopping = False
        self._wants_drains = False
        self.is_by_record = False

    def send(
        self,
        batch_id: int,
        partition: Partition,
        records: Columns,
        entries: Entries = (),
        timer: str = "",
    ) -> None:
        answer = self._answers.register(batch_id, timer)
        self._to_send.append(_Queued(answer, partition, records, entries))
        self._has_queued.set()

    def drain(self, partition: Partition, seconds: float) -> None:
        if self._wants_drains:
            self._to_send.append(packed.encode_drain(*_on_the_wire(partition), seconds))
            self._has_queued.set()

    def drop_answer(self, batch_id: int) -> None:
        self._answers.drop(batch_id)

    def stop(self, reason: str) -> None:
        self._stopping = True
        self._to_send.append(Stop(reason=reason))
        self._has_queued.set()

    async def run(self, start: Start) -> None:
        ending = "it closed the stream without an error; its own log may say why"
        try:
            # Iterating, unlike `read`, still gives the answers that came before a failed write.
            messages = aiter(self.call)
            await self._open(start, messages)
            self._listener.conversation_started(self)
            await self._exchange(messages)
        except grpc.aio.AioRpcError as error:
            ending = explain(error)
        except MalformedMessage as error:
            raise Violation(f"it sent {error}") from None
        finally:
            self.call.cancel()
        if not self._stopping or self._answers.unanswered:
            raise ConversationLost(f"the streamlet ended the conversation: {ending}")

    async def _exchange(self, messages: AsyncIterator[bytes]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                writer = tasks.create_task(self._write_all(), name="streamlet writer")
                async for message in messages:
                    await self._receive(message)
                writer.cancel()
        except ExceptionGroup as errors:
            # The first error cancels the other task, so callers need not expect a group.
            first = errors.exceptions[0]
            raise first from first.__cause__

    async def _write_all(self) -> None:
        # No variable holds a batch or its message, so that both are freed once they are sent.
        with contextlib.suppress(*_CALL_ENDED):
            while True:
                while not self._to_send:
                    self._has_queued.clear()
                    await self._has_queued.wait()
                if isinstance(self._to_send[0], Stop):
                    await self.call.write(self._encode_stop(self._to_send[0]))
                    await self.call.done_writing()
                    return
                if isinstance(notice := self._to_send[0], bytes):
                    self._to_send.popleft()
                    await self.call.write(notice)
                else:
                    await self._write_batches()

    async def _write_batches(self) -> None:
        if messages := self._take_batches():
            await self.call.write(packed.gather(messages))

    def _take_batches(self) -> list[bytes]:
        """The next, and those after it that may share its message."""
        queue, room = self._to_send, self._gather_bytes
        messages: list[bytes] = []
        while queue and isinstance(batch := queue[0], _Queued):
            if messages and batch.nbytes + MESSAGE_ENVELOPE_BYTES > room:
                break
            queue.popleft()
            message = self._encode_batch(batch)
            if self._answers.start(batch.answer, len(message), batch.records):
                messages.append(message)
                room -= len(message)
        return messages

    async def _write_start(self, message: bytes) -> None:
        with contextlib.suppress(*_CALL_ENDED):
            await self.call.write(message)

    @abstractmethod
    async def _open(self, start: Start, messages: AsyncIterator[bytes]) -> None:
        """Return once batches may be sent."""

    @abstractmethod
    def _encode_batch(self, batch: _Queued) -> bytes: ...

    @abstractmethod
    def _encode_stop(self, stop: Stop) -> bytes: ...

    @abstractmethod
    async def _receive(self, data: bytes) -> None: ...


class AnkkaConversation(GrpcConversation):
    protocol = ANKKA
    _method = ANKKA_RUN

    async def _open(self, start: Start, messages: AsyncIterator[bytes]) -> None:
        await self._write_start(ankka.encode_start(start))

    def _encode_batch(self, batch: _Queued) -> bytes:
        answer, partition, records, _ = batch
        if nulls := records.null_values():
            self._listener.nulls_flattened(partition.inlet, nulls)
        return ankka.encode_batch(answer.wire_id, partition.inlet, partition.number, records)

    def _encode_stop(self, stop: Stop) -> bytes:
        return ankka.encode_stop(stop)

    async def _receive(self, data: bytes) -> None:
        answers = self._answers
        message = ankka.decode_from_process(data)
        answer = answers.find(message.batch_id)
        if isinstance(message, ankka_pb2.Emit):
            answers.check_outlet(answer, message.outlet)
            answers.check_message_size(answer, len(data))
            answers.add_record(answer, message.outlet, message.record)
            await answers.make_room(answer)
            answers.keep_waiting(answer)
        elif isinstance(message, ankka_pb2.Ack):
            answers.acknowledge(answer)
        else:
            answers.fail(answer, message.error.message)


class PackedConversation(GrpcConversation):
    protocol = PACKED
    _method = PACKED_RUN

    async def _open(self, start: Start, messages: AsyncIterator[bytes]) -> None:
        timeout = self._settings.discovery_timeout
        try:
            async with asyncio.timeout(timeout):
                await self._write_start(packed.encode_start(start, self.offer))
                first = await anext(messages)
        except TimeoutError:
            raise ConversationLost(
                f"the streamlet did not answer Start with Ready in {format_duration(timeout)} "
                "(FLOW_DISCOVERY_TIMEOUT)"
            ) from None
        except StopAsyncIteration:
            raise ConversationLost("the streamlet closed the stream before it was ready") from None
        if not isinstance(ready := packed.decode_from_process(first), packed.Ready):
            raise Violation("its first message was not Ready")
        if self._settings.store and packed.STATE not in ready.features:
            problem = "it declares a state, a timer or a table, and its Ready lacks the feature"
            raise StreamletRefused([f"{problem} {packed.STATE!r}"])
        if packed.BATCHES in ready.features:
            most = self._settings.message_max_bytes - packed.GATHER_FRAMING
            self._gather_bytes = min(_GATHER_BYTES, most)
        self._wants_drains = packed.DRAIN in ready.features
        self.is_by_record = packed.PARTIAL_ACK in ready.features

    def _encode_batch(self, batch: _Queued) -> bytes:
        answer, partition, records, entries = batch
        # Here an emit can refer to its source, so the input is needed until the batch ends.
        answer.records = records
        inlet, number = _on_the_wire(partition)
        return packed.encode_batch(answer.wire_id, inlet, number, records, entries, answer.timer)

    def _encode_stop(self, stop: Stop) -> bytes:
        return packed.encode_stop(stop)

    async def _receive(self, data: bytes) -> None:
        answers = self._answers
        decoded = packed.decode_from_process(data)
        if isinstance(decoded, packed.Ready):
            raise Violation("it sent Ready twice")
        for message in decoded if isinstance(decoded, list) else (decoded,):
            answer = answers.find(message.batch_id)
            if isinstance(message, packed.Fail):
                answers.fail(answer, *message[1:])
                continue
            answers.check_message_size(answer, len(data))
            for emits in message.emits:
                answers.check_outlet(answer, emits.outlet)
                answers.add_packed(answer, emits)
            for changes in message.changes:
                answers.add_changes(answer, changes)
            await answers.make_room(answer)
            if message.ack or message.ack_first:
                # If both are set, the one that claims less is believed.
                answers.acknowledge(answer, message.ack_first)
            else:
                answers.keep_waiting(answer)
