"""A steady load: its CPU, and the latency from a producer's call to a consumer's poll."""

import contextlib
import statistics
import threading
import time
from dataclasses import replace

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.bench.check import WrongOutput
from tests.bench.contenders import cpu_seconds, delete_topics, started
from tests.bench.workloads import BASE, Shape, Workload
from tests.support.kafka import TIMEOUT, unique
from tests.support.wait import wait_until

# The default of both librdkafka and the Java client.
_PEERS_LINGER_MS = 5
_SHORTEST_TICK = 0.0005


def _record(number):
    return b"cart-%07d" % number, (b"%d" % number).ljust(BASE.value_bytes)


class _Probe:
    """Writes numbered records on one thread and reads them on another, against one clock."""

    def __init__(self, kafka, job, partitions):
        self._topic = job.input
        self._producer = kafka.producer({"linger.ms": 0, "socket.nagle.disable": True})
        self._producer.list_topics(job.input, timeout=TIMEOUT)
        settings = {"group.id": unique("probe"), "enable.auto.commit": False}
        self._consumer = Consumer(kafka.config | settings | {"socket.nagle.disable": True})
        out = job.outputs["out"]
        self._consumer.list_topics(out, timeout=TIMEOUT)
        self._consumer.assign(
            [TopicPartition(out, number, OFFSET_BEGINNING) for number in range(partitions)]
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


def measure_load(kafka, contender, load, seconds):
    topic = kafka.create_topic("bench-in", load.partitions)
    workload = Workload(load.name, load.title, Shape(partitions=load.partitions))
    if load.flow_linger:
        contender = replace(contender, sidecar_env={"FLOW_LINGER": load.flow_linger})
    linger_ms = _PEERS_LINGER_MS if load.lingers else 0
    try:
        with (
            started(contender, kafka, workload, topic, linger_ms=linger_ms) as running,
            contextlib.closing(_Probe(kafka, running.job, load.partitions)) as probe,
        ):
            probe.run(rate=1000, seconds=0.02)
            # Java's compiler goes by the number of calls, so a low rate would leave it cold.
            probe.run(max(load.rate, 2000), contender.warm_up)
            began, before = time.monotonic(), list(map(cpu_seconds, running.children))
            times = probe.run(load.rate, seconds)
            after, elapsed = list(map(cpu_seconds, running.children)), time.monotonic() - began
    finally:
        delete_topics(kafka, [topic])
    shares = [(end - start) / elapsed * 100 for start, end in zip(before, after, strict=True)]
    figures = {
        "p50_ms": statistics.median(times),
        "p99_ms": statistics.quantiles(times, n=100)[98],
        "cpu_percent": sum(shares),
    }
    return figures | ({"sidecar_cpu_percent": shares[0]} if contender.is_ours else {})
