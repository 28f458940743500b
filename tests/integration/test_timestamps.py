"""Emits keep their sources' timestamps, which a broker may expire, refuse or forget them by."""

import asyncio
import time

import pytest

from sidecar.config import load_settings
from sidecar.kafka.log import KafkaLog
from sidecar.local.kafka import Cluster
from sidecar.process import GrpcStreamlet
from sidecar.runtime.events import Committed, EmitsNearExpiry
from sidecar.runtime.supervisor import Runtime
from tests.support.kafka import Kafka, Record, require_real_kafka, values
from tests.support.pipeline import Stage
from tests.support.proxy import Api, Proxy
from tests.support.wait import wait_until

DAY = 86_400
FOR_EVER = {"retention.ms": -1}


def days_ago(days):
    return int((time.time() - days * DAY) * 1000)


def test_emits_past_the_retention_are_reported(kafka, new_stage, scripted):
    source = kafka.create_topic(config=FOR_EVER)
    target = kafka.create_topic(config={"retention.ms": 7 * DAY * 1000})
    stage, events = new_stage({"in": source}, {"out": target}), []
    stage.send([Record("old", timestamp=days_ago(10))] * 3)
    scripted(stage.port)
    environment = {**stage.env, "FLOW_PROCESS_PORT": stage.port}
    settings, _ = load_settings({name: str(value) for name, value in environment.items()})

    async def run_until_committed():
        runtime = Runtime(settings, KafkaLog(settings), GrpcStreamlet(settings), time.monotonic)

        def observe(event):
            events.append(event)
            if isinstance(event, Committed):
                runtime.stop()

        await asyncio.wait_for(runtime.run(observe), 60)

    asyncio.run(run_until_committed())
    assert [event for event in events if isinstance(event, EmitsNearExpiry)] == [
        EmitsNearExpiry("out", target, 3, pytest.approx(10 * DAY, abs=120), 7 * DAY)
    ]


@pytest.mark.parametrize(("compression", "days"), [("none", 10), ("zstd", -10)])
def test_a_refused_timestamp_is_named_with_a_remedy_that_works(
    kafka, new_stage, scripted, compression, days
):
    within_a_day = {f"message.timestamp.{side}.max.ms": DAY * 1000 for side in ("before", "after")}
    source = kafka.create_topic(config={**FOR_EVER, "message.timestamp.after.max.ms": 2**62})
    stage = new_stage({"in": source}, {"out": kafka.create_topic(config=within_a_day)})
    bad = days_ago(days)
    stage.send([Record("a", "k"), Record("b" * 500, "k", timestamp=bad), Record("c", "k")])
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_KAFKA_COMPRESSION_TYPE=compression)
    stall = sidecar.wait_for_stall(attempts=2, error="INVALID_TIMESTAMP")
    assert (stall["reason"], stall["offset"]) == ("emit_refused", 1)
    assert f"timestamp is {bad} (" in stall["error"]
    assert "FLOW_OUTLET_OUT_TIMESTAMP=now" in stall["error"]

    assert sidecar.child.stop() == 0
    restarted_at = days_ago(0)
    stage.start_sidecar(FLOW_OUTLET_OUT_TIMESTAMP="now")
    stage.wait_until_committed()
    written = stage.read()
    assert values(written) == [b"a", b"b" * 500, b"c"]
    assert all(restarted_at <= record.timestamp <= days_ago(0) for record in written)


def test_a_refusal_in_one_partition_repeats_nothing_in_the_others(kafka, new_stage, scripted):
    target = kafka.create_topic(partitions=4, config={"message.timestamp.before.max.ms": 600_000})
    stage = new_stage({"in": kafka.create_topic(config=FOR_EVER)}, {"out": target})
    old = {17: days_ago(1), 30: days_ago(2)}
    stage.send([Record(f"{n:02}", str(n % 8), timestamp=old.get(n)) for n in range(40)])
    scripted(stage.port)
    stall = stage.start_sidecar().wait_for_stall(attempts=3, error="INVALID_TIMESTAMP")
    assert stall["offset"] == 17
    assert 0 < len(stage.read()) < 40

    kafka.configure(target, {"message.timestamp.before.max.ms": 3 * DAY * 1000})
    stage.wait_until_committed()
    by_key = sorted(stage.read(), key=lambda record: record.key)
    assert values(by_key) == [b"%02d" % n for key in range(8) for n in range(key, 40, 8)]


@pytest.mark.heavy
def test_a_restarted_broker_knows_a_retry_of_old_records_only_if_they_are_stamped_afresh(
    processes, tmp_path, scripted, gate
):
    require_real_kafka()
    sent, written = [Record(str(n), timestamp=days_ago(2)) for n in range(10)], []

    def lose_the_answer_until_the_restart(exchange):
        written.append(exchange.forward())
        gate.wait()

    with Cluster() as cluster, Proxy(cluster.bootstrap_servers) as proxy:
        kafka = Kafka(cluster.bootstrap_servers)
        proxy.intercept(Api.PRODUCE, lose_the_answer_until_the_restart)
        stages = {setting: Stage(kafka, processes, tmp_path) for setting in ("keep", "now")}
        for setting, stage in stages.items():
            stage.send(sent)
            scripted(stage.port)
            stage.start_sidecar(
                FLOW_OUTLET_OUT_BOOTSTRAP_SERVERS=proxy.bootstrap_servers,
                FLOW_OUTLET_OUT_KAFKA_REQUEST_TIMEOUT_MS=300_000,
                FLOW_OUTLET_OUT_TIMESTAMP=setting,
            )
        wait_until(lambda: len(written) == 2, "both writes")
        cluster.nodes[0].stop()
        cluster.nodes[0].start()
        proxy.intercept(Api.PRODUCE, None)
        gate.set()
        for stage in stages.values():
            stage.wait_until_committed({0: 10})
        counts = {setting: len(stage.read()) for setting, stage in stages.items()}
    # The first is the limit that docs/clusters.md states.
    assert counts == {"keep": 20, "now": 10}
