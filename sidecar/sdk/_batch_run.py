"""One call of `process`, and what every way of running a batch has in common."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sidecar.protocol.packed import Changes, Emits
from sidecar.sdk._answer import Answer, Limits
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_state import BatchState
from sidecar.sdk._gathering import gather, gather_async
from sidecar.sdk._method import Method
from sidecar.sdk._raised import Raised


class Outcome(NamedTuple):
    # How many of the first records are acknowledged, and their emits and changes.
    done: int
    output: Sequence[Emits | Changes]
    # In the order of their records. If nothing is done, the first is why the batch fails.
    failures: list[Raised]


class Run(Protocol):
    """Call one of the first two, neither of which raises, and then `outcome`."""

    def run(self) -> None: ...

    async def run_async(self) -> None:
        """A cancellation is a failure too: only the caller knows whether it asked for one."""

    def outcome(self) -> Outcome: ...


class BatchRun:
    def __init__(
        self, method: Method, batch: Batch, state: BatchState | None, limits: Limits
    ) -> None:
        self._method = method
        self._batch = batch
        self._state = state
        self._answer = Answer(batch, method.outlets, limits, method.name)
        self._failure: Raised | None = None

    def run(self) -> None:
        try:
            gather(self._method.handler(self._batch), self._answer, self._method)
        except BaseException as error:
            self._failure = Raised(error, self._batch._offset_of(error))
        if self._state:
            self._state.close()

    async def run_async(self) -> None:
        try:
            await gather_async(self._method.handler(self._batch), self._answer, self._method)
        except BaseException as error:
            self._failure = Raised(error, self._batch._offset_of(error))
        if self._state:
            self._state.close()

    def outcome(self) -> Outcome:
        if self._failure:
            return Outcome(0, [], [self._failure])
        done = self._batch.columns.count
        changes = self._state.finish(done) if self._state else ()
        return Outcome(done, [*self._answer.finish(), *changes], [])
