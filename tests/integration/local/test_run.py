"""`flow run`, as a process of its own."""

import json
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.kafka import Record, require_real_kafka, unique
from tests.support.processes import FLOW, descendants, is_alive
from tests.support.stock_sdk import stock_python
from tests.support.wait import wait_until

STAGE = """\
import os, sys, time
from {sdk} import JsonInlet, JsonOutlet, Streamlet, serve

def first_time(name):
    if os.path.exists(name):
        return False
    open(name, "w").close()
    return True

class Stage(Streamlet):
    name = "stage"
    inlet = JsonInlet("in", schema_name="steps.v1")
    outlet = JsonOutlet("out", schema_name="steps.v1")

    def process(self, batch):
        for record in batch:
            if record.value == b"crash" and first_time("crashed"):
                print("\\x1b[2J[bold]going down\\u2193", end="", flush=True)
                os._exit(3)
            if record.value == b"hang" and first_time("hung"):
                time.sleep(600)
            if record.value == b"slow" and first_time("busy"):
                while not os.path.exists("finish"):
                    time.sleep(0.02)
            yield self.outlet.emit(record, value=record.value + b" " + sys.argv[1].encode())

if __name__ == "__main__":
    serve(Stage())
"""


@pytest.fixture
def chain(flow):
    """Writes streamlets that each append their name, joined by the topics t0, t1 and so on."""

    def write(guarantee=None, **streamlets):
        Path("ours.py").write_text(STAGE.format(sdk="sidecar.sdk"))
        Path("stock.py").write_text(STAGE.format(sdk="ankka_flow"))
        assert flow("descriptor", "ours.py", "-o", "descriptors/stage.json").exit_code == 0
        topics = defaultdict(lambda: {"partitions": 4, "replicas": 3})
        for index, name in enumerate(streamlets):
            topics[f"t{index}"]["consumers"] = [f"{name}.in"]
            topics[f"t{index + 1}"]["producers"] = [f"{name}.out"]
        pipeline = unique("run")
        blueprint = {"name": pipeline, "streamlets": dict.fromkeys(streamlets, "stage")}
        blueprint["guarantee"] = guarantee
        Path("b.conf").write_text(json.dumps({"blueprint": {**blueprint, "topics": topics}}))
        confs = {
            name: {"command": f"python ours.py {name}", **own} for name, own in streamlets.items()
        }
        Path("local.conf").write_text(json.dumps({"flow": {"streamlets": confs}}))
        return pipeline

    return write


RUN = ["run", "b.conf", "--conf", "local.conf"]


@pytest.mark.parametrize("guarantee", [pytest.param(None, marks=pytest.mark.long), "exactly-once"])
def test_three_stages_on_two_sdks_keep_each_keys_order(chain, kafka, processes, guarantee):
    stock = {"command": [str(stock_python()), "stock.py", "b"]}
    pipeline = chain(guarantee, a={"replicas": 2}, b=stock, c={})
    runner = processes.start([*FLOW, *RUN, "--kafka", kafka.bootstrap_servers])
    runner.wait_for_output("is running", 120)
    group = f"{pipeline}.a.in"

    def both_replicas_have_partitions():
        members = kafka.admin.describe_consumer_groups([group])[group].result().members
        return [len(member.assignment.topic_partitions) for member in members] == [2, 2]

    wait_until(both_replicas_have_partitions, "the replicas to share the topic")
    kafka.produce(f"{pipeline}.t0", [Record(str(n), f"key-{n % 17}") for n in range(3000)])

    by_key = defaultdict(list)
    for record in kafka.read(f"{pipeline}.t3", at_least=3000):
        by_key[record.key.decode()].append(record.value.decode())
    assert by_key == {f"key-{k}": [f"{n} a b c" for n in range(k, 3000, 17)] for k in range(17)}
    assert "a/2 sidecar" in runner.output
    has_markers = sum(kafka.end_offsets(f"{pipeline}.t2").values()) > 3000
    assert has_markers == bool(guarantee)
    assert runner.stop() == 0


def test_it_restarts_a_crashed_or_hung_streamlet_and_drains_on_ctrl_c(chain, kafka, processes):
    pipeline = chain(a={"sidecar": {"batch-timeout": "2s"}, "env": {"PYTHONIOENCODING": "utf-8"}})
    command = [*FLOW, *RUN, "--kafka", kafka.bootstrap_servers]
    runner = processes.start(command, env={"PYTHONIOENCODING": "ascii"})
    runner.wait_for_output("is running", 120)

    kafka.produce(f"{pipeline}.t0", ["crash"], partition=0)
    runner.wait_for_output("a exited with 3; starting it again in 0.5 s")
    assert "| \\x1b[2J[bold]going down\\u2193\n" in runner.output
    kafka.wait_until_committed(f"{pipeline}.a.in", f"{pipeline}.t0")
    kafka.produce(f"{pipeline}.t0", ["hang"], partition=0)
    runner.wait_for_output("a has hung on a batch; restarting it")
    kafka.wait_until_committed(f"{pipeline}.a.in", f"{pipeline}.t0")

    kafka.produce(f"{pipeline}.t0", ["slow"], partition=0)
    wait_until(Path("busy").exists, "the batch to be with the streamlet")
    runner.signal(signal.SIGINT)
    runner.wait_for_output("Draining")
    Path("finish").touch()
    assert runner.wait() == 0
    assert kafka.committed(f"{pipeline}.a.in", f"{pipeline}.t0")[0] == 3
    values = sorted(record.value for record in kafka.read(f"{pipeline}.t1"))
    assert values == [b"crash a", b"hang a", b"slow a"]


BEHIND_A_WRAPPER = """\
import os, pathlib, time
from ours import Stage, serve

def wait_for(name):
    print("waiting for", name)
    while not os.path.exists(name):
        time.sleep(0.02)

wait_for("built")
serve(Stage())
wait_for("finish")
pathlib.Path(f"finished-{os.getpid()}").touch()
"""


def test_one_replica_builds_first_and_a_program_outlasts_its_wrapper(chain, kafka, processes):
    # Like `go run`, this shell dies of SIGTERM at once.
    command = ["sh", "-c", '"$0" wrapped.py; exit', sys.executable]
    chain(a={"command": command, "replicas": 2})
    Path("wrapped.py").write_text(BEHIND_A_WRAPPER)
    runner = processes.start([*FLOW, *RUN, "--kafka", kafka.bootstrap_servers])
    runner.wait_for_output("waiting for built")
    runner.wait_for_output("waiting for the streamlet", count=2)
    assert sum("; exit" in each for each in descendants(runner.pid).values()) == 1
    Path("built").touch()
    runner.wait_for_output("is running", 120)
    assert "exited" not in runner.output

    runner.signal(signal.SIGINT)
    runner.wait_for_output("waiting for finish", count=2)
    Path("finish").touch()
    assert runner.wait() == 0
    assert len(list(Path().glob("finished-*"))) == 2


def test_nothing_is_left_when_the_runner_is_killed(chain, processes, tmp_path):
    require_real_kafka()
    chain(a={"command": ["sh", "-c", "trap '' TERM HUP; sleep 601 & echo started; wait"]})
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    runner = processes.start([*FLOW, *RUN], env={"TMPDIR": scratch})
    runner.wait_for_output("| started", 120)
    started = descendants(runner.pid)
    for expected in ("kafka.Kafka", "-m sidecar", "sleep 601"):
        assert any(expected in command for command in started.values())
    assert list(scratch.iterdir())

    runner.signal(signal.SIGKILL)

    wait_until(lambda: not any(map(is_alive, started)), "every process to end")
    assert not list(scratch.iterdir())
    assert not list(tmp_path.glob(".state/*/*"))


def test_it_exits_when_a_streamlet_differs_from_its_descriptor(chain, flow, kafka):
    chain(a={})
    Path("ours.py").write_text(Path("ours.py").read_text().replace("steps.v1", "steps.v2"))
    result = flow(*RUN, "--kafka", kafka.bootstrap_servers)
    assert result.exit_code == 1
    assert "steps.v2" in result.stdout
    assert "write its descriptor again" in result.stderr


def test_streamlets_that_cannot_start_are_all_named_before_kafka_starts(chain, flow):
    chain(a={"command": None}, b={"command": "./nowhere"}, c={"directory": "missing"})
    result = flow(*RUN)
    assert (result.exit_code, result.stdout) == (1, "")
    no_command, no_program, no_folder = result.stderr.splitlines()
    assert "--command 'a=COMMAND'" in no_command
    assert "'./nowhere'" in no_program
    assert "missing" in no_folder
    assert "'a'" not in flow(*RUN, "--command", "a=python ours.py a").stderr
    for wrong in ("a", "z=python", "a=python 'open"):
        assert flow(*RUN, "--command", wrong).exit_code == 2


def test_exactly_once_on_the_in_memory_broker_is_refused_by_name(chain, flow):
    chain("exactly-once", a={"sidecar": {"guarantee": "at-least-once"}}, b={})
    result = flow(*RUN, "--in-memory")
    assert result.exit_code == 1
    assert "'b' runs exactly once, which the in-memory broker cannot do" in result.stderr
    assert "Kafka is at" not in result.stdout
