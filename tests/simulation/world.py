"""One run: pods of the real runtime, a cluster, and the faults of a scenario."""

import asyncio
import functools
import traceback
from dataclasses import replace
from random import Random

from sidecar.delivery.terms import Partition
from sidecar.records import Columns
from sidecar.runtime.supervisor import Runtime
from tests.simulation import watch
from tests.simulation.broker import Group, Shelf, Sink
from tests.simulation.log import MemoryLog
from tests.simulation.scenario import CLEAN, POISONS, Scenario
from tests.simulation.streamlet import OUTLETS, Process, read_tag, source_of
from tests.support.history import Commit, Fault, History, Output, Violation

_SESSION_TIMEOUT = 3.0
_PROBE_INTERVAL = 2.0
# After these a batch is delivered again only if it was not acknowledged.
_NEVER_REPEAT = (
    *CLEAN,
    *(kind for kind in POISONS if kind != "hanging record"),
    "flaky",
    "no streamlet",
    "read outage",
    "slow reads",
    "corruption",
    "retention",
    "oversized record",
    "compression bomb",
)


class Pod:
    """A sidecar and its streamlet, both started again whenever they end, as Kubernetes would."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.process = Process(world, name)
        self.is_wanted = True
        self.runtime = self.log = self.watch = self._run = self._stopped_at = None

    async def live(self):
        world = self.world
        while self.is_wanted:
            self.log = MemoryLog(self.name, world.groups, world.sinks, world)
            self.runtime = Runtime(world.settings, self.log, self.process, world.now)
            self.watch = watch.Watch(world, self.name, self.runtime)
            self._stopped_at = None
            self._run = asyncio.create_task(self.runtime.run(self.watch))
            await asyncio.wait([self._run])
            if not self._run.cancelled() and (error := self._run.exception()):
                world.complain(watch.CRASH, "".join(traceback.format_exception(error)))
            self._check_stop()
            # If it did not leave, its session expires.
            for group in world.groups.values():
                world.later(_SESSION_TIMEOUT, group.remove, self.log)
            self.runtime = None
            if self.is_wanted:
                await asyncio.sleep(world.random.choice((0.1, 1)))

    def stop(self):
        if self.runtime and self._stopped_at is None:
            self._stopped_at = self.world.now()
            self.runtime.stop()

    def kill(self):
        if self.runtime:
            self.log.is_dead = True
            self._run.cancel()

    def probe(self):
        if self.runtime:
            self._check_stop()
            self.watch.look()
            if self.runtime.machine.hung_flights(self.world.now()):
                self.process.crash(self.world.random.uniform(0, 1))

    def _check_stop(self):
        limit = self.world.settings.shutdown_timeout
        if self._stopped_at is not None and self.world.now() - self._stopped_at > limit:
            self.world.complain(watch.SLOW_STOP, f"{self.name} got SIGTERM at {self._stopped_at}")


class World:
    """It is also the `Weather` of the in-memory log."""

    def __init__(self, seed, is_tracing=False):
        self.random = Random(seed)
        self.scenario = scenario = Scenario(self.random)
        self.settings = scenario.settings
        self.trace = [] if is_tracing else None
        self.violations = []
        self.pods = []
        self._active = []
        self.history = History(
            inputs={source: list(records) for source, records in scenario.records.items()},
            arrivals=scenario.times,
            emit_count=scenario.emit_count,
            waived=set(),
            patience=scenario.patience,
        )
        self.groups = {
            inlet: Group(
                [Shelf() for _ in range(count)],
                self,
                functools.partial(self._committed, inlet),
                functools.partial(self._rebalanced, inlet),
            )
            for inlet, count in scenario.partitions.items()
        }
        self.sinks = {
            outlet: Sink(
                scenario.out_partitions,
                scenario.topic_max_bytes,
                functools.partial(self._appended, outlet),
            )
            for outlet in OUTLETS
        }

    async def run(self):
        loop, scenario = asyncio.get_running_loop(), self.scenario
        self.now, self.later = loop.time, loop.call_later
        loop.set_exception_handler(self._callback_failed)
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self._produce())
            for trouble in scenario.troubles:
                loop.call_at(trouble.start, self._begin, trouble)
                loop.call_at(trouble.end, self._end, trouble)
            for _ in range(scenario.pods):
                self._add_pod()
            calm_at = max([scenario.duration + 1, *(each.end for each in scenario.troubles)])
            while not self.violations and not (self.now() > calm_at and self._is_finished()):
                if self.now() > calm_at + 600:
                    self.complain(watch.UNFINISHED, "ten minutes have passed since the last fault")
                await asyncio.sleep(_PROBE_INTERVAL)
                for pod in self.pods:
                    pod.probe()
            for pod in self.pods:
                pod.is_wanted = False
                pod.stop()
                self.later(self.settings.shutdown_timeout + 1, pod.kill)

    def note(self, who, what):
        if self.trace is not None:
            self.trace.append(f"{self.now():9.4f}  {who:7} {what}")

    def complain(self, rule, detail):
        self.note("BROKEN", f"{rule}: {detail}")
        self.violations.append(Violation(rule, f"at {self.now():.3f}, {detail}"))

    def has_had_trouble(self, source, kind=None):
        return any(
            each.start <= self.now()
            and (each.kind == kind if kind else each.kind not in CLEAN)
            and each.source in (None, source)
            for each in self.scenario.troubles
        )

    def poison_in(self, delivery):
        for trouble in self._active:
            if trouble.source == delivery.source and trouble.offset in delivery.offsets:
                return trouble
        return None

    def latency(self):
        return self.random.uniform(0.0005, self.scenario.max_latency)

    def heartbeat(self):
        return self.random.uniform(0.01, 1)

    def toss(self):
        return self.random.random() < 0.5

    def strikes(self, kind, subject):
        for trouble in self._active:
            if trouble.kind == kind:
                source = source_of(subject) if isinstance(subject, Columns) else subject
                if trouble.source in (None, source):
                    return True
        return False

    async def _produce(self):
        for at, source, batches, aborted in sorted(self.scenario.arrivals, key=lambda x: x.at):
            if at > self.now():
                await asyncio.sleep(at - self.now())
            self._shelf(source).append(batches, aborted)

    def _begin(self, trouble):
        self.note("fault", trouble)
        self._active.append(trouble)
        kind, pod = trouble.kind, self.random.choice([x for x in self.pods if x.is_wanted])
        inlet = self.random.choice(list(self.groups))
        match kind:
            case "rebalance":
                self.groups[inlet].rebalance()
            case "clean restart":
                self._stop(pod)
            case "scale up":
                self._add_pod()
            case "scale down" if sum(each.is_wanted for each in self.pods) > 1:
                pod.is_wanted = False
                self._stop(pod)
            case "sidecar crash":
                pod.kill()
            case "streamlet crash":
                if pod.process.stream:
                    pod.process.stream.lose_answers()
                pod.process.crash(trouble.end - trouble.start)
            case "no streamlet":
                pod.process.crash()
            case "lost membership" if self.groups[inlet].is_settled(pod.log):
                # It goes on as if nothing had happened, until a heartbeat or a commit fails.
                term = self.groups[inlet].remove(pod.log)
                self.later(trouble.end - trouble.start, term.lost.set)
            case "retention":
                self._remove_records(trouble.source)
        if kind not in CLEAN:
            # Its effects last until a retry, and others' retries can put that off.
            after = 3 * min(self.settings.reconnect_max_backoff, trouble.end + 1)
            end = trouble.end + after + (35 if kind == "late answers" else 0)
            sources = trouble.source and {trouble.source}
            may_repeat = kind not in _NEVER_REPEAT
            self.history.faults.append(Fault(kind, trouble.start, end, sources, may_repeat))

    def _end(self, trouble):
        self._active.remove(trouble)
        if trouble.kind not in CLEAN:
            self.note("fault", f"{trouble.kind} is over")
        cures = {
            "retention": {"on_data_loss": "continue"},
            "oversized record": {"record_max_bytes": 2000},
            "compression bomb": {"decompress_max_bytes": 100_000},
        }
        cured = replace(self.settings, **cures.get(trouble.kind, {}))
        if cured != self.settings:
            self.settings = cured
            for pod in self.pods:
                self._stop(pod)

    def _stop(self, pod):
        self.note(pod.name, "SIGTERM")
        pod.stop()
        # A hung batch may hold it, and all its partitions, for the whole drain time.
        end = self.now() + (self.settings.shutdown_timeout if self._was_stormy() else 0)
        self.history.faults.append(Fault("stop", self.now(), end, may_repeat=False))

    def _was_stormy(self):
        return self.scenario.mood not in ("calm", "clean")

    def _add_pod(self):
        self.pods.append(Pod(self, f"pod-{len(self.pods)}"))
        self._tasks.create_task(self.pods[-1].live())

    def _remove_records(self, source):
        shelf = self._shelf(source)
        if source.number in self.groups[source.inlet].committed:
            shelf.start = self.random.randint(shelf.start, shelf.end)
            self.note("fault", f"{source} now starts at {shelf.start}")
            gone = [offset for offset in self.history.inputs[source] if offset < shelf.start]
            self.history.waived.update((source, offset) for offset in gone)

    def _shelf(self, source):
        return self.groups[source.inlet].shelves[source.number]

    def _is_finished(self):
        return all(
            group.committed.get(number) == shelf.end
            for group in self.groups.values()
            for number, shelf in enumerate(group.shelves)
        ) and not any(
            lane.stall or lane.lag or pod.runtime.machine.buffered_bytes
            for pod in self.pods
            if pod.runtime
            for lane in pod.runtime.machine.lanes
        )

    def _committed(self, inlet, number, offset):
        self.note("broker", f"stores offset {offset} for {inlet}/{number}")
        self.history.commits.append(Commit(Partition(inlet, number), offset, self.now()))

    def _rebalanced(self, inlet, since):
        sources = {source for source in self.scenario.sources if source.inlet == inlet}
        self.history.faults.append(Fault("rebalance", since, self.now(), sources, may_repeat=False))

    def _appended(self, outlet, number, records):
        self.note("broker", f"appends {len(records)} records to {outlet}/{number}")
        for row in records.rows():
            source, offset, delivery, index = read_tag(row.headers[0][1])
            original = self.scenario.records[source].get(offset)
            if original is None or (row.key, row.value) != (original.key, original.value):
                self.complain(watch.ALTERED, f"{row} is not {original}")
            output = Output(outlet, row.key, source, offset, delivery, self.now(), index)
            self.history.outputs.append(output)

    def _callback_failed(self, loop, context):
        error = context.get("exception")
        self.complain(watch.CRASH, "".join(traceback.format_exception(error)) if error else context)
