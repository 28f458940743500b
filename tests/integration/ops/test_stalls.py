"""`flow status` and `flow inspect`, on real sidecars."""

import json
import shlex
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from sidecar.local.sessions import announce
from sidecar.ops.sessions import Session
from sidecar.sdk.saved import read_batches
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.kafka import Record
from tests.support.processes import FLOW
from tests.support.scripted import Scripted
from tests.support.wait import wait_until


def buggy(streamlet, batch):
    for record in batch:
        if record.key == b"bad":
            raise ValueError(f"[/red]cannot read {record.value.decode()}")
        yield streamlet.out.emit(record)


def suggested(result, kafka):
    """The first command that `flow status` says to type, less the word `flow`."""
    line, *_ = [line for line in result.stdout.splitlines() if line.lstrip().startswith("flow ")]
    return shlex.split(line.replace("HOST:PORT", kafka.bootstrap_servers))[1:]


def test_from_a_poison_record_to_a_failing_test_a_fix_and_a_cleared_stall(
    flow, kafka, new_stage, scripted, processes
):
    stage = new_stage(inlets={"in": 2})
    poison = Record(b"\x1b[2Joops", b"bad", [("h", b"\xff"), ("empty", None)])
    stage.send([*map(str, range(5)), poison, None, *map(str, range(4))], partition=1)
    stage.send(["other"], partition=0)
    scripted(stage.port, buggy)
    sidecar = stage.start_sidecar()
    sidecar.wait_for_stall(1)
    stage.wait_until_committed({0: 1})

    status = flow("status", sidecar.url)
    assert status.exit_code == 1
    rows = [line.split()[3:] for line in status.stdout.splitlines()]
    assert ["in", "1", "stalled", "0", "11", "11"] in rows
    assert f"offset 5, in the batch at offsets 0 to 10 of {stage.topics['in']}" in status.stdout
    assert r"[/red]cannot read \x1b[2Joops" in status.stdout
    document = json.loads(flow("status", "--json", f"{sidecar.url}/status").stdout)
    assert not document["ok"] and document["pods"][0]["status"]["partitions"][1]["stall"]

    inspected = flow(*suggested(status, kafka))
    assert inspected.exit_code == 0 and "saved 11 records" in inspected.stderr
    shown = [line.split("  ")[0] for line in inspected.stdout.splitlines() if line[:1] == ">"]
    assert shown == ["> 1@5"] and "3 earlier records" in inspected.stdout
    assert "\x1b" not in status.output + inspected.output
    (saved,) = read_batches("stall.jsonl")
    stored = [each for each in kafka.read(stage.topics["in"]) if each.partition == 1]
    assert [
        (r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in saved.columns.rows()
    ] == [(r.offset, r.timestamp, r.key, r.value, r.headers) for r in stored]
    assert "there are these" in flow("inspect", sidecar.url, "--partition", 0).stderr

    # With no URL both find a `flow run`, whose brokers are never taken for another pod's.
    own = {"brokers": kafka.bootstrap_servers, "owns_brokers": True}
    with announce(Session(**own, sidecars=[sidecar.url.removeprefix("http://")])):
        assert "--kafka" not in suggested(flow("status"), kafka)
        assert len(flow("inspect", "--json").stdout.splitlines()) == 11
    with announce(Session(**own)):
        assert "say which brokers" in flow("inspect", sidecar.url).stderr

    with Harness(Scripted(buggy)) as harness, pytest.raises(BatchFailed) as failed:
        harness.replay("stall.jsonl")
    assert (failed.value.partition, failed.value.offset) == (1, 5)
    with Harness(Scripted()) as harness:
        assert len(harness.replay("stall.jsonl")["out"]) == 11

    refused = flow("reset", stage.group(), "--to-end", "--execute", "--kafka", own["brokers"])
    assert refused.exit_code == 1 and f"{stage.group()} at 127.0.0.1" in refused.stderr
    assert stage.committed()[1] == 0

    watching = processes.start([*FLOW, "status", "--watch", "--json", sidecar.url])
    watching.wait_for_output('"ok": false')
    scripted(stage.port)
    stage.wait_until_committed()
    watching.wait_for_output('"ok": true')
    watching.signal(signal.SIGINT)
    assert watching.wait() == 0
    assert len(stage.read()) == 12
    assert flow("status", sidecar.url).exit_code == 0
    assert "nothing is stalled" in flow("inspect", sidecar.url).stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = f"127.0.0.1:{closed.getsockname()[1]}"
        partial = flow("status", sidecar.url, gone)
    assert partial.exit_code == 1 and "no status from 1 more" in partial.stdout
    assert partial.stderr == f"cannot reach {gone}: Connection refused\n"


def test_the_command_that_is_suggested_for_lost_data_clears_that_stall(
    flow, kafka, new_stage, scripted
):
    stage = new_stage()
    stage.send(map(str, range(10)))
    kafka.commit(stage.group(), stage.topics["in"], {0: 2})
    for done in kafka.admin.delete_records([TopicPartition(stage.topics["in"], 0, 6)]).values():
        done.result(60)
    scripted(stage.port)
    sidecar = stage.start_sidecar()
    sidecar.wait_for_stall(error="deleted")

    inspected = flow("inspect", sidecar.url, "--save", "x", "--kafka", kafka.bootstrap_servers)
    assert inspected.exit_code == 1 and "holds only offsets 6 to 9" in inspected.stderr
    assert not Path("x").exists()
    command = suggested(flow("status", sidecar.url), kafka)
    assert sidecar.child.stop() == 0
    moved = flow(*command, "--execute")
    assert "gives up 4 that Kafka has deleted" in moved.stdout
    assert wait_until(stage.committed, "the move") == {0: 6}


def test_inspect_reads_named_offsets_with_no_sidecar(flow, kafka):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, ["a", "b" * 5000, "c", "d"], partition=1)

    def inspect(offsets, *more, partition=1):
        where = ["--topic", topic, "--partition", partition, "--kafka", kafka.bootstrap_servers]
        return flow("inspect", *where, "--offsets", offsets, *more)

    assert "(cut; --all" in inspect("1").stdout and "b" * 5000 in inspect("1", "--all").stdout
    beyond = inspect("2-99", "--inlet", "in", "--save", "some.jsonl")
    assert beyond.exit_code == 0 and "holds only offsets 0 to 3" in beyond.stderr
    assert [record.value for record in read_batches("some.jsonl")[0]] == [b"c", b"d"]
    for result, code, cause in [
        (inspect("0", partition=0), 1, "holds no records"),
        (inspect("0", partition=2), 1, "has partitions 0 to 1"),
        (inspect("0", "--inlet", "in", "--save", "no/such/folder"), 1, "cannot save"),
        (inspect("0", "--save", "x"), 2, "--inlet"),
        (inspect("3-1"), 2, "--offsets"),
        (flow("inspect", "--topic", topic), 2, "--partition"),
        (flow("inspect"), 1, "no flow run is running"),
    ]:
        assert result.exit_code == code and cause in result.stderr
    assert not kafka.committed("flow", topic)


def test_what_is_not_a_sidecar_is_named_and_is_no_success(flow):
    wrong_types = {"pipeline": "p", "streamlet": "s", "ready": "yes", "not_ready": []}
    pages = {
        "/page/status": (200, b"<html>"),
        "/list/status": (200, b"[1]"),
        "/types/status": (200, json.dumps({**wrong_types, "partitions": []}).encode()),
        "/stuck/status": (503, b"the event loop is not running\x1b[2J\n"),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(pages[self.path][0])
            self.end_headers()
            self.wfile.write(pages[self.path][1])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        result = flow("status", *(f"127.0.0.1:{server.server_port}{path}" for path in pages))
        server.shutdown()
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("not with a sidecar's status") == 3
    assert r"503 for /stuck/status: the event loop is not running\x1b[2J" in result.stderr
