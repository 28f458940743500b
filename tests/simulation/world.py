"""One run: pods of the real runtime and Kafka client, a fake cluster, and a scenario's faults."""

import asyncio
import traceback
from collections import Counter
from dataclasses import replace
from random import Random

from sidecar.kafka.consumer.assignors import RANGE
from tests.fake_kafka.cluster import Cluster
from tests.simulation import watch
from tests.simulation.inputs import Input
from tests.simulation.oncall import Operator
from tests.simulation.pod import Pod
from tests.simulation.recorder import Recorder
from tests.simulation.scenario import CLEAN, OF_A_BROKER, POISONS, Scenario
from tests.simulation.streamlet import OUTLETS
from tests.simulation.weather import Storms
from tests.support.history import Fault, History, Violation

_PROBE_INTERVAL = 2.0
# After these a batch is delivered again only if it was not acknowledged.
_NEVER_REPEAT = (
    *CLEAN,
    *(kind for kind in POISONS if kind != "hanging record"),
    "flaky",
    "no streamlet",
    "read outage",
    "tiered reads",
    "corruption",
    "retention",
    "oversized record",
    "compression bomb",
)
# How long a frame that was sent during a fault, or a throttle, can outlast it.
_AFTERMATH = {"late answers": 35, "late frames": 45, "throttling": 8, "tiered reads": 8}
_AFTERMATH |= {"late EndTxn": 5, "late requests": 5, "slow markers": 5, "zombie": 12}


class World:
    scenario_class, pod_class, recorder_class = Scenario, Pod, Recorder

    def __init__(self, seed, is_tracing=False, is_exactly_once=False):
        self.random = Random(seed)
        self.scenario = scenario = self.scenario_class(self.random, is_exactly_once)
        self.settings = scenario.settings
        # Whether the streamlet works a record at a time.
        self.is_by_record = self.settings.protocol == "packed" and seed % 4 < 2
        self.trace = [] if is_tracing else None
        self.violations = []
        self.transactions = Counter()
        # Anything else that the summary of a sweep should count.
        self.counts = Counter()
        self.pods = []
        self.active = []
        self.is_over = False
        # The records that retention took.
        self._removed = set()
        self.history = History(
            inputs={source: list(records) for source, records in scenario.records.items()},
            arrivals=scenario.times,
            emit_count=scenario.emit_count,
            waived=set(),
            patience=scenario.patience,
            is_exactly_once=is_exactly_once,
        )
        self.cluster = cluster = Cluster(scenario.brokers, Storms(self), newest=scenario.newest)
        cluster.selects_replicas = True
        cluster.may_give_old_offsets, cluster.verifies_transactions = is_exactly_once, seed % 3 > 0
        self._operator = Operator(self)
        self._recorder = self.recorder_class(self, self._operator)
        for inlet, count in scenario.partitions.items():
            cluster.create_topic(inlet, count)
            self.group_of(inlet).only_assignor = RANGE if scenario.is_eager else None
        for outlet in OUTLETS:
            limit = scenario.topic_max_bytes
            cluster.create_topic(outlet, scenario.out_partitions, max_message_bytes=limit)
        self.inputs = {
            source: Input(cluster, cluster.partition(*source), records)
            for source, records in scenario.records.items()
        }
        # By broker: how many of its faults are on.
        self._broker_faults = dict.fromkeys(cluster.brokers, 0)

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
            self.is_over = True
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

    def group_of(self, inlet):
        return self.cluster.group(next(x.group for x in self.settings.inlets if x.name == inlet))

    def affected_by(self, source):
        """The sources that a fault of this one may hold up."""
        return {source}

    def has_had_trouble(self, source, kind=None):
        return any(
            each.start <= self.now()
            and (each.kind == kind if kind else each.kind not in CLEAN)
            and (each.source is None or source in self.affected_by(each.source))
            for each in self.scenario.troubles
        )

    def has_lost_data(self, source):
        return self.inputs[source].was_truncated or self.inputs[source].log.start > 0

    def poison_in(self, source, offsets, timestamps):
        for trouble in self.active:
            if trouble.source == source and trouble.offset in offsets:
                # What a truncation puts in a skipped record's place is sound.
                original = self.scenario.records[trouble.source][trouble.offset].timestamp
                if not trouble.is_skipped or original in timestamps:
                    return trouble
        return None

    def latency(self):
        return self.random.uniform(0.0005, self.scenario.max_latency)

    def toss(self):
        return self.random.random() < 0.5

    def strikes(self, kind, source):
        """Whether a fault of this kind is on, for this partition or for all."""
        return any(each.kind == kind and each.source in (None, source) for each in self.active)

    def make_zombie(self, name):
        """Its session is ended for it, so that its transaction need not have timed out."""
        isolated_until = self.cluster.weather.isolated_until
        if self.now() < isolated_until.get(name, -10) + 10:
            return
        self.note("fault", f"{name} is a zombie")
        isolated_until[name] = self.now() + self.random.uniform(1, 12)
        for group in self.cluster.groups.values():
            for member in (each for each in group.members.values() if each.client_id == name):
                self.later(self.latency(), group.remove, member.id)
        if sum(pod.is_wanted for pod in self.pods) < 2 and not self.is_over:
            self._add_pod()

    def allow_for_truncations(self):
        """They give offsets to other records, even skipped ones. That is checked below."""
        self.history.truncated = {x for x, log in self.inputs.items() if log.was_truncated}
        for source, offset in self.history.skips:
            if self.inputs[source].was_replaced(offset):
                self.history.waived.add((source, offset))

    def check_truncated_logs(self):
        for source, log in self.inputs.items():
            for offset in log.skipped() if log.was_truncated else ():
                is_named = (source, offset) in self.history.skips and not log.was_replaced(offset)
                if (source, offset) not in self._removed and not is_named:
                    detail = f"{source} offset {offset}, as written after the truncation"
                    self.violations.append(Violation(watch.SKIPPED, detail))

    async def _produce(self):
        for arrival in sorted(self.scenario.arrivals, key=lambda each: each.at):
            if arrival.at > self.now():
                await asyncio.sleep(arrival.at - self.now())
            self.inputs[arrival.source].arrive(arrival)

    def _begin(self, trouble):
        self.note("fault", trouble)
        self.active.append(trouble)
        kind, pod = trouble.kind, self.random.choice([x for x in self.pods if x.is_wanted])
        cluster, pick = self.cluster, self.random.choice
        group = self.group_of(pick(list(self.scenario.partitions)))
        match kind:
            case "rebalance" if group.members:
                group.rebalance()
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
            case "lost membership" if group.members:
                group.remove(pick(list(group.members)))
            case "isolated pod":
                cluster.weather.isolated_until[pod.name] = trouble.end
            case "range member" if group.members:
                group.only_assignor = RANGE
                group.rebalance()
            case "retention":
                self._remove_records(trouble.source)
            case "unclean election":
                log = self.inputs[trouble.source]
                log.truncate(pick(cluster.state.live), self.random)
                self.note("fault", f"{trouble.source} now ends at {log.log.end}")
                regrows_after = pick((0, 0, self.random.uniform(0, trouble.end - trouble.start)))
                self.later(regrows_after, lambda: log.write(release=True))
            case "leader moves":
                for topic in cluster.state.topics.values():
                    for partition in filter(lambda _: self.toss(), topic.partitions):
                        cluster.elect(partition, pick(cluster.state.live))
            case "coordinator moves":
                cluster.move_coordinator(pick(cluster.state.live))
            case "transaction coordinator moves":
                cluster.state.transaction_coordinator = pick(cluster.state.live)
            case "transaction timeouts":
                self._expire_transactions(trouble)
            case _ if kind in OF_A_BROKER:
                self._harm(cluster.brokers[pick(list(cluster.brokers))], trouble)
        if kind not in CLEAN:
            # Its effects last until a retry, and others' retries can put that off.
            after = 3 * min(self.settings.reconnect_max_backoff, trouble.end + 1)
            end = trouble.end + after + _AFTERMATH.get(kind, 0)
            sources = trouble.source and self.affected_by(trouble.source)
            may_repeat = kind not in _NEVER_REPEAT
            self.history.faults.append(Fault(kind, trouble.start, end, sources, may_repeat))

    def _expire_transactions(self, trouble):
        if self.now() < trouble.end:
            for transaction in self.cluster.transactions.open:
                self.cluster.transactions.expire(transaction)
            self.later(self.random.uniform(0, 0.5), self._expire_transactions, trouble)

    def _harm(self, broker, trouble):
        def recover():
            self._broker_faults[broker.node] -= 1
            if not self._broker_faults[broker.node]:
                self.note("fault", f"broker {broker.node} is well")
                broker.recover()

        self.note("fault", f"to broker {broker.node}")
        self._broker_faults[broker.node] += 1
        getattr(broker, OF_A_BROKER[trouble.kind])()
        noticed_after, length = self.random.choice((0, 1, 4)), trouble.end - trouble.start
        if trouble.kind != "stale metadata" and noticed_after < length:
            self.later(noticed_after, self.cluster.fence, broker.node)
        self.later(length, recover)

    def _end(self, trouble):
        if trouble.is_skipped:
            self._tasks.create_task(self._operator.skip(trouble.source, trouble.offset))
            return
        self.active.remove(trouble)
        if trouble.kind not in CLEAN:
            self.note("fault", f"{trouble.kind} is over")
        if trouble.kind == "range member" and not self.scenario.is_eager:
            for group in self.cluster.groups.values():
                if group.only_assignor and group.members:
                    group.rebalance()
                group.only_assignor = None
        cures = {
            "retention": {"on_data_loss": "continue"},
            "unclean election": {"on_data_loss": "continue"},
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
        self.pods.append(self.pod_class(self, f"pod-{len(self.pods)}"))
        self._tasks.create_task(self.pods[-1].live())

    def _remove_records(self, source):
        log = self.inputs[source].log
        if source in self.group_of(source.inlet).offsets:
            log.start = self.random.randint(log.start, log.end)
            self.note("fault", f"{source} now starts at {log.start}")
            gone = [offset for offset in self.history.inputs[source] if offset < log.start]
            self._removed.update((source, offset) for offset in gone)
            self.history.waived |= self._removed

    def _is_finished(self):
        def is_committed(source, log):
            offset, epoch, _ = self.group_of(source.inlet).offsets.get(source, (-1, -1, ""))
            # Without its epoch, a commit from before a truncation would pass for one after it.
            is_current = (
                not log.was_truncated or epoch < 0 or log.log.end_of_epoch(epoch)[1] >= offset
            )
            return log.is_whole and offset == log.log.end and is_current

        if self._recorder.is_in_a_transaction():
            return False
        return all(is_committed(*each) for each in self.inputs.items()) and not any(
            lane.stall or lane.lag or snapshot.buffered_bytes
            for snapshot in [pod.runtime.snapshot() for pod in self.pods if pod.runtime]
            for lane in snapshot.lanes
        )

    def _callback_failed(self, loop, context):
        error = context.get("exception")
        self.complain(watch.CRASH, "".join(traceback.format_exception(error)) if error else context)
