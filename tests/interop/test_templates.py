"""The protocol code of the Go and TypeScript projects, where their own handler cannot reach.

test_packaging.py follows each project from `flow init` to a record in its outlet.
"""

import runpy
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import grpc
import pytest

from sidecar.local.project import TEMPLATES, Language, create_project
from sidecar.protocol import packed
from sidecar.protocol.generated import packed_pb2
from sidecar.records import Columns, Row
from tests.support.kafka import unique
from tests.support.processes import FLOW, Child, Processes, free_port
from tests.support.sdk_client import Client
from tests.support.templates import TOOLS, require_tools

# A cold build takes about a minute of both cores.
pytestmark = pytest.mark.timeout(600)

HERE = Path(__file__).parent
LIMIT = 16 * 1024
# No double holds this.
OFFSET = 2**62 + 1


class Served(NamedTuple):
    address: str
    child: Child


def rows(*values):
    return [
        Row(OFFSET + n, 30, b"k", each.encode(), (("h", b"1"),)) for n, each in enumerate(values)
    ]


@pytest.fixture(
    scope="module",
    params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in TOOLS],
)
def serve(request, tmp_path_factory):
    """Starts the project, with a handler that does as each record says."""
    tools, folder = require_tools(request.param), tmp_path_factory.mktemp("template") / "shop"
    create_project(folder, Language(request.param))
    shutil.copy(HERE / "templates" / Path(tools.handler).name, folder / tools.handler)
    (folder / tools.handler_test).unlink()

    def start():
        port = free_port()
        child = processes.start(tools.program, env={"FLOW_PROCESS_PORT": port}, cwd=folder)
        child.wait_for_output(f"listening on 127.0.0.1:{port}")
        return Served(f"127.0.0.1:{port}", child)

    with Processes(folder.parent) as processes:
        build = processes.run(tools.build, cwd=folder, timeout=500)
        assert build.returncode == 0, build.output
        yield start


@pytest.fixture(scope="module")
def served(serve):
    return serve()


@pytest.mark.heavy
def test_forwarded_records_keep_their_nulls_and_do_not_travel_back(served):
    sent = [
        Row(1, -1, None, None, (("é", None), ("", b""))),
        Row(2, 0, b"", b""),
        # Over gRPC's default limit.
        Row(3, 30, b"\xff", bytes(5_000_000), (("é", b"12"),)),
    ]
    with Client(served.address, max_bytes=8_000_000) as client:
        reply = client.ask(sent)
    assert reply.emits == [("out", row) for row in sent]
    assert sum(reply.message_sizes) < 200


@pytest.mark.heavy
def test_an_emit_can_replace_each_part(served):
    with Client(served.address) as client:
        reply = client.ask(rows("where", "null", "empty", "edit"), partition=5)
        # Here the column of keys has no bytes at all.
        assert client.ask([Row(0, 0, b"", b"null")]).emits[0][1].key is None
    assert [row for _, row in reply.emits] == [
        Row(OFFSET, 30, b"k", b"in 5 %d" % OFFSET, (("h", b"1"),)),
        Row(OFFSET + 1, -1, None, None, (("é", None), ("", b""))),
        Row(OFFSET + 2, 7, b"", b""),
        Row(OFFSET + 3, 30, b"k", b"Edit", (("h", b"1"),)),
    ]


@pytest.mark.heavy
def test_a_batch_id_keeps_its_64_bits(served):
    with Client(served.address) as client:
        client.send_bytes(packed.encode_batch(2**64 - 1, "in", 0, Columns.from_rows(rows("a"))))
        _, answer = (packed_pb2.FromProcess.FromString(next(client.call)) for _ in range(2))
    assert answer.answer.batch_id == 2**64 - 1


@pytest.mark.heavy
def test_a_large_answer_is_spread_over_messages_that_are_nearly_full(served):
    with Client(served.address, max_bytes=LIMIT) as client:
        reply = client.ask(rows("many", "many", "fail"))
    assert reply.first == 2
    assert len(reply.message_sizes) > 4 and max(reply.message_sizes) <= LIMIT
    assert min(reply.message_sizes[:-1]) > 0.9 * LIMIT
    for first, outlet in enumerate(["out", "other"]):
        values = [bytes([n]) * n for n in range(first, 200, 2)] * 2
        expected = [(outlet, b"k", value, [("n", value)]) for value in values]
        assert [each for each in reply.written if each[0] == outlet] == expected


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("order", "says"),
    [("fail", "as told"), ("panic", "as told"), ("stray", "nowhere"), ("huge", "does not fit")],
)
def test_a_failure_acknowledges_the_records_before_it_if_that_is_offered(served, order, says):
    with Client(served.address, max_bytes=LIMIT) as client:
        partly = client.ask(rows("a", "b", order, "c"))
        first = client.ask(rows(order, "c"))
    with Client(served.address, max_bytes=LIMIT, offer=None) as client:
        whole = client.ask(rows("a", "b", order, "c"))
        assert client.ask(rows("a", "b")).values == [b"a", b"b"]
    assert (partly.first, partly.values) == (2, [b"a", b"b"])
    assert (first.failure.offset, whole.failure.offset) == (OFFSET, OFFSET + 2)
    assert says in first.failure.message and max(first.message_sizes) <= LIMIT
    assert order != "panic" or "pricer." in first.failure.trace


@pytest.mark.heavy
def test_a_batch_that_is_out_of_time_still_finishes_one_record(served, tmp_path):
    gate = tmp_path / "gate"
    with Client(served.address, offer=packed.Offer([packed.PARTIAL_ACK], 0.001)) as client:
        client.send(rows(f"await {gate}", "a"))
        served.child.wait_for_output(f"awaiting {gate}")
        gate.touch()
        reply = client.receive()
    assert (reply.first, len(reply.emits)) == (1, 1)


@pytest.mark.heavy
def test_partitions_overlap_and_stop_waits_for_them(served, tmp_path):
    gate = tmp_path / "gate"
    with Client(served.address, max_bytes=LIMIT) as client:
        slow = client.send(rows(f"await {gate}", "a"))
        quick = [client.send(rows("many"), partition=n) for n in range(1, 30)]
        client.stop()
        replies = [client.receive() for _ in quick]
        assert {each.batch_id: len(each.emits) for each in replies} == dict.fromkeys(quick, 200)
        gate.touch()
        last = client.receive()
        assert (last.batch_id, len(last.emits)) == (slow, 2)
        assert client.receive() is None


@pytest.mark.heavy
def test_sigterm_answers_what_is_running_and_a_broken_stream_is_forgotten(serve, tmp_path):
    address, child = serve()
    gate, never = tmp_path / "gate", tmp_path / "never"
    with Client(address, offer=None) as broken:
        broken.send(rows(f"await {gate}", f"await {never}"))
        child.wait_for_output("awaiting")
    with Client(address) as client:
        running = client.send(rows(f"await {gate}", f"await {never}"))
        child.wait_for_output("awaiting", count=2)
        child.signal(signal.SIGTERM)
        child.wait_for_output("stopping")
        client.send(rows("too late"), partition=1)
        gate.touch()
        reply = client.receive()
        assert (reply.batch_id, reply.first) == (running, 1)
        with pytest.raises(grpc.RpcError, match="the streamlet is stopping"):
            client.receive()
    assert child.wait() == 0
    assert str(never) not in child.output


@pytest.mark.long
@pytest.mark.parametrize("language", TOOLS)
def test_watch_takes_replicas_through_a_compile_error(language, kafka, processes, tmp_path):
    tools, folder = require_tools(language), tmp_path / unique("shop")
    create_project(folder, Language(language))
    (folder / "three.conf").write_text("flow.streamlets.pricer.replicas = 3")
    run = "run blueprint.conf --conf local.conf --conf three.conf --watch --kafka"
    (tmp_path / "tmp").mkdir()
    env = {"XDG_STATE_HOME": tmp_path / "state", "TMPDIR": tmp_path / "tmp"}
    runner = processes.start([*FLOW, *run.split(), kafka.bootstrap_servers], env=env, cwd=folder)
    runner.wait_for_output("is running", 500)
    assert "exited" not in runner.output

    handler = folder / tools.handler
    source = handler.read_text()
    handler.write_text(source + "oops(")
    runner.wait_for_output("pricer/1 exited with")
    assert f"{tools.handler}{':' if language == 'go' else '('}" in runner.output
    handler.write_text(source.replace("total_cents", "sum_cents"))
    runner.wait_for_output("streamlet pricer is listening", count=6)
    kafka.produce(f"{folder.name}.orders", ['{"quantity": 2, "cents": 3}'])
    [priced] = kafka.read(f"{folder.name}.priced", at_least=1)
    assert b'"sum_cents":506' in priced.value
    assert runner.stop() == 0
    assert runner.output.count("has changed") == 2
    assert not list(tmp_path.glob("tmp/go-build*"))


@pytest.mark.long
def test_the_stubs_are_as_the_generators_write_them(tmp_path):
    for language in TOOLS:
        require_tools(language)
    runpy.run_path(str(HERE.parents[1] / "proto/generate_templates.py"))["write_stubs"](tmp_path)

    def stubs(folder):
        found = (path for path in folder.glob("**/generated/**/*") if path.is_file())
        return {path.relative_to(folder): path.read_text() for path in found}

    assert stubs(TEMPLATES) == stubs(tmp_path), "run make stubs"
