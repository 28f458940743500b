"""Each delivery promise, on real Kafka, read back by an independent client."""

import random
import signal
import threading
import time
from collections import defaultdict

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.kafka import Record, values
from tests.support.processes import free_port
from tests.support.scripted import choke_on_poison, forward
from tests.support.wait import wait_until

both_protocols = pytest.mark.parametrize("protocol", ["ankka", "packed"])


def numbered(count, *, start=0, **fields):
    return [Record(b"%d" % n, b"key-%d" % (n % 17), **fields) for n in range(start, start + count)]


def held_until(gate):
    def script(streamlet, batch):
        assert gate.wait(120)
        return forward(streamlet, batch)

    return script


@both_protocols
def test_bytes_pass_untouched_and_unseen_to_the_partition_java_would_choose(
    new_stage, scripted, kafka, protocol
):
    stage = new_stage({"in": 2}, {"out": 7})
    chance = random.Random(1)
    sent = [
        Record(
            b"SECRET\xff\x00{" + chance.randbytes(n), chance.randbytes(n % 9), [("h", b"SECRET")]
        )
        for n in range(300)
    ]
    stage.send(sent)
    reference = kafka.create_topic(partitions=7)
    kafka.produce(reference, sent)
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_PROTOCOL=protocol, FLOW_LOG_LEVEL="debug")
    stage.wait_until_committed()

    def placed(records):
        return sorted((r.partition, r.key, r.value, r.headers) for r in records)

    assert placed(stage.read()) == placed(kafka.read(reference))
    assert (
        sidecar.metric("flow_records_in_total") == sidecar.metric("flow_records_out_total") == 300
    )
    payload = sum(len(r.key) + len(r.value) + len("hSECRET") for r in sent)
    assert (
        sidecar.metric("flow_bytes_in_total") == sidecar.metric("flow_bytes_out_total") == payload
    )
    for text in (sidecar.child.output, sidecar.get("/metrics")[1], sidecar.get("/status")[1]):
        assert "SECRET" not in text


def test_nothing_is_written_or_committed_before_the_acknowledgement(new_stage, scripted):
    stage, gate = new_stage({"in": 2}), threading.Event()

    def emit_then_wait(streamlet, batch):
        yield from forward(streamlet, batch)
        assert batch.partition == 1 or gate.wait(120)

    streamlet = scripted(stage.port, emit_then_wait)
    stage.send(["held"], partition=0)
    sidecar = stage.start_sidecar(FLOW_PROTOCOL="ankka")
    wait_until(lambda: streamlet.deliveries(0), "the batch")
    # A later record going all the way shows that the held one has had its chance.
    stage.send(["free"], partition=1)
    stage.wait_until_committed({1: 1})
    assert stage.committed() == {0: 0, 1: 1}
    assert values(stage.read()) == [b"free"]
    assert sidecar.metric("flow_batches_in_flight", partition=0) == 1

    gate.set()
    stage.wait_until_committed()
    assert values(stage.read()) == [b"free", b"held"]


@pytest.mark.parametrize("cure", ["change the topic", "fix the streamlet"])
def test_a_refused_emit_holds_the_commit_and_confirmed_ones_are_not_written_again(
    new_stage, scripted, kafka, cure
):
    fussy = kafka.create_topic(config={"message.timestamp.before.max.ms": 3_600_000})
    stage = new_stage({"in": 2}, {"out": 1, "other": fussy})

    def to_both(streamlet, batch):
        for record in batch:
            yield streamlet.out.emit(record)
            yield streamlet.other.emit(record)

    scripted(stage.port, to_both)
    stage.send([Record("ancient", timestamp=int(time.time() - 7200) * 1000)], partition=0)
    sidecar = stage.start_sidecar()
    sidecar.wait_for_stall(0, attempts=3, error="timestamp")
    stage.send(["recent"], partition=1)
    stage.wait_until_committed({1: 1})
    assert stage.committed()[0] == 0
    assert values(stage.read()) == [b"ancient", b"recent"]
    assert sidecar.metric("flow_write_failures_total") >= 3

    if cure == "change the topic":
        relax = AlterConfigOpType.DELETE
        entry = ConfigEntry("message.timestamp.before.max.ms", None, incremental_operation=relax)
        change = ConfigResource("topic", fussy, incremental_configs=[entry])
        kafka.admin.incremental_alter_configs([change])[change].result(60)
    else:
        scripted(stage.port, lambda s, batch: [s.other.emit(value=r.value) for r in batch])
    stage.wait_until_committed()
    assert values(stage.read()) == [b"ancient", b"recent"]
    assert values(stage.read("other")) == [b"recent", b"ancient"]


@both_protocols
def test_a_failed_batch_stalls_its_own_partition_until_the_streamlet_is_fixed(
    new_stage, scripted, protocol
):
    stage = new_stage({"in": 3})
    streamlet = scripted(stage.port, choke_on_poison)
    stage.send(["first"], partition=0)
    # By default only a failure that names its record keeps its batch whole.
    whole = {"FLOW_NARROW_AFTER": "off"} if protocol == "ankka" else {}
    sidecar = stage.start_sidecar(FLOW_PROTOCOL=protocol, FLOW_STALL_WARNING_AFTER="1s", **whole)
    stage.wait_until_committed({0: 1})
    stage.send(["before", "poison"], partition=0, config={"linger.ms": 1000})
    sidecar.wait_for_stall(0)
    stage.send(["after"], partition=0)

    for attempt in range(2, 9):
        stall = sidecar.wait_for_stall(0, attempts=attempt, error="cannot digest this")
        stage.send([Record("healthy", partition=1), Record("healthy", partition=2)])
        stage.wait_until_committed({1: attempt - 1, 2: attempt - 1})
        assert stage.committed()[0] == 1

    assert all(offsets == [1, 2] for offsets in streamlet.deliveries(0)[1:])
    assert set(values(stage.read())) == {b"first", b"healthy"}
    assert (stall["first_offset"], stall["last_offset"], stall["fault"]) == (1, 2, "streamlet")
    assert stall["offset"] == (2 if protocol == "packed" else None)
    wait_until(lambda: sidecar.metric("flow_partition_lag", partition=0) == 3, "the true lag")
    assert sidecar.metric("flow_partition_stalled_seconds", partition=0) >= 3
    assert sidecar.metric("flow_partition_stalled_seconds", partition=1) == 0
    assert sidecar.metric("flow_redeliveries_total") >= 7
    assert sidecar.metric("flow_batches_total", outcome="failed") >= 8
    assert (sidecar.metric("flow_rebalances_total"), sidecar.metric("flow_reconnects_total")) == (
        1,
        0,
    )
    assert [sidecar.get(path)[0] for path in ("/healthz", "/readyz", "/streamletz")] == [200] * 3

    scripted(stage.port)
    stage.wait_until_committed()
    sidecar.child.wait_for_output("stall cleared")
    stalled_values = [value for value in values(stage.read()) if value != b"healthy"]
    assert stalled_values == [b"first", b"before", b"poison", b"after"]
    assert sidecar.metric("flow_partition_stalled_seconds") == 0
    assert sidecar.metric("flow_reconnects_total") == 1
    lines = [line for line in sidecar.events() if line.get("partition") == 0]
    # The swap may interrupt a retry, and that is a new cause, which gets a line of its own.
    about_it = [line["event"] for line in lines if line.get("reason") != "streamlet_unavailable"]
    assert about_it == ["partition blocked; retrying", "partition stalled", "stall cleared"]


@both_protocols
def test_narrowing_settles_on_the_one_record_and_skips_nothing(new_stage, scripted, protocol):
    stage = new_stage()
    sent = [b"%d" % n for n in range(90)]
    sent[61] = b"poison"
    stage.send(sent, config={"linger.ms": 1000})
    scripted(stage.port, choke_on_poison)
    asked_for = {"FLOW_NARROW_AFTER": 2} if protocol == "packed" else {}
    sidecar = stage.start_sidecar(FLOW_PROTOCOL=protocol, **asked_for)
    stage.wait_until_committed({0: 61})

    def settled():
        stall = sidecar.wait_for_stall()
        return (stall["first_offset"], stall["last_offset"], stall["offset"]) == (61, 61, 61)

    wait_until(settled, "the stall to be on one record")
    assert values(stage.read()) == sent[:61]
    scripted(stage.port)
    stage.wait_until_committed()
    assert values(stage.read()) == sent


def test_each_key_keeps_its_order_with_one_batch_of_a_partition_at_a_time(new_stage, scripted):
    stage = new_stage({"in": 4}, {"out": 3})
    slots, overlaps = defaultdict(threading.Lock), []

    def forward_alone(streamlet, batch):
        if not slots[batch.partition].acquire(blocking=False):
            overlaps.append(batch.partition)
        yield from forward(streamlet, batch)
        slots[batch.partition].release()

    streamlet = scripted(stage.port, forward_alone)
    stage.send(numbered(20_000))
    stage.start_sidecar(FLOW_BATCH_MAX_RECORDS=250)
    stage.wait_until_committed()

    by_key = defaultdict(list)
    for record in stage.read():
        by_key[record.key].append(int(record.value))
    assert by_key == {b"key-%d" % k: list(range(k, 20_000, 17)) for k in range(17)}
    assert not overlaps
    for partition, end in stage.kafka.end_offsets(stage.topics["in"]).items():
        batches = streamlet.deliveries(partition)
        assert [offset for batch in batches for offset in batch] == list(range(end))
        assert (len(batches[0]), max(map(len, batches))) == (100, 250)


def test_sigterm_lets_a_running_batch_commit_and_leaves_a_stalled_one(new_stage, scripted):
    stage, gate = new_stage({"in": 2}), threading.Event()

    def script(streamlet, batch):
        return (choke_on_poison if batch.partition else held_until(gate))(streamlet, batch)

    streamlet = scripted(stage.port, script)
    stage.send([Record("slow", partition=0), Record("poison", partition=1)])
    sidecar = stage.start_sidecar()
    sidecar.wait_for_stall(1)
    wait_until(lambda: streamlet.deliveries(0), "the slow batch")
    stage.send(["too late"], partition=0)

    sidecar.child.signal(signal.SIGTERM)
    sidecar.wait_until_not_ready("stopping")
    gate.set()
    assert sidecar.child.wait() == 0
    assert stage.committed() == {0: 1, 1: 0}
    assert values(stage.read()) == [b"slow"]
    assert not list(sidecar.state_dir.iterdir())

    scripted(stage.port)
    stage.start_sidecar()
    stage.wait_until_committed()
    assert sorted(values(stage.read())) == [b"poison", b"slow", b"too late"]


def test_a_rebalance_waits_for_running_batches_and_repeats_nothing(new_stage, scripted, kafka):
    stage, gate, second_port = new_stage({"in": 4}), threading.Event(), free_port()
    streamlet = scripted(stage.port, held_until(gate))
    scripted(second_port)
    stage.send(numbered(2000))
    first = stage.start_sidecar()
    wait_until(lambda: len(streamlet.batches) == 4, "a batch of each partition")

    second = stage.start_sidecar(second_port)

    def members():
        return kafka.admin.describe_consumer_groups([stage.group()])[stage.group()].result().members

    wait_until(lambda: len(members()) == 2, "the rebalance to begin")
    gate.set()
    wait_until(lambda: len(first.partitions()) == len(second.partitions()) == 2, "an even split")
    stage.wait_until_committed()
    for sidecar in (first, second):
        series = sidecar.samples("flow_partition_stalled_seconds")
        assert {int(sample.labels["partition"]) for sample in series} == set(sidecar.partitions())

    stage.send(numbered(2000, start=2000))
    assert first.child.stop() == 0
    stage.wait_until_committed()
    assert sorted(map(int, values(stage.read()))) == list(range(4000))


def test_a_backlog_stays_in_kafka_and_not_in_memory(new_stage, scripted):
    stage, gate, limit = new_stage({"in": 8}), threading.Event(), 4 << 20
    # 40 MB, which compresses to almost nothing.
    records = [Record(b"x" * 4000, partition=n % 8) for n in range(10_000)]
    stage.send(records, config={"compression.type": "zstd", "batch.size": 200_000})
    scripted(stage.port, lambda streamlet, batch: None if gate.wait(120) else 1 / 0)
    sidecar = stage.start_sidecar(FLOW_BUFFER_MAX_BYTES=limit)
    wait_until(lambda: sidecar.metric("flow_partition_lag") == 10_000, "the whole backlog")
    seen = [sidecar.metric("flow_buffered_bytes")]

    def finished():
        seen.append(sidecar.metric("flow_buffered_bytes"))
        return sidecar.metric("flow_partition_lag") == 0

    gate.set()
    wait_until(finished, "the backlog to clear", interval=0)
    assert 0 < max(seen) <= limit
    assert sidecar.metric("flow_buffered_bytes") == 0
