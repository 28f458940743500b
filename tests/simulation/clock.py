"""An event loop whose clock jumps to the next timer, and whose every choice can be repeated."""

import asyncio
import itertools
import selectors

_MAX_TURNS_AT_ONE_INSTANT = 20_000


class Stuck(Exception):
    """Nothing can happen any more, or things keep happening while no time passes."""


class _Jumper(selectors.SelectSelector):
    now = 0.0
    _turns = 0

    def select(self, timeout=None):
        if timeout is None:
            raise Stuck("every task waits, and no timer is set")
        self._turns = 0 if timeout else self._turns + 1
        if self._turns > _MAX_TURNS_AT_ONE_INSTANT:
            self._turns = 0
            raise Stuck(f"the loop spins at {self.now:.3f}")
        self.now += timeout
        return []


class _NumberedTask(asyncio.Task):
    """A task group cancels in the order of a set, which would otherwise depend on addresses."""

    def __init__(self, number, coroutine, **arguments):
        self._number = number
        super().__init__(coroutine, **arguments)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumper = _Jumper()
        super().__init__(self._jumper)
        numbers = itertools.count()
        self.set_task_factory(
            lambda loop, coroutine, **rest: _NumberedTask(
                next(numbers), coroutine, loop=loop, **rest
            )
        )

    def time(self):
        return self._jumper.now


def run(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
