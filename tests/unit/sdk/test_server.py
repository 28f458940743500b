import asyncio
import gc
import logging
import signal
import socket
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sidecar.protocol import ANKKA, PACKED
from sidecar.records import Row
from sidecar.sdk import IntegerParameter
from sidecar.sdk._address import listen_address
from tests.support.processes import free_port
from tests.support.sdk_client import PROTOCOLS, TIMEOUT, Client, discover
from tests.support.wait import wait_until

ONE = [Row(0, 5, b"k", b"v")]
both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)


def echo(self, batch):
    for record in batch:
        yield self.out.emit(record)


class Gate:
    """Holds partition 0's batches until it is opened."""

    def __init__(self):
        self.reached, self.open = threading.Event(), threading.Event()

    def hold(self, batch):
        if batch.partition == 0:
            self.reached.set()
            assert self.open.wait(TIMEOUT)

    def process(self, kind):
        def on_a_thread(streamlet, batch):
            self.hold(batch)
            return echo(streamlet, batch)

        async def on_the_loop(streamlet, batch):
            await asyncio.to_thread(self.hold, batch)
            return echo(streamlet, batch)

        return on_a_thread if kind == "sync" else on_the_loop


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open.set()


def test_packed_keeps_nulls_and_timestamps_and_sends_no_forwarded_bytes_back(streamlet, served):
    def process(self, batch):
        for record in batch:
            yield self.out.emit(record)
            yield self.other.emit(record, key=b"new", headers=[*record.headers], timestamp_ms=1)

    rows = [Row(3, 30, b"k", b"x" * 100_000, (("h", None),)), Row(4, 40, None, None)]
    with Client(served(streamlet(process)).address) as client:
        reply = client.ask(rows)
    changed = [("other", row._replace(key=b"new", timestamp=1)) for row in rows]
    assert reply.emits == [("out", row) for row in rows] + changed
    assert sum(reply.message_sizes) < 200


def test_the_older_protocol_warns_once_that_it_has_no_tombstone(streamlet, served, caplog):
    subject = streamlet(lambda self, batch: [self.out.emit(key=b"k", tombstone=True)])
    with Client(served(subject).address, ANKKA) as client:
        for _ in range(2):
            assert client.ask(ONE).written == [("out", b"k", b"", [])]
    assert caplog.text.count("has no null") == 1


@both_protocols
def test_a_large_answer_is_split_and_an_oversized_emit_fails_alone(streamlet, served, protocol):
    def process(self, batch):
        size = int(batch.records[0].value)
        return [self.out.emit(value=bytes([n]) * size) for n in range(20)]

    with Client(served(streamlet(process)).address, protocol, max_bytes=2048) as client:
        assert (
            "over the sidecar's limit of 2 KiB" in client.ask([Row(0, 0, b"", b"3000")]).failure[1]
        )
        reply = client.ask([Row(0, 0, b"", b"500")])
    assert [row.value for _, row in reply.emits] == [bytes([n]) * 500 for n in range(20)]
    assert max(reply.message_sizes) <= 2048


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("kind", ["sync", "async", "subtask"])
def test_whatever_is_raised_fails_only_its_batch(streamlet, served, kind):
    errors = [
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        GeneratorExit(),
        Unprintable(),
        ValueError("\ud800" + "long" * 2_000_000),
    ]

    def sync(self, batch):
        for record in batch:
            if record.value != b"v":
                raise errors[int(record.value)]

    async def coroutine(self, batch):
        sync(self, batch)

    async def subtask(self, batch):
        await asyncio.gather(coroutine(self, batch))

    process = {"sync": sync, "async": coroutine, "subtask": subtask}[kind]
    with Client(served(streamlet(process)).address) as client:
        for index, error in enumerate(errors):
            reply = client.ask([*ONE, Row(1, 0, None, b"%d" % index), *ONE])
            assert reply.failure.message.startswith(type(error).__name__)
            assert reply.message_sizes[0] < 20_000
            if kind != "subtask":
                assert reply.failure.offset == 1
                assert "raise errors[int(record.value)]" in reply.failure.trace
        assert client.ask(ONE).failure is None


def test_a_stall_logs_one_traceback_and_then_ever_less(streamlet, served, caplog):
    def process(self, batch):
        for record in batch:
            if record.value == b"bad":
                raise ValueError("no\x1b[2J")

    caplog.set_level(logging.INFO, "sidecar.sdk")
    with Client(served(streamlet(process)).address) as client:
        for _ in range(20):
            client.ask([*ONE, Row(1, 0, None, b"bad")], partition=4)
        client.ask(ONE, partition=4)
    first, *repeats, cleared = [line for line in caplog.messages if "partition 4" in line]
    assert first.startswith("batch failed: inlet 'in' partition 4 at offset 1\nTraceback")
    assert [line.split()[2] for line in repeats] == ["2", "4", "8", "16"]
    assert cleared.endswith("succeeded at attempt 21")
    assert "\x1b" not in "".join(caplog.messages)


def test_a_failed_batch_is_freed_without_the_garbage_collector(streamlet, served, request):
    batches = []

    def process(self, batch):
        batches.append(weakref.ref(batch))
        for record in batch:
            int(record.value)

    gc.disable()
    request.addfinalizer(gc.enable)
    with Client(served(streamlet(process)).address) as client:
        assert client.ask(ONE * 2).failure
        wait_until(lambda: batches[0]() is None, "the batch to be freed", 10, interval=0.005)


@both_protocols
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_partitions_overtake_and_stop_waits_for_the_slow_one(
    streamlet, served, gate, kind, protocol
):
    with Client(served(streamlet(gate.process(kind))).address, protocol) as client:
        slow = client.send(ONE, partition=0)
        quick = client.send(ONE, partition=1)
        client.stop()
        assert client.receive().batch_id == quick
        gate.open.set()
        assert client.receive().batch_id == slow
        assert client.receive() is None


def test_workers_limits_how_many_batches_run_at_once(streamlet, served):
    threads = set()
    subject = streamlet(lambda self, batch: threads.add(threading.get_ident()))
    with Client(served(subject, workers=1).address) as client:
        sent = [client.send(ONE, partition=partition) for partition in range(30)]
        assert [client.receive().batch_id for _ in sent] == sent
    assert len(threads) == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_new_conversation_ends_the_old_one_and_hears_none_of_its_answers(
    streamlet, served, gate, kind, caplog
):
    server = served(streamlet(gate.process(kind)))
    with Client(server.address) as old:
        old.send([Row(0, 0, None, b"old")])
        assert gate.reached.wait(TIMEOUT)
        with Client(server.address) as new:
            assert old.receive() is None
            gate.open.set()
            assert new.ask(ONE).written == [("out", b"k", b"v", [])]
    assert not caplog.records


def test_an_async_batch_is_cancelled_when_its_sidecar_goes(streamlet, served, caplog):
    events = []

    async def process(self, batch):
        try:
            events.append("began")
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    server = served(streamlet(process))
    with Client(server.address) as client:
        client.send(ONE)
        wait_until(lambda: events, "the batch to begin", interval=0.005)
        client.call.cancel()
    wait_until(lambda: events == ["began", "cancelled"], "the cancellation", interval=0.005)
    server.stop()
    assert not caplog.records


@both_protocols
@pytest.mark.parametrize(
    ("config", "extra", "reason"),
    [
        ({"n": "many"}, None, "parameter 'n': 'many' is not an integer"),
        ({"m": 1}, None, "'m' is not declared"),
        ("[1]", None, "not a JSON object"),
        ({}, b"", "an empty message"),
        ({}, b"\xff\xff", "cannot be parsed"),
        ({}, b"\x0a\x00", "a second Start"),
    ],
)
def test_a_bad_conversation_is_refused_with_the_reason(
    streamlet, served, protocol, config, extra, reason
):
    server = served(streamlet(echo, n=IntegerParameter("n", default=1)))
    with Client(server.address, protocol, config) as client:
        if extra is not None:
            client.send_bytes(extra)
        with pytest.raises(grpc.RpcError) as refused:
            client.receive()
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert reason in refused.value.details()


def test_nothing_listens_until_the_start_hook_has_finished(streamlet, served):
    port, answers = free_port(), []

    async def on_start(self):
        with socket.socket() as probe:
            answers.append(probe.connect_ex(("127.0.0.1", port)) == 0)

    served(streamlet(echo, on_start=on_start), port=port)
    assert answers == [False]
    assert discover(f"127.0.0.1:{port}").streamlet.name == "subject"
    with pytest.raises(OSError, match=f"cannot listen on 127.0.0.1:{port}: Address already in use"):
        served(streamlet(echo, on_start=on_start), port=port)


def test_stop_gives_up_on_a_hung_batch_and_runs_the_hook_once(streamlet, served, gate):
    stops = []
    server = served(streamlet(gate.process("sync"), on_stop=lambda self: stops.append(1)))
    with Client(server.address) as client, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.wait)
        client.send(ONE)
        assert gate.reached.wait(TIMEOUT)
        server.stop(0.05)
        server.stop()
        waiting.result(TIMEOUT)
        with pytest.raises(grpc.RpcError):
            client.receive()
    assert stops == [1]


@both_protocols
def test_stop_keeps_the_stream_open_until_the_last_answer_has_been_read(
    streamlet, served, monkeypatch, protocol
):
    """A batch sent to a closed stream would cost the sidecar the answers that it has not read."""
    monkeypatch.setattr("sidecar.sdk._conversation._MAX_LINGER", 10 * TIMEOUT)
    server = served(streamlet(echo))
    with ThreadPoolExecutor(1) as pool, Client(server.address, protocol) as client:
        client.ask(ONE, partition=1)
        stopping = pool.submit(server.stop, 100 * TIMEOUT)
        wait_until(lambda: server._service._conversation._draining, "the stop to begin")
        with pytest.raises(TimeoutError):
            stopping.result(0.3)
        client.send(ONE, partition=1)
        stopping.result(TIMEOUT)


def test_stopping_from_the_event_loop_fails_instead_of_hanging(streamlet, served):
    async def process(self, batch):
        server.stop()

    server = served(streamlet(process))
    with Client(server.address) as client:
        assert "use asyncio.to_thread" in client.ask(ONE).failure.message


def test_a_unix_socket_replaces_only_a_dead_one(streamlet, served, monkeypatch, tmp_path):
    # A relative path, since a socket's may be no longer than about 100 bytes.
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("s.sock")
    monkeypatch.setenv("FLOW_PROCESS_ADDRESS", "unix:s.sock")
    server = served(streamlet(echo), port=None)
    with Client(server.address) as client:
        assert client.ask(ONE).emits == [("out", ONE[0])]
    (tmp_path / "notes").write_text("mine")
    for path, problem in [("s.sock", "in use"), ("notes", "not a socket"), ("a/b", "No such file")]:
        monkeypatch.setenv("FLOW_PROCESS_ADDRESS", f"unix:{path}")
        with pytest.raises(OSError, match=problem):
            served(streamlet(echo), port=None)
    server.stop()


@pytest.mark.parametrize(
    ("port", "address", "expected"),
    [
        ("", "", "127.0.0.1:9010"),
        ("7", "localhost:8", "127.0.0.1:7"),
        ("", "0.0.0.0:8", "127.0.0.1:8"),
        ("", "[::1]:8", "[::1]:8"),
        ("7", "unix:///run/s", "unix:/run/s"),
        ("tcp://127.0.0.1:80", "", "127.0.0.1:9010"),
    ],
)
def test_where_it_listens(port, address, expected):
    environ = {"FLOW_PROCESS_PORT": port, "FLOW_PROCESS_ADDRESS": address}
    assert listen_address(None, environ) == expected
    assert listen_address(1, environ) == "127.0.0.1:1"


def test_a_bad_port_is_named():
    with pytest.raises(ValueError, match="FLOW_PROCESS_PORT must be a number"):
        listen_address(None, {"FLOW_PROCESS_PORT": "99999"})


SLOW_STREAMLET = """
import os, time
from sidecar.sdk import JsonInlet, Streamlet

def wait_for(name):
    print("waiting for", name)
    while not os.path.exists(name):
        time.sleep(0.01)

class Slow(Streamlet):
    name = "slow"
    inlet = JsonInlet("in", schema_name="a")
    def on_start(self): wait_for("start")
    def process(self, batch): wait_for("answer")
    async def on_stop(self): print("stop hook ran")
"""


@pytest.fixture
def slow(processes, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_STREAMLET)
    port = free_port()
    command = [sys.executable, "-m", "sidecar.sdk", "slow:Slow"]
    child = processes.start(command, cwd=tmp_path, env={"FLOW_PROCESS_PORT": port})
    child.wait_for_output("waiting for start")
    return child, f"127.0.0.1:{port}"


def test_sigterm_answers_the_running_batch_and_then_stops(slow, tmp_path):
    child, address = slow
    (tmp_path / "start").touch()
    with Client(address, PACKED) as client:
        client.send(ONE)
        child.wait_for_output("waiting for answer")
        child.signal(signal.SIGTERM)
        child.wait_for_output("stopping")
        assert "stop hook ran" not in child.output
        (tmp_path / "answer").touch()
        assert client.receive().failure is None
        assert client.receive() is None
    assert child.wait() == 0
    assert child.output.endswith("stop hook ran\n")


def test_sigterm_interrupts_the_start_hook(slow):
    child, _ = slow
    assert child.stop() == 0
    assert child.output.endswith("stopping\n")
