"""The calls of `process_record`, or of `on_timer`, for one batch.

After a failure no later record starts, while earlier ones still do, so what is acknowledged ends
exactly at the first bad record. The run ends only when no call is running. Otherwise the partition
could move, and its next owner overtake a call of the same key.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic

from sidecar.sdk._answer import Answer, Limits, result_bytes
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_run import Outcome
from sidecar.sdk._batch_state import BatchState
from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._emit import UNCHANGED, Emit
from sidecar.sdk._gathering import gather, gather_async, throw_into
from sidecar.sdk._key_order import KeyOrder
from sidecar.sdk._memory import Known, Wait
from sidecar.sdk._method import Method
from sidecar.sdk._raised import Raised, Retry
from sidecar.sdk._threads import Workers


class RecordRun:
    """Records go by their indexes in the batch. `known` is what earlier runs found out.

    Only `run` may be called off the event loop, and `outcome` after it.
    """

    def __init__(
        self,
        method: Method,
        batch: Batch,
        state: BatchState | None,
        limits: Limits,
        known: Known,
        workers: Workers,
    ) -> None:
        self._method, self._batch, self._limits, self._workers = method, batch, limits, workers
        self._concurrency = method.concurrency
        self._count = batch.columns.count
        # The emits of the first `_answer.done` records, and those that finished beyond them.
        self._answer = self._new_answer(0)
        self._ahead = dict(known.results)
        self._failures = {index: self._retry(index, wait) for index, wait in known.waits.items()}
        self._waits = dict(known.waits)
        # No record starts from this one on, nor any but the first after this time.
        self._before = min(known.waits, default=self._count)
        self._deadline = monotonic() + (limits.batch_seconds or math.inf)
        self._is_draining = self._is_abandoned = False
        # A call that swallows its cancellation has not done its work, however it ends.
        self._most_done = self._count
        self._running: dict[asyncio.Future[None], tuple[int, Answer]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._emitted_bytes = sum(map(result_bytes, known.results.values()))
        self._state = state
        if state:
            state.answers, state.when_full = [self._answer] * self._count, self._start_no_more
        self._take_in_order()

    @property
    def done(self) -> int:
        return self._answer.done

    def run(self) -> None:
        for end in self._ends_of_gaps():
            self._call_in_turn(self._answer, end)
        if self._state:
            self._state.close()

    async def run_async(self) -> None:
        if self._concurrency > 1:
            await self._call_concurrently()
        elif task := asyncio.current_task():
            self._tasks.add(task)
            for end in self._ends_of_gaps():
                await self._await_in_turn(self._answer, end)
            self._tasks.clear()
        if self._state:
            self._state.close()

    def drain(self, seconds: float) -> None:
        """Start only the records that stand between those already begun, and for half the time.

        Without them, the ones after could not be acknowledged, and would run again elsewhere.
        """
        begun = [*self._ahead, *(index for index, _ in self._running.values())]
        self._before = min(self._before, max(begun, default=max(self.done - 1, 0)) + 1)
        deadline = monotonic() + seconds / 2
        self._deadline = min(deadline, self._deadline) if self._is_draining else deadline
        self._is_draining = True

    def abandon(self) -> None:
        """Start nothing more, and cancel what can be: once, or its clean-up would be cut short."""
        if not self._is_abandoned:
            self._is_abandoned, self._before = True, 0
            if self._tasks:
                self._most_done = self.done
            for task in self._tasks:
                task.cancel()

    def outcome(self) -> Outcome:
        done, failures = min(self.done, self._most_done), self._failures.copy()
        has_a_cause = 0 in failures and not isinstance(failures[0].error, asyncio.CancelledError)
        if self._is_abandoned and self._count and not (done or has_a_cause):
            error = Retry("the record had not finished when its drain ran out of time")
            failures = {0: Raised(error, self._batch.columns.offset_at(0))}
        if done < self._count and self._limits.batch_seconds is None:
            done = 0
        output = [*self._answer.finish(done), *(self._state.finish(done) if self._state else ())]
        return Outcome(done, output, [failures[x] for x in sorted(failures)])

    def left_over(self, acknowledged: int) -> Known:
        """What the next run of these records should know."""
        results = self._answer.results(acknowledged, self.done) | self._ahead
        return Known(results, self._waits)

    # One after another. These also make each single call of a concurrent run.

    def _ends_of_gaps(self) -> Iterator[int]:
        """Remembered records are passed over, between those that must run."""
        yield min(self._ahead, default=self._count)
        while self.done in self._ahead and not self._answer.is_large:
            self._take_in_order()
            yield min(self._ahead, default=self._count)

    def _call_in_turn(self, answer: Answer, end: int) -> None:
        handler, records = self._method.handler, self._batch.records
        add = partial(gather, answer=answer, method=self._method)
        try:
            if COMPILED:
                adder = short_cuts.Adder(answer, Emit, UNCHANGED)
                adder.call_in_turn(self, handler, records, end, add, throw_into)
            else:
                while self._has_a_turn(answer, end):
                    add(handler(records[answer.done]))
                    answer.done += 1
        except BaseException as error:
            answer.error = error
        if answer is self._answer:
            self._note_error(answer.done, answer)

    async def _await_in_turn(self, answer: Answer, end: int) -> None:
        handler, records = self._method.handler, self._batch.records
        try:
            while self._has_a_turn(answer, end):
                await gather_async(handler(records[answer.done]), answer, self._method)
                answer.done += 1
        except BaseException as error:
            answer.error = error
        if answer is self._answer:
            self._note_error(answer.done, answer)

    def _has_a_turn(self, answer: Answer, end: int) -> bool:
        return answer.done < end and self._may_start(answer.done) and not answer.is_large

    def _may_start(self, index: int) -> bool:
        return index < self._before and (index == 0 or monotonic() <= self._deadline)

    # Several at once.

    async def _call_concurrently(self) -> None:
        order = KeyOrder(self._batch.keys(), {*range(self.done), *self._ahead})
        # Built here, or each thread would build its own.
        self._batch._build_records()
        ended: asyncio.Queue[asyncio.Future[None]] = asyncio.Queue()
        try:
            while True:
                for call in self._start_calls(order):
                    call.add_done_callback(ended.put_nowait)
                if not self._running:
                    return
                self._end_call(await ended.get(), order)
                # A failure among these must be seen before anything else starts.
                while not ended.empty():
                    self._end_call(ended.get_nowait(), order)
        except BaseException as error:
            self._failures.setdefault(self.done, Raised(error))
            self.abandon()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def _start_calls(self, order: KeyOrder) -> list[asyncio.Future[None]]:
        calls, jobs = [], []
        while len(self._running) < self._concurrency:
            if (index := order.take(self._may_start)) is None:
                break
            answer = self._new_answer(index)
            if self._state:
                self._state.answers[index] = answer
            call: asyncio.Future[None]
            if self._method.is_async:
                call = asyncio.create_task(self._await_in_turn(answer, index + 1))
                self._tasks.add(call)
            else:
                call = asyncio.get_running_loop().create_future()
                jobs.append(partial(self._call_on_a_thread, answer, call))
            self._running[call] = index, answer
            calls.append(call)
        if jobs:
            self._workers.run(jobs)
        return calls

    def _call_on_a_thread(self, answer: Answer, call: asyncio.Future[None]) -> Callable[[], None]:
        self._call_in_turn(answer, answer.done + 1)
        return partial(call.set_result, None)

    def _end_call(self, call: asyncio.Future[None], order: KeyOrder) -> None:
        index, answer = self._running.pop(call)
        self._tasks.discard(call)
        if answer.done > index:
            order.finished(index)
            self._ahead[index] = answer.results(index, index + 1)[index]
            self._emitted_bytes += answer.emitted_bytes
            self._take_in_order()
            return
        # A task that is cancelled at once, or gets a GeneratorExit, passes by its own `except`.
        if answer.error is None:
            answer.error = asyncio.CancelledError() if call.cancelled() else call.exception()
        self._note_error(index, answer)

    # Keeping track.

    def _new_answer(self, index: int) -> Answer:
        return Answer(self._batch, self._method.outlets, self._limits, self._method.name, index)

    def _start_no_more(self) -> None:
        self._deadline = -math.inf

    def _take_in_order(self) -> None:
        answer = self._answer
        while answer.done in self._ahead and not answer.is_large:
            answer.restore(self._ahead.pop(answer.done))
        if answer.is_large:
            self._before = min(self._before, answer.done)
        elif self._emitted_bytes > self._limits.enough_emit_bytes:
            # What is held is enough, so only the gaps in it are filled.
            self._before = min(self._before, max(self._ahead, default=answer.done - 1) + 1)

    def _note_error(self, index: int, answer: Answer) -> None:
        if answer.error is None:
            return
        failure = Raised(answer.error, self._batch.columns.offset_at(index))
        self._failures[index], self._before = failure, min(self._before, index)
        if failure.retry_after is not None:
            reason = next(str(each) for each in failure.errors if isinstance(each, Retry))
            self._waits[index] = Wait(monotonic() + failure.retry_after, reason)

    def _retry(self, index: int, wait: Wait) -> Raised:
        """A record that comes again before its time fails as it did, with no call."""
        error = Retry(wait.reason, after=wait.until - monotonic())
        return Raised(error, self._batch.columns.offset_at(index))
