"""Kafka's Java client, from the broker's own jars."""

import zlib
from collections import defaultdict
from pathlib import Path

from sidecar.local.kafka import classpath, java
from tests.support.kafka import Record, require_real_kafka, skip_or_fail, unique

_SOURCE = Path(__file__).parents[1] / "interop" / "java" / "Peer.java"
_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"

CLASSIC = {"group.protocol": "classic", "heartbeat.interval.ms": 200}


def javac():
    compiler = Path(java()).resolve().with_name("javac")
    if not compiler.exists():
        skip_or_fail("needs a JDK, to compile the tests' Java sources")
    return compiler


class JavaClient:
    def __init__(self, kafka, processes, folder):
        require_real_kafka()
        javac()
        self._processes, self._folder = processes, folder
        self._command = [java(), *_OPTIONS, _QUIET, "-cp", classpath(), _SOURCE]
        self._command.append(kafka.bootstrap_servers)

    def write(self, steps):
        """Each step is a new producer's settings, a (topic, `Record`), or a producer's method
        by its confluent-kafka name."""
        script = self._folder / unique("script")
        script.write_text("\n".join(" ".join(map(str, _words(step))) for step in steps))
        self._run("write", script)

    def read(self, topics):
        """{topic: records}, for topics of one partition."""
        return printed_records(self._run("read", *topics))

    def disagreements(self, records_by_topic):
        """Where its `read_committed` differs from these: (topic, partition, offset, CRC)."""
        lines = map(str.split, self._run("committed", *records_by_topic).output.splitlines())
        seen = [(x[1], *map(int, x[2:])) for x in lines if x[:1] == ["committed"]]
        due = [
            (topic, each.partition, each.offset, zlib.crc32((each.key or b"") + each.value))
            for topic, records in records_by_topic.items()
            for each in records
        ]
        return sorted({*seen} ^ {*due})

    def start_consumer(self, group, topic, settings=CLASSIC):
        words = [word for setting in settings.items() for word in setting]
        return self._processes.start([*self._command, "consume", group, topic, *words], name="java")

    def _run(self, *arguments):
        child = self._processes.run([*self._command, *arguments], name="java", timeout=120)
        assert child.returncode == 0, child.output
        return child


def printed_records(child):
    records = defaultdict(list)
    for line in child.output.split("\n")[:-1]:
        if line.startswith("record "):
            _, topic, partition, timestamp, *words = line.split()
            key, value, *rest = (None if w == "null" else bytes.fromhex(w[1:]) for w in words)
            headers = [(k.decode(), v) for k, v in zip(rest[::2], rest[1::2], strict=True)]
            records[topic].append(Record(value, key, headers, int(partition), int(timestamp)))
    return records


def _words(step):
    match step:
        case dict():
            return ["producer", *(word for setting in step.items() for word in setting)]
        case (topic, record):
            headers = [part for name, value in record.headers for part in (name.encode(), value)]
            parts = [record.key, record.value, *headers]
            hexed = ["null" if part is None else f"x{part.hex()}" for part in parts]
            return ["send", topic, record.partition, record.timestamp, *hexed]
    return [step]
