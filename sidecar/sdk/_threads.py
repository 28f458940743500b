"""Where a streamlet's code runs: one event loop for the process, and worker threads."""

import asyncio
import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_LOOP_THREAD = "streamlet-loop"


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

    Unlike `ThreadPoolExecutor`, it lets the process exit while a batch hangs, and it gives each
    job to the thread that worked last, whose memory is still in the processor's cache.
    """

    def __init__(self, limit: int) -> None:
        self._free_slots = asyncio.Semaphore(limit)
        self._idle: list[queue.SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    async def run(self, function: Callable[[], T]) -> T:
        """If this is cancelled, a `function` that has begun runs on, and keeps its thread."""
        await self._free_slots.acquire()
        inbox = self._idle.pop() if self._idle else self._start_thread()
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def finished(settle: Callable[[Any], None], outcome: object) -> None:
            self._idle.append(inbox)
            self._free_slots.release()
            if not future.cancelled():
                settle(outcome)
            if self._closed:
                self.close()

        def job() -> None:
            try:
                loop.call_soon_threadsafe(finished, future.set_result, function())
            except BaseException as error:
                loop.call_soon_threadsafe(finished, future.set_exception, error)

        inbox.put(job)
        return await future

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _start_thread(self) -> queue.SimpleQueue[Callable[[], None] | None]:
        inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

        def work() -> None:
            while job := inbox.get():
                job()
                del job  # It holds a whole batch.

        threading.Thread(target=work, name="streamlet-worker", daemon=True).start()
        return inbox
