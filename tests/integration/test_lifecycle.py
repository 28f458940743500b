"""Starting, waiting for what is missing, and refusing what is wrong."""

import json
import signal
import socket
import sys
import textwrap

import pytest

from sidecar import __version__
from sidecar.descriptor import to_json
from sidecar.sdk import describe
from tests.support.kafka import Record, unique
from tests.support.launch import sidecar_after
from tests.support.pipeline import Sidecar
from tests.support.processes import SIDECAR, free_port
from tests.support.scripted import Scripted, forward
from tests.support.wait import wait_until

MINIMAL = {
    "FLOW_PIPELINE": "shop",
    "FLOW_STREAMLET": "router",
    "FLOW_BOOTSTRAP_SERVERS": "127.0.0.1:1",
    "FLOW_INLET_IN_TOPIC": "events",
}


def test_it_waits_for_each_missing_part_says_which_and_creates_no_topic(new_stage, scripted, kafka):
    inlet, outlet = unique("in"), unique("out")
    stage = new_stage({"in": inlet}, {"out": outlet})
    sidecar = stage.start_sidecar()
    sidecar.wait_until_not_ready(f"waiting for the streamlet at 127.0.0.1:{stage.port}")
    assert sidecar.get("/healthz")[0] == 200
    wait_until((sidecar.state_dir / "alive").exists, "the alive file")

    scripted(stage.port)
    sidecar.wait_until_not_ready(f"the topic {inlet} does not exist")
    sidecar.wait_until_not_ready(f"the topic {outlet} does not exist")
    sidecar.child.wait_for_output(f"the topic {inlet} does not exist")
    assert not (sidecar.state_dir / "ready").exists()
    assert not {inlet, outlet} & kafka.topics()

    kafka.create_topic(name=inlet)
    kafka.create_topic(name=outlet)
    stage.send(["one"])
    stage.wait_until_committed()
    sidecar.wait_until_ready()
    assert (sidecar.state_dir / "ready").exists()

    scripted.stop(stage.port)
    sidecar.wait_until_not_ready("waiting for the streamlet")
    assert not (sidecar.state_dir / "ready").exists()
    stage.send(["two"])
    scripted(stage.port)
    stage.wait_until_committed()
    assert [record.value for record in stage.read()] == [b"one", b"two"]
    assert sidecar.metric("flow_rebalances_total") == 1


def test_it_waits_for_kafka_and_still_stops(new_stage, scripted):
    stage, nowhere = new_stage(), f"127.0.0.1:{free_port()}"
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=nowhere)
    sidecar.wait_until_not_ready(f"cannot reach the broker at {nowhere}")
    assert set(sidecar.status()["not_ready_reasons"]) == {"broker_unreachable"}
    assert sidecar.metric("flow_not_ready_reason", reason="broker_unreachable") == 1
    assert sidecar.metric("flow_ready") == 0
    assert sidecar.child.stop() == 0


def test_a_record_that_crashes_the_streamlet_is_found_and_the_rest_go_on(new_stage, tmp_path):
    source = """
        import os, sys, threading
        from tests.support.scripted import Scripted, forward, serve

        together = threading.Barrier(3 if sys.argv[1] == "first" else 1)

        def script(streamlet, batch):
            together.wait()
            if any(record.value == b"bomb" for record in batch):
                os._exit(9)
            if sys.argv[1] == "first":
                threading.Event().wait()
            return forward(streamlet, batch)

        serve(Scripted(script))
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    stage = new_stage({"in": 3})
    stage.send([Record(value, partition=n) for n, value in enumerate(["a", "bomb", "c"])])
    sidecar = stage.start_sidecar()
    assert stage.start_streamlet([*command, "first"]).wait() == 9

    for _ in range(2):
        assert stage.start_streamlet([*command, "again"]).wait() == 9
    stage.wait_until_committed({0: 1, 1: 0, 2: 1})
    assert sidecar.wait_for_stall(1, attempts=2)["offset"] == 0
    assert [line["partition"] for line in sidecar.events("partition blocked; retrying")] == [1]
    assert sorted(record.value for record in stage.read()) == [b"a", b"c"]


def test_a_streamlet_that_differs_from_its_descriptor_is_refused(new_stage, scripted, tmp_path):
    stage = new_stage()
    deployed = json.loads(to_json(describe(Scripted)))
    deployed["streamlet"]["name"] = "another"
    (tmp_path / "descriptor.json").write_text(json.dumps(deployed))
    scripted(stage.port)
    stage.send(["never delivered"])
    sidecar = stage.start_sidecar(FLOW_DESCRIPTOR=tmp_path / "descriptor.json")
    assert sidecar.child.wait() == 1
    (refusal,) = sidecar.events("the streamlet is refused")
    assert "another" in refusal["problems"][0]
    assert stage.committed() == {}


def test_latest_passes_over_history_but_a_new_partition_starts_at_its_beginning(
    new_stage, scripted, kafka
):
    stage = new_stage({"in": 2})
    topic = stage.topics["in"]
    stage.send([Record("history", partition=0), Record("history", partition=1)])
    scripted(stage.port)
    settings = {"FLOW_KAFKA_AUTO_OFFSET_RESET": "latest", "FLOW_KAFKA_METADATA_MAX_AGE_MS": 500}
    sidecar = stage.start_sidecar(**settings)
    sidecar.wait_until_ready()
    assert stage.committed() == {0: 1, 1: 1}
    assert sidecar.child.stop() == 0

    def grow_and_send(partitions, value):
        kafka.add_partitions(topic, partitions)
        stage.send([value], partition=partitions - 1)

    stage.send(["while stopped"], partition=0)
    grow_and_send(3, "added while stopped")
    stage.start_sidecar(**settings)
    stage.wait_until_committed()
    grow_and_send(4, "added while running")
    stage.wait_until_committed()
    expected = [b"added while running", b"added while stopped", b"while stopped"]
    assert sorted(record.value for record in stage.read()) == expected


def test_a_jvm_sidecar_s_config_dir_works_and_keeps_its_metric_names(
    kafka, processes, scripted, tmp_path
):
    inlet, outlet = kafka.create_topic("shop.events"), kafka.create_topic()
    group, port = unique(), free_port()
    (tmp_path / "descriptor.json").write_text(to_json(describe(Scripted)))
    (tmp_path / "streamlet.conf").write_text(f"""
        brokers = "{kafka.bootstrap_servers}"
        flow {{
          pipeline = shop, streamlet = stage
          inlets.in {{
            topic = "{inlet}", group = {group}, client-id = reader, bootstrap.servers = ${{brokers}}
          }}
          outlets.out {{ topic = "{outlet}", bootstrap.servers = ${{brokers}} }}
        }}
    """)
    scripted(port, lambda s, batch: [o.emit(r) for r in batch for o in (s.out, s.other)])
    env = {"FLOW_CONFIG_DIR": tmp_path, "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{port}"}
    sidecar = Sidecar(processes, env, tmp_path / "state")
    kafka.produce(inlet, ["one"])
    kafka.wait_until_committed(group, inlet)

    assert [record.value for record in kafka.read(outlet)] == [b"one"]
    assert sidecar.metric("flow_records_discarded_total", outlet="other") == 1
    assert sidecar.metric("ankka_flow_sidecar_in_flight", inlet="in", partition=0) == 0
    assert sidecar.metric("ankka_flow_sidecar_stalled_seconds", inlet="in", partition=0) == 0
    lag = "kafka_consumer_consumer_fetch_manager_metrics_records_lag"
    labels = {"client_id": "reader", "topic": inlet.replace(".", "_"), "partition": 0}
    wait_until(lambda: sidecar.metric(lag, **labels) == 0, "the lag by its JVM name")


def test_bad_configuration_exits_2_with_every_problem(processes):
    wrong = {"FLOW_PIPELINE": None, "FLOW_SHUTDOWN_TIMEOUT": "soon", "FLOW_KAFKA_ACKS": "1"}
    child = processes.run(SIDECAR, env=MINIMAL | wrong | {"FLOW_PIPELIN": "shop"})
    assert child.returncode == 2
    errors = [line for line in child.output.splitlines() if line.startswith("error: ")]
    assert all(any(name in line for line in errors) for name in wrong)
    assert "did you mean FLOW_PIPELINE" in child.output


def test_a_metrics_port_that_is_taken_exits_2(processes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        where = {"FLOW_METRICS_HOST": "127.0.0.1", "FLOW_METRICS_PORT": taken.getsockname()[1]}
        child = processes.run(SIDECAR, env=MINIMAL | where)
    assert child.returncode == 2
    assert "FLOW_METRICS_PORT" in child.output


def test_sighup_drains_as_sigterm_does(new_stage, scripted, gate):
    stage = new_stage()
    streamlet = scripted(stage.port, lambda s, batch: gate.wait() and forward(s, batch))
    stage.send(["slow"])
    sidecar = stage.start_sidecar()
    wait_until(lambda: streamlet.batches, "the batch")
    sidecar.wait_until_ready()
    sidecar.child.signal(signal.SIGHUP)
    sidecar.wait_until_not_ready("stopping")
    gate.set()
    assert sidecar.child.wait() == 0
    assert stage.committed() == {0: 1}
    assert not list(sidecar.state_dir.iterdir())


@pytest.mark.parametrize("disposition", ["SIG_DFL", "SIG_IGN"])
def test_sighup_ends_a_start_unless_it_is_ignored(processes, tmp_path, disposition):
    hang_up_while_importing = f"""
        signal.signal(signal.SIGHUP, signal.{disposition})
        sys.addaudithook(
            lambda event, args: event == "import" and args[0] == "uvloop"
            and signal.raise_signal(signal.SIGHUP)
        )
    """
    env = MINIMAL | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{free_port()}"}
    sidecar = Sidecar(processes, env, tmp_path, sidecar_after(hang_up_while_importing))
    if disposition == "SIG_DFL":
        assert (sidecar.child.wait(), sidecar.child.output) == (0, "")
    else:
        sidecar.child.wait_for_output("not ready")
        sidecar.child.signal(signal.SIGHUP)
        for _ in range(2):
            assert "waiting for the streamlet" in sidecar.get("/readyz")[1]


def test_a_missing_kernel_is_an_error_or_a_warning_unless_python_is_chosen(processes, tmp_path):
    command = sidecar_after("sys.modules['sidecar.records._kernel'] = None")
    for flags in ([], ["--check"]):
        child = processes.run([*command, *flags], env=MINIMAL | {"FLOW_KERNEL": "compiled"})
        assert child.returncode == 2
        assert child.output.startswith("error: FLOW_KERNEL: ") and "C compiler" in child.output

    child = processes.run([*command, "--check"], env=MINIMAL | {"FLOW_KERNEL": "python"})
    assert child.returncode == 0 and "warning" not in child.output

    env = MINIMAL | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{free_port()}"}
    sidecar = Sidecar(processes, env, tmp_path, command)
    sidecar.child.wait_for_output("starting")
    warning = sidecar.events()[0]
    assert warning["level"] == "warning"
    assert "1/18" in warning["event"] and "C compiler" in warning["event"]


def test_check_help_and_version(processes):
    login = {
        "FLOW_KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "FLOW_KAFKA_SASL_MECHANISM": "PLAIN",
        "FLOW_KAFKA_SASL_JAAS_CONFIG": 'PlainLoginModule required username="me" password="s3same";',
    }
    check, usage, version = (
        processes.start([*SIDECAR, flag], env=MINIMAL | login)
        for flag in ("--check", "--help", "--version")
    )
    assert [child.wait() for child in (check, usage, version)] == [0, 0, 0]
    assert "shop.router.in" in check.output
    assert "s3same" not in check.output
    assert "FLOW_BOOTSTRAP_SERVERS" in usage.output
    assert version.output == f"sidecar {__version__}\n"
