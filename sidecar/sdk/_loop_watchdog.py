"""Names the line that blocks the event loop, which otherwise looks like every partition hanging."""

import inspect
import logging
import math
import sys
import threading
import time
import traceback
from types import CodeType

from sidecar.sdk._threads import event_loop, loop_thread
from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")

_PATIENCE = 1.0
_REPEAT_AFTER = 300.0
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BLOCKED = (
    "the event loop has been blocked for over %g s, which holds up every partition. It is at "
    "%s, line %d, in %s. Await a call that waits, give it to asyncio.to_thread, or make it from a "
    "plain `def` without @quick\n%s"
)


class LoopWatchdog:
    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._reported_at: dict[CodeType, float] = {}
        threading.Thread(target=self._watch, name="streamlet-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(_PATIENCE):
            turned = threading.Event()
            event_loop().call_soon_threadsafe(turned.set)
            while not (turned.wait(_PATIENCE) or self._stopped.is_set()):
                self._report()

    def _report(self) -> None:
        # Innermost first, and only as far as the SDK's own call.
        stack = []
        for frame, line in traceback.walk_stack(sys._current_frames()[loop_thread().ident or 0]):
            if frame.f_globals.get("__package__") != __package__:
                stack.append((frame, line))
            elif stack:
                break
        else:
            return
        # A blocking library has no coroutines, so the last of those is the one that called it.
        frame, line = next((each for each in stack if each[0].f_code.co_flags & _ASYNC), stack[-1])
        code, now = frame.f_code, time.monotonic()
        if now - self._reported_at.get(code, -math.inf) >= _REPEAT_AFTER:
            self._reported_at[code] = now
            text = "".join(traceback.StackSummary.extract(reversed(stack)).format()).rstrip()
            shown = "\n".join(map(printable, text.split("\n")))
            log.error(_BLOCKED, _PATIENCE, printable(code.co_filename), line, code.co_name, shown)
