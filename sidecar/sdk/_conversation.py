"""One conversation with a sidecar: a task that reads and starts batches, and one writer."""

import asyncio
import contextlib
import json
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import grpc

from sidecar.protocol import EMITS_MAX_BYTES_KEY, MalformedMessage, packed
from sidecar.protocol.generated.ankka_pb2 import Start, Stop
from sidecar.records import MalformedColumns
from sidecar.sdk._answer import BadEmit
from sidecar.sdk._batch import Batch
from sidecar.sdk._dialects import Dialect, Incoming
from sidecar.sdk._failure_log import FailureLog
from sidecar.sdk._runner import Outcome, Raised, Runner
from sidecar.sdk._threads import Workers
from sidecar.text.terminal import printable
from sidecar.text.units import format_size

log = logging.getLogger("sidecar.sdk")

_DEFAULT_MAX_MESSAGE_BYTES = 4 * 1024 * 1024
_NOT_BATCHES = (Start, Stop)


class Conversation:
    def __init__(
        self,
        call: "grpc.aio.ServicerContext[bytes, bytes]",
        dialect: Dialect,
        runner: Runner,
        workers: Workers,
        failures: FailureLog,
    ) -> None:
        self._call = call
        self._dialect = dialect
        self._runner = runner
        self._workers = workers
        self._failures = failures
        self._max_bytes = _DEFAULT_MAX_MESSAGE_BYTES
        # None ends the call.
        self._outbox: deque[bytes | None] = deque()
        self._has_mail = asyncio.Event()
        # A sidecar that has sent several batches in a message reads several answers in one.
        self._may_gather = False
        self._running = 0
        # Those of the running batches that wait for a thread.
        self._not_begun: deque[packed.Batch] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False
        self._over = False
        self._violation: str | None = None
        self._linger = 0.0
        self._written_at = 0.0
        # The next batch of this inlet and partition shows that every answer has been read.
        self._last_answered: tuple[str, int] | None = None
        self._may_close = asyncio.Event()

    def stop(self, linger: float) -> None:
        """Drain, and give the sidecar up to `linger` seconds to read the last answer."""
        if not self._draining:
            self._linger = linger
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
        await self._accept_start()
        async with asyncio.TaskGroup() as tasks:
            reader = tasks.create_task(self._read(tasks))
            try:
                await self._write_all()
                await self._wait_until_read()
            except grpc.aio.BaseError:
                log.info("the sidecar has gone")
            finally:
                self._over = True
                self._not_begun.clear()
                for task in (reader, *self._tasks):
                    task.cancel()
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

    async def _accept_start(self) -> None:
        try:
            start = await self._receive()
        except MalformedMessage as error:
            await self._refuse(f"the sidecar sent {error}")
        if not isinstance(start, Start):
            await self._refuse("the conversation did not begin with Start")
        # Not on a worker: batches of an earlier conversation may be holding them all.
        if failure := await asyncio.to_thread(self._configure, start.config_json):
            await self._refuse(f"the parameters were refused: {failure.message}", failure.error)
        self._max_bytes = start.max_message_bytes or _DEFAULT_MAX_MESSAGE_BYTES
        for key, value in self._call.invocation_metadata() or ():
            if key == EMITS_MAX_BYTES_KEY and value.isdigit():
                # Only a backstop. Short of it the sidecar judges, since it knows the exact size.
                self._runner.emits_max_bytes = 2 * int(value)
        self._send(*self._dialect.ready())
        log.info("a sidecar of pipeline %r connected over %s", start.pipeline, self._dialect.name)

    def _configure(self, config_json: str) -> Raised | None:
        try:
            values = json.loads(config_json or "{}")
            if not isinstance(values, dict):
                raise ValueError("config_json is not a JSON object")
            self._runner.configure(values)
        except BaseException as error:
            return Raised(error)
        return None

    async def _refuse(self, reason: str, error: BaseException | None = None) -> NoReturn:
        log.error("%s", printable(reason), exc_info=error)
        await self._call.abort(grpc.StatusCode.INVALID_ARGUMENT, reason)

    async def _receive(self) -> Incoming:
        data = await self._call.read()
        # The end of the sidecar's half of the stream means what `Stop` means.
        return self._dialect.decode(data) if isinstance(data, bytes) else Stop()

    async def _read(self, tasks: asyncio.TaskGroup) -> None:
        try:
            while not isinstance(message := await self._receive(), _NOT_BATCHES):
                if isinstance(message, list):
                    self._may_gather = True
                    self._start(message, tasks)
                else:
                    self._start([message], tasks)
                del message  # Or it would be held until the next one comes.
            if isinstance(message, Start):
                raise MalformedMessage("a second Start")
            self._stop_lingering()
            self._drain()
        except (MalformedMessage, MalformedColumns) as error:
            self._violation = f"the sidecar broke the protocol: {error}"
            self.end()

    def _start(self, messages: list[packed.Batch], tasks: asyncio.TaskGroup) -> None:
        for message in messages:
            if (message.inlet, message.partition) == self._last_answered:
                self._may_close.set()
            message.records.validate()
        if self._draining:
            return
        self._running += len(messages)
        if self._runner.is_async:
            self._tasks.update([tasks.create_task(self._process_async(x)) for x in messages])
        elif self._runner.is_quick:
            for message in messages:
                self._process(message)()
        else:
            self._not_begun += messages
            self._workers.run([self._process_next] * len(messages))

    def _process_next(self) -> Callable[[], None]:
        """A `Job`, with nothing to do if the call ended while it waited for a thread."""
        try:
            message = self._not_begun.popleft()
        except IndexError:
            return lambda: None
        return self._process(message)

    def _process(self, message: packed.Batch) -> Callable[[], None]:
        try:
            batch = Batch.from_columns(message.inlet, message.partition, message.records)
            reply = self._encode(message, self._runner.process(batch))
        except BaseException as error:
            reply = Raised(error)
        return partial(self._answer, message, reply)

    async def _process_async(self, message: packed.Batch) -> None:
        batch = Batch.from_columns(message.inlet, message.partition, message.records)
        try:
            reply = self._encode(message, await self._runner.process_async(batch))
        except GeneratorExit as error:
            # When a task that `process` awaits raises this, it skips all inner coroutines.
            reply = Raised(error)
        if self._over:
            raise asyncio.CancelledError
        self._tasks.discard(asyncio.current_task())
        self._answer(message, reply)

    def _answer(self, message: packed.Batch, reply: list[bytes] | Raised) -> None:
        if self._over:
            return
        try:
            if isinstance(reply, Raised):
                self._failures.failed(message, reply)
                self._send(self._dialect.fail(message.batch_id, reply))
                reply.release()
            else:
                self._failures.acknowledged(message)
                self._send(*reply)
        except Exception as error:
            # The streamlet's log filters run here, and so do the methods of its exceptions.
            details = {"message": "a batch could not be answered", "exception": error}
            asyncio.get_running_loop().call_exception_handler(details)
            self.end()
        self._running -= 1
        self._last_answered = message.inlet, message.partition
        self._may_close.clear()
        if self._draining:
            self._drain()

    def _encode(self, message: packed.Batch, outcome: Outcome) -> list[bytes] | Raised:
        if isinstance(outcome, Raised):
            return outcome
        try:
            messages = self._dialect.acknowledge(message, outcome, self._max_bytes)
            # Sent as it is, an oversized message would end the conversation for every partition.
            if (largest := max(map(len, messages))) > self._max_bytes:
                raise BadEmit(
                    f"an emit of {format_size(largest)} is over the sidecar's limit of "
                    f"{format_size(self._max_bytes)} for one message (FLOW_MESSAGE_MAX_BYTES)"
                )
        except Exception as error:
            return Raised(error)
        return messages
