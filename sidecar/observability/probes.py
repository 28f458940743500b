"""Readiness and liveness as files, for probes that run a shell, and as lines in the log.

A thread writes the files, since a volume can block. Probes over HTTP work without them.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import structlog

from sidecar.observability.journal import Throttle

logger = structlog.get_logger()

# How long /readyz and an exit wait for the files.
_WRITE_TIMEOUT = 0.5
_BLOCKED_AFTER = 3.0


class Probes:
    def __init__(self, folder: Path, not_ready: Callable[[], list[str]]) -> None:
        self._folder = folder
        self._not_ready = not_ready
        self._is_ready = False
        self._is_alive = True
        self._reasons = Throttle()
        self._has_complained = False
        self._thread = ThreadPoolExecutor(1, "probe-files")
        self._write: Future[None] | None = None
        self._write_queued_at = 0.0

    async def run(self) -> None:
        try:
            while True:
                self.not_ready()
                # Even with no change, since a cleaner of temporary files may have taken them.
                self._queue_write()
                await asyncio.sleep(1)
        finally:
            self._is_alive = False
            self._queue_write()
            await self.written()

    def not_ready(self) -> list[str]:
        """The reasons. Asking also brings the file up to date: see `written`."""
        reasons = self._not_ready()
        if self._is_ready != (not reasons):
            self._is_ready = not reasons
            self._queue_write()
            if self._is_ready:
                logger.info("ready")
                self._reasons.reset()
        for reason in filter(self._reasons.allows, reasons):
            logger.info("not ready", reason=reason)
        return reasons

    def _queue_write(self) -> None:
        # A write that has not begun will see the newest state, so one in the queue is enough.
        if self._write is None or self._write.running() or self._write.done():
            self._write = self._thread.submit(self._write_files)
            self._write_queued_at = time.monotonic()
        elif time.monotonic() - self._write_queued_at > _BLOCKED_AFTER:
            self._complain(f"{self._folder} does not respond")

    async def written(self) -> None:
        """Waits until the files agree with the last answer, unless the volume is slow."""
        timeout = self._write_queued_at + _WRITE_TIMEOUT - time.monotonic()
        if self._write and not self._write.done() and timeout > 0:
            await asyncio.wait([asyncio.wrap_future(self._write)], timeout=timeout)

    def _write_files(self) -> None:
        files = {"ready": self._is_alive and self._is_ready, "alive": self._is_alive}
        for name, exists in files.items():
            try:
                if exists:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    (self._folder / name).touch()
                else:
                    (self._folder / name).unlink(missing_ok=True)
            except OSError as error:
                self._complain(str(error))

    def _complain(self, error: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            logger.warning("cannot write probe files in FLOW_STATE_DIR", error=error)
