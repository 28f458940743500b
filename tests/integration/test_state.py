"""States, timers and tables on real Kafka, with the real store and the SDK."""

import functools
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.kafka import Record, values
from tests.support.launch import sidecar_after
from tests.support.pipeline import Sidecar
from tests.support.processes import SIDECAR, free_port
from tests.support.stateful import COMPACT, COUNTER, StatefulStage, program
from tests.support.wait import wait_until

# A static member need not wait for its last process's session or transaction.
STATIC = {"FLOW_KAFKA_GROUP_INSTANCE_ID": "pod-0", "FLOW_KAFKA_SESSION_TIMEOUT_MS": 30_000}

JOIN = """
class Join(Streamlet):
    name = "join"
    orders = JsonInlet("orders", schema_name="test.v1")
    payments = JsonInlet("payments", schema_name="test.v1")
    names = JsonTable("names", schema_name="test.v1")
    out = JsonOutlet("out", schema_name="test.v1")
    first = State("first", ttl=3600)

    def process(self, batch):
        for record in batch:
            if self.first.get(record) is None:
                self.first.set(record, batch.inlet)
            else:
                self.first.delete(record)
                yield self.out.emit(record, value=self.names.get(record).encode())

serve(Join())
"""


@pytest.fixture
def new_stage(kafka, processes, tmp_path):
    return functools.partial(StatefulStage, kafka, processes, tmp_path)


def restored(sidecar):
    return sidecar.metric("flow_restored_records_total", store="changelog")


def test_state_and_a_timer_outlive_a_kill_and_a_kept_disk_reads_only_the_tail(new_stage, tmp_path):
    stage, keys = new_stage(2), [f"key-{n}" for n in range(50)]
    # So that the timer cannot be over before the kill, however slow the machine.
    streamlet = stage.start_streamlet(program(COUNTER), env={"BROKEN_TIMERS": 1})
    first = stage.start_sidecar(**STATIC, FLOW_STORE_DIR=tmp_path / "first")
    stage.count(keys)
    stage.count(["key-0"], "alarm 3600")
    stage.wait_until_committed()
    assert first.status()["guarantee"] == "exactly-once"
    assert first.metric("flow_store_bytes") > 0
    due, _ = stage.kept()[b"timer/alarm/key-0"]
    assert 3500 < due / 1000 - time.time() < 3600
    assert stage.kept()[b"state/count/key-0"] == (0, b"2")
    assert first.child.stop() == 0

    second = stage.start_sidecar(**STATIC, FLOW_STORE_DIR=tmp_path / "second")
    stage.count(["key-1"], "alarm 2")
    stage.wait_until_committed()
    second.child.kill()
    due, _ = stage.kept()[b"timer/alarm/key-1"]
    streamlet.kill()
    stage.start_streamlet(program(COUNTER))

    third = stage.start_sidecar(**STATIC, FLOW_STORE_DIR=tmp_path / "first")
    assert stage.outputs(53)["key-1"] == ["1", "2", "rang at 2"]
    assert stage.read()[-1].timestamp == due
    assert restored(third) == 2
    wait_until(lambda: b"timer/alarm/key-1" not in stage.kept(), "the timer's end")
    third.child.kill()

    # A store whose files are damaged is built again, and the timer stays fired.
    for file in (tmp_path / "first").rglob("MANIFEST-*"):
        file.write_bytes(b"\xff" * file.stat().st_size)
    fourth = stage.start_sidecar(**STATIC, FLOW_STORE_DIR=tmp_path / "first")
    stage.count(keys)
    outputs = stage.outputs(103)
    assert outputs.pop("key-0") == ["1", "2", "3"]
    assert outputs.pop("key-1") == ["1", "2", "rang at 2", "3"]
    assert outputs == {key: ["1", "2"] for key in keys[2:]}
    assert restored(fourth) > 50
    assert fourth.events("the store is damaged, and is rebuilt")


def test_two_sidecars_join_two_inlets_and_a_table_by_partition_number(new_stage, kafka, tmp_path):
    stage, keys = new_stage(4, inlets=("orders", "payments")), [f"key-{n}" for n in range(40)]
    table = stage.env["FLOW_TABLE_NAMES_TOPIC"] = kafka.create_topic("names", 4, COMPACT)
    kafka.produce(table, [Record(f'"old {key}"', key) for key in keys])
    stage.env["FLOW_STORE_DIR"] = tmp_path / "shared"
    sidecars = []
    for port in (free_port(), free_port()):
        stage.start_streamlet(program(JOIN), port=port)
        sidecars.append(stage.start_sidecar(port))
    stage.send([Record("x", key) for key in keys], "orders")

    def is_shared_out():
        owned = [
            (set(each.partitions("orders")), set(each.partitions("payments"))) for each in sidecars
        ]
        return all(len(orders) == 2 and orders == payments for orders, payments in owned)

    wait_until(is_shared_out, "each sidecar to have two numbers of both inlets")
    stage.send([Record("x", key) for key in keys[:20]], "payments")
    assert stage.outputs(20) == {key: [f"old {key}"] for key in keys[:20]}

    def rows_read():
        return sum(x.metric("flow_restored_records_total", store="names") for x in sidecars)

    wait_until(lambda: sum(x.metric("flow_restoring") for x in sidecars) == 0, "the restores")
    before = rows_read()
    kafka.produce(table, [Record(f'"new {key}"', key) for key in keys[20:]])
    wait_until(lambda: rows_read() == before + 20, "the table to be followed")
    stage.send([Record("x", key) for key in keys[20:]], "payments")
    assert stage.outputs(40) == {x: [f"{'old' if x in keys[:20] else 'new'} {x}"] for x in keys}
    kafka.wait_until_committed(stage.group("orders"), stage.topics["payments"])
    wait_until(lambda: stage.kept() == {}, "every pair to be forgotten")


def test_bad_input_stalls_at_its_record_and_loses_nothing(new_stage, kafka):
    stage = new_stage(3, changelog={"cleanup.policy": "delete", "max.message.bytes": 10_000})
    streamlet = stage.start_streamlet(program(COUNTER), env={"BROKEN_TIMERS": 1})
    sidecar = stage.start_sidecar()
    stage.send([Record("x", "a"), Record("x"), Record("x", "a")], partition=0)
    stage.send([Record("x", "b"), Record("pad 20000", "b")], partition=1)
    stage.send([Record("alarm 0", "c")], partition=2)
    assert stage.changelog in sidecar.wait_until_not_ready("set cleanup.policy=compact")
    assert stage.read() == []

    kafka.configure(stage.changelog, COMPACT)
    assert sidecar.wait_for_stall(0, error="has no key")["offset"] == 1
    stall = sidecar.wait_for_stall(1, error=f"max.message.bytes of {stage.changelog} is 10000")
    assert (stall["reason"], stall["offset"]) == ("limit_exceeded", 1)
    stall = sidecar.wait_for_stall(2, "(timers)", error="timer 'alarm': ValueError: cannot ring")
    assert stall["offset"] is stall["first_offset"] is None
    assert sidecar.metric("flow_timer_lateness_seconds", partition=2) > 0
    stage.wait_until_committed({0: 1, 1: 1, 2: 1})

    kafka.configure(stage.changelog, {"max.message.bytes": 100_000})
    streamlet.stop()
    stage.start_streamlet(program(COUNTER))
    assert stage.outputs(5) == {"a": ["1"], "b": ["1", "2"], "c": ["1", "rang at 1"]}
    wait_until(lambda: not sidecar.partitions("(timers)"), "the timers' stall to clear")


@pytest.mark.long
def test_a_full_disk_stalls_until_it_has_room(new_stage, processes, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a user namespace, for a small disk of its own")
    stage, disk = new_stage(), tmp_path / "disk"
    disk.mkdir()
    stage.start_streamlet(program(COUNTER))
    mount = f'mount -t tmpfs -o size=48m none {disk} && exec "$@"'
    env = stage.env | {"FLOW_STORE_DIR": disk, "FLOW_PROCESS_PORT": stage.port}
    command = ["unshare", "-rm", "sh", "-c", mount, "sh", *SIDECAR]
    sidecar = Sidecar(processes, env, tmp_path / "probes", command)
    stage.count(["a"])
    stage.wait_until_committed()

    ballast = Path(f"/proc/{sidecar.child.pid}/root{disk}/ballast")
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(48 * 2**20))
    keys = [f"key-{n}" for n in range(100)]
    stage.count(keys, "pad 200000")
    assert "FLOW_STORE_DIR a larger volume" in sidecar.wait_until_not_ready("is full")
    stage.count(["a"])
    assert sidecar.wait_for_stall(error="is full")["reason"] == "store_failed"

    ballast.unlink()
    stage.count(keys)
    assert stage.outputs(202) == {key: ["1", "2"] for key in ["a", *keys]}
    sidecar.wait_until_ready()


@pytest.mark.long
def test_a_changelog_that_was_replaced_stalls_until_that_is_accepted(new_stage, kafka, tmp_path):
    stage = new_stage()
    stage.env["FLOW_STORE_DIR"] = tmp_path / "store"
    stage.start_streamlet(program(COUNTER))
    sidecar = stage.start_sidecar()
    stage.count(["a", "a"])
    stage.wait_until_committed()
    kafka.delete_topic(stage.changelog)
    kafka.create_topic(name=stage.changelog, config=COMPACT)
    wait_until(lambda: "state is lost" in str(sidecar.status()["store"]), "the loss to be seen")
    assert sidecar.child.stop() == 0

    stage.count(["a"])
    sidecar = stage.start_sidecar(FLOW_ON_DATA_LOSS="continue")
    assert values(stage.read(at_least=3)) == [b"1", b"2", b"1"]
    assert "state is lost" in sidecar.child.output


def test_only_a_streamlet_that_keeps_something_needs_the_engine(new_stage, scripted, processes):
    stage = new_stage()
    blocked = "sys.modules.update(dict.fromkeys(['rocksdict', 'sidecar.state']))"
    env = stage.env | {"FLOW_PROCESS_PORT": stage.port}
    scripted(stage.port)
    sidecar = Sidecar(processes, env, stage.folder / "probes", sidecar_after(blocked))
    stage.count(["a"])
    assert values(stage.read(at_least=1)) == [b"x"]

    scripted.stop(stage.port)
    stage.start_streamlet(program(COUNTER))
    assert sidecar.child.wait() == 2
    assert "pip install '.[state]'" in sidecar.child.output
