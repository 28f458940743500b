"""Plays the sidecar for one conversation, with memory in the place of Kafka and the store."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any, Self, cast

import grpc

from sidecar.conformance.answers import StrictAnswers
from sidecar.conformance.rules import Broken, Doubtful, Rule, Skipped, Suspect, TooLarge
from sidecar.conformance.target import Target, numbered
from sidecar.conformance.transcript import RecordedCall, Transcript
from sidecar.delivery.types import TIMERS, Emits, Entries, Failure, Partition, Reason
from sidecar.process.answers import Violation
from sidecar.process.channel import is_failed_write, open_channel
from sidecar.process.conversation import (
    OFFERED,
    AnkkaConversation,
    GrpcConversation,
    PackedConversation,
)
from sidecar.process.discovery import discover
from sidecar.process.streamlet import new_start
from sidecar.protocol import packed
from sidecar.records import Columns, Row
from sidecar.runtime.stores import OF_A_STATE, entry_columns
from sidecar.runtime.streamlet import Conversation, ConversationLost, StreamletRefused
from sidecar.text.units import format_duration

# How long a streamlet has to close the stream, where that is not what is being checked.
_CLOSING_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 1.0
_STOP_REASON = "flow conform has finished this check"


@dataclass
class Batch:
    """One that was sent, and in time its answer."""

    batch_id: int
    partition: Partition
    rows: list[Row]
    sent_at: float = field(default_factory=monotonic)

    is_answered: bool = False
    seconds: float = 0.0
    acknowledged: int = 0
    # By outlet, and as the daemon has it, by "state/NAME" and "timer/NAME" for changes.
    output: dict[str, list[Row]] = field(default_factory=dict)
    failure: Failure | None = None

    @property
    def emits(self) -> list[Row]:
        return [row for name, rows in self.output.items() if "/" not in name for row in rows]

    @property
    def refusal(self) -> Failure | None:
        """Its failure, unless it was just put off, as a rate limit would do."""
        return self.failure if self.failure and self.failure.retry_after is None else None


class Player:
    """Use it in an `async with`. Any call that waits raises `Broken` if the streamlet errs."""

    def __init__(
        self,
        target: Target,
        *,
        offer: Sequence[str] | None = OFFERED,
        batch_seconds: float | None = None,
        **settings: Any,
    ) -> None:
        self._target = target
        self._settings = replace(target.settings, **settings)
        self._offer = offer
        # Then a streamlet that keeps to it is never taken for one that does not answer.
        self._batch_seconds = batch_seconds or target.timeout / 3
        self._conversation: GrpcConversation | None = None
        self._has_started = False
        self._batches: list[Batch] = []
        self._writes = 0
        self._broken: Broken | TooLarge | None = None
        self._changed = asyncio.Event()
        self.transcript = target.transcript = Transcript(target.protocol)
        # The values of each state and table, by key. Partitions share them.
        self.store: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self.forget_state()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._converse())
        self._task.add_done_callback(lambda _: self._changed.set())
        try:
            # Discovery and the wait for Ready have time limits of their own.
            await self._until(lambda: self._has_started)
        except BaseException:
            await self.hang_up()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            is_sound = error is None or isinstance(error, Skipped | Doubtful)
            if is_sound and not (isinstance(error, TooLarge) or self._task.cancelled()):
                await self._close()
        finally:
            await self.hang_up()

    async def _converse(self) -> None:
        settings = self._settings
        async with open_channel(settings) as channel:
            found = await discover(channel, settings)
            outlets = {port.name for port in found.descriptor.outlets}
            offered = set(self._offer or ())
            answers = self.answers = StrictAnswers(settings, outlets, self, offered, self._note)
            kind = PackedConversation if found.packed else AnkkaConversation
            conversation = self._conversation = kind(channel, settings, answers, self)
            conversation.offer = (
                packed.Offer(self._offer, self._batch_seconds) if self._offer else None
            )
            recorded = RecordedCall(conversation.call, self.transcript, self._count_write)
            conversation.call = cast("grpc.aio.StreamStreamCall[bytes, bytes]", recorded)
            await conversation.run(new_start(settings, found))

    # What a check does

    @property
    def conversation(self) -> GrpcConversation:
        assert self._conversation is not None
        return self._conversation

    @property
    def last_batch_id(self) -> int:
        return len(self._batches)

    def queue(self, partition: Partition, rows: Sequence[Row], timer: str = "") -> Batch:
        """Batches that are queued together share a message, if the streamlet has asked for that."""
        batch = Batch(self.last_batch_id + 1, partition, list(rows))
        self._batches.append(batch)
        columns, entries = Columns.from_rows(rows), self._entries(rows)
        self.conversation.send(batch.batch_id, partition, columns, entries, timer)
        return batch

    async def send(self, partition: Partition, rows: Sequence[Row], timer: str = "") -> Batch:
        """In a message of its own."""
        writes = self._writes
        batch = self.queue(partition, rows, timer)
        unread = Broken(f"it did not read batch {batch.batch_id}", Rule.ANSWER, batch.batch_id)
        await self._until(lambda: self._writes > writes or batch.is_answered, unread)
        return batch

    async def send_all(self, batches: Mapping[Partition, Sequence[Row]]) -> list[Batch]:
        return [await self.send(partition, rows) for partition, rows in batches.items()]

    async def answered(self, *batches: Batch) -> None:
        """Each batch that ends gives the others the whole timeout again."""
        while waiting := [batch for batch in batches if not batch.is_answered]:
            first = waiting[0].batch_id
            late = Broken(f"batch {first} had no final answer", Rule.ANSWER, first)
            await self._until(lambda: any(batch.is_answered for batch in waiting), late)

    async def deliver(
        self, rows: Sequence[Row], inlet: str = "", timer: str = "", attempts: int = 3
    ) -> Batch:
        """As the daemon does, until all is acknowledged or it has failed so many times in a row.

        The result is the last batch, with the records, the output and the time of them all.
        """
        partition = Partition(TIMERS if timer else inlet or self._target.inlet, 0)
        rows = numbered(rows)
        output: defaultdict[str, list[Row]] = defaultdict(list)
        done, failures, started = 0, 0, monotonic()
        while True:
            await self.answered(batch := await self.send(partition, rows[done:], timer))
            done += batch.acknowledged
            failures = failures + 1 if batch.failure else 0
            for name, emits in batch.output.items():
                output[name] += emits
            if failures == attempts or done == len(rows):
                seconds = monotonic() - started
                return replace(batch, rows=rows, acknowledged=done, output=output, seconds=seconds)
            if batch.failure and batch.failure.retry_after:
                await self.listen(min(batch.failure.retry_after, _LONGEST_RETRY_SECONDS))

    def forget_state(self) -> None:
        self.store.clear()
        for table in self._target.descriptor.tables:
            for row in self._target.given.get(table.name, ()):
                _set(self.store[table.name], row)

    async def listen(self, seconds: float) -> None:
        """For what should not come."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: False), seconds)

    async def stop(self) -> None:
        self.conversation.stop(_STOP_REASON)
        await self.answered(*self._batches)
        await self._until(self._task.done, Broken("the call had not ended", Rule.STOP))
        call = self.conversation.call
        if (code := await call.code()) is not grpc.StatusCode.OK:
            problem = f"it ended the call with {code.name}: {await call.details()}"
            raise await self._ended(problem, Rule.STOP)

    async def hang_up(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _close(self) -> None:
        if not self._task.done():
            self.conversation.stop(_STOP_REASON)
            await asyncio.wait([self._task], timeout=_CLOSING_SECONDS)
        await self._until(lambda: True)
        transcript = self.transcript
        is_gathered = self._target.is_packed and "answers" in transcript.kinds_received()
        if is_gathered and "batches" not in transcript.kinds_sent():
            raise Broken("it sent Answers, though no Batches had come", Rule.ANSWERS)

    # Waiting

    async def _until(self, condition: Callable[[], bool], late: Broken | None = None) -> None:
        timeout = self._target.timeout
        try:
            async with asyncio.timeout(timeout if late else None):
                while True:
                    if self._broken:
                        raise self._broken
                    if self._task.done() and (error := self._task.exception()):
                        raise await self._explained(error)
                    if condition():
                        return
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            assert late is not None
            problem = f"{late} after {format_duration(timeout)} (--timeout)"
            raise Broken(problem, late.rule, late.batch_id) from None

    async def _explained(self, error: BaseException) -> BaseException:
        """The rule behind the end of the conversation."""
        if not isinstance(error, ConversationLost | StreamletRefused):
            return error
        if self._conversation is None:
            is_refused = isinstance(error, StreamletRefused)
            return Broken(str(error), Rule.SPEC if is_refused else Rule.KEEP_SERVING)
        if isinstance(error, StreamletRefused):
            return Broken(str(error), Rule.STATE_OFFER)
        if isinstance(error, Violation):
            return Broken(error.what, Rule.MESSAGES if self._has_started else Rule.READY)
        if not self._has_started:
            return await self._ended(str(error), Rule.READY)
        is_stopping = "stop" in self.transcript.kinds_sent()
        return await self._ended(str(error), Rule.STOP if is_stopping else Rule.KEEP_OPEN)

    async def _ended(self, problem: str, rule: Rule) -> Broken:
        code, details = await self.conversation.call.code(), await self.conversation.call.details()
        if code is grpc.StatusCode.UNKNOWN:
            problem += " (an uncaught exception, which its own log should show)"
        # Another attempt may get to see the streamlet's own status.
        is_hidden = is_failed_write(code, details)
        return (Suspect if is_hidden else Broken)(problem, rule)

    def _note(self, broken: Broken | TooLarge) -> None:
        self._broken = self._broken or broken
        self._changed.set()

    def _count_write(self) -> None:
        self._writes += 1
        self._changed.set()

    def _entries(self, rows: Sequence[Row]) -> Entries:
        keys = dict.fromkeys(row.key for row in rows if row.key is not None)
        entries = []
        for name, values in self.store.items():
            if held := [key for key in keys if key in values]:
                entries.append((name, entry_columns(held, [values[key] for key in held])))
        return entries

    # As the conversation's listener

    def conversation_started(self, conversation: Conversation) -> None:
        self._has_started = True
        self._changed.set()

    async def make_room(self, batch_id: int, nbytes: int) -> bool:
        return True

    def acknowledged(self, batch_id: int, emits: Emits, rest: Columns | None = None) -> None:
        batch = self._finish(batch_id)
        batch.acknowledged = len(batch.rows) - len(rest or ())
        batch.output = {name: records.rows() for name, records in emits.items()}
        for name, changes in batch.output.items():
            for change in changes if name.startswith(OF_A_STATE) else ():
                _set(self.store[name.removeprefix(OF_A_STATE)], change)

    def failed(self, batch_id: int, failure: Failure) -> None:
        self._finish(batch_id).failure = failure
        if failure.reason is Reason.LIMIT_EXCEEDED:
            self.overflowed(batch_id, failure)

    def overflowed(self, batch_id: int, failure: Failure) -> None:
        self._note(TooLarge(f"a batch or its emits passed a limit: {failure.message}"))

    def nulls_flattened(self, inlet: str, count: int) -> None:
        """That is the protocol's doing, and not the streamlet's."""

    def _finish(self, batch_id: int) -> Batch:
        batch = self._batches[batch_id - 1]
        batch.is_answered, batch.seconds = True, monotonic() - batch.sent_at
        self._changed.set()
        return batch


def _set(values: dict[bytes, bytes], row: Row) -> None:
    if row.key is not None and row.value is not None:
        values[row.key] = row.value
    elif row.key is not None:
        values.pop(row.key, None)
