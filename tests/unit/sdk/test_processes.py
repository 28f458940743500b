"""Worker processes behind one address."""

import os
import re
import signal
import sys
import threading

import grpc
import pytest

from sidecar.protocol import ANKKA, packed
from sidecar.records import Columns, Row
from sidecar.sdk import serve
from sidecar.sdk._isolation import PATIENCE, Isolation
from tests.support.processes import free_port, is_alive
from tests.support.sdk_client import Client
from tests.support.wait import wait_until

SOURCE = """
import os, pathlib, threading, time
from sidecar.sdk import IntegerParameter, JsonInlet, JsonOutlet, Streamlet, serve

def say(what):
    os.write(1, f"{what} in {os.getpid()}\\n".encode())
    if pathlib.Path(what).exists():
        raise ValueError(f"no {what} today")

class Pids(Streamlet):
    name = "pids"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")
    size = IntegerParameter("size", default=1)
    processes = 2

    def on_start(self):
        say("start")

    def on_stop(self):
        say("stop")

    def process_record(self, record):
        if record.value == b"die":
            os._exit(3)
        if record.value == b"wait":
            say("waiting")
            while not pathlib.Path("go").exists():
                time.sleep(0.005)
        return self.out.emit(record, value=b"%d %d" % (os.getpid(), self.config[self.size]))

class Locked(Pids):
    def __init__(self):
        self.lock = threading.Lock()

class Batches(Pids):
    def process(self, batch):
        return map(self.process_record, batch)
"""
GUARDED = '\nif __name__ == "__main__":\n    serve(Pids())'


@pytest.fixture
def start(processes, tmp_path):
    def start(*arguments, ending=GUARDED):
        (tmp_path / "pids.py").write_text(SOURCE + ending)
        port = free_port()
        command = [sys.executable, *(arguments or ["pids.py"])]
        child = processes.start(command, env={"FLOW_PROCESS_PORT": port}, cwd=tmp_path)
        return child, f"127.0.0.1:{port}"

    return start


def rows(*values):
    return [Row(offset, 0, None, value) for offset, value in enumerate(values)]


def pid_of(client, partition):
    return int(client.ask(rows(b""), partition=partition).values[0].split()[0])


def pids_that(what, child):
    return set(map(int, re.findall(rf"{what} in (\d+)", child.output)))


def test_partitions_are_shared_evenly_and_stay_and_hooks_run_in_each_worker(start):
    child, address = start()
    with Client(address, config={"size": 7}) as client:
        # Even numbers, which a remainder would give to one worker.
        homes = [pid_of(client, partition) for partition in (0, 2, 4, 6)]
        assert homes[:2] == homes[2:] and homes[0] != homes[1]
        assert client.ask(rows(b""), partition=2).values == [b"%d 7" % homes[1]]
        client.drain(1, partition=2)
        assert pid_of(client, 8) == homes[1]
    with Client(address, ANKKA) as client:
        assert client.ask(rows(b""), partition=6).values == [b"%d 1" % homes[1]]
    assert child.stop() == 0
    assert pids_that("start", child) == pids_that("stop", child) == set(homes)
    assert child.pid not in homes


def test_a_worker_that_dies_fails_only_its_own_batches_and_is_replaced(start, tmp_path):
    child, address = start()
    with Client(address, config={"size": 7}) as client:
        homes = [pid_of(client, partition) for partition in range(3)]
        survivor, bystander = (client.send(rows(b"wait"), partition=n) for n in (1, 2))
        child.wait_for_output("waiting", count=2)
        culprit = client.send(rows(b"die"), partition=0)
        failed = [client.receive(), client.receive()]
        assert {reply.batch_id for reply in failed} == {bystander, culprit}
        assert f"worker process {homes[0]} exited with status 3" in failed[0].failure.message

        (tmp_path / "start").touch()
        assert "exited with status 1" in client.ask(rows(b""), partition=0).failure.message
        (tmp_path / "start").unlink()
        assert client.ask(rows(b""), partition=0).values[0].endswith(b" 7")
        assert pid_of(client, 0) == pid_of(client, 2) != homes[0]

        (tmp_path / "go").touch()
        reply = client.receive()
        assert (reply.batch_id, reply.values) == (survivor, [b"%d 7" % homes[1]])


def test_a_record_that_kills_its_worker_does_so_alone_from_then_on(start, tmp_path):
    child, address = start()
    with Client(address) as client:
        assert pid_of(client, 0) != pid_of(client, 1)
        client.send(rows(b"wait"), partition=2)
        child.wait_for_output("waiting")
        client.send(rows(b"die"), partition=0)
        assert client.receive().failure and client.receive().failure

        bystander = client.send(rows(b"wait"), partition=2)
        culprit = client.send(rows(b"die"), partition=0)
        latecomer = client.send(rows(b""), partition=2, inlet="other")
        child.wait_for_output("waiting", count=2)
        (tmp_path / "go").touch()
        replies = [client.receive() for _ in range(3)]
        failed = {reply.batch_id: bool(reply.failure) for reply in replies}
        assert failed == {bystander: False, culprit: True, latecomer: False}


def test_nobody_waits_for_ever_behind_a_batch_that_hangs():
    isolation = Isolation()
    first, second, third = (packed.Batch(n, "in", n, Columns()) for n in (1, 2, 3))
    isolation.waiting += [first, second]
    assert isolation.take(0) == [first, second]
    assert isolation.worker_died() == [1, 2]
    isolation.waiting += [first, third, second]
    assert (isolation.take(1), isolation.take(PATIENCE)) == ([first], [])
    assert isolation.take(1 + PATIENCE) == [third]
    assert isolation.answered(3)
    assert isolation.take(1 + PATIENCE) == [second]


def test_a_signal_to_the_whole_group_drains_and_runs_the_stop_hooks(start, tmp_path):
    child, address = start()
    with Client(address) as client:
        client.send(rows(b"wait", b"wait"))
        child.wait_for_output("waiting")
        for pid in (*pids_that("start", child), child.pid):
            os.kill(pid, signal.SIGTERM)
        child.wait_for_output("stopping")
        (tmp_path / "go").touch()
        reply = client.receive()
        assert len(reply.values) == (reply.first or 2)
        client.stop()
        assert child.wait() == 0
    assert len(pids_that("stop", child)) == 2
    assert "Traceback" not in child.output


def test_workers_do_not_outlive_their_server(start):
    child, _ = start()
    child.wait_for_output("listening")
    child.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids_that("start", child))), "the workers to end")


def test_a_program_that_never_stops_its_server_still_ends(start):
    child, _ = start(ending=GUARDED.replace("Pids()", "Pids(), block=False"))
    assert child.wait() == 0


def test_parameters_are_refused_as_by_one_process(start):
    _, address = start()
    with Client(address, config={"size": "x"}) as client, pytest.raises(grpc.RpcError) as error:
        client.receive()
    assert "the parameters were refused: ValueError: parameter 'size'" in error.value.details()


@pytest.mark.parametrize("hook", ["start", "stop"])
def test_a_hook_that_raises_is_shown_and_fails_the_program(start, tmp_path, hook):
    (tmp_path / hook).touch()
    child, _ = start()
    if hook == "stop":
        child.wait_for_output("listening")
        child.signal(signal.SIGTERM)
    assert child.wait() == 1
    assert f"ValueError: no {hook} today" in child.output
    assert child.output.count("WorkerFailed: worker process") == 1


def test_a_script_without_a_guard_is_told_to_have_one(start):
    child, _ = start(ending="serve(Pids())")
    assert child.wait() == 1
    assert 'put the call under `if __name__ == "__main__":`' in child.output


@pytest.mark.parametrize(
    ("arguments", "workers"),
    [(["pids:Locked"], 2), (["pids.py:Batches", "--processes", "3"], 3), (["pids:Batches"], 1)],
)
def test_the_command_builds_a_streamlet_in_each_worker(start, arguments, workers):
    child, address = start("-m", "sidecar.sdk", *arguments)
    with Client(address) as client:
        assert len({pid_of(client, partition) for partition in range(3)}) == workers
    assert ("use serve(processes=2) or --processes 2" in child.output) == (workers == 1)


def test_what_cannot_work_is_refused_before_anything_starts(by_record):
    with pytest.raises(TypeError, match=r"cannot be copied .* open connections in on_start"):
        serve(by_record(print, lock=threading.Lock()), port=0, processes=2)
    for name, value in [("processes", 0), ("processes", "2"), ("concurrency", 1.5)]:
        with pytest.raises(ValueError, match=f"{name} must be a whole number of at least 1"):
            serve(by_record(print, **{name: value}), port=0)
