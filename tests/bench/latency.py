"""End-to-end latency: from a producer's call, through the contender, to a consumer's poll."""

import contextlib
import statistics
import threading
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.bench.check import WrongOutput
from tests.bench.contenders import cpu_seconds, delete_topics, started
from tests.bench.workloads import BASE, PASS_THROUGH
from tests.support.kafka import TIMEOUT, unique
from tests.support.wait import wait_until

RATES = (10_000, 200)
_SHORTEST_TICK = 0.001


def _record(number):
    return b"cart-%07d" % number, (b"%d" % number).ljust(BASE.value_bytes)


class _Probe:
    """Writes numbered records on one thread and reads them on another, against one clock."""

    def __init__(self, kafka, job):
        self._topic = job.input
        self._producer = kafka.producer({"linger.ms": 0, "socket.nagle.disable": True})
        self._producer.list_topics(job.input, timeout=TIMEOUT)
        settings = {"group.id": unique("probe"), "enable.auto.commit": False}
        self._consumer = Consumer(kafka.config | settings | {"socket.nagle.disable": True})
        out = job.outputs["out"]
        self._consumer.list_topics(out, timeout=TIMEOUT)
        self._consumer.assign(
            [TopicPartition(out, number, OFFSET_BEGINNING) for number in range(BASE.partitions)]
        )
        self._sent_at, self._arrivals = [], []
        self._closing = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while not self._closing.is_set():
            if (message := self._consumer.poll(0.05)) is not None:
                self._arrivals.append((time.perf_counter(), message.key(), message.value()))

    def close(self):
        self._closing.set()
        self._reader.join()
        self._consumer.close()

    def run(self, rate, seconds):
        """Each record's milliseconds. The pace is kept whether or not the contender keeps up."""
        first, count = len(self._sent_at), max(1, int(rate * seconds))
        began = time.perf_counter()
        for sent in range(count):
            if (early := began + sent / rate - time.perf_counter()) > 0:
                self._producer.poll(0)
                time.sleep(max(early, _SHORTEST_TICK))
            key, value = _record(first + sent)
            self._sent_at.append(time.perf_counter())
            self._producer.produce(self._topic, value, key)
        wait_until(lambda: len(self._arrivals) >= first + count, "the records", interval=0.01)
        arrivals = self._arrivals[first:]
        if sorted(each[1:] for each in arrivals) != [_record(first + n) for n in range(count)]:
            raise WrongOutput("the records that came out are not those that went in")
        return [(at - self._sent_at[int(value)]) * 1000 for at, _, value in arrivals]


def measure_latency(kafka, contender, seconds):
    topic = kafka.create_topic("bench-in", BASE.partitions)
    figures = {}
    try:
        with (
            started(contender, kafka, PASS_THROUGH, topic, linger_ms=0) as running,
            contextlib.closing(_Probe(kafka, running.job)) as probe,
        ):
            probe.run(rate=1000, seconds=0.02)
            probe.run(max(RATES), contender.warm_up)
            for rate in RATES:
                before = sum(map(cpu_seconds, running.children))
                # The low rate needs the longer time to gather enough records.
                times = probe.run(rate, seconds if rate == min(RATES) else seconds / 2)
                cpu = sum(map(cpu_seconds, running.children)) - before
                figures[f"p50_ms_at_{rate}"] = statistics.median(times)
                figures[f"p99_ms_at_{rate}"] = statistics.quantiles(times, n=100)[98]
                figures[f"cpu_us_at_{rate}"] = cpu / len(times) * 1e6
    finally:
        delete_topics(kafka, [topic])
    return figures
