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
from sidecar.sdk._isolation import Isolation
from sidecar.sdk._link import Link
from sidecar.sdk._processing import Answered, Place
from sidecar.sdk._raised import Raised
from sidecar.sdk._runner import Runner
from sidecar.sdk._streamlet import Streamlet
from sidecar.sdk._threads import wait_for

log = logging.getLogger("sidecar.sdk")

_LOOK_AGAIN_AFTER = 1.0


class WorkerFailed(RuntimeError):
    """A worker process died, or one of its hooks raised."""


class _Worker:
    """One process, from its start to its end."""

    def __init__(self, pool: "Pool", home: int, make_streamlet: bytes, workers: int) -> None:
        # Its index in the pool's `workers`.
        self.home = home
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        self.link = Link(ours)
        self.process = multiprocessing.get_context("spawn").Process(
            target=_worker.main, args=(theirs, make_streamlet, workers), name="streamlet-worker"
        )
        with theirs:
            self.process.start()
        # False if the process ends before its start hook has returned.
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
                    pool.conversations[number].answered(self, batch_id, messages)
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
        self._goes_by_number = runner.descriptor.needs_store
        # None is a place whose worker has died.
        self.workers: list[_Worker | None] = [None] * processes
        self.conversations: dict[int, _Conversation] = {}
        self._last_number = 0
        # Each partition's place in `workers`, for good, and the partitions that are here now.
        self._homes: dict[Place, int] = {}
        self._present: set[Place] = set()
        self.is_stopping = False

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
        self.is_stopping = True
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
            worker = self.workers[home] = _Worker(self, home, self._make_streamlet, self._threads)
        return worker

    def _shared(self, place: Place) -> Place:
        """With state, all inlets and timers of a partition number take turns, so count as one."""
        return ("", place[1]) if self._goes_by_number else place

    def home_of(self, place: Place) -> int:
        place = self._shared(place)
        if place not in self._homes:
            loads = Counter(map(self._homes.get, self._present))
            self._homes[place] = min(range(len(self.workers)), key=loads.__getitem__)
        self._present.add(place)
        return self._homes[place]

    def leave(self, place: Place) -> _Worker | None:
        self._present.discard(place := self._shared(place))
        return self.workers[self._homes[place]] if place in self._homes else None

    def lose(self, worker: _Worker) -> None:
        self.workers[worker.home] = None
        if worker.started.result() and not self.is_stopping:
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
        self._isolations = [Isolation() for _ in pool.workers]
        self._timers: dict[int, asyncio.TimerHandle] = {}
        # By id: the drains of batches that have yet to be passed on.
        self._drains: dict[int, float] = {}

    async def open(self) -> None:
        replies = [self._joined[self._join(home)] for home in range(len(self._pool.workers))]
        for reply in replies:
            if refusal := await asyncio.shield(reply):
                raise Refused(refusal)

    def start(self, messages: list[packed.Batch]) -> None:
        homes = [self._pool.home_of((each.inlet, each.partition)) for each in messages]
        for home, message in zip(homes, messages, strict=True):
            self._isolations[home].waiting.append(message)
        for home in set(homes):
            self._pass_on(home)

    def drain(self, place: Place, seconds: float) -> None:
        if worker := self._pool.leave(place):
            self._call(worker, "drain", place, seconds)
        waiting = (x.batch_id for x in self._waiting() if (x.inlet, x.partition) == place)
        self._drains.update(dict.fromkeys(waiting, seconds))

    def drain_all(self, seconds: float) -> None:
        for worker in self._joined:
            self._call(worker, "drain_all", seconds)
        self._drains.update({each.batch_id: seconds for each in self._waiting()})

    async def close(self) -> None:
        del self._pool.conversations[self._number]
        for timer in self._timers.values():
            timer.cancel()
        for worker in self._joined:
            worker.link.send("close", self._number)

    def opened(self, worker: _Worker, refusal: str | None) -> None:
        if refusal is None:
            self._joined[worker].set_result(None)
        else:
            self.lose(worker, refusal)

    def answered(self, worker: _Worker, batch_id: int, messages: list[bytes] | None) -> None:
        if self._isolations[worker.home].answered(batch_id):
            self._answered(batch_id, messages)
            self._pass_on(worker.home)

    def lose(self, worker: _Worker, reason: str) -> None:
        if (reply := self._joined.pop(worker, None)) and not reply.done():
            reply.set_result(reason)
        failure = Raised(WorkerFailed(reason))
        for batch_id in self._isolations[worker.home].worker_died():
            self._answered(batch_id, [self._dialect.fail(batch_id, failure)])
        self._pass_on(worker.home)

    def _waiting(self) -> list[packed.Batch]:
        return [message for isolation in self._isolations for message in isolation.waiting]

    def _pass_on(self, home: int) -> None:
        loop, isolation = asyncio.get_running_loop(), self._isolations[home]
        if self._pool.is_stopping:
            return
        if messages := isolation.take(loop.time()):
            self._call(worker := self._join(home), "start", messages)
            for each in messages:
                if (seconds := self._drains.pop(each.batch_id, None)) is not None:
                    self._call(worker, "drain", (each.inlet, each.partition), seconds)
        if timer := self._timers.pop(home, None):
            timer.cancel()
        if isolation.waiting:
            self._timers[home] = loop.call_later(_LOOK_AGAIN_AFTER, self._pass_on, home)

    def _join(self, home: int) -> _Worker:
        if (worker := self._pool.worker(home)) not in self._joined:
            self._joined[worker] = asyncio.get_running_loop().create_future()
            worker.link.send(*self._opening)
        return worker

    def _call(self, worker: _Worker, method: str, *arguments: object) -> None:
        worker.link.send("call", self._number, method, arguments)
