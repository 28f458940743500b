"""Exactly once on real Kafka, read back by confluent-kafka with `read_committed`."""

import contextlib
import sys
import threading
from collections import defaultdict

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.chaos.freezing import frozen
from tests.support.acls import broker_with_acls
from tests.support.java_client import JavaClient
from tests.support.kafka import TIMEOUT, Record, require_real_kafka, values
from tests.support.pipeline import Stage
from tests.support.processes import free_port
from tests.support.proxy import Api, Proxy
from tests.support.scripted import choke_on_poison
from tests.support.stock_sdk import stock_python
from tests.support.wait import wait_until

ONCE = {"FLOW_GUARANTEE": "exactly-once", "FLOW_KAFKA_SESSION_TIMEOUT_MS": 2000}
UNCOMMITTED = {"isolation.level": "read_uncommitted"}
_OF_TRANSACTIONS = (Api.ADD_PARTITIONS_TO_TXN, Api.ADD_OFFSETS_TO_TXN, Api.END_TXN)

FORWARD = """
class Forward(Streamlet):
    name = "forward"
    inlet = JsonInlet("in", schema_name="test.v1")
    out = JsonOutlet("out", schema_name="test.v1")

    def process(self, batch):
        for record in batch:
            yield self.out.emit(record)

serve(Forward())
"""


@pytest.fixture
def proxy(kafka):
    with Proxy(kafka.bootstrap_servers) as started:
        yield started


def numbered(start, stop):
    return [Record(b"%d" % n, b"key-%d" % (n % 17)) for n in range(start, stop)]


def by_key(records):
    found = defaultdict(list)
    for record in records:
        found[record.key].append(record.value)
    return found


@contextlib.contextmanager
def held_at(proxy, api):
    """Gives an event, which is set once the broker has such a request. Its answer is held."""
    has_come, is_over = threading.Event(), threading.Event()

    def hold(exchange):
        proxy.intercept(api, None)
        answer = exchange.forward()
        has_come.set()
        is_over.wait(TIMEOUT)
        return answer

    proxy.intercept(api, hold)
    yield has_come
    is_over.set()


def transactions(sidecar, outcome):
    return sidecar.metric("flow_transactions_total", outcome=outcome)


@pytest.mark.parametrize("sdk", ["sidecar.sdk", "ankka_flow"])
def test_a_kill_at_each_step_of_a_transaction_repeats_nothing(
    new_stage, proxy, kafka, processes, tmp_path, sdk
):
    stage = new_stage({"in": 3}, {"out": 2})
    python = sys.executable if sdk == "sidecar.sdk" else stock_python()
    stage.start_streamlet([python, "-c", f"from {sdk} import *\n{FORWARD}"])
    # A static member need not wait for its last process's session or transaction.
    env = ONCE | {"FLOW_BOOTSTRAP_SERVERS": proxy.bootstrap_servers}
    env |= {"FLOW_KAFKA_GROUP_INSTANCE_ID": "pod-0", "FLOW_KAFKA_COMPRESSION_TYPE": "lz4"}
    steps = (Api.PRODUCE, Api.ADD_OFFSETS_TO_TXN, Api.TXN_OFFSET_COMMIT, Api.END_TXN)
    for number, api in enumerate(steps):
        stage.send(numbered(200 * number, 200 * number + 200))
        with held_at(proxy, api) as has_come:
            sidecar = stage.start_sidecar(**env)
            assert has_come.wait(TIMEOUT)
            sidecar.child.kill()
    stage.start_sidecar(**env)
    stage.wait_until_committed()

    written = stage.read(at_least=800)
    assert by_key(written) == by_key(numbered(0, 800))
    assert len(stage.read(config=UNCOMMITTED)) > 800
    assert (
        JavaClient(kafka, processes, tmp_path).disagreements({stage.topics["out"]: written}) == []
    )


@pytest.mark.parametrize("step", [Api.ADD_OFFSETS_TO_TXN, Api.TXN_OFFSET_COMMIT])
def test_a_member_that_is_frozen_past_its_session_writes_nothing_twice(
    new_stage, scripted, proxy, step
):
    """Its transaction does not time out, so only the generation and stable offsets guard it."""
    stage = new_stage()
    scripted(stage.port)
    scripted(other_port := free_port())
    env = ONCE | {"FLOW_TRANSACTION_TIMEOUT": "10m"}
    stage.send(numbered(0, 50), config={"linger.ms": 500})
    with contextlib.ExitStack() as freezer:
        with held_at(proxy, step) as has_come:
            zombie = stage.start_sidecar(**env, FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers)
            assert has_come.wait(TIMEOUT)
            freezer.enter_context(frozen(zombie.child.pid))
        successor = stage.start_sidecar(other_port, **env)
        if step is Api.TXN_OFFSET_COMMIT:
            successor.wait_until_not_ready("a transaction that has not ended")
        else:
            wait_until(lambda: transactions(successor, "committed"), "the successor's commit")
    stage.send(numbered(50, 60))
    stage.wait_until_committed()
    assert values(stage.read(at_least=60)) == values(numbered(0, 60))
    if step is Api.ADD_OFFSETS_TO_TXN:
        wait_until(lambda: zombie.metric("flow_transactions_fenced_total") == 1, "the fencing")
        assert transactions(zombie, "aborted") == 1


def test_a_failed_batch_stalls_its_own_partition_and_keeps_no_transaction_open(
    new_stage, scripted, proxy
):
    stage = new_stage({"in": 2})
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(**ONCE, FLOW_BOOTSTRAP_SERVERS=proxy.bootstrap_servers)
    stage.send(["before", "poison"], partition=0, config={"linger.ms": 500})
    sidecar.wait_for_stall(0)
    stage.send(["healthy"], partition=1)
    wait_until(lambda: transactions(sidecar, "committed"), "a commit")

    asked = [proxy.requests[api] for api in _OF_TRANSACTIONS]
    sidecar.wait_for_stall(0, attempts=sidecar.wait_for_stall(0)["attempts"] + 3)
    assert [proxy.requests[api] for api in _OF_TRANSACTIONS] == asked
    assert values(stage.read(at_least=1)) == [b"healthy"]
    assert (transactions(sidecar, "aborted"), sidecar.status()["guarantee"]) == (0, "exactly-once")

    scripted(stage.port)
    assert values(stage.read(at_least=3)) == [b"healthy", b"before", b"poison"]


def test_an_emit_that_the_broker_refuses_stalls_one_partition_at_its_record(
    new_stage, scripted, kafka
):
    stage = new_stage({"in": 2})
    scripted(stage.port)
    sidecar = stage.start_sidecar(**ONCE, FLOW_KAFKA_METADATA_MAX_AGE_MS=600_000)
    sidecar.wait_until_ready()
    # After the sidecar has read the topic's settings, so that only the broker knows.
    kafka.configure(stage.topics["out"], {"cleanup.policy": "compact"})
    probe = kafka.producer({"enable.idempotence": False})

    def is_compacted():
        errors = []
        probe.produce(stage.topics["out"], b"probe", on_delivery=lambda e, _: errors.append(e))
        return probe.flush(TIMEOUT) == 0 and errors[0]

    wait_until(is_compacted, "the topic to refuse a record without a key")
    stage.send([*numbered(0, 5), Record("keyless")], partition=0, config={"linger.ms": 500})
    stall = sidecar.wait_for_stall(0, attempts=2)
    assert (stall["reason"], stall["offset"]) == ("emit_refused", 5)
    stage.send(numbered(5, 10), partition=1)
    stage.wait_until_committed({1: 5})
    assert sidecar.partitions()[1]["stall"] is None

    kafka.configure(stage.topics["out"], {"cleanup.policy": "delete"})
    stage.wait_until_committed()
    wanted = sorted([*values(numbered(0, 10)), b"keyless"])
    wait_until(
        lambda: sorted(x for x in values(stage.read()) if x != b"probe") == wanted, "each emit once"
    )


def test_a_chain_of_two_has_no_lag_for_markers_and_falls_idle(new_stage, scripted, proxy):
    first = new_stage()
    second = new_stage({"in": first.topics["out"]})
    env = ONCE | {"FLOW_BOOTSTRAP_SERVERS": proxy.bootstrap_servers}
    sidecars = []
    for stage in (first, second):
        scripted(stage.port)
        sidecars.append(stage.start_sidecar(**env))
    for number in range(3):
        first.send(numbered(number, number + 1))
        second.read(at_least=number + 1)
    wait_until(lambda: sidecars[1].partitions()[0]["committed_offset"] == 6, "past each marker")
    assert [each.metric("flow_partition_lag") for each in sidecars] == [0, 0]

    asked, beats = [proxy.requests[api] for api in _OF_TRANSACTIONS], proxy.requests[Api.HEARTBEAT]
    wait_until(lambda: proxy.requests[Api.HEARTBEAT] > beats + 10, "a second of idling")
    assert [proxy.requests[api] for api in _OF_TRANSACTIONS] == asked


def test_it_is_turned_on_and_off_by_rolling_restarts(new_stage, scripted):
    stage, running, sent = new_stage({"in": 4}, {"out": 2}), None, 0
    for guarantee in ("at-least-once", "exactly-once", "at-least-once"):
        scripted(port := free_port())
        stage.send(numbered(sent, sent := sent + 500))
        new = stage.start_sidecar(port, FLOW_GUARANTEE=guarantee)
        wait_until(new.partitions, "the new pod to have partitions")
        stage.send(numbered(sent, sent := sent + 500))
        assert running is None or running.child.stop() == 0
        running = new
    stage.wait_until_committed()
    assert by_key(stage.read(at_least=sent)) == by_key(numbered(0, sent))
    assert running.metric("flow_transactions_total") is None


def test_a_timeout_that_the_broker_does_not_allow_is_refused_at_the_start(new_stage, scripted):
    stage = new_stage()
    scripted(stage.port)
    sidecar = stage.start_sidecar(**ONCE, FLOW_TRANSACTION_TIMEOUT="1h")
    assert sidecar.child.wait() == 2
    [line] = sidecar.events("the cluster is refused")
    assert "transaction.max.timeout.ms" in line["problem"]


def test_a_missing_acl_is_refused_at_the_start_and_the_documented_one_is_enough(
    processes, tmp_path, scripted
):
    def allow(prefix, principal):
        resource = ResourceType.TRANSACTIONAL_ID, prefix, ResourcePatternType.PREFIXED
        rule = AclBinding(*resource, principal, "*", AclOperation.WRITE, AclPermissionType.ALLOW)
        kafka.admin.create_acls([rule])[rule].result(TIMEOUT)

    def start_is_refused():
        sidecar = stage.start_sidecar(**ONCE)
        wait_until(lambda: not sidecar.child.running or "writing in" in sidecar.child.output, "it")
        sidecar.child.stop()
        return sidecar.child.returncode == 2 and sidecar.events("the cluster is refused")

    require_real_kafka()
    with broker_with_acls() as kafka:
        stage = Stage(kafka, processes, tmp_path)
        scripted(stage.port)
        allow(stage.pipeline, "User:somebody-else")
        allow("team-a.", "User:ANONYMOUS")
        [line] = wait_until(start_is_refused, "the ACL to take effect")
        assert f"the transactional id {stage.pipeline}.stage." in line["problem"]
        assert "FLOW_TRANSACTIONAL_ID_PREFIX" in line["problem"]

        stage.send(["one"])
        stage.start_sidecar(**ONCE, FLOW_TRANSACTIONAL_ID_PREFIX="team-a.")
        assert values(stage.read(at_least=1)) == [b"one"]
