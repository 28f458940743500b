"""Passes events from the log and the streamlet to the machine, and carries out its commands."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence

from sidecar.config.settings import Settings
from sidecar.delivery.commands import CancelWrite, Commit, Fetch, Send, Write
from sidecar.delivery.machine import Machine
from sidecar.delivery.types import Emits, Failure, Partition, Reason
from sidecar.runtime import events
from sidecar.runtime.log import CommitFailed, Log, WriteRefused
from sidecar.runtime.streamlet import Conversation


class Driver:
    """The listener of both adapters. Each call runs to its end without awaiting, `drain` aside."""

    def __init__(
        self,
        machine: Machine,
        settings: Settings,
        log: Log,
        observe: events.Observer,
        clock: Callable[[], float],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._machine = machine
        self._drain_time = settings.drain_time
        self._bound_outlets = {outlet.name for outlet in settings.outlets}
        self._log = log
        self._observe = observe
        self._now = clock
        self._tasks = tasks
        self._writes: dict[Partition, asyncio.Task[None]] = {}
        self._stepped = asyncio.Event()
        self._alarm_at = 0.0
        self._alarm_moved = asyncio.Event()
        self._is_stopping = False
        self._is_closed = False
        self.conversation: Conversation | None = None
        self.has_conversed = asyncio.Event()
        self.answers = 0

    async def keep_time(self) -> None:
        while True:
            self._step()
            self._alarm_at = self._machine.wake_at
            self._alarm_moved.clear()
            with contextlib.suppress(TimeoutError):
                # Timers are only good to a millisecond, and waking early would spin.
                async with asyncio.timeout(self._alarm_at - self._now() + 0.001):
                    await self._alarm_moved.wait()

    def close(self) -> None:
        """Start nothing more. The adapters may still report an event while they are cancelled."""
        self._is_closed = True

    async def finish_work(self) -> None:
        """Take no more, and let what is under way reach its commit."""
        self._is_stopping = True
        for lane in self._machine.lanes:
            self._machine.drain(lane.partition)
        self._step()

        def unfinished() -> set[str]:
            now = self._now()
            return {x.partition.inlet for x in self._machine.lanes if not x.is_drained(now)}

        if not await self._within_drain_time(lambda: not unfinished()):
            for inlet in sorted(unfinished()):
                self._observe(events.DrainTimedOut(inlet))

    async def _within_drain_time(self, is_done: Callable[[], bool]) -> bool:
        try:
            async with asyncio.timeout(self._drain_time):
                while not is_done():
                    self._stepped.clear()
                    await self._stepped.wait()
        except TimeoutError:
            return False
        return True

    # The log's listener.

    def rebalanced(self, inlet: str) -> None:
        self._observe(events.Rebalanced(inlet))

    def assigned(self, inlet: str, epoch: int, committed: Mapping[int, int]) -> None:
        self._observe(events.Assigned(inlet, dict(committed)))
        self._machine.assigned(inlet, epoch, committed)
        for number in committed if self._is_stopping else ():
            self._machine.drain(Partition(inlet, number))
        self._step()

    async def drain(
        self, inlet: str, numbers: Sequence[int], release: Callable[[list[int]], None]
    ) -> None:
        left = [Partition(inlet, number) for number in numbers]
        for partition in left:
            self._machine.drain(partition)
        self._step()

        def release_the_drained() -> bool:
            now = self._now()
            if drained := [each for each in left if self._machine.is_drained(each, now)]:
                left[:] = [each for each in left if each not in drained]
                release([each.number for each in drained])
            return not left

        if not await self._within_drain_time(release_the_drained):
            self._observe(events.DrainTimedOut(inlet))
            release([each.number for each in left])

    def revoked(self, inlet: str, numbers: Sequence[int]) -> None:
        self._machine.revoked(inlet, numbers)
        self._observe(events.Revoked(inlet, list(numbers)))
        self._step()

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        self._machine.fetched(partition, offset, data, aborted)
        self._step()

    def fetch_too_small(self, partition: Partition, offset: int, batch_bytes: int) -> None:
        self._machine.fetch_too_small(partition, offset, batch_bytes)
        self._step()

    def data_lost(
        self, partition: Partition, offset: int, resume_at: int, is_truncated: bool
    ) -> None:
        self._machine.data_lost(partition, offset, resume_at, is_truncated)
        self._step()

    def end_seen(self, partition: Partition, end_offset: int) -> None:
        self._machine.end_seen(partition, end_offset)

    def read_troubled(self, partition: Partition, failure: Failure | None) -> None:
        self._machine.read_troubled(partition, failure, self._now())
        self._step()

    def offsets_vanished(self, inlet: str, reason: str) -> None:
        self._machine.offsets_vanished(inlet)
        self._observe(events.OffsetsVanished(inlet, reason))

    # The streamlet's listener.

    def conversation_started(self, conversation: Conversation) -> None:
        self._observe(events.Connected(conversation.protocol, self.has_conversed.is_set()))
        self.conversation = conversation
        self.has_conversed.set()
        self._machine.conversation_started(self._now())
        self._step()

    def conversation_lost(self, reason: str, culprit: int | None) -> None:
        self._observe(events.Disconnected(reason))
        self.conversation = None
        self._machine.conversation_lost(reason, culprit, self._now())
        self._step()

    def acknowledged(self, batch_id: int, emits: Emits) -> None:
        bound = {name: records for name, records in emits.items() if name in self._bound_outlets}
        if failure := self._log.check(bound):
            self.failed(batch_id, failure)
            return
        for name in emits.keys() - bound.keys():
            self._observe(events.Discarded(name, len(emits[name])))
        self.answers += 1
        emitted_bytes = sum([records.nbytes for records in emits.values()])
        self._machine.acknowledged(batch_id, bound, emitted_bytes, self._now())
        self._step()

    def failed(self, batch_id: int, failure: Failure) -> None:
        self.answers += 1
        self._machine.failed(batch_id, failure, self._now())
        self._step()

    def overflowed(self, batch_id: int, failure: Failure) -> None:
        self._machine.overflowed(batch_id, failure, self._now())
        self._step()

    def nulls_flattened(self, inlet: str, count: int) -> None:
        self._observe(events.NullsFlattened(inlet, count))

    # Commands.

    def _step(self) -> None:
        if self._is_closed:
            return
        for item in self._machine.step(self._now()):
            match item:
                case Fetch():
                    self._log.fetch(item.partition, item.offset, item.max_bytes)
                case Send():
                    assert self.conversation is not None
                    self.conversation.send(item.batch_id, item.partition, item.records)
                    self._observe(item)
                case Write():
                    self._writes[item.partition] = self._tasks.create_task(self._write(item))
                case CancelWrite():
                    self._writes.pop(item.partition).cancel()
                case Commit():
                    self._tasks.create_task(self._commit(item))
                case _:
                    self._observe(item)
        self._stepped.set()
        if self._machine.wake_at < self._alarm_at:
            self._alarm_moved.set()

    async def _write(self, write: Write) -> None:
        # By id: a cancelled task keeps this frame, and a cycle would keep the emits with it.
        partition, started, task_id = write.partition, self._now(), id(asyncio.current_task())

        def delayed(failure: Failure) -> None:
            # A cancelled write can still be told of trouble before its task next runs.
            if id(self._writes.get(partition)) == task_id:
                if failure.reason is not Reason.QUOTA:
                    self._observe(events.WriteFailed(partition.inlet))
                self._machine.write_delayed(partition, failure)

        try:
            await self._log.write(write.emits, delayed)
        except WriteRefused as refusal:
            self._observe(events.WriteFailed(partition.inlet))
            self._machine.write_refused(
                partition, refusal.failure, refusal.unconfirmed, self._now()
            )
        else:
            self._observe(events.Written(partition.inlet, write.emits, self._now() - started))
            self._machine.written(partition)
        del self._writes[partition]
        self._step()

    async def _commit(self, commit: Commit) -> None:
        started, failure = self._now(), None
        try:
            await self._log.commit(commit.inlet, commit.offsets, commit.epochs)
        except CommitFailed as error:
            failure = error.failure
        error_text = failure.message if failure else None
        self._observe(events.Committed(commit.inlet, self._now() - started, error_text))
        self._machine.commit_ended(commit.inlet, failure, self._now())
        self._step()
