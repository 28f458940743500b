"""Batches that come in one message, and the threads that they run on."""

import dataclasses
import logging
import os
import subprocess
import sys
import threading
import tracemalloc

import grpc
import pytest

from sidecar.records import Row
from sidecar.sdk import Record, quick
from sidecar.sdk._compiled import COMPILED
from tests.support.sdk_client import TIMEOUT, Client
from tests.support.wait import wait_until

ONE = [Row(0, 5, b"k", b"v")]


def echo(self, batch):
    if batch.partition == 3:
        raise ValueError("no")
    return map(self.out.emit, batch)


async def echo_async(self, batch):
    return echo(self, batch)


@pytest.mark.parametrize("process", [echo, echo_async, quick(lambda *both: echo(*both))])
def test_each_batch_of_a_message_has_its_own_verdict(streamlet, served, process):
    with Client(served(streamlet(process)).address) as client:
        sent = client.send_together(ONE, range(6))
        replies = {reply.batch_id: reply for reply in [client.receive() for _ in sent]}
    assert replies.pop(sent[3]).failure.message == "ValueError: no"
    assert [reply.emits for reply in replies.values()] == [[("out", ONE[0])]] * 5


def test_answers_share_a_message_only_once_batches_have(streamlet, served):
    with Client(served(streamlet(quick(lambda self, batch: None))).address) as client:
        for _ in [client.send(ONE, partition=number) for number in range(50)]:
            client.receive()
        # And `Ready`.
        assert client.messages_read == 51
        for _ in client.send_together(ONE, range(50)):
            client.receive()
        assert client.messages_read == 52


def test_shared_answers_keep_to_the_message_limit(streamlet, served):
    subject = streamlet(quick(lambda self, batch: [self.out.emit(value=bytes(600))]))
    with Client(served(subject).address, max_bytes=2048) as client:
        replies = [client.receive() for _ in client.send_together(ONE, range(20))]
    assert 1200 < max(size for reply in replies for size in reply.message_sizes) <= 2048


@pytest.mark.parametrize("hanging", [{0}, {4}, {7}, {1, 2, 5}])
def test_a_batch_that_hangs_holds_up_none_that_came_with_it(streamlet, served, hanging):
    release = threading.Event()

    def process(self, batch):
        assert batch.partition not in hanging or release.wait(TIMEOUT)

    with Client(served(streamlet(process)).address) as client:
        sent = client.send_together(ONE, range(8))
        held = {sent[number] for number in hanging}
        try:
            assert {client.receive().batch_id for _ in range(8 - len(held))} == {*sent} - held
        finally:
            release.set()
        assert {client.receive().batch_id for _ in held} == held


def test_slow_batches_of_one_message_run_at_once(streamlet, served):
    barrier = threading.Barrier(6, timeout=TIMEOUT)

    def process(self, batch):
        barrier.wait()

    with Client(served(streamlet(process), workers=6).address) as client:
        for _ in range(3):
            replies = [client.receive() for _ in client.send_together(ONE, range(6))]
            assert [reply.failure for reply in replies] == [None] * 6


def test_a_quick_process_runs_where_an_async_one_does(streamlet, served):
    threads = []

    def note(self, batch):
        threads.append(threading.get_ident())

    async def note_async(self, batch):
        note(self, batch)

    for process in (note_async, quick(lambda *both: note(*both)), note):
        with Client(served(streamlet(process)).address) as client:
            client.ask(ONE)
    assert threads[0] == threads[1] != threads[2]


def test_a_kept_record_is_whole_and_does_not_keep_its_batch(streamlet, served, request):
    kept = []
    subject = streamlet(lambda self, batch: kept.append(batch.records[1]))
    rows = [Row(0, 0, None, bytes(2**20)), Row(1, 7, b"k", b"v", (("h", b"1"),))]
    with Client(served(subject).address) as client:
        tracemalloc.start()
        request.addfinalizer(tracemalloc.stop)
        for _ in range(10):
            client.ask(rows)
        client._batches.clear()
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < 4 * 2**20, "the batches to go", 10)
    found = {(x.offset, x.timestamp_ms, x.key, x.value, *x.headers, x.tombstone) for x in kept}
    assert found == {(1, 7, b"k", b"v", ("h", b"1"), False)}


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


def test_an_exception_that_cannot_be_changed_fails_its_own_batch(streamlet, served):
    def process(self, batch):
        if batch.partition == 1:
            raise FrozenError(7)

    with Client(served(streamlet(process)).address) as client:
        sent = client.send_together(ONE, range(4))
        replies = [client.receive() for _ in sent]
    assert [reply.batch_id for reply in replies if reply.failure] == [sent[1]]


def test_a_verdict_that_cannot_be_given_ends_the_conversation(streamlet, served, request):
    def broken(record):
        return "batch failed" not in record.msg or 1 / 0

    log = logging.getLogger("sidecar.sdk")
    log.addFilter(broken)
    request.addfinalizer(lambda: log.removeFilter(broken))
    server = served(streamlet(echo))
    with Client(server.address) as client:
        client.send_together(ONE, range(6))
        assert len(list(iter(client.receive, None))) < 6
    with Client(server.address) as client:
        assert client.ask(ONE).emits == [("out", ONE[0])]


def test_batches_that_wait_for_a_thread_go_with_their_conversation(streamlet, served, request):
    release = threading.Event()
    request.addfinalizer(release.set)
    server = served(streamlet(lambda self, batch: release.wait(TIMEOUT) and None), workers=1)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    for _ in range(10):
        with Client(server.address) as client:
            client.send_together([Row(0, 0, None, bytes(2**20))], range(3))
            # Refused only after the batches have been read.
            client.send_bytes(b"")
            with pytest.raises(grpc.RpcError, match="an empty message"):
                client.receive()
        client._batches.clear()
    wait_until(lambda: tracemalloc.get_traced_memory()[0] < 12 * 2**20, "the batches to go", 10)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_quick_process_that_returns_a_coroutine_is_told_what_to_change(streamlet, served):
    with Client(served(streamlet(quick(lambda *both: echo_async(*both)))).address) as client:
        assert "write `async def process`, or remove @quick" in client.ask(ONE).failure.message


def test_a_record_s_stored_fields_have_no_defaults():
    defaults = {each.default for each in dataclasses.fields(Record) if each.name != "headers"}
    assert defaults == {dataclasses.MISSING}


def test_a_loop_over_a_batch_can_be_closed(streamlet, served):
    def process(self, batch):
        records = iter(batch)
        yield self.out.emit(next(records))
        records.close()
        yield from map(self.out.emit, records)

    with Client(served(streamlet(process)).address) as client:
        assert len(client.ask([*ONE, Row(1, 5, b"k", b"w")]).emits) == 1


_SERVE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from sidecar.sdk import JsonInlet, Streamlet, serve

class Subject(Streamlet):
    name = "subject"
    inlet = JsonInlet("in", schema_name="a.v1")
    def process(self, batch): ...

serve(Subject(), port=0, block=False).stop()
"""


@pytest.mark.parametrize(
    ("missing", "kernel", "warns"),
    [
        ("sidecar.records._kernel", "", True),
        ("sidecar.protocol._short_cuts", "", True),
        ("sidecar.sdk._short_cuts", "", True),
        ("sidecar.records._kernel", "python", False),
        pytest.param(
            "nothing", "", False, marks=pytest.mark.skipif(not COMPILED, reason="as said")
        ),
    ],
)
def test_an_sdk_without_its_compiled_code_says_so(missing, kernel, warns):
    env = os.environ | {"FLOW_KERNEL": kernel}
    done = subprocess.run([sys.executable, "-c", _SERVE, missing], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert (b"has no compiled code" in done.stderr) == warns
