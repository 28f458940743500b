"""Passes events from the log and the streamlet to the machine, and carries out its commands."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from sidecar.delivery.commands import (
    AbortTransaction,
    CancelWrite,
    CloseTask,
    Commit,
    CommitTransaction,
    Drain,
    DropAnswer,
    Fetch,
    ReadSkips,
    Restore,
    Send,
    Write,
)
from sidecar.delivery.machine import Machine
from sidecar.delivery.task import TaskState
from sidecar.delivery.types import Emits, Failure, Partition, Room, Skips
from sidecar.records import Columns
from sidecar.runtime import events
from sidecar.runtime.log import CommitFailed, Log, TransactionalLog, WriteRefused
from sidecar.runtime.stores import Stores
from sidecar.runtime.streamlet import Conversation


class Driver:
    """The listener of every adapter. It decides nothing, and awaits only the machine's steps."""

    def __init__(
        self,
        machine: Machine,
        log: Log,
        observe: events.Observer,
        clock: Callable[[], float],
        tasks: asyncio.TaskGroup,
        stores: Stores | None = None,
    ) -> None:
        self._machine = machine
        self._log = log
        self._stores = stores
        self._observe = observe
        self._now = clock
        self._tasks = tasks
        # What cancels each write.
        self._writes: dict[Partition, Callable[[], None]] = {}
        self._stepped = asyncio.Event()
        self._step_is_due = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0
        self._is_closed = False
        self.conversation: Conversation | None = None
        self.has_conversed = asyncio.Event()

    async def run(self) -> None:
        """Steps when the machine asks, and once after each burst of records, answers or writes.

        Those come for many partitions at once, and what follows from them then also goes together.
        """
        while True:
            self._step()
            await self._step_is_due.wait()

    def close(self) -> None:
        """Start nothing more. The adapters may still report an event while they are cancelled."""
        self._is_closed = True

    async def finish_work(self) -> None:
        """Take no more, and let what is under way reach its commit."""
        self._machine.stop()
        self._step()
        while not all(map(self._machine.is_drained, self._machine.partitions)):
            await self._next_step()

    async def _next_step(self) -> None:
        self._stepped.clear()
        await self._stepped.wait()

    # The log's listener.

    def rebalanced(self, inlet: str) -> None:
        self._observe(events.Rebalanced(inlet))

    def assigned(
        self, inlet: str, epoch: int, committed: Mapping[int, int], skips: Mapping[int, Skips]
    ) -> None:
        self._observe(events.Assigned(inlet, dict(committed)))
        self._machine.assigned(inlet, epoch, committed, skips)
        self._step()

    async def drain(
        self, inlet: str, numbers: Sequence[int], release: Callable[[list[int]], None]
    ) -> None:
        left = {Partition(inlet, number) for number in numbers}
        for partition in sorted(left):
            self._machine.drain(partition, self._now())
        self._step()
        while left:
            if drained := set(filter(self._machine.is_drained, left)):
                left -= drained
                release(sorted(each.number for each in drained))
            else:
                await self._next_step()

    def revoked(self, inlet: str, numbers: Sequence[int]) -> None:
        self._machine.revoked(inlet, numbers)
        self._observe(events.Revoked(inlet, list(numbers)))
        self._step()

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        self._machine.fetched(partition, offset, data, aborted)
        self._step_is_due.set()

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

    def fetch_delayed(self, partition: Partition, failure: Failure | None) -> None:
        self._machine.fetch_delayed(partition, failure, self._now())
        self._step()

    def offsets_vanished(self, inlet: str, reason: str) -> None:
        self._machine.offsets_vanished(inlet)
        self._observe(events.OffsetsVanished(inlet, reason))

    def emits_near_expiry(self, event: events.EmitsNearExpiry) -> None:
        self._observe(event)

    def transaction_failed(self, failure: Failure) -> None:
        self._machine.transaction.failed(failure)
        self._step_is_due.set()

    def transaction_delayed(self, failure: Failure | None) -> None:
        self._machine.transaction.delayed(failure)

    # The stores' listener.

    def restore_delayed(self, number: int, failure: Failure | None) -> None:
        self._machine.tasks.restore_delayed(number, failure)
        self._step_is_due.set()

    def restored(self, number: int, state: TaskState) -> None:
        self._machine.tasks.restored(number, state)
        self._step_is_due.set()

    def state_lost(self, number: int, failure: Failure | None) -> None:
        self._machine.tasks.state_lost(number, failure)
        self._step_is_due.set()

    # The streamlet's listener.

    def conversation_started(self, conversation: Conversation) -> None:
        self._observe(events.Connected(conversation.protocol, self.has_conversed.is_set()))
        self.conversation = conversation
        self.has_conversed.set()
        self._machine.conversation_started(self._now(), is_by_record=conversation.is_by_record)
        self._step()

    def conversation_lost(self, reason: str, culprit: int | None) -> float:
        """Gives the time at which to try for another."""
        self._observe(events.Disconnected(reason))
        self.conversation = None
        reconnect_at = self._machine.conversation_lost(reason, culprit, self._now())
        self._step()
        return reconnect_at

    async def make_room(self, batch_id: int, nbytes: int) -> bool:
        while (room := self._machine.emitted(batch_id, nbytes, self._now())) is Room.WAIT:
            await self._next_step()
        return room is Room.HOLD

    def acknowledged(self, batch_id: int, emits: Emits, rest: Columns | None = None) -> None:
        if self._stores is not None:
            emits = self._stores.to_changelog(emits)
        self._machine.acknowledged(batch_id, emits, self._log.check(emits), self._now(), rest)
        self._step_is_due.set()

    def failed(self, batch_id: int, failure: Failure) -> None:
        self._machine.failed(batch_id, failure, self._now())
        self._step()

    def overflowed(self, batch_id: int, failure: Failure) -> None:
        self._machine.overflowed(batch_id, failure, self._now())
        self._step()

    def nulls_flattened(self, inlet: str, count: int) -> None:
        self._observe(events.NullsFlattened(inlet, count))

    # Commands.

    def _step(self) -> None:
        self._step_is_due.clear()
        if self._is_closed:
            return
        for item in self._machine.step(self._now()):
            match item:
                case Fetch():
                    self._log.fetch(item.partition, item.offset, item.max_bytes)
                case Send():
                    assert self.conversation is not None
                    self.conversation.send(
                        item.batch_id, item.partition, item.records, item.entries, item.timer
                    )
                    self._observe(item)
                case DropAnswer():
                    assert self.conversation is not None
                    self.conversation.drop_answer(item.batch_id)
                case Write():
                    self._writes[item.partition] = self._write(item)
                case CancelWrite():
                    self._writes.pop(item.partition)()
                case Commit():
                    self._tasks.create_task(self._commit(item))
                case CommitTransaction():
                    self._tasks.create_task(self._commit_transaction(item))
                case AbortTransaction():
                    self._tasks.create_task(self._abort_transaction(item))
                case Drain():
                    if self.conversation is not None:
                        self.conversation.drain(item.partition, item.seconds)
                case ReadSkips():
                    self._tasks.create_task(self._read_skips(item))
                case Restore():
                    cast(Stores, self._stores).restore(item.number)
                case CloseTask():
                    cast(Stores, self._stores).close_task(item.number)
                case _:
                    self._observe(item)
        self._stepped.set()
        if self._alarm is None or self._machine.wake_at < self._alarm_at:
            self._set_alarm()

    def _set_alarm(self) -> None:
        def ring() -> None:
            self._alarm = None
            self._step_is_due.set()

        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = self._machine.wake_at
        # Timers are only good to a millisecond, and waking early would spin.
        delay = self._alarm_at - self._now() + 0.001
        self._alarm = asyncio.get_running_loop().call_later(delay, ring)

    def _write(self, write: Write) -> Callable[[], None]:
        partition, started = write.partition, self._now()

        def delayed(failure: Failure) -> None:
            self._observe(events.WriteFailed(partition.inlet, failure.reason))
            self._machine.write_delayed(partition, failure)

        def ended(refused: WriteRefused | None) -> None:
            now = self._now()
            del self._writes[partition]
            if refused is None:
                self._observe(events.Written(partition.inlet, write.emits, now - started))
                self._machine.written(partition, now)
            else:
                self._observe(events.WriteFailed(partition.inlet, refused.failure.reason))
                self._machine.write_refused(partition, refused.failure, refused.unconfirmed, now)
            self._step_is_due.set()

        return self._log.write(write.emits, delayed, ended, partition.number)

    async def _commit(self, commit: Commit) -> None:
        started, failure = self._now(), None
        try:
            await self._log.commit(commit.inlet, commit.offsets, commit.epochs, commit.skips)
        except CommitFailed as error:
            failure = error.failure
        self._observe_commit(commit, started, failure)
        self._machine.commit_ended(commit.inlet, failure, self._now())
        self._step()

    async def _commit_transaction(self, transaction: CommitTransaction) -> None:
        started, failure = self._now(), None
        try:
            await cast(TransactionalLog, self._log).commit_transaction(transaction.commits)
        except CommitFailed as error:
            failure = error.failure
        for commit in transaction.commits:
            self._observe_commit(commit, started, failure)
        self._machine.transaction.commit_ended(failure, self._now())
        self._step()

    async def _abort_transaction(self, abort: AbortTransaction) -> None:
        offsets = await cast(TransactionalLog, self._log).abort_transaction(abort.epochs)
        self._machine.transaction.abort_ended(offsets, self._now())
        self._step()

    def _observe_commit(self, commit: Commit, started: float, failure: Failure | None) -> None:
        error_text = failure.message if failure else None
        self._observe(events.Committed(commit.inlet, self._now() - started, error_text))

    async def _read_skips(self, read: ReadSkips) -> None:
        found = await self._log.read_skips(read.inlet, read.numbers)
        self._machine.skips_read(read.inlet, found, self._now())
        self._step()
