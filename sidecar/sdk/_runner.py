"""A streamlet's hooks, and how its code is to be called. The server and the harness share this."""

import inspect
from collections.abc import Awaitable
from typing import Any

from sidecar.sdk import _unused_emits
from sidecar.sdk._method import Method
from sidecar.sdk._parameters import ConfigNotYetKnown, IntegerParameter
from sidecar.sdk._state import Timer
from sidecar.sdk._streamlet import Streamlet, describe, handler_name, members
from sidecar.sdk._threads import wait_for


def timer_problem(streamlet: Streamlet | type[Streamlet]) -> str | None:
    """It is worth finding early, since the first timer may be days away."""
    cls = streamlet if isinstance(streamlet, type) else type(streamlet)
    if timers := list(members(cls, Timer)):
        on_timer: Any = getattr(streamlet, "on_timer", None)
        try:
            inspect.signature(on_timer).bind(*[None] * (3 if streamlet is cls else 2))
        except TypeError:
            declares = f"{cls.__name__} declares the timer {timers[0].name!r}"
            return f"{declares}, so it must define on_timer(self, timer, record)"
    return None


class Runner:
    """The hooks block, so the event loop must not call them."""

    def __init__(self, streamlet: Streamlet) -> None:
        if not isinstance(streamlet, Streamlet):
            is_class = isinstance(streamlet, type)
            cure = f"; write {streamlet.__name__}()" if is_class else ""
            raise TypeError(f"expected an instance of a Streamlet subclass{cure}")
        if (method := handler_name(type(streamlet))) is None:
            raise TypeError(f"{type(streamlet).__name__} does not define process_record or process")
        self.streamlet = streamlet
        self.descriptor = describe(streamlet)
        outlets = [port.name for port in self.descriptor.outlets]
        # By the name of the timer that a batch is for, which is "" for an inlet's.
        self.methods = {"": Method(streamlet, method, outlets)}
        self.is_by_record = self.methods[""].is_by_record
        if problem := timer_problem(streamlet):
            raise TypeError(problem)
        for timer in members(type(streamlet), Timer):
            self.methods[timer.name] = Method(streamlet, "on_timer", outlets, timer)
        if not isinstance(self._declared_concurrency, IntegerParameter):
            self._checked_count("concurrency", self._declared_concurrency)
        _unused_emits.start_watching()

    @property
    def most_concurrency(self) -> int:
        return max(method.concurrency for method in self.methods.values())

    @property
    def declared_processes(self) -> int:
        return self._checked_count("processes", self._declared("processes"))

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
        declared, name = self._declared_concurrency, "concurrency"
        if isinstance(declared, IntegerParameter):
            name = f"concurrency, the parameter {declared.key!r},"
            declared = declared._read(values.get(declared.key, declared.default_value))
        concurrency = self._checked_count(name, declared)
        for method in self.methods.values():
            # Code that never waits gains nothing from overlapping.
            method.concurrency = 1 if method.is_quick and not method.is_async else concurrency

    def stop(self) -> None:
        _finish(self.streamlet.on_stop())

    @property
    def _declared_concurrency(self) -> object:
        return self._declared("concurrency")

    def _declared(self, name: str) -> object:
        """A class that defines `process` may have its own use for the name."""
        return getattr(self.streamlet, name, 1) if self.is_by_record else 1

    def _checked_count(self, name: str, count: object) -> int:
        if type(count) is not int or count < 1:
            owner = type(self.streamlet).__name__
            raise ValueError(f"{owner}: {name} must be a whole number of at least 1, not {count!r}")
        return count


def _finish(result: object) -> None:
    async def wait(awaitable: Awaitable[object]) -> None:
        await awaitable

    if isinstance(result, Awaitable):
        wait_for(wait(result))
