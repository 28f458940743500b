"""Where a served streamlet's code runs: in this process, or in a `Pool` of others."""

import asyncio
import json
import logging
from typing import Protocol

from sidecar.protocol import packed
from sidecar.sdk._answer import Limits
from sidecar.sdk._dialects import Dialect
from sidecar.sdk._failure_log import FailureLog
from sidecar.sdk._loop_watchdog import LoopWatchdog
from sidecar.sdk._processing import Answered, Place, Processing
from sidecar.sdk._raised import Raised
from sidecar.sdk._runner import Runner
from sidecar.sdk._threads import Workers, event_loop
from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")


class Refused(Exception):
    """The streamlet does not accept its parameters. It has been logged."""


class Batches(Protocol):
    """One conversation's. Until `close`, each that is started is answered once."""

    def start(self, messages: list[packed.Batch]) -> None: ...

    def drain(self, place: Place, seconds: float) -> None:
        """The partition is leaving, and its batch should end within this time."""

    def drain_all(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class Host(Protocol):
    """`start` and `stop` run the hooks, and block. The second follows even if the first raised."""

    @property
    def features(self) -> list[str]:
        """For `Ready`."""

    def start(self) -> None: ...

    async def open(
        self, config_json: str, dialect: Dialect, limits: Limits, answered: Answered
    ) -> Batches:
        """Configure the streamlet for a conversation, or raise `Refused`."""

    def stop(self) -> None: ...


def features_of(runner: Runner) -> list[str]:
    has = {
        packed.BATCHES: True,
        packed.PARTIAL_ACK: runner.is_by_record,
        packed.DRAIN: any(method.is_by_record for method in runner.methods.values()),
        packed.STATE: runner.descriptor.needs_store,
    }
    return [feature for feature in has if has[feature]]


class ThisProcess:
    def __init__(self, runner: Runner, workers: int) -> None:
        self.features = features_of(runner)
        self._runner = runner
        self._most_batches = workers
        self._workers = Workers(workers)
        self._failures = FailureLog()
        self._watchdog: LoopWatchdog | None = None

    def start(self) -> None:
        self._runner.start()
        self._watchdog = LoopWatchdog()

    async def open(
        self, config_json: str, dialect: Dialect, limits: Limits, answered: Answered
    ) -> Processing:
        # Not on a worker: batches of an earlier conversation may be holding them all.
        if failure := await asyncio.to_thread(self._configure, config_json):
            reason = f"the parameters were refused: {failure.message}"
            log.error("%s", printable(reason), exc_info=failure.error)
            raise Refused(reason)
        self._workers.limit = self._most_batches * self._runner.most_concurrency
        return Processing(self._runner, self._workers, self._failures, dialect, limits, answered)

    def stop(self) -> None:
        event_loop().call_soon_threadsafe(self._workers.close)
        if self._watchdog is not None:
            self._watchdog.stop()
            self._runner.stop()

    def _configure(self, config_json: str) -> Raised | None:
        try:
            values = json.loads(config_json or "{}")
            if not isinstance(values, dict):
                raise ValueError("config_json is not a JSON object")
            self._runner.configure(values)
        except BaseException as error:
            return Raised(error)
        return None
