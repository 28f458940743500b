"""A streamlet in several worker processes. This one keeps the gRPC server, and runs no hook.

Workers are spawned, since this process has threads. One that dies is replaced when it is next
needed, so the sidecar's backoff also paces the restarts.
"""

import asyncio
import atexit
import logging
import multiprocessing
import pickle
import signal
import socket
import threading
from collections import Counter
from collections.abc import Callable

from sidecar.protocol import packed
from sidecar.sdk import _worker
from sidecar.sdk._answer import Limits
from sidecar.sdk._dialects import Dialect
from sidecar.sdk._host import Refused, features_of
from sidecar.sdk._link import Link
from sidecar.sdk._processing import Answered, Place
from sidecar.sdk._raised import Raised
from sidecar.sdk._runner import Runner
from sidecar.sdk._streamlet import Streamlet
from sidecar.sdk._threads import wait_for

log = logging.getLogger("sidecar.sdk")


class WorkerFailed(RuntimeError):
    """A worker process died, or one of its hooks raised."""


class _Worker:
    """One process, from its start to its end."""

    def __init__(self, pool: "Pool", make_streamlet: bytes, workers: int) -> None:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        self.link = Link(ours)
        self.process = multiprocessing.get_context("spawn").Process(
            target=_worker.main, args=(theirs, make_streamlet, workers), name="streamlet-worker"
        )
        with theirs:
            self.process.start()
        # Each is False or says why, if the process ends first.
        self.started: asyncio.Future[bool] = loop.create_future()
        self._exited = asyncio.Event()
        self.ended = loop.create_task(self._listen(pool))
        threading.Thread(target=self._join, args=(loop,), daemon=True).start()

    @property
    def fate(self) -> str:
        code = self.process.exitcode
        how = f"exited with status {code}"
        if code is not None and code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"worker process {self.process.pid} {how}"

    def _join(self, loop: asyncio.AbstractEventLoop) -> None:
        self.process.join()
        loop.call_soon_threadsafe(self.link.stop_reading)
        loop.call_soon_threadsafe(self._exited.set)

    async def _listen(self, pool: "Pool") -> None:
        async for message in self.link.messages():
            match message:
                case ["started"]:
                    self.started.set_result(True)
                case "opened", number, refusal if number in pool.conversations:
                    pool.conversations[number].opened(self, refusal)
                case "answered", number, batch_id, messages if number in pool.conversations:
                    pool.conversations[number].answered(batch_id, messages)
        await self._exited.wait()
        if not self.started.done():
            self.started.set_result(False)
        pool.lose(self)


class Pool:
    def __init__(
        self, runner: Runner, make_streamlet: Callable[[], Streamlet], processes: int, workers: int
    ) -> None:
        self.features = list(dict.fromkeys([*features_of(runner), packed.DRAIN]))
        try:
            self._make_streamlet = pickle.dumps(make_streamlet)
        except Exception as error:
            raise TypeError(
                f"{runner.descriptor.name} cannot be copied to its worker processes: {error}. "
                "Define its class at the top of a module, and open connections in on_start"
            ) from None
        self._threads = workers
        # None is a place whose worker has died.
        self.workers: list[_Worker | None] = [None] * processes
        self.conversations: dict[int, _Conversation] = {}
        self._last_number = 0
        # Each partition's place in `workers`, for good, and the partitions that are here now.
        self._homes: dict[Place, int] = {}
        self._present: set[Place] = set()
        self._is_stopping = False

    def start(self) -> None:
        wait_for(self._start())

    async def _start(self) -> None:
        workers = [self.worker(home) for home in range(len(self.workers))]
        # Or multiprocessing would wait for them for ever, if the program ends with no `stop`.
        atexit.register(self._kill)
        for worker in workers:
            if not await asyncio.shield(worker.started):
                raise WorkerFailed(f"{worker.fate} as it started; it has printed why")

    async def open(
        self, config_json: str, dialect: Dialect, limits: Limits, answered: Answered
    ) -> "_Conversation":
        self._last_number += 1
        conversation = _Conversation(
            self, self._last_number, config_json, dialect, limits, answered
        )
        self.conversations[self._last_number] = conversation
        try:
            await conversation.open()
        except BaseException:
            await conversation.close()
            raise
        return conversation

    def stop(self) -> None:
        try:
            wait_for(self._stop())
        finally:
            self._kill()
            atexit.unregister(self._kill)

    async def _stop(self) -> None:
        self._is_stopping = True
        workers = list(filter(None, self.workers))
        started = [worker for worker in workers if worker.started.done()]
        for worker in workers:
            if worker in started:
                worker.link.send("stop")
            else:
                worker.process.kill()
        for worker in workers:
            await asyncio.shield(worker.ended)
        if failed := next((worker for worker in started if worker.process.exitcode), None):
            raise WorkerFailed(f"{failed.fate} as it stopped")

    def _kill(self) -> None:
        for worker in filter(None, self.workers):
            worker.process.kill()

    def worker(self, home: int) -> _Worker:
        if (worker := self.workers[home]) is None:
            worker = self.workers[home] = _Worker(self, self._make_streamlet, self._threads)
        return worker

    def home_of(self, place: Place) -> int:
        if place not in self._homes:
            loads = Counter(map(self._homes.get, self._present))
            self._homes[place] = min(range(len(self.workers)), key=loads.__getitem__)
        self._present.add(place)
        return self._homes[place]

    def leave(self, place: Place) -> _Worker | None:
        self._present.discard(place)
        return self.workers[self._homes[place]] if place in self._homes else None

    def lose(self, worker: _Worker) -> None:
        self.workers[self.workers.index(worker)] = None
        if worker.started.result() and not self._is_stopping:
            log.error("%s. Its batches fail, and another will take its place", worker.fate)
        for conversation in list(self.conversations.values()):
            conversation.lose(worker, worker.fate)


class _Conversation:
    """`Batches`, each passed to its partition's worker."""

    def __init__(
        self,
        pool: Pool,
        number: int,
        config_json: str,
        dialect: Dialect,
        limits: Limits,
        answered: Answered,
    ) -> None:
        self._pool, self._number, self._dialect, self._answered = pool, number, dialect, answered
        self._opening = "open", number, config_json, dialect, limits
        # The workers that have been told of this conversation, and their refusals.
        self._joined: dict[_Worker, asyncio.Future[str | None]] = {}
        self._running: dict[int, _Worker] = {}

    async def open(self) -> None:
        replies = [self._joined[self._join(home)] for home in range(len(self._pool.workers))]
        for reply in replies:
            if refusal := await asyncio.shield(reply):
                raise Refused(refusal)

    def start(self, messages: list[packed.Batch]) -> None:
        shares: dict[_Worker, list[packed.Batch]] = {}
        for message in messages:
            worker = self._join(self._pool.home_of((message.inlet, message.partition)))
            self._running[message.batch_id] = worker
            shares.setdefault(worker, []).append(message)
        for worker, share in shares.items():
            self._call(worker, "start", share)

    def drain(self, place: Place, seconds: float) -> None:
        if worker := self._pool.leave(place):
            self._call(worker, "drain", place, seconds)

    def drain_all(self, seconds: float) -> None:
        for worker in self._joined:
            self._call(worker, "drain_all", seconds)

    async def close(self) -> None:
        del self._pool.conversations[self._number]
        for worker in self._joined:
            worker.link.send("close", self._number)

    def opened(self, worker: _Worker, refusal: str | None) -> None:
        if refusal is None:
            self._joined[worker].set_result(None)
        else:
            self.lose(worker, refusal)

    def answered(self, batch_id: int, messages: list[bytes] | None) -> None:
        if self._running.pop(batch_id, None):
            self._answered(batch_id, messages)

    def lose(self, worker: _Worker, reason: str) -> None:
        if (reply := self._joined.pop(worker, None)) and not reply.done():
            reply.set_result(reason)
        failure = Raised(WorkerFailed(reason))
        for batch_id in [batch_id for batch_id, its in self._running.items() if its is worker]:
            self.answered(batch_id, [self._dialect.fail(batch_id, failure)])

    def _join(self, home: int) -> _Worker:
        if (worker := self._pool.worker(home)) not in self._joined:
            self._joined[worker] = asyncio.get_running_loop().create_future()
            worker.link.send(*self._opening)
        return worker

    def _call(self, worker: _Worker, method: str, *arguments: object) -> None:
        worker.link.send("call", self._number, method, arguments)
