"""Where a streamlet's code runs: one event loop for the process, and worker threads."""

import asyncio
import contextlib
import functools
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

import uvloop

log = logging.getLogger("sidecar.sdk")

T = TypeVar("T")
Job = Callable[[], Callable[[], None]]

_LOOP_THREAD = "streamlet-loop"
_QUICK_SECONDS = 0.001
# A batch that hangs holds up those that came with it for two of these at most.
_WATCHDOG_SECONDS = 0.005


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """Shared by every server and harness, since grpc.aio wants one loop in a process."""
    loop = uvloop.new_event_loop()

    def run() -> None:
        while True:
            # asyncio lets these two out of a task and through the loop. The task has the
            # exception too, and whoever awaits it fails their batch.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run, name=_LOOP_THREAD, daemon=True).start()
    return loop


def loop_thread() -> threading.Thread:
    event_loop()
    return next(each for each in threading.enumerate() if each.name == _LOOP_THREAD)


def require_other_thread() -> None:
    if threading.current_thread().name == _LOOP_THREAD:
        raise RuntimeError("this would block the streamlet's event loop; use asyncio.to_thread")


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on the loop, from another thread."""
    require_other_thread()
    future = asyncio.run_coroutine_threadsafe(coroutine, event_loop())
    try:
        return future.result()
    finally:
        # It is still running if a signal interrupted the wait.
        future.cancel()


class Workers:
    """Up to `limit` threads, started as they are needed. Use it from the loop only.

    Each job gets a thread of its own, unless several come together and jobs have lately been quick.
    Then one thread runs them in turn, since waking another costs more than a quick job does. As
    soon as one turns out to be slow, the rest get their own threads after all.

    Unlike `ThreadPoolExecutor`, it lets the process exit while a batch hangs, and it wakes the
    thread that worked last, whose memory is still in the processor's cache.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._idle: list[queue.SimpleQueue[bool]] = []
        self._busy = self._unfinished = 0
        self._closed = False
        # The threads use these four too.
        self._waiting: deque[Job] = deque()
        self._finished: deque[Callable[[], None]] = deque()
        self._are_quick = True
        # Set while one thread runs jobs in turn.
        self._watchdog: asyncio.TimerHandle | None = None

    def run(self, jobs: Sequence[Job]) -> None:
        """A job runs on a thread, and what it returns is called on the loop. Neither may raise."""
        self._waiting += jobs
        self._unfinished += len(jobs)
        if self._watchdog is not None:
            return
        if self._are_quick and len(jobs) > 1:
            self._watchdog = event_loop().call_later(_WATCHDOG_SECONDS, self._check)
            self._wake(self._busy + 1)
        else:
            self._spread()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(False)

    def _check(self) -> None:
        if self._finished and self._waiting and self._are_quick:
            self._watchdog = event_loop().call_later(_WATCHDOG_SECONDS, self._check)
            self._collect()
        else:
            self._spread()

    def _spread(self) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()
            self._watchdog = None
        self._collect()
        if self._waiting:
            self._wake(self._unfinished)

    def _collect(self) -> None:
        while self._finished:
            self._unfinished -= 1
            self._finished.popleft()()

    def _wake(self, wanted: int) -> None:
        while self._busy < min(wanted, self.limit):
            try:
                inbox = self._idle.pop() if self._idle else self._start_thread()
            except RuntimeError as error:
                # A container can have a limit of its own.
                if not self._busy:
                    raise
                self.limit = self._busy
                log.warning("%s, so at most %d calls will run at once", error, self.limit)
                return
            self._busy += 1
            inbox.put(True)

    def _rest(self, inbox: queue.SimpleQueue[bool]) -> None:
        self._busy -= 1
        self._idle.append(inbox)
        self._spread()
        if self._closed:
            self.close()

    def _start_thread(self) -> queue.SimpleQueue[bool]:
        inbox: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def work() -> None:
            while inbox.get():
                while self._run_next():
                    pass
                event_loop().call_soon_threadsafe(self._rest, inbox)

        threading.Thread(target=work, name="streamlet-worker", daemon=True).start()
        return inbox

    def _run_next(self) -> bool:
        """Whether to look for another. No variable outlives the job, which holds a whole batch."""
        try:
            job = self._waiting.popleft()
        except IndexError:
            return False
        began = time.monotonic()
        self._finished.append(job())
        self._are_quick = time.monotonic() - began < _QUICK_SECONDS
        if not self._waiting:
            return False
        if self._watchdog is None or not self._are_quick:
            # The next may hang, and nothing else would then collect this one.
            event_loop().call_soon_threadsafe(self._spread)
        return True
