"""One trial of one contender on a backlog, timed from outside by the output topics' ends."""

import time
from typing import NamedTuple

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.bench.check import check_output
from tests.bench.contenders import SIDECAR, cpu_seconds, delete_topics, peak_mib, started
from tests.bench.workloads import BASE, PASS_THROUGH
from tests.support.kafka import TIMEOUT
from tests.support.wait import wait_until

_SHORTEST_LOOK, _LONGEST_LOOK = 0.02, 0.5
_LONGEST_TRIAL = 300
# Past this share of the input some partitions have run dry, which is no longer a steady state.
_USABLE_INPUT = 0.8


class _Sample(NamedTuple):
    at: float
    # By partition number, over all outlets.
    written: list[int]
    cpu: list[float]

    @property
    def total(self):
        return sum(self.written)


class _Meter:
    def __init__(self, kafka, workload, running):
        self._admin, self._running = kafka.admin, running
        self._partitions = max(workload.outlets.values())
        self._request = {
            TopicPartition(topic, number): OffsetSpec.latest()
            for topic in running.job.outputs.values()
            for number in range(self._partitions)
        }

    def sample(self):
        self._running.require_alive()
        written = [0] * self._partitions
        for partition, answer in self._admin.list_offsets(self._request).items():
            written[partition.partition] += answer.result(TIMEOUT).offset
        cpu = [cpu_seconds(child) for child in self._running.children]
        return _Sample(time.monotonic(), written, cpu)

    def on_reaching(self, total):
        """It looks more often as the total nears, since looking takes CPU from the contender."""
        deadline, last = time.monotonic() + _LONGEST_TRIAL, self.sample()
        wait = _SHORTEST_LOOK
        while last.total < total:
            assert last.at < deadline, f"only {last.total} of {total} records came out"
            time.sleep(wait)
            previous, last = last, self.sample()
            if last.total > previous.total:
                rate = (last.total - previous.total) / (last.at - previous.at)
                wait = min(max((total - last.total) / rate / 2, _SHORTEST_LOOK), _LONGEST_LOOK)
        return last

    def after(self, start, seconds, limit):
        """A sample `seconds` after `start`, or sooner if the output reaches `limit`."""
        last = start
        while (left := start.at + seconds - time.monotonic()) > 0 and last.total < limit:
            time.sleep(min(left, _LONGEST_LOOK / 2))
            last = self.sample()
        # Output comes in steps. Measuring from the edge of one to the edge of another keeps a
        # contender with large batches from gaining or losing one.
        return last if last.total >= limit else self.on_reaching(last.total + 1)


def measure_throughput(kafka, contender, workload, backlog, seconds, *, check_in_full, untimed=0.2):
    """`backlog` is a topic and its record count.

    With `seconds=None` it is timed from the share `untimed` to its end. Otherwise it is timed for
    so long after the contender's warm-up, or less if it runs low.
    """
    topic, records = backlog
    with started(contender, kafka, workload, topic) as running:
        meter = _Meter(kafka, workload, running)
        if seconds is None:
            first = meter.on_reaching(int(records * untimed))
            last = meter.on_reaching(records)
        else:
            first = meter.after(meter.on_reaching(1), contender.warm_up, records / 2)
            last = meter.after(first, seconds, records * _USABLE_INPUT)
        peaks = [peak_mib(child) for child in running.children]
        running.stop()
        check_output(kafka, workload, running.job, in_full=check_in_full)

    count, elapsed = last.total - first.total, last.at - first.at
    assert count, "the input ran out before the measurement began"
    cpu_us = [(end - start) / count * 1e6 for start, end in zip(first.cpu, last.cpu, strict=True)]
    figures = {
        "rate": count / elapsed,
        "rate_without_partition_0": (count - last.written[0] + first.written[0]) / elapsed,
        "cpu_us": sum(cpu_us),
        "peak_mib": sum(peaks),
        "seconds": elapsed,
        "records": records,
    }
    if contender.is_ours:
        figures |= {"sidecar_cpu_us": cpu_us[0], "sidecar_peak_mib": peaks[0]}
    return figures


def measure_idle(kafka, seconds):
    """The sidecar alone, ready and owning every partition of a topic that stays empty."""
    topic = kafka.create_topic("bench-in", BASE.partitions)
    with started(SIDECAR, kafka, PASS_THROUGH, topic) as running:
        sidecar = running.sidecar
        sidecar.wait_until_ready()
        wait_until(lambda: len(sidecar.partitions()) == BASE.partitions, "every partition")
        # Its first fetches and commits are not idleness.
        time.sleep(min(0.5, seconds))
        before = cpu_seconds(sidecar.child)
        time.sleep(seconds)
        share = (cpu_seconds(sidecar.child) - before) / seconds
        figures = {"cpu_percent": share * 100, "sidecar_peak_mib": peak_mib(sidecar.child)}
    delete_topics(kafka, [topic])
    return figures
