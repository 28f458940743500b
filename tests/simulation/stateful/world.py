"""A run whose streamlet keeps state. Every promise of the plain run holds, and the model's too."""

import asyncio
import marshal
from collections import defaultdict
from collections.abc import Mapping

from sidecar.delivery.commands import Send
from sidecar.delivery.types import TIMERS
from sidecar.records import Row
from sidecar.records.layout import BatchHeader
from sidecar.runtime.events import Assigned
from sidecar.state.stores import KafkaStores
from tests.fake_kafka.disk import Disk
from tests.simulation.pod import Pod
from tests.simulation.recorder import Recorder
from tests.simulation.stateful import model
from tests.simulation.stateful.scenario import StatefulScenario
from tests.simulation.stateful.streamlet import StatefulProcess
from tests.simulation.streamlet import OUTLETS
from tests.simulation.watch import Watch
from tests.simulation.world import World
from tests.support.batches import batch_of, read_by_aiokafka
from tests.support.history import Violation

# With nothing wrong, a table's row reaches the streamlet within this time.
_ROW_DELAY = 2.0


class _InletLanes(Mapping):
    def __init__(self, lanes):
        self._lanes = lanes

    def __getitem__(self, partition):
        return self._lanes[partition]

    def __iter__(self):
        return (partition for partition in self._lanes if partition.inlet != TIMERS)

    def __len__(self):
        return len(list(iter(self)))


class _Watch(Watch):
    """Timers have no offsets to go by, so they are the model's to check."""

    def __init__(self, world, name, runtime):
        super().__init__(world, name, runtime)
        self._lanes = _InletLanes(self._lanes)
        self._process = runtime._streamlet

    def __call__(self, event):
        if isinstance(event, Assigned):
            self._process.assigned_at |= dict.fromkeys(event.committed, self._world.now())
        if getattr(getattr(event, "partition", None), "inlet", None) != TIMERS:
            super().__call__(event)
            return
        self._world.note(self._name, event)
        self._world.counts["timer batches"] += isinstance(event, Send)


class _Pod(Pod):
    process_class, watch_class = StatefulProcess, _Watch
    # The longest outlasts a deletion in the changelog.
    restart_times = (0.1, 0.1, 1, 1, 6)

    def __init__(self, world, name):
        super().__init__(world, name)
        self.disk = Disk()
        self.disk.is_full = world.strikes("full disk", None)

    def _stores(self, log):
        world = self.world
        if self.disk.contents:
            share = world.random.choice((0, 1, 1, world.random.random()))
            world.note(self.name, f"starts with {share:.0%} of its disk's writes")
            world.counts["restarts with a disk" if share else "restarts without a disk"] += 1
            self.disk.keep_only(share)
        return KafkaStores(self._settings(), log, self.disk.open, world.now)


class _Recorder(Recorder):
    def __init__(self, world, operator):
        super().__init__(world, operator)
        # By task: the committed reports in the log's order, and each key's last committed value.
        self.reports, self.changelogs = defaultdict(list), defaultdict(dict)
        # By (topic, partition, producer id).
        self._open = defaultdict(list)
        # By (partition, key). Two producers' markers may come in another order than their records.
        self._last_offsets = defaultdict(int)

    def is_in_a_transaction(self):
        return bool(self._open) or super().is_in_a_transaction()

    def _appended(self, topic, number, batch):
        if topic in OUTLETS:
            super()._appended(topic, number, batch)
            return
        rows, header, now = read_by_aiokafka(batch), BatchHeader.read(batch), self._world.now()
        self._world.note("broker", f"appends to {topic}/{number}: {[row.key for row in rows]}")
        first = self._world.cluster.partition(topic, number).log.end - len(rows)
        placed = [(row._replace(offset=first + row.offset), now) for row in rows]
        self._open[topic, number, header.producer_id] += placed

    def _marked(self, topic, number, producer_id, commit):
        if topic in OUTLETS:
            super()._marked(topic, number, producer_id, commit)
            return
        written = self._open.pop((topic, number, producer_id), ())
        for row, at in written if commit else ():
            if topic == "audit":
                report = model.Report(*marshal.loads(row.value))
                self.reports[int(row.key)].append((row.offset, report, at))
            elif row.offset >= self._last_offsets[number, row.key]:
                self._last_offsets[number, row.key] = row.offset
                self.changelogs[number][row.key] = row.value
                if row.value is None:
                    del self.changelogs[number][row.key]


class StatefulWorld(World):
    scenario_class, pod_class, recorder_class = StatefulScenario, _Pod, _Recorder

    def __init__(self, seed, is_tracing=False):
        super().__init__(seed, is_tracing, is_exactly_once=True)
        scenario, self._count = self.scenario, self.scenario.partitions["in"]
        self.cluster.create_topic("audit", scenario.out_partitions)
        for topic in ("changelog", "rows"):
            settings = {"delete.retention.ms": scenario.tombstone_seconds * 1000}
            self.cluster.create_topic(topic, self._count, is_compacted=True, settings=settings)
        # By (partition, key): each row, with when it was written.
        self._rows = defaultdict(lambda: [(-1.0, None)])

    def affected_by(self, source):
        return {each for each in self.scenario.sources if each.number == source.number}

    def compare_with_the_model(self):
        is_whole = not self.violations
        for number in range(self._count):
            task, found = model.Model(number), []
            for _, report, written_at in sorted(self._recorder.reports[number]):
                found += [*task.apply(report, written_at), *self._check_row(number, report)]
                self.counts["records applied" if report.offset >= 0 else "timers fired"] += 1
            if is_whole:
                found += task.compare_at_the_end(self._recorder.changelogs[number])
                found += self._check_records(task)
            self.violations += found[:3]

    def _check_row(self, number, report):
        """It is as new as the partition's assignment, unless a deposed leader says otherwise."""
        since = report.assigned
        if self.scenario.mood in ("calm", "clean"):
            since = max(since, report.started - _ROW_DELAY)
        if any(each.kind == "cut-off broker" for each in self.scenario.troubles):
            since = -1.0
        rows = [each for each in self._rows[number, report.key] if each[0] <= report.started]
        first = max(index for index, (at, _) in enumerate(rows) if at <= since)
        if report.row not in [row for _, row in rows[first:]]:
            yield Violation(model.WRONG_ROW, f"task {number}: {report}, and the rows are {rows}")

    def _check_records(self, task):
        history = self.history
        for source in self.scenario.sources:
            if source.number == task.number and source not in history.truncated:
                left_out = {*history.waived, *history.skips}
                applied = [
                    x for x in task.applied.get(source.inlet, ()) if (source, x) not in left_out
                ]
                if applied != [x for x in history.inputs[source] if (source, x) not in left_out]:
                    yield Violation(model.WRONG_RECORDS, f"{source} had {applied}")

    async def _produce(self):
        self.later(self.random.uniform(0, 4), self._compact)
        self._tasks.create_task(self._write_rows())
        await super()._produce()

    async def _write_rows(self):
        for at, number, key, value in self.scenario.rows:
            if at > self.now():
                await asyncio.sleep(at - self.now())
            log = self.cluster.partition("rows", number).log
            log.append([batch_of([Row(log.end, int(self.now() * 1000), key, value)])])
            self._rows[number, key].append((self.now(), value))

    def _compact(self):
        if not self.is_over:
            deletions_before = (self.now() - self.scenario.tombstone_seconds) * 1000
            topic, number = (
                self.random.choice(("changelog", "rows")),
                self.random.randrange(self._count),
            )
            self.note("broker", f"compacts {topic}/{number}")
            self.cluster.partition(topic, number).log.compact(deletions_before)
            self.later(self.random.uniform(0, 2 + self.now() / 4), self._compact)

    def _begin(self, trouble):
        super()._begin(trouble)
        if trouble.kind == "damaged store":
            self.random.choice(self.pods).disk.is_damaged = True
        self._follow_the_faults()

    def _end(self, trouble):
        super()._end(trouble)
        self._follow_the_faults()

    def _follow_the_faults(self):
        for pod in self.pods:
            pod.disk.is_full = self.strikes("full disk", None)
        changelog = self.cluster.state.topics["changelog"]
        changelog.is_compacted = not self.strikes("not compacted", None)

    def _is_finished(self):
        """Every timer has fired, and every value with a time to live has been deleted."""
        keys = (key for each in self._recorder.changelogs.values() for key in each)
        return all(key.startswith(b"state/chain/") for key in keys) and super()._is_finished()
