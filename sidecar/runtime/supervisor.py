"""The life of the runtime: what starts when, and the order of a stop."""

import asyncio
import contextlib
from collections.abc import Callable

from sidecar.config.settings import Settings
from sidecar.delivery.machine import Machine
from sidecar.delivery.policy import BatchLimits, Policy
from sidecar.delivery.snapshot import Snapshot
from sidecar.delivery.types import CHANGELOG, TIMERS, Failure, Reason
from sidecar.runtime.driver import Driver
from sidecar.runtime.events import Observer
from sidecar.runtime.log import Log, LogRefused, Throttle
from sidecar.runtime.stores import Stores, StoreStatus
from sidecar.runtime.streamlet import ConversationLost, Streamlet, StreamletRefused


def policy_from(settings: Settings) -> Policy:
    limits = {x.name: BatchLimits(x.batch_max_records, x.batch_max_bytes) for x in settings.inlets}
    outlets = {outlet.name for outlet in settings.outlets}
    if settings.store and settings.store.changelog:
        limits[TIMERS] = limits[settings.inlets[0].name]
        outlets.add(CHANGELOG)
    return Policy(
        batch_limits=limits,
        outlets=frozenset(outlets),
        buffer_max_bytes=settings.buffer_max_bytes,
        record_max_bytes=settings.record_max_bytes,
        decompress_max_bytes=settings.decompress_max_bytes,
        emits_max_bytes=settings.emits_max_bytes,
        drain_time=settings.drain_time,
        max_backoff=settings.reconnect_max_backoff,
        stall_warning_after=settings.stall_warning_after,
        batch_timeout=settings.batch_timeout,
        narrow_after=settings.narrow_after,
        continue_on_data_loss=settings.on_data_loss == "continue",
        is_exactly_once=settings.is_exactly_once,
        transaction_timeout=settings.transaction_timeout,
        has_store=settings.store is not None,
    )


class Runtime:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        streamlet: Streamlet,
        clock: Callable[[], float],
        stores: Stores | None = None,
    ) -> None:
        self.clock = clock
        self.is_asked_to_stop = False
        self.load(settings, log, streamlet, stores)

    def load(
        self, settings: Settings, log: Log, streamlet: Streamlet, stores: Stores | None
    ) -> None:
        """What the next `run` is to work with."""
        self.settings = settings
        self._stores = stores
        self._machine = Machine(policy_from(settings))
        self._log = log
        self._streamlet = streamlet
        self._driver: Driver | None = None
        self._last_loss: str | None = None
        self._refusal: StreamletRefused | LogRefused | None = None
        self._stop = asyncio.Event()

    @property
    def protocol(self) -> str | None:
        conversation = self._driver.conversation if self._driver else None
        return conversation.protocol if conversation else None

    def not_ready(self) -> list[Failure]:
        if self._stop.is_set():
            return [Failure(Reason.STOPPING, "stopping")]
        reasons = []
        if self.protocol is None:
            waiting = f"waiting for the streamlet at {self.settings.process_address}"
            message = f"{waiting}: {self._last_loss}" if self._last_loss else waiting
            reasons.append(Failure(Reason.STREAMLET_UNAVAILABLE, message))
        if self._driver and self._driver.has_conversed.is_set():
            reasons += self._log.not_ready()
            reasons += self._stores.not_ready() if self._stores else []
        return reasons

    def snapshot(self) -> Snapshot:
        return self._machine.snapshot(self.clock())

    def throttles(self) -> list[Throttle]:
        return self._log.throttles()

    def store_status(self) -> StoreStatus | None:
        return self._stores.status() if self._stores else None

    def stop(self) -> None:
        self.is_asked_to_stop = True
        self._stop.set()

    async def run(self, observe: Observer) -> None:
        """Deliver until `stop`, or raise `StreamletRefused` or `LogRefused`. Any other is a bug."""
        try:
            async with asyncio.TaskGroup() as tasks:
                driver = Driver(self._machine, self._log, observe, self.clock, tasks, self._stores)
                self._driver = driver
                tasks.create_task(driver.run())
                conversing = tasks.create_task(self._converse(driver))
                if self._stores is not None:
                    tasks.create_task(self._stores.run(driver))
                tasks.create_task(self._consume(driver))
                try:
                    await self._stop.wait()
                    await self._wind_down(driver, conversing)
                finally:
                    driver.close()
                raise _Stopped
        except* _Stopped:
            pass
        # Only now, with every write and commit cancelled, may others take the partitions.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._closing_time):
                await self._log.leave()
        if self._refusal is not None:
            raise self._refusal

    @property
    def _closing_time(self) -> float:
        """A third each of what the drain leaves: for the streamlet, the group and the exit."""
        return (self.settings.shutdown_timeout - self.settings.drain_time) / 3

    async def _wind_down(self, driver: Driver, conversing: asyncio.Task[None]) -> None:
        # The streamlet is told last, since a stream that it closes can carry no more answers.
        await driver.finish_work()
        if driver.conversation is not None:
            driver.conversation.stop("the sidecar is stopping")
            await asyncio.wait([conversing], timeout=self._closing_time)

    async def _consume(self, driver: Driver) -> None:
        # A pod whose streamlet never came up must not take partitions from those that work.
        await driver.has_conversed.wait()
        try:
            await self._log.run(driver)
        except* LogRefused as refused:
            self._refusal = LogRefused(str(refused.exceptions[0]))
            self._stop.set()

    async def _converse(self, driver: Driver) -> None:
        while not self._stop.is_set():
            try:
                await self._streamlet.converse(driver)
                return
            except StreamletRefused as refusal:
                # What an earlier streamlet acknowledged still gets written and committed.
                self._refusal = refusal
                self._stop.set()
                return
            except ConversationLost as lost:
                self._last_loss = str(lost)
                reconnect_at = driver.conversation_lost(str(lost), lost.culprit)
            await asyncio.sleep(reconnect_at - self.clock())


class _Stopped(Exception):
    """Ends the task group."""
