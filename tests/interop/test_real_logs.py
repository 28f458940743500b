"""Topics as the Java client, librdkafka and the broker's cleaner leave them.

They are built once, and read by a sidecar for each protocol and kernel.
"""

import contextlib
import itertools
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from sidecar.records import KERNEL, Row
from sidecar.records.layout import BATCH_HEADER, CODEC_MASK, CODECS, BatchHeader
from sidecar.sdk import JsonInlet, serve
from tests.support import raw_kafka
from tests.support.batches import altered, batch_of
from tests.support.java_client import JavaClient
from tests.support.kafka import Record, unique
from tests.support.pipeline import Stage
from tests.support.processes import Processes
from tests.support.scripted import Scripted
from tests.support.wait import wait_until

pytestmark = pytest.mark.xdist_group("real logs")

WRITTEN_AT, SET_AT = 1_700_000_000_000, 1_600_000_000_000
KEPT = {"retention.ms": -1}
OUTLET_CODECS = {
    "ankka": {"out": "gzip", "other": "snappy"},
    "packed": {"out": "lz4", "other": "zstd"},
}
RUNS = list(itertools.product(OUTLET_CODECS, ["compiled", "python"]))
ODD_HEADERS = [("twice", b"1"), ("null", None), ("", b""), ("é", b"\xff\0"), ("twice", b"2")]


class TwoInlets(Scripted):
    compacted = JsonInlet("compacted", schema_name="test.v1")


class Logs:
    """`expected` is what a consumer must see, by inlet and partition."""

    def __init__(self, kafka):
        compacting = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.001}
        self.topics = {
            "in": kafka.create_topic(partitions=13, config=KEPT),
            "compacted": kafka.create_topic(partitions=2, config=compacting),
        }
        self.expected = defaultdict(list)
        # No two records share a timestamp, which is how an emit is traced to its input.
        self._clock = itertools.count(WRITTEN_AT)
        self._partitions = {"in": itertools.count(1), "compacted": itertools.count()}

    def steps(self):
        for codec in CODECS:
            yield from self._compressed(codec)
        yield from self._transactional()
        yield from self._compacted()

    def unreadable_header_key(self):
        """A batch for partition 0. Neither client will write such a key."""
        _, record = self._send(("in", 0), b"value", headers=[("bad \ufffd", b"h")])
        batch = batch_of([Row(0, record.timestamp, b"key", b"value", [("bad ?", b"h")])])
        return altered(batch, batch[BATCH_HEADER.size :].replace(b"bad ?", b"bad \xff"))

    def _compressed(self, codec):
        place = self._new_partition("in")
        yield {"compression.type": codec, "linger.ms": 1000}
        for key, value in itertools.product([None, b"", b"key"], [None, b"", b"\0\xff"]):
            yield self._send(place, value, key)
        yield self._send(place, b"odd headers", headers=ODD_HEADERS)
        for n in range(20):
            yield self._send(place, b"value %d " % n * 200)
        yield "flush"

    def _transactional(self):
        place = self._new_partition("in")
        yield {"transactional.id": unique(), "transaction.timeout.ms": 600_000}
        yield "init_transactions"
        # The readable log ends in an abort's marker, and behind it lies an open transaction.
        for ending in ("abort", "commit", "abort", "commit", "abort", None):
            yield "begin_transaction"
            for _ in range(3):
                yield self._send(place, b"in a transaction", is_seen=ending == "commit")
            yield "flush"
            if ending:
                yield f"{ending}_transaction"

    def _compacted(self):
        place = self._new_partition("compacted")
        yield {"compression.type": "lz4", "linger.ms": 1000}
        # The cleaner takes all of the first batch, and the odd keys and the last of the second.
        for keys, survivors in ((range(10), ()), (range(10), range(0, 10, 2))):
            for n in keys:
                yield self._send(place, b"old " * 50, b"%d" % n, is_seen=n in survivors)
            yield "flush"
        for n in range(1, 10, 2):
            yield self._send(place, None if n == 3 else b"new", b"%d" % n)
        yield "flush"
        # More than segment.ms later, so the segment is closed and can be cleaned.
        self._clock = itertools.count(next(self._clock) + 8 * 86_400_000)
        yield self._send(place, b"in the open segment")
        yield "flush"

    def _new_partition(self, inlet):
        return inlet, next(self._partitions[inlet])

    def _send(self, place, value, key=b"key", headers=(), *, is_seen=True):
        record = Record(value, key, list(headers), place[1], next(self._clock))
        if is_seen:
            self.expected[place].append(record)
        return self.topics[place[0]], record


def write_with_librdkafka(kafka, steps):
    producer = None
    for step in steps:
        match step:
            case dict():
                producer = kafka.producer(step)
            case (topic, Record(value, key, headers, partition, timestamp)):
                producer.produce(topic, value, key, partition, timestamp=timestamp, headers=headers)
            case method:
                getattr(producer, method)()


def to_both(streamlet, batch):
    for record in batch:
        yield streamlet.out.emit(record)
        yield streamlet.other.emit(record, timestamp_ms=SET_AT + record.timestamp_ms % 1000)


def noting_in(seen):
    def script(streamlet, batch):
        seen[batch.inlet, batch.partition] += [record.timestamp_ms for record in batch]
        return to_both(streamlet, batch)

    return script


@pytest.fixture(scope="module")
def world(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-logs")
    with Processes(folder) as processes, contextlib.ExitStack() as servers:
        java, logs = JavaClient(kafka, processes, folder), Logs(kafka)
        raw_kafka.produce(kafka, logs.topics["in"], logs.unreadable_header_key())
        write_with_librdkafka(kafka, logs.steps())
        java.write(logs.steps())
        cleaned = sum(len(logs.expected["compacted", n]) for n in range(2))
        wait_until(lambda: len(kafka.read(logs.topics["compacted"])) == cleaned, "the cleaner")

        runs = {}
        for protocol, kernel in RUNS:
            outlets = {name: kafka.create_topic(config=KEPT) for name in ("out", "other")}
            stage, seen = Stage(kafka, processes, folder, logs.topics, outlets), defaultdict(list)
            server = serve(TwoInlets(noting_in(seen)), port=stage.port, block=False)
            servers.callback(server.stop, 0)
            sidecar = stage.start_sidecar(
                FLOW_PROTOCOL=protocol,
                FLOW_KERNEL="python" if kernel == "python" else None,
                FLOW_OUTLET_OTHER_EMPTY_AS_TOMBSTONE=str(protocol == "ankka").lower(),
                FLOW_OUTLET_OUT_KAFKA_COMPRESSION_TYPE=OUTLET_CODECS[protocol]["out"],
                FLOW_OUTLET_OTHER_KAFKA_COMPRESSION_TYPE=OUTLET_CODECS[protocol]["other"],
            )
            runs[protocol, kernel] = SimpleNamespace(stage=stage, sidecar=sidecar, seen=seen)
        for run in runs.values():
            wait_for_no_lag(run.sidecar, len(logs.expected))
        yield SimpleNamespace(java=java, logs=logs, runs=runs)


def wait_for_no_lag(sidecar, partitions):
    wait_until(
        lambda: [s.value for s in sidecar.samples("flow_partition_lag")] == [0] * partitions,
        lambda: f"no lag in {sidecar.status()}",
    )


def every_input(world):
    return [record for records in world.logs.expected.values() for record in records]


def contents(records):
    return Counter((record.key, record.value, tuple(record.headers)) for record in records)


@pytest.mark.parametrize(("protocol", "kernel"), RUNS)
def test_each_readable_record_is_delivered_once_in_order_and_no_lag_is_left(
    world, kafka, protocol, kernel
):
    run, logs = world.runs[protocol, kernel], world.logs
    if kernel == "compiled" and KERNEL != "compiled":
        pytest.skip("the kernel is not built")
    assert run.sidecar.metric("flow_build_info", kernel=kernel) == 1
    assert run.seen == {place: [r.timestamp for r in sent] for place, sent in logs.expected.items()}
    for inlet, topic in logs.topics.items():
        # Five transactions of three records and a marker come before the open one.
        stable = dict.fromkeys([6, 12], 20) if inlet == "in" else {}
        assert run.stage.committed(inlet) == kafka.end_offsets(topic) | stable
    assert run.sidecar.metric("flow_header_keys_replaced_total") == 1
    assert run.sidecar.events("header keys that are null or not UTF-8 were replaced")


@pytest.mark.parametrize("kernel", ["compiled", "python"])
def test_the_packed_protocol_keeps_nulls_and_timestamps_and_lets_an_emit_set_its_own(world, kernel):
    run = world.runs["packed", kernel]
    sent = sorted(every_input(world), key=lambda record: record.timestamp)
    forwarded = sorted(run.stage.read(), key=lambda record: record.timestamp)
    assert [(*r[:3], r.timestamp) for r in forwarded] == [(*r[:3], r.timestamp) for r in sent]
    restamped = run.stage.read("other")
    assert contents(restamped) == contents(sent)
    assert {r.timestamp for r in restamped} == {SET_AT + r.timestamp % 1000 for r in sent}
    assert not run.sidecar.metric("flow_nulls_flattened_total")


@pytest.mark.parametrize("kernel", ["compiled", "python"])
def test_the_older_protocol_flattens_nulls_says_so_and_can_write_tombstones_back(world, kernel):
    run, sent = world.runs["ankka", kernel], every_input(world)
    flat = [
        r._replace(value=r.value or b"", headers=[(k, v or b"") for k, v in r.headers])
        for r in sent
    ]
    assert contents(run.stage.read()) == contents(flat)
    tombstoned = [record._replace(value=record.value or None) for record in flat]
    assert contents(run.stage.read("other")) == contents(tombstoned)
    nulls = sum([r.value, *(value for _, value in r.headers)].count(None) for r in sent)
    assert run.sidecar.metric("flow_nulls_flattened_total") == nulls
    said = run.sidecar.events(
        "null values were delivered as empty, since ankka.flow.v1 has no null"
    )
    assert sorted(line["inlet"] for line in said) == ["compacted", "in"]


def test_java_reads_our_output_in_every_codec_as_librdkafka_does(world, kafka):
    codecs = {
        run.stage.topics[outlet]: codec
        for (protocol, _), run in world.runs.items()
        for outlet, codec in OUTLET_CODECS[protocol].items()
    }
    read_by_java = world.java.read(codecs)
    for topic, codec in codecs.items():
        assert read_by_java[topic] == [record._replace(offset=None) for record in kafka.read(topic)]
        # A batch that compression would not shrink is left as it is.
        assert codecs_in(raw_kafka.fetch(kafka, topic, 0)[0]) - {"none"} == {codec}


def codecs_in(data):
    found, at = set(), 0
    while at < len(data):
        header = BatchHeader.read(data, at)
        found.add(CODECS[header.attributes & CODEC_MASK])
        at += 12 + header.length
    return found
