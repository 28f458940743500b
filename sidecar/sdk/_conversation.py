"""One conversation with a sidecar: a task that reads and starts batches, and one writer."""

import asyncio
import contextlib
import logging
import math
import sys
import time
from collections import deque
from typing import NoReturn

import grpc

from sidecar.descriptor import Descriptor, Timer
from sidecar.protocol import EMITS_MAX_BYTES_KEY, MalformedMessage, packed
from sidecar.protocol.generated.ankka_pb2 import Start, Stop
from sidecar.records import MalformedColumns
from sidecar.sdk._answer import Limits
from sidecar.sdk._dialects import Dialect
from sidecar.sdk._host import Batches, Host, Refused
from sidecar.sdk._processing import Place
from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")

_DEFAULT_MAX_MESSAGE_BYTES = 4 * 1024 * 1024
_MAX_LINGER = 2.0
_ENDINGS = (Start, Stop)
_NO_STATE = (
    "the streamlet declares a state, a timer or a table, and this sidecar does not offer the "
    'feature "state" of flow.packed.v1. Run it behind a streamlet-sidecar that has the feature, '
    "over that protocol"
)


class Conversation:
    def __init__(
        self,
        call: "grpc.aio.ServicerContext[bytes, bytes]",
        dialect: Dialect,
        descriptor: Descriptor,
        host: Host,
    ) -> None:
        self._call = call
        self._dialect = dialect
        self._descriptor = descriptor
        self._host = host
        self._batches: Batches | None = None
        self._max_bytes = _DEFAULT_MAX_MESSAGE_BYTES
        # None ends the call.
        self._outbox: deque[bytes | None] = deque()
        self._has_mail = asyncio.Event()
        # A sidecar that has sent several batches in a message reads several answers in one.
        self._may_gather = False
        self._running: dict[int, Place] = {}
        self._draining = False
        self._violation: str | None = None
        self._linger = 0.0
        self._written_at = 0.0
        # The next batch of this inlet and partition shows that every answer has been read.
        self._last_answered: Place | None = None
        self._may_close = asyncio.Event()

    def stop(self, grace: float | None) -> None:
        """Drain, and give the sidecar a little of the time to read the last answer."""
        if self._batches is not None:
            self._batches.drain_all(math.inf if grace is None else grace)
        if not self._draining:
            self._linger = min(_MAX_LINGER, (grace or 0) / 10)
            self._drain()

    def _drain(self) -> None:
        """Answer the batches that are running, take no more, and end."""
        self._draining = True
        if not self._running:
            self._send(None)

    def end(self) -> None:
        """End without waiting for batches. The sidecar delivers them again."""
        self._draining = True
        self._stop_lingering()
        self._send(None)

    def _send(self, *messages: bytes | None) -> None:
        self._outbox += messages
        self._has_mail.set()

    async def run(self) -> None:
        batches = self._batches = await self._accept_start()
        async with asyncio.TaskGroup() as tasks:
            reader = tasks.create_task(self._read(batches))
            try:
                await self._write_all()
                await self._wait_until_read()
            except grpc.aio.BaseError:
                log.info("the sidecar has gone")
            finally:
                reader.cancel()
                await batches.close()
        if self._violation:
            await self._refuse(self._violation)

    async def _write_all(self) -> None:
        """grpc.aio breaks the stream if two writes overlap, so they are all made here."""
        outbox = self._outbox
        while True:
            while not outbox:
                self._has_mail.clear()
                await self._has_mail.wait()
            if (first := outbox.popleft()) is None:
                return
            await self._call.write(self._with_the_next(first) if self._may_gather else first)
            self._written_at = time.monotonic()

    def _with_the_next(self, first: bytes) -> bytes:
        outbox, messages = self._outbox, [first]
        room = min(packed.ANSWERS_MAX_BYTES, self._max_bytes - packed.GATHER_FRAMING) - len(first)
        while outbox and (message := outbox[0]) is not None and (room := room - len(message)) >= 0:
            messages.append(message)
            outbox.popleft()
        return packed.gather(messages)

    async def _wait_until_read(self) -> None:
        """If the sidecar writes to a closed stream, its gRPC drops the answers not yet read."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._written_at + self._linger - time.monotonic()):
                await self._may_close.wait()

    def _stop_lingering(self) -> None:
        self._linger = 0.0
        self._may_close.set()

    async def _accept_start(self) -> Batches:
        data = await self._call.read()
        try:
            start = self._dialect.decode(data) if isinstance(data, bytes) else None
        except MalformedMessage as error:
            await self._refuse(f"the sidecar sent {error}")
        if not isinstance(start, Start):
            await self._refuse("the conversation did not begin with Start")
        offer = self._dialect.offer(data)
        if self._descriptor.needs_store and packed.STATE not in offer.features:
            await self._refuse(_NO_STATE)
        limits = self._limits(start, offer)
        self._max_bytes = limits.message_bytes
        try:
            batches = await self._host.open(start.config_json, self._dialect, limits, self._answer)
        except Refused as refusal:
            await self._call.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))
        self._send(*self._dialect.ready(self._host.features))
        log.info("a sidecar of pipeline %r connected over %s", start.pipeline, self._dialect.name)
        if packed.PARTIAL_ACK in self._host.features and limits.batch_seconds is None:
            log.warning(
                "this sidecar takes no partial acknowledgement, so a record that fails also holds "
                "up those before it in its batch. They are not run again"
            )
        return batches

    def _limits(self, start: Start, offer: packed.Offer) -> Limits:
        emits_bytes = sys.maxsize
        for key, value in self._call.invocation_metadata() or ():
            if key == EMITS_MAX_BYTES_KEY and value.isdigit():
                emits_bytes = int(value)
        seconds = offer.batch_seconds or math.inf
        return Limits(
            start.max_message_bytes or _DEFAULT_MAX_MESSAGE_BYTES,
            emits_bytes,
            seconds if packed.PARTIAL_ACK in offer.features else None,
        )

    async def _refuse(self, reason: str) -> NoReturn:
        log.error("%s", printable(reason))
        await self._call.abort(grpc.StatusCode.INVALID_ARGUMENT, reason)

    async def _receive(self) -> packed.ToProcess:
        data = await self._call.read()
        # The end of the sidecar's half of the stream means what `Stop` means.
        return self._dialect.decode(data) if isinstance(data, bytes) else Stop()

    async def _read(self, batches: Batches) -> None:
        try:
            while not isinstance(message := await self._receive(), _ENDINGS):
                if isinstance(message, list):
                    self._may_gather = True
                    self._start(message, batches)
                elif isinstance(message, packed.Batch):
                    self._start([message], batches)
                else:
                    batches.drain((message.inlet, message.partition), message.seconds)
                del message  # Or it would be held until the next one comes.
            if isinstance(message, Start):
                raise MalformedMessage("a second Start")
            self._stop_lingering()
            self._drain()
        except (MalformedMessage, MalformedColumns) as error:
            self._violation = f"the sidecar broke the protocol: {error}"
            self.end()

    def _start(self, messages: list[packed.Batch], batches: Batches) -> None:
        for message in messages:
            if (message.inlet, message.partition) == self._last_answered:
                self._may_close.set()
            message.records.validate()
            if message.timer and Timer(message.timer) not in self._descriptor.timers:
                raise MalformedMessage(f"a batch for the undeclared timer {message.timer!r}")
        if not self._draining:
            self._running.update({x.batch_id: (x.inlet, x.partition) for x in messages})
            batches.start(messages)

    def _answer(self, batch_id: int, messages: list[bytes] | None) -> None:
        if messages is None:
            self.end()
        else:
            self._send(*messages)
        self._last_answered = self._running.pop(batch_id, None)
        self._may_close.clear()
        if self._draining:
            self._drain()
