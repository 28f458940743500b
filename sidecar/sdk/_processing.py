"""One conversation's batches, run in this process. It is used from the event loop."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sidecar.protocol import packed
from sidecar.sdk._answer import Limits, too_large
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_run import BatchRun, Run
from sidecar.sdk._batch_state import BatchState
from sidecar.sdk._dialects import Dialect
from sidecar.sdk._failure_log import FailureLog
from sidecar.sdk._memory import Known, Memory
from sidecar.sdk._method import Method
from sidecar.sdk._raised import Raised
from sidecar.sdk._record_run import RecordRun
from sidecar.sdk._runner import Runner
from sidecar.sdk._threads import Workers

# An inlet and a partition. The inlet of a timer's batch is "".
Place = tuple[str, int]
# Takes a batch's id and the messages that end it, or None if there can be none.
Answered = Callable[[int, list[bytes] | None], None]

# The rest of a drain's time is the sidecar's, to write and commit.
_SHARE_OF_A_DRAIN = 0.8


@dataclass(slots=True, eq=False)
class _Job:
    message: packed.Batch
    batch: Batch
    state: BatchState | None
    run: Run
    is_answered: bool = False
    # Whether what it leaves over will be of use.
    is_staying: bool = True
    timer: asyncio.TimerHandle | None = None
    # The partition's next batch, if that came while this one, answered early, still ran.
    following: packed.Batch | None = None


class _Reply(NamedTuple):
    done: int
    # None fails the batch.
    messages: list[bytes] | None
    failures: list[Raised]
    # False if the emits themselves were at fault.
    may_remember: bool = True


class Processing:
    def __init__(
        self,
        runner: Runner,
        workers: Workers,
        failures: FailureLog,
        dialect: Dialect,
        limits: Limits,
        answered: Answered,
    ) -> None:
        self._runner, self._workers, self._failures = runner, workers, failures
        self._dialect, self._limits, self._answered = dialect, limits, answered
        self._memory = Memory()
        self._jobs: dict[Place, _Job] = {}
        # Those that wait for a thread.
        self._not_begun: deque[_Job] = deque()
        self._tasks: dict[asyncio.Task[None], Method] = {}
        self._is_closed = False

    def start(self, messages: list[packed.Batch]) -> None:
        for_threads = 0
        for message in messages:
            earlier = self._jobs.get(place := (message.inlet, message.partition))
            if earlier and earlier.is_answered:
                earlier.following = message
                continue
            method = self._runner.methods[message.timer]
            job = self._jobs[place] = self._new_job(message, method)
            if method.is_async or method.concurrency > 1:
                self._tasks[asyncio.create_task(self._work_async(job))] = method
            elif method.is_quick:
                self._work(job)()
            else:
                self._not_begun.append(job)
                for_threads += 1
        if for_threads:
            self._workers.run([self._work_on_the_next] * for_threads)

    def drain(self, place: Place, seconds: float) -> None:
        self._memory.forget(place)
        if (job := self._jobs.get(place)) is None or not isinstance(job.run, RecordRun):
            return
        job.is_staying = False
        if self._limits_of(job.message).batch_seconds is None or job.is_answered:
            return
        job.run.drain(seconds)
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds * _SHARE_OF_A_DRAIN
        if due < (job.timer.when() if job.timer else math.inf):
            if job.timer:
                job.timer.cancel()
            job.timer = loop.call_at(due, self._answer_early, job, job.run)

    def drain_all(self, seconds: float) -> None:
        for place in self._jobs:
            self.drain(place, seconds)

    async def close(self) -> None:
        """Nothing more is answered. A thread cannot be stopped, but it starts no other record."""
        self._is_closed = True
        self._not_begun.clear()
        for job in self._jobs.values():
            if job.timer:
                job.timer.cancel()
            if isinstance(job.run, RecordRun):
                job.run.abandon()
        self._jobs.clear()
        self._memory = Memory()
        for task, method in self._tasks.items():
            # The others have been cancelled by their runs.
            if not (method.is_by_record and method.is_async):
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _new_job(self, message: packed.Batch, method: Method) -> _Job:
        declared, limits = self._runner.descriptor, self._limits_of(message)
        batch = Batch.from_columns(message.inlet, message.partition, message.records)
        state = None
        if declared.needs_store:
            state = BatchState(declared, batch, message.entries, limits)
        if not method.is_by_record:
            return _Job(message, batch, state, BatchRun(method, batch, state, limits))
        # A timer's offsets are made up, so nothing can be remembered by them.
        known = Known({}, {}) if message.timer else self._memory.recall(batch, state)
        run = RecordRun(method, batch, state, limits, known, self._workers)
        return _Job(message, batch, state, run)

    def _limits_of(self, message: packed.Batch) -> Limits:
        """A timer's batch can always be acknowledged in part."""
        if message.timer and self._limits.batch_seconds is None:
            return self._limits._replace(batch_seconds=math.inf)
        return self._limits

    def _work_on_the_next(self) -> Callable[[], None]:
        """For `Workers`. There is nothing to do if the conversation ended while it waited."""
        try:
            job = self._not_begun.popleft()
        except IndexError:
            return lambda: None
        return self._work(job)

    def _work(self, job: _Job) -> Callable[[], None]:
        job.run.run()
        return partial(self._end, job, self._encode(job))

    async def _work_async(self, job: _Job) -> None:
        try:
            await job.run.run_async()
            reply = self._encode(job)
        except GeneratorExit as error:
            # When a task that the streamlet awaits raises this, it skips all inner coroutines.
            reply = _Reply(0, None, [Raised(error)])
        if self._is_closed:
            raise asyncio.CancelledError
        if task := asyncio.current_task():
            del self._tasks[task]
        self._end(job, reply)

    def _encode(self, job: _Job) -> _Reply:
        max_bytes = self._limits.message_bytes
        try:
            done, output, failures = job.run.outcome()
            if failures and not done:
                return _Reply(0, None, failures)
            first = done if done < job.message.records.count else 0
            if job.message.records.count and not done:
                # With no `first`, an answer would acknowledge the whole batch.
                raise RuntimeError("the batch ended before any of its records")
            messages = self._dialect.acknowledge(job.message, output, max_bytes, first)
            # Sent as it is, an oversized message would end the conversation for every partition.
            if (largest := max(map(len, messages))) > max_bytes:
                raise too_large(largest, max_bytes)
        except Exception as error:
            return _Reply(0, None, [Raised(error)], may_remember=False)
        return _Reply(done, messages, failures)

    def _answer_early(self, job: _Job, run: RecordRun) -> None:
        """The drain's time is nearly up, and a slow record must not cost those before it."""
        run.abandon()
        if run.done:
            self._answer(job, self._encode(job))

    def _end(self, job: _Job, reply: _Reply) -> None:
        if self._is_closed:
            return
        if self._jobs.get(place := (job.message.inlet, job.message.partition)) is job:
            del self._jobs[place]
        if job.timer:
            job.timer.cancel()
        if not (job.is_staying and reply.may_remember):
            self._memory.forget(place)
        elif isinstance(job.run, RecordRun) and not job.message.timer:
            self._memory.update(job.batch, job.state, reply.done, job.run.left_over(reply.done))
        if not job.is_answered:
            self._answer(job, reply)
        for failure in reply.failures:
            failure.release()
        if job.following:
            self.start([job.following])

    def _answer(self, job: _Job, reply: _Reply) -> None:
        job.is_answered = True
        message, messages, others = job.message, reply.messages, reply.failures
        try:
            if messages is None:
                failure, *others = reply.failures
                self._failures.failed(message, failure)
                messages = [self._dialect.fail(message.batch_id, failure)]
            else:
                self._failures.acknowledged(message)
            for failure in others:
                self._failures.record_failed(message, failure)
        except Exception as error:
            # The streamlet's log filters run here, and so do the methods of its exceptions.
            details = {"message": "a batch could not be answered", "exception": error}
            asyncio.get_running_loop().call_exception_handler(details)
            messages = None
        self._answered(message.batch_id, messages)
