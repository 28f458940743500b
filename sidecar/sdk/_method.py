"""A streamlet's `process`, `process_record` or `on_timer`, and how it is to be called."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from sidecar.sdk._state import Timer
from sidecar.sdk._streamlet import Streamlet, is_quick


class Method:
    def __init__(
        self, streamlet: Streamlet, name: str, outlets: list[str], timer: Timer | None = None
    ) -> None:
        self._streamlet, self._timer = streamlet, timer
        self.name = name
        self.outlets = outlets
        self.is_by_record = name != "process"
        bound = getattr(streamlet, name)
        self.is_async = inspect.iscoroutinefunction(bound) or inspect.isasyncgenfunction(bound)
        self.is_quick = is_quick(bound)
        # The most records of one partition that run at once. It is known after `configure`.
        self.concurrency = 1

    @property
    def handler(self) -> Callable[[Any], Any]:
        """It takes a batch, or a record."""
        bound: Callable[..., Any] = getattr(self._streamlet, self.name)
        return bound if self._timer is None else partial(bound, self._timer)
