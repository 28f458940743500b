"""Ordinary mistakes, each of which works or names itself."""

import asyncio
import copy
import inspect
import pickle
import sys
import threading

import pytest

from sidecar.records import Row
from sidecar.sdk import Record, Retry, Streamlet, _unused_emits, quick
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.processes import free_port
from tests.support.sdk_client import TIMEOUT, Client
from tests.support.wait import wait_until

ROWS = [Row(0, 0, None, b"1")]


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if "# here" in line)


async def blocks(self, record):
    await asyncio.sleep(0)
    self.gate.wait(TIMEOUT)  # here


@quick
def blocks_though_quick(self, record):
    self.gate.wait(TIMEOUT)  # here


@pytest.mark.parametrize("function", [blocks, blocks_though_quick])
def test_a_blocked_loop_is_logged_with_the_line_that_blocks_it(by_record, served, caplog, function):
    streamlet = by_record(function, gate=threading.Event())
    with Client(served(streamlet).address) as client:
        client.send(ROWS)
        try:
            wait_until(lambda: "the event loop has been blocked" in caplog.text, "the log line")
        finally:
            streamlet.gate.set()
        assert not client.receive().failure
    assert f"{__file__}, line {marked_line(function)}, in {function.__name__}" in caplog.text


FORKING = """
import multiprocessing
from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve

class Forking(Streamlet):
    name = "forking"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")

    def configure(self, values):
        super().configure(values)
        self.pool = multiprocessing.get_context("fork").Pool(1)

    def process(self, batch):
        with multiprocessing.get_context("fork").Pool(3) as pool:
            values = pool.map(bytes.upper, self.pool.map(bytes.strip, batch.values()))
        yield self.out.forward(batch, values=values)

if __name__ == "__main__":
    serve(Forking(), processes=%d)
"""


@pytest.mark.parametrize("count", [1, 2])
def test_a_forked_pool_works(processes, tmp_path, count):
    (script := tmp_path / "forking.py").write_text(FORKING % count)
    port = free_port()
    env = {"FLOW_PROCESS_PORT": port, "GRPC_ENABLE_FORK_SUPPORT": None}
    child = processes.start([sys.executable, script], env=env)
    with Client(f"127.0.0.1:{port}") as client:
        for _ in range(20):
            client.send_together([Row(0, 0, None, b" a ")], partitions=[0, 1])
            assert [client.receive().values, client.receive().values] == [[b"A"]] * 2
    assert child.stop() == 0
    assert [line for line in child.output.splitlines() if " INFO " not in line] == []


def in_a_task_group(*errors):
    async def fail(error):
        raise error

    async def inner():
        async with asyncio.TaskGroup() as tasks:
            for error in errors:
                tasks.create_task(fail(error))

    async def process(self, batch):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(inner())

    return process


@pytest.mark.parametrize(
    ("errors", "message", "wait", "has_a_trace"),
    [
        ([KeyError("id")], "KeyError: 'id'", None, True),
        ([OSError("a"), OSError("a"), OSError("b")], "OSError: a; OSError: b", None, True),
        ([Retry(after=2), Retry(after=5)], "Retry: after 2 s; Retry: after 5 s", 5, False),
        ([Retry(after=2), OSError("a")], "OSError: a; Retry: after 2 s", 2, True),
    ],
)
def test_a_task_group_gives_the_errors_inside(
    streamlet, served, errors, message, wait, has_a_trace
):
    with Client(served(streamlet(in_a_task_group(*errors))).address) as client:
        failure = client.ask(ROWS).failure
    assert (failure.message, failure.retry_after) == (message, wait)
    assert bool(failure.trace) == has_a_trace


@pytest.fixture(autouse=True)
def nothing_warned_of(monkeypatch):
    monkeypatch.setattr(_unused_emits, "_warned_of", set())


def drops(self, record):
    self.out.emit(record)  # here


def drops_one_of_two(self, record):
    yield self.other.emit(record)
    outlet = self.out
    outlet.emit(record, key=b"k")  # here


async def drops_a_helpers(self, record):
    async def helper():
        return self.out.emit(record)

    await helper()  # here


def drops_in_a_batch(self, batch):
    for record in batch:
        self.out.emit(record)  # here


def drops_a_forward(self, batch):
    self.out.forward(batch)  # here


def run(streamlet, by_record, function):
    make = streamlet if "batch" in inspect.signature(function).parameters else by_record
    with Harness(make(function)) as harness:
        return harness.run([b"1", b"2"])


@pytest.mark.parametrize(
    "function", [drops, drops_one_of_two, drops_a_helpers, drops_in_a_batch, drops_a_forward]
)
def test_an_emit_that_is_not_yielded_is_named_once_by_its_line(
    streamlet, by_record, caplog, function
):
    assert run(streamlet, by_record, function)["out"] == []
    [message] = caplog.messages
    assert (
        f"outlet 'out' was made and dropped at {__file__}, line {marked_line(function)}" in message
    )


def forgets_to_return(self, record):
    emits = []
    emits.append(self.out.emit(record))


def returns_from_a_generator(self, batch):
    yield from ()
    return [self.out.emit(record) for record in batch]


@pytest.mark.parametrize("function", [forgets_to_return, returns_from_a_generator])
def test_an_emit_that_is_left_behind_is_reported_too(streamlet, by_record, caplog, function):
    assert run(streamlet, by_record, function)["out"] == []
    [message] = caplog.messages
    assert "outlet 'out' was made and dropped when the streamlet's method ended" in message


def test_an_emit_that_is_used_or_whose_call_fails_is_not_reported(by_record, served, caplog):
    def process_record(self, record):
        emits = [
            copy.copy(self.out.emit(record)),
            pickle.loads(pickle.dumps(self.out.emit(record))),
        ]
        int(record.value)
        return emits

    with Client(served(by_record(process_record)).address) as client:
        assert client.ask([*ROWS, Row(1, 0, None, b"x")]).values == [b"1", b"1"]
        assert client.ask([Row(1, 0, None, b"x")]).failure
        assert client.ask([Row(2, 0, None, b"2")]).values == [b"2", b"2"]
    assert "dropped" not in caplog.text


def test_a_streamlet_with_neither_method_is_refused(streamlet):
    with pytest.raises(TypeError, match="does not define process_record or process"):
        Harness(streamlet(Streamlet.process))


@pytest.mark.parametrize("concurrency", [1, 8])
def test_the_harness_shows_what_is_written_before_a_failure(by_record, concurrency):
    def process_record(self, record):
        assert (record.inlet, record.partition) == ("in", 3)
        yield self.out.emit(record, value=b"%d" % int(record.value))

    with Harness(by_record(process_record, concurrency=concurrency)) as harness:
        with pytest.raises(BatchFailed) as failed:
            harness.run([b"1", b"2", b"x", b"4"], partition=3)
        assert failed.value.offset == 2
        assert [record.value for record in failed.value.written["out"]] == [b"1", b"2"]
        assert len(harness.run([b"1"] * 50, partition=3)["out"]) == 50
    assert (Record().inlet, Record().partition) == ("", -1)
