"""Readiness and liveness as files, for probes that run a shell, and as lines in the log."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from sidecar.observability.journal import Throttle

logger = structlog.get_logger()


class Probes:
    def __init__(self, folder: Path, not_ready: Callable[[], list[str]]) -> None:
        self._folder = folder
        self._not_ready = not_ready
        self._was_ready: bool | None = None
        self._reasons = Throttle()
        self._has_complained = False

    async def run(self) -> None:
        try:
            while True:
                self._set("alive", True)
                # Each time, since a cleaner of temporary files may have taken it.
                self._set("ready", not self.not_ready())
                await asyncio.sleep(1)
        finally:
            self._set("ready", False)
            self._set("alive", False)

    def not_ready(self) -> list[str]:
        """The reasons. Asking also brings the file up to date, so the two never disagree."""
        reasons = self._not_ready()
        is_ready = not reasons
        if is_ready != self._was_ready:
            self._was_ready = is_ready
            self._set("ready", is_ready)
            if is_ready:
                logger.info("ready")
                self._reasons.reset()
        for reason in filter(self._reasons.allows, reasons):
            logger.info("not ready", reason=reason)
        return reasons

    def _set(self, name: str, exists: bool) -> None:
        try:
            if exists:
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).touch()
            else:
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            # Probes over HTTP work without the files, so this is no reason to stop.
            if not self._has_complained:
                self._has_complained = True
                logger.warning("cannot write probe files in FLOW_STATE_DIR", error=str(error))
