"""A large store: the sidecar's memory, a restore from nothing, and a restart that kept its disk."""

import contextlib
import random
import time
from collections import Counter
from dataclasses import replace

from tests.bench.check import WrongOutput, read_runs
from tests.bench.contenders import SIDECAR, changelogs, delete_topics, peak_mib, started
from tests.bench.counts import Commits, check_counts
from tests.bench.workloads import MANY_KEYS, scattered_key
from tests.support.kafka import TIMEOUT, unique
from tests.support.wait import wait_until

_PARTITIONS = MANY_KEYS.shape.partitions
# So that each sidecar takes over at once, and does not wait for a killed one's session to end.
_STATIC_MEMBER = replace(SIDECAR, sidecar_env={"FLOW_KAFKA_GROUP_INSTANCE_ID": "bench"})
_IDLE_SECONDS_BEFORE_KILL = 2
_LONGEST_RESTORE = 900


class _Input:
    """Writes the topic, and remembers how often each key came."""

    def __init__(self, kafka):
        self._kafka = kafka
        self.topic = kafka.create_topic("bench-in", _PARTITIONS)
        self.due = Counter()
        settings = {"transactional.id": unique("bench"), "transaction.timeout.ms": 600_000}
        self._producer = kafka.producer(settings | {"batch.size": 128 * 1024, "linger.ms": 50})
        self._producer.init_transactions(TIMEOUT)

    def write(self, numbers):
        """In one transaction, so that the sidecar meets them as a backlog, when this returns."""
        keys, value = list(map(scattered_key, numbers)), b"x" * MANY_KEYS.shape.value_bytes
        self.due.update(keys)
        self._producer.begin_transaction()
        for at in range(0, len(keys), 50_000):
            for key in keys[at : at + 50_000]:
                self._producer.produce(self.topic, value, key)
            self._producer.flush(TIMEOUT)
        self._producer.commit_transaction(TIMEOUT)

    def have_counted(self, numbers, commits):
        """Writes a record for each, and gives how many of them were counted in a second."""
        self.write(numbers)
        began = time.monotonic()
        ends = self._kafka.end_offsets(self.topic)

        def is_through(progress):
            # The last offset may be the transaction's marker.
            return all(progress.offsets[number] >= end - 1 for number, end in ends.items())

        return len(numbers) / (commits.when(is_through, "every record's commit").at - began)


def measure_many_keys(kafka, keys):
    dice, source = random.Random(7), _Input(kafka)
    every_key = range(keys)
    with (
        started(_STATIC_MEMBER, kafka, MANY_KEYS, source.topic) as running,
        contextlib.closing(Commits(kafka, running)) as commits,
    ):
        first_store, second_store = running.store, running.store.with_name("second-store")
        [changelog] = changelogs(kafka, running.job)
        _wait_for_restore(running.sidecar)
        figures = {"keys": keys, "build_rate": source.have_counted(every_key, commits)}
        figures["build_peak_mib"] = peak_mib(running.sidecar.child)
        running.sidecar.child.stop()

        seconds, _ = _restart(running, second_store, must_read=keys)
        figures |= {"restore_seconds": seconds, "restore_rate": keys / seconds}
        figures["restore_peak_mib"] = peak_mib(running.sidecar.child)
        figures["store_mib"] = _disk_mib(second_store)

        figures["random_rate"] = source.have_counted(dice.choices(every_key, k=keys // 20), commits)
        figures["random_peak_mib"] = peak_mib(running.sidecar.child)
        time.sleep(_IDLE_SECONDS_BEFORE_KILL)
        running.sidecar.child.kill()

        at_the_kill, tail_keys = kafka.end_offsets(changelog), dice.sample(every_key, keys // 1000)
        _restart(running, first_store, must_read=0)
        source.have_counted(tail_keys, commits)
        running.sidecar.child.stop()
        tail = read_runs(kafka, changelog, at_the_kill, kafka.end_offsets(changelog))
        figures["tail_records"] = sum(map(len, tail))

        seconds, read = _restart(running, second_store, must_read=len(tail_keys))
        figures |= {"tail_seconds": seconds, "tail_read": read}
        # These must go on from the tail, and the others from what the killed sidecar left.
        source.have_counted(tail_keys + dice.sample(every_key, len(tail_keys)), commits)
        running.stop()
        check_counts(kafka, running.job.outputs["out"], source.due)
    delete_topics(kafka, [source.topic])
    return figures


def _restart(running, store, *, must_read):
    """The seconds from a sidecar's launch to the end of its restore, and the records it read."""
    launched = time.monotonic()
    running.start_sidecar(store)
    _wait_for_restore(running.sidecar)
    seconds = time.monotonic() - launched
    read = running.sidecar.metric("flow_restored_records_total", store="changelog") or 0
    if read < must_read:
        raise WrongOutput(f"the restore ended after {read:.0f} of at least {must_read} records")
    return seconds, read


def _wait_for_restore(sidecar):
    def has_ended():
        return [each.value for each in sidecar.samples("flow_restoring")] == [0] * _PARTITIONS

    wait_until(has_ended, lambda: f"the restore: {sidecar.status()}", _LONGEST_RESTORE, 0.1)


def _disk_mib(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*")) / 2**20
