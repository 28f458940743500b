"""An event loop whose clock jumps to the next timer, and whose every choice can be repeated."""

import asyncio
import heapq
import itertools

_MAX_TURNS_AT_ONE_INSTANT = 20_000
_THREAD_TIME = 0.02


class Stuck(Exception):
    """Nothing can happen any more, or things keep happening while no time passes."""


class _NumberedTask(asyncio.Task):
    """A task group cancels in the order of a set, which would otherwise depend on addresses."""

    def __init__(self, number, coroutine, **arguments):
        self._number = number
        super().__init__(coroutine, **arguments)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no I/O. Having timers and turns of its own makes a run much quicker."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._turns = 0
        self._timers = []
        self._numbers = numbers = itertools.count()
        self.set_task_factory(
            lambda loop, coroutine, **rest: _NumberedTask(
                next(numbers), coroutine, loop=loop, **rest
            )
        )

    def time(self):
        return self._now

    def call_soon(self, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        heapq.heappush(self._timers, (when, next(self._numbers), handle))
        return handle

    def run_in_executor(self, executor, function, *arguments):
        """No thread, but other things still happen meanwhile."""
        done = self.create_future()
        self.call_later(_THREAD_TIME, lambda: done.done() or done.set_result(function(*arguments)))
        return done

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while not self._stopping:
            while not ready:
                if not timers:
                    raise Stuck("every task waits, and no timer is set")
                when, _, handle = heapq.heappop(timers)
                if not handle._cancelled:
                    ready.append(handle)
                    if when > self._now:
                        self._now, self._turns = when, 0
            self._turns += 1
            if self._turns > _MAX_TURNS_AT_ONE_INSTANT:
                self._turns = 0
                raise Stuck(f"the loop spins at {self._now:.3f}")
            handle = ready.popleft()
            if not handle._cancelled:
                handle._run()


def run(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
