"""One call of `process`, and what every way of running a batch has in common."""

from typing import NamedTuple, Protocol

from sidecar.protocol.packed import Emits
from sidecar.sdk._answer import Answer, Limits
from sidecar.sdk._batch import Batch
from sidecar.sdk._gathering import gather, gather_async
from sidecar.sdk._raised import Raised
from sidecar.sdk._runner import Runner


class Outcome(NamedTuple):
    # How many of the first records are acknowledged, and their emits.
    done: int
    emits: list[Emits]
    # In the order of their records. If nothing is done, the first is why the batch fails.
    failures: list[Raised]


class Run(Protocol):
    """Call one of the first two, neither of which raises, and then `outcome`."""

    def run(self) -> None: ...

    async def run_async(self) -> None:
        """A cancellation is a failure too: only the caller knows whether it asked for one."""

    def outcome(self) -> Outcome: ...


class BatchRun:
    def __init__(self, runner: Runner, batch: Batch, limits: Limits) -> None:
        self._runner = runner
        self._batch = batch
        self._answer = Answer(batch, runner.outlets, limits, runner.method)
        self._failure: Raised | None = None

    def run(self) -> None:
        try:
            gather(self._runner.handler(self._batch), self._answer, self._runner)
        except BaseException as error:
            self._failure = Raised(error, self._batch._offset_of(error))

    async def run_async(self) -> None:
        try:
            await gather_async(self._runner.handler(self._batch), self._answer, self._runner)
        except BaseException as error:
            self._failure = Raised(error, self._batch._offset_of(error))

    def outcome(self) -> Outcome:
        if self._failure:
            return Outcome(0, [], [self._failure])
        return Outcome(self._batch.columns.count, self._answer.finish(), [])
