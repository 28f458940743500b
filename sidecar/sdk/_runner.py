"""Calling a streamlet's code. The server and the test harness both do it through here."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Generator, Iterable
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from sidecar.protocol.packed import Emits
from sidecar.sdk._answer import Answer, BadEmit
from sidecar.sdk._batch import Batch
from sidecar.sdk._parameters import ConfigNotYetKnown
from sidecar.sdk._position import related_errors
from sidecar.sdk._streamlet import Streamlet, describe, is_quick
from sidecar.sdk._threads import wait_for

_MESSAGE_MAX_LENGTH = 2_000
_TRACE_MAX_LENGTH = 16_000
_QUICK_BUT_ASYNC = (
    "process returned something to await; write `async def process`, or remove @quick"
)


@dataclass(frozen=True)
class Raised:
    error: BaseException
    # Of the record being processed, when that is known.
    offset: int | None = None

    @property
    def message(self) -> str:
        try:
            text = str(self.error)
        except Exception:
            text = ""
        name = type(self.error).__name__
        return _shortened(f"{name}: {text}" if text else name, _MESSAGE_MAX_LENGTH)

    @property
    def trace(self) -> str:
        return _shortened("".join(traceback.format_exception(self.error)), _TRACE_MAX_LENGTH)

    def release(self) -> None:
        """Drop the tracebacks. Their frames hold the batch, usually in a reference cycle, so a
        stall would pile up one copy for each attempt until the garbage collector next ran.
        """
        for error in related_errors(self.error):
            # Not by assignment, which a frozen dataclass refuses.
            BaseException.with_traceback(error, None)


def _shortened(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    # An exception's text can hold lone surrogates, which neither protobuf nor a log file can.
    return text.encode(errors="backslashreplace").decode()


Outcome = list[Emits] | Raised


class Runner:
    """The event loop may call `process_async`, and `process` if it `is_quick`. The rest block."""

    def __init__(self, streamlet: Streamlet) -> None:
        if not isinstance(streamlet, Streamlet):
            is_class = isinstance(streamlet, type)
            cure = f"; write {streamlet.__name__}()" if is_class else ""
            raise TypeError(f"expected an instance of a Streamlet subclass{cure}")
        self.streamlet = streamlet
        self.descriptor = describe(streamlet)
        self._outlets = [port.name for port in self.descriptor.outlets]
        self.emits_max_bytes = sys.maxsize
        process = streamlet.process
        self.is_async = inspect.iscoroutinefunction(process) or inspect.isasyncgenfunction(process)
        self.is_quick = is_quick(process)

    def start(self) -> None:
        streamlet, placeholder = self.streamlet, ConfigNotYetKnown()
        defaults, streamlet.config = streamlet.config, placeholder
        try:
            _finish(streamlet.on_start())
        finally:
            if streamlet.config is placeholder:
                streamlet.config = defaults

    def configure(self, values: dict[str, object]) -> None:
        _finish(self.streamlet.configure(values))  # type: ignore[func-returns-value]

    def stop(self) -> None:
        _finish(self.streamlet.on_stop())

    def process(self, batch: Batch) -> Outcome:
        try:
            answer = Answer(batch, self._outlets, self.emits_max_bytes)
            result = self.streamlet.process(batch)
            # The first test only spares the commonest case the second, which is slow.
            if type(result) is not GeneratorType and isinstance(result, Awaitable | AsyncIterable):
                if self.is_quick:
                    raise TypeError(_QUICK_BUT_ASYNC)
                return wait_for(self._await(batch, answer, result))
            _gather(answer, result)
            return answer.finish()
        except BaseException as error:
            return Raised(error, batch._offset_of(error))

    async def process_async(self, batch: Batch) -> Outcome:
        """A cancellation is a `Raised` too: only the caller knows whether it asked for one."""
        try:
            result = self.streamlet.process(batch)
        except BaseException as error:
            return Raised(error)
        return await self._await(batch, Answer(batch, self._outlets, self.emits_max_bytes), result)

    async def _await(self, batch: Batch, answer: Answer, result: Any) -> Outcome:
        try:
            if isinstance(result, Awaitable):
                result = await result
            if isinstance(result, AsyncIterable):
                await _gather_async(answer, result)
            else:
                _gather(answer, result)
            return answer.finish()
        except BaseException as error:
            return Raised(error, batch._offset_of(error))


def _finish(result: object) -> None:
    async def wait(awaitable: Awaitable[object]) -> None:
        await awaitable

    if isinstance(result, Awaitable):
        wait_for(wait(result))


def _gather(answer: Answer, emits: object) -> None:
    if emits is None:
        return
    if not isinstance(emits, Iterable):
        kind = type(emits).__name__
        raise BadEmit(f"process returned one {kind}; yield emits, or return a list of them or None")
    try:
        answer.add_all(emits)
    except Exception as error:
        # If the generator is still suspended, what it yielded was refused. Raising that at its
        # `yield` runs its clean-up, and puts the line and the record in the traceback. The batch
        # fails whatever the generator makes of it.
        if isinstance(emits, Generator) and getattr(emits, "gi_frame", None):
            with contextlib.suppress(Exception):
                emits.throw(error)
        raise


async def _gather_async(answer: Answer, emits: AsyncIterable[object]) -> None:
    try:
        async for emit in emits:
            answer.add(emit)
    except Exception as error:
        if isinstance(emits, AsyncGenerator) and getattr(emits, "ag_frame", None):
            with contextlib.suppress(Exception):
                await emits.athrow(error)
        raise
