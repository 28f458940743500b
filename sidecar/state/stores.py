"""`runtime.stores.Stores`: restores each task, and takes its state away once that is unsound.

A task is restored only once its offsets are stable, so no other sidecar can still commit changes.
Each commit says where the changelog then ended. A restore must get that far, so it cannot be cut
short by a deposed leader, and a changelog that has lost records is noticed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import structlog

from sidecar.config.settings import Settings
from sidecar.delivery.types import Emits, Failure, Reason
from sidecar.kafka import settings as configs
from sidecar.kafka.client.backoff import MAX_RETRY_BACKOFF, next_backoff
from sidecar.kafka.consumer.commit_metadata import NEW_START, StateCommit
from sidecar.kafka.log import KafkaLog
from sidecar.kafka.protocol.errors import KafkaError, Starting
from sidecar.kafka.reasons import failure_of
from sidecar.runtime.stores import StoresListener, StoreStatus, TaskStatus
from sidecar.state import changes
from sidecar.state.engine import Engine, StoreError
from sidecar.state.restore import LogChanged, Restore, Restores
from sidecar.state.sources import Source, Unfit, check_counts
from sidecar.state.store import Store, StorePartition, partition_name
from sidecar.state.task_state import CachedState, Clocks

logger = structlog.get_logger()

_Error = TypeVar("_Error", bound=Exception)

_FIRST_BACKOFF = 0.05
_CLEAR_AFTER = 2.0
# A partition that has left may soon be back, as in a rolling restart.
_KEEP_UNUSED_SECONDS = 600.0
# Those that an operator must mend.
_NOT_READY = (Reason.STORE_FAILED, Reason.CHANGELOG_UNUSABLE, Reason.PARTITION_COUNT)


@dataclass(slots=True, eq=False)
class _Task:
    """From one `restore` to the next."""

    number: int
    failure: Failure | None
    runner: asyncio.Task[None] = field(init=False)
    restores: list[Restore] = field(default_factory=list)
    state: CachedState | None = None
    is_interrupted: asyncio.Event = field(default_factory=asyncio.Event)

    def interrupt(self, failure: Failure | None) -> None:
        if self.state is not None:
            self.state.is_sound = False
        if not self.is_interrupted.is_set():
            self.failure = failure
            self.is_interrupted.set()


class KafkaStores:
    def __init__(
        self,
        settings: Settings,
        log: KafkaLog,
        open_engine: Callable[[], Engine],
        clock: Callable[[], float],
    ) -> None:
        assert settings.store is not None
        self._declared = settings.store.declared
        self._ttls_ms = {state.name: state.ttl_ms for state in self._declared.states}
        self._continues_on_loss = settings.on_data_loss == "continue"
        self._consumers, self._group_name = log.consumers, settings.inlets[0].group
        self._client = client = log.client_of(settings.inlets[0])
        self._clocks = Clocks(client.environment.wall_clock, clock)
        self._restores = Restores(settings.decompress_max_bytes, self._clocks.wall)
        self._open_engine = open_engine
        self._store: Store | None = None
        self._store_error: tuple[StoreError, float] | None = None
        self._unused_since: dict[bytes, float] = {}

        topics = dict(settings.store.tables)
        if producer := log.changelog_producer:
            producer.on_written = self._written
            topics = {"": producer.topic.name, **topics}
        config = replace(configs.consumer_config(settings.inlets[0]), read_committed=True)
        self._sources = [Source(x, client, replace(config, topic=topics[x])) for x in topics]
        self._topic_ids = [source.topic_id for source in self._sources]
        self._tasks: dict[int, _Task] = {}
        # A task that is cancelled must have closed its partitions before the next opens them.
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, listener: StoresListener) -> None:
        self._listener = listener
        self._client.on_refresh.append(self._on_refresh)
        try:
            async with asyncio.TaskGroup() as self._group:
                for source in self._sources:
                    self._group.create_task(source.reader.run())
                while True:
                    await asyncio.sleep(self._client.config.metadata_max_age)
                    await self._look_over()
        finally:
            self._client.on_refresh.remove(self._on_refresh)
            if self._store is not None:
                self._store.close()

    def restore(self, number: int) -> None:
        earlier = self._tasks.get(number)
        self.close_task(number)
        task = self._tasks[number] = _Task(number, earlier.failure if earlier else None)
        task.runner = self._group.create_task(self._keep(task))

    def close_task(self, number: int) -> None:
        if task := self._tasks.pop(number, None):
            task.runner.cancel()

    def to_changelog(self, emits: Emits) -> Emits:
        return changes.to_changelog(emits, self._ttls_ms, self._clocks.now_ms)

    def not_ready(self) -> list[Failure]:
        tables = (source for source in self._sources if not source.is_changelog)
        missing = [failure_of(x.topic.error, f"table {x.name}: ") for x in tables if x.topic.error]
        failures = (task.failure for task in self._tasks.values())
        return [*missing, *dict.fromkeys(x for x in failures if x and x.reason in _NOT_READY)]

    def status(self) -> StoreStatus:
        tasks = []
        for number, task in sorted(self._tasks.items()):
            remaining = [each.remaining for each in task.restores]
            tasks.append(
                TaskStatus(
                    number,
                    is_restoring=task.state is None or not task.state.is_sound,
                    remaining=None
                    if None in remaining or not remaining
                    else sum(filter(None, remaining)),
                    timer_lateness=task.state.timer_lateness if task.state else 0.0,
                    failure=task.failure,
                )
            )
        read = {source.name or "changelog": source.records_read for source in self._sources}
        return StoreStatus(self._store.size() if self._store else 0, tasks, read)

    # One task.

    async def _keep(self, task: _Task) -> None:
        backoff = _FIRST_BACKOFF
        async with self._locks[task.number]:
            while True:
                async with asyncio.TaskGroup() as group:
                    attempt = group.create_task(self._attempt(task))
                    await task.is_interrupted.wait()
                    attempt.cancel()
                if task.state is not None:
                    self._listener.state_lost(task.number, task.failure)
                    return
                self._listener.restore_delayed(task.number, task.failure)
                await asyncio.sleep(backoff)
                backoff = next_backoff(backoff)
                task.is_interrupted.clear()

    async def _attempt(self, task: _Task) -> None:
        """Restore the task, and follow its tables until something interrupts it."""
        try:
            await self._check(task.number)
            store, number = self._open_store(), task.number
            task.restores = [
                Restore(self._restores, source, number, store, lambda: self._delayed(task))
                for source in self._sources
            ]
            async with asyncio.TaskGroup() as group:
                ends = [await restore.find_end() for restore in task.restores]
                await self._check_for_loss(task, ends[0])
                for restore, end in zip(task.restores, ends, strict=True):
                    group.create_task(self._run_restore(task, restore, end))
                group.create_task(self._forget_last_failure(task))
                for restore in task.restores:
                    await restore.has_caught_up.wait()
                self._start(task, store)
        except* Unfit as unfit:
            task.interrupt(_first(unfit).failure)
        except* StoreError as errors:
            task.interrupt(Failure(Reason.STORE_FAILED, str(_first(errors))))
        except* KafkaError as errors:
            self._client.request_refresh()
            task.interrupt(failure_of(_first(errors), "cannot restore: "))

    async def _run_restore(self, task: _Task, restore: Restore, end: int) -> None:
        try:
            await restore.run(end)
        except LogChanged as cause:
            where = {"topic": restore.source.topic.name, "partition": task.number}
            logger.warning("reading a partition again from its start", cause=str(cause), **where)
            task.interrupt(None)
            restore.cached.clear()

    async def _forget_last_failure(self, task: _Task) -> None:
        """Not at once, or one that every attempt meets would never last long enough to show."""
        await asyncio.sleep(_CLEAR_AFTER)
        self._delayed(task)

    async def _check(self, number: int) -> None:
        for source in self._sources:
            if not source.topic.leaders:
                raise source.topic.no_leader()
        self._check_counts()
        for inlet, consumer in self._consumers.items():
            if not consumer.has_started(number):
                raise consumer.error or Starting(f"reading the offsets of the inlet {inlet}")
        for source in self._sources:
            await source.check_settings()

    def _check_counts(self) -> None:
        consumers = self._consumers.values()
        topics = [*(each.topic for each in consumers), *(each.topic for each in self._sources)]
        commits = (commit for each in consumers for commit in each.state_commits.values())
        check_counts(topics, self._sources[0], commits)

    async def _check_for_loss(self, task: _Task, end: int) -> None:
        source, commit = self._sources[0], self._commit_of(task.number)
        topic = source.topic
        if commit is None or not (commit.end and source.is_changelog):
            return
        if commit.topic_id == topic.id and commit.end <= end:
            return
        if commit.topic_id and topic.id and commit.topic_id.cluster != topic.id.cluster:
            # A mirror has other ids and offsets, so nothing can be told.
            return
        # The broker may be a deposed leader. If so, the refresh tells of another.
        leader = topic.leader(task.number)
        await self._client.refresh_from_another(leader.node)
        if topic.leader(task.number) != leader:
            raise Starting(f"{topic.name} has a new leader")
        what = f"ends at offset {end}, and the last commit had written up to {commit.end}"
        if commit.topic_id != topic.id:
            what = "is of another topic than at the last commit, as if it was created again"
        message = f"state is lost: partition {task.number} of the changelog {topic.name} {what}"
        if not self._continues_on_loss:
            way_out = "set FLOW_ON_DATA_LOSS=continue, or stop the group and run `flow reset`"
            raise Unfit(Reason.STATE_LOST, f"{message}. To go on with what it has, {way_out}")
        logger.error(f"{message}: going on, as FLOW_ON_DATA_LOSS says")
        task.restores[0].cached.clear()

    def _start(self, task: _Task, store: Store) -> None:
        if task.is_interrupted.is_set():
            return
        number, first = task.number, task.restores[0]
        own = first.cached if first.source.is_changelog else None
        end = own.checkpoint.position.offset if own and own.checkpoint else 0
        topic = first.source.topic
        if own and self._commit_of(number) == NEW_START and store.keys(own.prefix, own.prefix, 1):
            raise Unfit(
                Reason.CHANGELOG_UNUSABLE,
                f"partition {number} of the changelog {topic.name} has state, and the group "
                f"{self._group_name} had no offsets, so records would be applied twice or not at "
                "all. If the group's name has changed, as it may with a new inlet, give the old "
                "one in FLOW_INLET_<PORT>_GROUP. Otherwise stop the pods, and say with "
                "`flow reset` where each inlet goes on",
            )
        self._set_commit(number, StateCommit(topic.id, len(topic.leaders), end))
        tables = {each.source.name: each.cached for each in task.restores if each.source.name}

        def changelog_end() -> int:
            return commit.end if (commit := self._commit_of(number)) else end

        task.state = CachedState(self._declared, store, own, tables, changelog_end, self._clocks)
        task.failure = None
        self._listener.restored(number, task.state)

    def _delayed(self, task: _Task) -> None:
        is_current = self._tasks.get(task.number) is task and not task.is_interrupted.is_set()
        if is_current:
            task.failure = next((each.delay for each in task.restores if each.delay), None)
            if task.state is None:
                self._listener.restore_delayed(task.number, task.failure)

    # What each commit says of the state.

    def _commit_of(self, number: int) -> StateCommit | None:
        commits = (each.state_commits.get(number) for each in self._consumers.values())
        return max(filter(None, commits), key=lambda x: (x.end, x.partitions), default=None)

    def _set_commit(self, number: int, commit: StateCommit) -> None:
        for consumer in self._consumers.values():
            consumer.state_commits[number] = commit

    def _written(self, number: int, end: int) -> None:
        if (commit := self._commit_of(number)) and end > commit.end:
            self._set_commit(number, commit._replace(end=end))

    # All tasks.

    def _open_store(self) -> Store:
        if self._store is None or self._store.error:
            now = self._clocks.monotonic()
            if self._store_error and now < self._store_error[1] + MAX_RETRY_BACKOFF:
                raise StoreError(str(self._store_error[0]))
            try:
                self._store = Store(self._open_engine(), self._store_failed)
            except StoreError as error:
                self._store_failed(error)
                raise
        return self._store

    def _store_failed(self, error: StoreError) -> None:
        self._store_error = error, self._clocks.monotonic()
        self._interrupt_all(Failure(Reason.STORE_FAILED, str(error)))

    def _interrupt_all(self, failure: Failure | None) -> None:
        for task in self._tasks.values():
            task.interrupt(failure)

    def _on_refresh(self) -> None:
        before, self._topic_ids = self._topic_ids, [source.topic_id for source in self._sources]
        try:
            self._check_counts()
        except Unfit as unfit:
            self._interrupt_all(unfit.failure)
        if before != self._topic_ids:
            self._interrupt_all(None)

    async def _look_over(self) -> None:
        for source in self._sources if self._tasks else ():
            try:
                await source.check_settings(refresh=True)
            except Unfit as unfit:
                self._interrupt_all(unfit.failure)
            except KafkaError:
                continue
        if self._store is None:
            return
        with suppress(StoreError):
            self._clear_unused(self._store)

    def _clear_unused(self, store: Store) -> None:
        now = self._clocks.monotonic()
        used = {partition_name(x.name, number) for x in self._sources for number in self._tasks}
        unused = (name for name in store.partition_names() if name not in used)
        self._unused_since = {name: self._unused_since.get(name, now) for name in unused}
        for name, since in self._unused_since.items():
            if now - since >= _KEEP_UNUSED_SECONDS:
                StorePartition(store, name).clear()


def _first(errors: ExceptionGroup[_Error]) -> _Error:
    first = errors.exceptions[0]
    return _first(first) if isinstance(first, ExceptionGroup) else first
