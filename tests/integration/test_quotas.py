"""A broker that holds a port to a quota. Each test's client ids are its own."""

import random

import pytest

from tests.support.kafka import unique, values
from tests.support.quotas import set_quota
from tests.support.wait import wait_until

# Shorter than the throttles below, which must not count against it.
IMPATIENT = {"FLOW_KAFKA_REQUEST_TIMEOUT_MS": 4000}


def kilobytes(count):
    """Random, so that no codec brings them under the quota."""
    return [random.randbytes(1000) for _ in range(count)]


def assert_names(throttled, port, client_id, quota):
    [entry] = throttled
    assert (entry["port"], entry["client_id"], entry["quota"]) == (port, client_id, quota)
    assert entry["seconds"] >= 0


@pytest.mark.long
def test_a_produce_quota_is_waited_out_and_named(new_stage, scripted, kafka):
    stage, client_id = new_stage(), unique("writer")
    set_quota(kafka, client_id, "produce", 30_000)
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_OUTLET_OUT_CLIENT_ID=client_id, **IMPATIENT)
    sent, shown = [], []

    def has_committed_all():
        if throttled := sidecar.status().get("throttled"):
            shown.append(throttled)
        return sidecar.partitions().get(0, {}).get("committed_offset") == len(sent)

    # Kafka lets ten seconds' worth through. The rest earns a throttle, which the next write meets.
    for records in (kilobytes(600), kilobytes(10)):
        stage.send(records)
        sent += records
        wait_until(has_committed_all, f"a commit of {len(sent)}")

    assert values(stage.read()) == sent
    assert "did not answer in time" not in sidecar.child.output
    assert sidecar.metric("flow_write_failures_total") == 0
    assert sidecar.metric("flow_throttled_seconds_total", port="out", quota="produce") > 0
    assert shown, "/status never showed the throttle"
    assert_names(shown[0], "out", client_id, "produce")
    wait_until(lambda: not sidecar.status().get("throttled"), "the throttle to leave /status")


# One such batch earns a throttle of 40 s, which lifting the quota does not shorten.
@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_fetch_quota_too_small_for_one_batch_is_a_stall_until_it_is_lifted(
    new_stage, scripted, kafka
):
    stage, client_id = new_stage(), unique("reader")
    set_quota(kafka, client_id, "fetch", 20_000)
    sent = kilobytes(1900)
    stage.send(sent, config={"batch.num.messages": 950, "linger.ms": 5000})
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_INLET_IN_CLIENT_ID=client_id, **IMPATIENT)

    throttled = wait_until(
        lambda: sidecar.status().get("throttled"), lambda: f"a throttle in {sidecar.status()}"
    )
    assert_names(throttled, "in", client_id, "fetch")
    assert sidecar.wait_for_stall()["reason"] == "quota"
    assert not stage.read()

    set_quota(kafka, client_id, "fetch", None)
    kafka.wait_until_committed(stage.group(), stage.topics["in"], timeout=120)
    assert values(stage.read()) == sent
    assert not sidecar.partitions()[0].get("stall")
    assert "did not answer in time" not in sidecar.child.output
    assert sidecar.metric("flow_throttled_seconds_total", port="in", quota="fetch") > 0
