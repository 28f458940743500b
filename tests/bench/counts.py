"""A count for each key: how fast a contender commits it, and whether it counted right."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from tests.bench.check import WrongOutput, read_runs
from tests.bench.contenders import changelogs, cpu_seconds, peak_mib, started
from tests.bench.workloads import cycles
from tests.support.kafka import TIMEOUT
from tests.support.wait import wait_until

_LONGEST_WAIT = 900
# Shares of the input at which a quick contender's warm-up ends, and then its measurement.
_WARM_UP_INPUT, _USABLE_INPUT = 0.5, 0.8


class Progress(NamedTuple):
    at: float
    # The input's committed offset, by partition number.
    offsets: list[int]
    cpu: list[float]


class Commits:
    """Watches a contender's group."""

    def __init__(self, kafka, running):
        self._running = running
        topic = running.job.input
        self._partitions = [TopicPartition(topic, number) for number in kafka.partitions(topic)]
        # With `read_committed`, a look would wait for the open transaction to end.
        settings = {"group.id": running.job.group, "isolation.level": "read_uncommitted"}
        # It waits for the coordinator, which a new broker has yet to elect.
        kafka.committed(running.job.group, topic)
        self._consumer = Consumer(kafka.config | settings | {"enable.auto.commit": False})

    def close(self):
        self._consumer.close()

    def now(self):
        self._running.require_alive()
        offsets = [max(0, x.offset) for x in self._consumer.committed(self._partitions, TIMEOUT)]
        return Progress(time.monotonic(), offsets, list(map(cpu_seconds, self._running.children)))

    def when(self, condition, what, interval=0.1):
        def look():
            progress = self.now()
            return progress if condition(progress) else None

        return wait_until(look, lambda: f"{what}, at {self.now().offsets}", _LONGEST_WAIT, interval)

    def next(self):
        before = self.now().offsets
        return self.when(lambda now: now.offsets != before, "a commit", interval=0.02)


def measure_count(kafka, contender, workload, backlog, seconds):
    """It is timed from one commit to another, since some put off the store's work until then."""
    topic, records = backlog
    shape = workload.shape

    def used(progress):
        """The share of the input, in the partition that is furthest on."""
        return max(progress.offsets) * shape.partitions / records

    def is_warm(progress):
        has_every_key = min(progress.offsets) >= shape.keys // shape.partitions
        return has_every_key and (progress.at >= warm_at or used(progress) >= _WARM_UP_INPUT)

    with (
        started(contender, kafka, workload, topic) as running,
        contextlib.closing(Commits(kafka, running)) as commits,
    ):
        warm_at = commits.when(lambda now: any(now.offsets), "a commit").at + contender.warm_up
        warm = commits.when(is_warm, "a count for every key")
        assert used(warm) < _USABLE_INPUT, "the input ran out before the measurement began"
        first = commits.next()
        end_at = first.at + seconds
        commits.when(lambda now: now.at >= end_at or used(now) >= _USABLE_INPUT, "the end")
        last = commits.next()
        assert used(last) < 1, "the input ran out"
        peaks = [peak_mib(child) for child in running.children]
        running.stop()
        job = running.job
        check_counts(kafka, job.outputs["out"], _due(shape, kafka.committed(job.group, topic)))
        if not any(any(kafka.end_offsets(each).values()) for each in changelogs(kafka, job)):
            raise WrongOutput("nothing was written to a changelog")

    count, elapsed = sum(last.offsets) - sum(first.offsets), last.at - first.at
    cpu_us = [(end - start) / count * 1e6 for start, end in zip(first.cpu, last.cpu, strict=True)]
    figures = {"rate": count / elapsed, "cpu_us": sum(cpu_us), "peak_mib": sum(peaks)}
    if contender.is_ours:
        figures |= {"sidecar_cpu_us": cpu_us[0], "sidecar_peak_mib": peaks[0]}
    return figures | {"seconds": elapsed, "keys": shape.keys}


def _due(shape, committed):
    """How often each key comes in the committed input."""
    due = Counter()
    for number, offset in committed.items():
        keys = [row.key for row in cycles(shape)[number]]
        whole, rest = divmod(offset, len(keys))
        for _ in range(whole):
            due.update(keys)
        due.update(keys[:rest])
    return due


def check_counts(kafka, topic, due):
    """Each key must count 1, 2, 3 and so on, and end at what `due` has for it."""
    ends, counts = kafka.end_offsets(topic), {}
    for messages in read_runs(kafka, topic, dict.fromkeys(ends, 0), ends):
        for message in messages:
            key = message.key()
            counts[key] = count = counts.get(key, 0) + 1
            if message.value() != b"%d" % count:
                raise WrongOutput(f"{key} has {message.value()} where {count} is due")
    if counts != due:
        key = next(key for key in (*due, *counts) if counts.get(key) != due.get(key))
        raise WrongOutput(f"{key} ends at {counts.get(key, 0)}, and came {due.get(key, 0)} times")
