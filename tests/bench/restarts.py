"""How long records wait while a group's replicas are restarted in turn, by the broker's clock."""

import contextlib
import itertools
import json
import threading
import time
from bisect import bisect_right
from dataclasses import asdict
from typing import NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaException

from sidecar.local.tether import scratch_folder
from tests.bench.check import WrongOutput
from tests.bench.contenders import Job, cpu_seconds, delete_topics, sidecar_settings
from tests.bench.workloads import BASE, partition_of
from tests.support.kafka import TIMEOUT, unique
from tests.support.pipeline import Sidecar
from tests.support.processes import Processes, free_port
from tests.support.wait import wait_until

PARTITIONS, REPLICAS = 200, 3
# More would fill two cores while a replica starts, and measure that instead of the rebalance.
_RECORDS_A_SECOND_EACH = 1
# The partitions get their records in so many turns, so that a pause of the whole group is met
# by a record soon after it begins.
_TURNS = 10
# Seldom, because asking takes CPU from the replicas.
_LOOK_EVERY = 0.2


class Period(NamedTuple):
    """It lasts until the next begins. `moved` is None while no replica comes or goes."""

    began: float
    moved: set[int] | None


class Passage(NamedTuple):
    """When the broker appended a record, and when its emit."""

    partition: int
    came: float
    left: float


def longest_waits(passages, periods):
    """A wait belongs to the period in which it ended, as a period outlasts the waits it causes."""
    beginnings, longest = [period.began for period in periods], {}
    for partition, came, left in passages:
        if left >= beginnings[0]:
            moved = periods[bisect_right(beginnings, left) - 1].moved
            kind = "calm" if moved is None else "moved" if partition in moved else "stayed"
            longest[f"{kind}_seconds"] = max(left - came, longest.get(f"{kind}_seconds", 0))
    return longest


@contextlib.contextmanager
def _load(kafka, topic, partitions):
    """Numbered records, with keys that put each emit in the partition of its record."""
    keys, candidates = {}, (b"cart-%07d" % number for number in itertools.count())
    while len(keys) < partitions:
        key = next(candidates)
        keys[partition_of(key, partitions)] = key
    producer, stopping = kafka.producer(), threading.Event()
    producer.list_topics(topic, timeout=TIMEOUT)

    def run():
        began, numbers = time.monotonic(), itertools.count()
        for turn in itertools.count():
            due = began + turn / _TURNS / _RECORDS_A_SECOND_EACH
            if stopping.wait(max(0, due - time.monotonic())):
                return
            for partition in range(turn % _TURNS, partitions, _TURNS):
                value = (b"%d" % next(numbers)).ljust(BASE.value_bytes)
                producer.produce(topic, value, keys[partition], partition)
            producer.poll(0)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    assert producer.flush(TIMEOUT) == 0, "the load's last records were not confirmed"


class _Replicas:
    """Only the sidecars are restarted, since starting a streamlet would take a core."""

    def __init__(self, kafka, contender, job, partitions, processes, folder):
        self._kafka, self._job, self._partitions = kafka, job, partitions
        self._contender, self._processes, self._folder = contender, processes, folder
        self._ports = [free_port() for _ in range(REPLICAS)]
        self._streamlets, self._sidecars = [], {}
        for place, port in enumerate(self._ports):
            env = {"BENCH_JOB": json.dumps(asdict(job)), "FLOW_PROCESS_PORT": port}
            self._streamlets.append(processes.start(contender.command(), name="streamlet", env=env))
            self.start(place)

    def start(self, place):
        env, state = sidecar_settings(self._job, self._ports[place]), self._folder / unique("state")
        command = self._contender.sidecar_command()
        self._sidecars[place] = Sidecar(self._processes, env, state, command).child

    def stop(self, place):
        child = self._sidecars.pop(place)
        assert child.stop() == 0, f"a sidecar did not stop cleanly: {child.output[-2000:]}"

    def cpu_seconds(self):
        return sum(map(cpu_seconds, [*self._streamlets, *self._sidecars.values()]))

    def settle(self):
        """{partition: member}, once the shares are even and what had come by then is through."""
        owners = wait_until(self._owners, "even shares", interval=_LOOK_EVERY)
        self.catch_up()
        return owners

    def catch_up(self):
        due = self._kafka.end_offsets(self._job.input)

        def is_through():
            written = self._kafka.end_offsets(self._job.outputs["out"])
            return all(written[number] >= end for number, end in due.items())

        wait_until(is_through, "the output to catch up", interval=_LOOK_EVERY)

    def _owners(self):
        for child in self._sidecars.values():
            assert child.running, f"a sidecar exited: {child.output[-2000:]}"
        name = self._job.group
        try:
            group = self._kafka.admin.describe_consumer_groups([name])[name].result(TIMEOUT)
        except KafkaException:
            # A new broker's coordinator is still loading.
            return None
        if group.state != ConsumerGroupState.STABLE or len(group.members) != len(self._sidecars):
            return None
        shares = {each.member_id: each.assignment.topic_partitions for each in group.members}
        owners = {each.partition: member for member, share in shares.items() for each in share}
        sizes = list(map(len, shares.values()))
        return len(owners) == self._partitions and max(sizes) - min(sizes) <= 1 and owners


def measure_restarts(kafka, contender, calm_seconds, partitions=PARTITIONS):
    stamped = {"message.timestamp.type": "LogAppendTime"}
    inlet, outlet = (kafka.create_topic(f"bench-{p}", partitions, stamped) for p in ("in", "out"))
    job = Job(kafka.bootstrap_servers, unique("bench"), inlet, {"out": outlet})
    try:
        with scratch_folder("flow-bench-") as folder, Processes(folder) as processes:
            replicas = _Replicas(kafka, contender, job, partitions, processes, folder)
            replicas.settle()
            with _load(kafka, inlet, partitions):
                # Each partition's first records pay for connections and for cold code.
                wait_until(
                    lambda: min(kafka.end_offsets(outlet).values()) >= _RECORDS_A_SECOND_EACH,
                    "every partition's first records",
                    interval=_LOOK_EVERY,
                )
                owners = replicas.settle()
                periods, before = [Period(time.time(), None)], replicas.cpu_seconds()
                time.sleep(calm_seconds)
                cores = (replicas.cpu_seconds() - before) / calm_seconds
                for place in range(REPLICAS):
                    for change in (replicas.stop, replicas.start):
                        began, old = time.time(), owners
                        change(place)
                        owners = replicas.settle()
                        periods.append(Period(began, {n for n in old if owners[n] != old[n]}))
            replicas.catch_up()
        passages = _passages(kafka.read(inlet), kafka.read(outlet))
    finally:
        delete_topics(kafka, [inlet, outlet])
    moves = sum(len(period.moved) for period in periods[1:])
    return longest_waits(passages, periods) | {"moves": moves, "calm_cores": cores}


def _passages(records, emits):
    def contents(side):
        return [(each.partition, each.key, each.value) for each in side]

    if contents(emits) != contents(records):
        counts = f"{len(records)} went in and {len(emits)} came out"
        raise WrongOutput(f"records were lost, repeated or reordered: {counts}")
    return [
        Passage(record.partition, record.timestamp / 1000, emit.timestamp / 1000)
        for record, emit in zip(records, emits, strict=True)
    ]
