"""`flow skip`, on real sidecars."""

import contextlib
import http.client
import re
import shlex
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.ops import skipping
from sidecar.ops.client import Client
from sidecar.ops.groups import Group
from sidecar.ops.message import Message
from sidecar.ops.pods import Pod
from sidecar.ops.target import connection_to
from sidecar.sdk.saved import read_batches
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.kafka import Record, unique, values
from tests.support.processes import FLOW
from tests.support.scripted import Scripted, choke_on_poison
from tests.support.stock_sdk import stock_python
from tests.support.wait import wait_until

RUNBOOK = Path(__file__).parents[3] / "docs" / "runbook.md"
EXECUTE = ("--save", "skipped.jsonl", "--execute")

STREAMLET = """
class Picky(Streamlet):
    name = "picky"
    inlet = JsonInlet("in", schema_name="test.v1")
    out = JsonOutlet("out", schema_name="test.v1")

    def process(self, batch):
        for record in batch:
            if record.value == b"poison":
                raise ValueError("cannot digest this")
            yield self.out.emit(record)

serve(Picky())
"""


@pytest.fixture
def skip(flow, kafka):
    def run(sidecar, offset, *more, partition=0):
        where = ["--partition", partition, "--offset", offset, "--kafka", kafka.bootstrap_servers]
        return flow("skip", sidecar.url, *where, *more)

    return run


def wait_until_named(sidecar, offset, partition=0):
    def is_named():
        stall = sidecar.partitions().get(partition, {}).get("stall")
        return stall and stall["offset"] == offset

    wait_until(is_named, lambda: f"offset {offset} in {sidecar.status()}")


def requests(stage):
    return stage.kafka.committed(f"{stage.group()}.skip", stage.topics["in"])


def outsider(kafka, group):
    config = {**kafka.config, "group.id": group, "enable.auto.commit": False}
    return contextlib.closing(Consumer(config))


def fail_without_an_offset(streamlet, batch):
    raise ValueError("the database is away")


@pytest.mark.parametrize("sdk", ["sidecar.sdk", pytest.param("ankka_flow", marks=pytest.mark.long)])
def test_the_runbook_s_three_commands_get_a_partition_moving(kafka, new_stage, processes, sdk):
    python = sys.executable if sdk == "sidecar.sdk" else stock_python()
    section = RUNBOOK.read_text().partition("### A bad record")[2]
    commands = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    stage = new_stage(inlets={"in": 2})
    good = [b"%d" % number for number in range(45)]
    stage.send([*good[:41], "poison", *good[41:]], partition=1)
    stage.start_streamlet([python, "-c", f"from {sdk} import *\n{STREAMLET}"])
    sidecar = stage.start_sidecar()
    wait_until_named(sidecar, 41, partition=1)
    file = f"skipped.{stage.group()}.jsonl"
    commands = commands.replace("localhost:2050", sidecar.url)
    commands = commands.replace("skipped.carts.router.in.jsonl", file)
    status, show, execute = commands.replace("kafka:9092", kafka.bootstrap_servers).splitlines()

    def run(line):
        return processes.run([*FLOW, *shlex.split(line)[1:]])

    printed = run(status).output.replace("HOST:PORT", kafka.bootstrap_servers)
    assert show in printed.replace(" --inlet in", "")
    shown = run(show)
    assert shown.returncode == 0 and re.search(r"> 1@41 .* poison", shown.output)
    assert "would skip offset 41" in shown.output
    assert requests(stage) == {} and not Path(file).exists()
    done = run(execute)
    assert done.returncode == 0 and "skipped offset 41. The partition has moved on" in done.output

    stage.wait_until_committed()
    assert values(stage.read()) == good
    assert [(r.offset, r.value) for (r,) in read_batches(file)] == [(41, b"poison")]
    assert len(sidecar.events("record skipped")) == 1
    assert sidecar.metric("flow_records_skipped_total", inlet="in") == 1
    assert requests(stage) == {} and run(status).returncode == 0
    assert "was skipped already" in run(execute).output


def test_two_bad_records_of_a_batch_are_saved_together_and_replayed(
    flow, skip, kafka, new_stage, scripted
):
    def choke(streamlet, batch):
        for record in batch:
            if record.key:
                raise ValueError("cannot digest this")
            yield streamlet.out.emit(record)

    bad = [
        Record(b"\xff\x00\x1b[2J\r\n", b"\xfe", [("h", None), ("h", b"\x80"), ("é", b"")]),
        Record(None, "ключ\u2028".encode(), []),
    ]
    stage = new_stage()
    stage.send(["a", bad[0], "b", bad[1], "c"])
    scripted(stage.port, choke)
    sidecar = stage.start_sidecar()
    for offset in (1, 3):
        wait_until_named(sidecar, offset)
        done = skip(sidecar, offset, *EXECUTE)
        assert done.exit_code == 0 and f"skipped offset {offset}." in done.stdout
        assert "\x1b" not in done.output
    stage.wait_until_committed()
    assert values(stage.read()) == [b"a", b"b", b"c"]

    for source, text in ((["skipped.jsonl"], None), ([], Path("skipped.jsonl").read_bytes())):
        copy = kafka.create_topic()
        flow("send", copy, *source, "--kafka", kafka.bootstrap_servers, input=text)
        assert [each[:3] for each in kafka.read(copy)] == [each[:3] for each in bad]
    with Harness(Scripted(choke)) as harness, pytest.raises(BatchFailed) as failed:
        harness.replay("skipped.jsonl")
    assert failed.value.offset == 1
    with Harness(Scripted()) as harness:
        replayed = harness.replay("skipped.jsonl")["out"]
    assert [each.key for each in replayed] == [each.key for each in bad]
    assert replayed[0].value == bad[0].value


def test_a_skip_outlives_a_sigkill_before_its_commit(flow, skip, new_stage, scripted, monkeypatch):
    monkeypatch.setattr(skipping, "_COMMIT_TIMEOUT", 0.5)
    stage = new_stage()
    stage.send(["a", "poison", "b"])
    scripted(stage.port, fail_without_an_offset)
    sidecar = stage.start_sidecar(FLOW_NARROW_AFTER="off", FLOW_KAFKA_SESSION_TIMEOUT_MS=6000)
    sidecar.wait_for_stall(attempts=1)

    done = skip(sidecar, 1, *EXECUTE)
    assert done.exit_code == 0 and "accepted, but the commit is still at 0" in done.stdout
    assert "names no record" in done.stderr
    assert "the skip of offset 1 is accepted" in flow("status", sidecar.url).stdout
    sidecar.child.kill()
    assert (requests(stage), stage.committed()) == ({}, {0: 0})

    scripted(stage.port, choke_on_poison)
    successor = stage.start_sidecar()
    stage.wait_until_committed()
    assert values(stage.read()) == [b"a", b"b"]
    assert len(successor.events("record skipped")) == 1


def test_a_request_that_is_not_accepted_in_time_stands_for_the_next_pod(
    skip, new_stage, scripted, monkeypatch
):
    stage = new_stage()
    stage.send(["a", "poison", "b"])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar()
    wait_until_named(sidecar, 1)
    request = skipping.Skip.request

    def once_the_pod_has_gone(self, record):
        assert sidecar.child.stop() == 0
        return request(self, record)

    monkeypatch.setattr(skipping.Skip, "request", once_the_pod_has_gone)
    monkeypatch.setattr(skipping, "ACCEPT_TIMEOUT", 1)
    left = skip(sidecar, 1, *EXECUTE)
    assert left.exit_code == 1 and "has not accepted" in left.stderr
    assert "offset 1 still stands" in left.stderr and requests(stage) == {0: 1}
    stage.start_sidecar()
    stage.wait_until_committed()
    assert values(stage.read()) == [b"a", b"b"]


def test_what_is_refused_makes_no_request(skip, kafka, new_stage, scripted, monkeypatch):
    monkeypatch.setattr(skipping, "_NARROWING_TIME", 0)
    stage = new_stage(inlets={"in": 2})
    producer = kafka.producer({"transactional.id": unique()})
    producer.init_transactions(60)
    # Offsets 1 and 3 are the transactions' markers.
    for value in ("a", "b"):
        producer.begin_transaction()
        producer.produce(stage.topics["in"], value, partition=0)
        producer.commit_transaction(60)
    wait_until(lambda: kafka.end_offsets(stage.topics["in"])[0] == 4, "the last marker")
    scripted(stage.port, fail_without_an_offset)
    sidecar = stage.start_sidecar(FLOW_NARROW_AFTER="off")
    sidecar.wait_for_stall(attempts=1)
    Path("notes.txt").write_text("mine\n")

    for result, code, cause in [
        (skip(sidecar, 0, "--execute"), 2, "--save"),
        (skip(sidecar, 0, *EXECUTE, partition=2), 1, "does not own partition 2"),
        (skip(sidecar, 0, *EXECUTE, "--inlet", "x"), 1, "does not own partition 0 of inlet x"),
        (skip(sidecar, 0, *EXECUTE, partition=1), 1, "is not stalled"),
        (skip(sidecar, 9, *EXECUTE), 1, "offset 9 is past the stall"),
        (skip(sidecar, 1, *EXECUTE), 1, "no record at offset 1"),
        (skip(sidecar, 0, "--save", "no/such/folder", "--execute"), 1, "cannot save"),
        (skip(sidecar, 0, "--save", "notes.txt", "--execute"), 1, "cannot add to notes.txt"),
    ]:
        assert result.exit_code == code and cause in result.stderr, cause
    assert requests(stage) == {} and sidecar.partitions()[0]["skipping"] == []
    assert Path("notes.txt").read_text() == "mine\n" and not Path("skipped.jsonl").exists()


def test_a_record_of_a_kafka_batch_that_cannot_be_opened_is_not_skipped(skip, new_stage, scripted):
    stage = new_stage()
    stage.kafka.produce(stage.topics["in"], ["x" * 200_000], config={"compression.type": "zstd"})
    scripted(stage.port)
    sidecar = stage.start_sidecar(FLOW_DECOMPRESS_MAX_BYTES=100_000)
    wait_until_named(sidecar, 0)
    refused = skip(sidecar, 0, *EXECUTE)
    assert refused.exit_code == 1 and "Raise FLOW_DECOMPRESS_MAX_BYTES" in refused.stderr
    assert requests(stage) == {}


@pytest.mark.parametrize(
    ("commit", "cause"),
    [(None, "has no commit"), ((2, ""), "is at offset 2"), ((0, "flow-topic=x/1"), "a mirror's")],
)
def test_brokers_with_another_commit_are_not_the_sidecar_s(
    skip, kafka, new_stage, scripted, monkeypatch, commit, cause
):
    stage = new_stage()
    stage.send(["poison", "a"])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar()
    wait_until_named(sidecar, 0)
    # Another group stands in for the same group on another cluster.
    other = unique("group")
    monkeypatch.setattr(skipping, "Group", lambda client, _: Group(client, other))
    if commit:
        with outsider(kafka, other) as consumer:
            consumer.commit(
                offsets=[TopicPartition(stage.topics["in"], 0, *commit)], asynchronous=False
            )
    refused = skip(sidecar, 0, *EXECUTE)
    assert refused.exit_code == 1 and "is not the sidecar's cluster" in refused.stderr
    assert cause in refused.stderr


def test_nothing_on_the_metrics_port_skips(new_stage, scripted):
    stage = new_stage()
    stage.send(["poison", "a"])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar()
    wait_until_named(sidecar, 0)
    pod, body = Pod.at(sidecar.url), '{"inlet": "in", "partition": 0, "offset": 0, "skipping": [0]}'
    for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        for path in ("/skip", "/status", "/metrics"):
            with contextlib.closing(http.client.HTTPConnection(pod.host, pod.port)) as client:
                target = f"{path}?inlet=in&partition=0&offset=0&skip=0"
                # The server may hang up on a body that it will not read.
                with contextlib.suppress(ConnectionError):
                    client.request(method, target, body)
                    assert client.getresponse().status >= 400 or method == "GET"
    sidecar.wait_for_stall(attempts=sidecar.wait_for_stall()["attempts"] + 4)
    partition = sidecar.partitions()[0]
    assert (partition["skipping"], partition["skipped"]) == ([], [])
    assert (stage.committed(), requests(stage), stage.read()) == ({0: 0}, {}, [])


def test_a_reset_takes_back_the_skips_of_the_partitions_that_it_moves(flow, kafka):
    topic, group = kafka.create_topic(partitions=2), unique("group")
    kafka.produce(topic, [Record("x", partition=number % 2) for number in range(10)])
    with outsider(kafka, group) as consumer:
        accepted = [TopicPartition(topic, number, 2, "flow-skip=3@1000") for number in (0, 1)]
        consumer.commit(offsets=accepted, asynchronous=False)
        with Client(connection_to(kafka.bootstrap_servers)) as client:
            for number in (0, 1):
                record = Message(b"x", partition=number, offset=4, timestamp=1000)
                Group(client, group).request_skip(client.open(topic), record)

        words = ["reset", group, "--partition", 0, "--to-start", "--kafka", kafka.bootstrap_servers]
        flow(*words)
        assert kafka.committed(f"{group}.skip", topic) == {0: 4, 1: 4}
        assert "offset 4 of partition 0 is withdrawn" in flow(*words, "--execute").stderr
        assert kafka.committed(f"{group}.skip", topic) == {1: 4}
    # With our client, since confluent-kafka reads past the end of a commit's metadata.
    with Client(connection_to(kafka.bootstrap_servers)) as client:
        stored = Group(client, group).committed(client.open(topic))
    assert [CommitMetadata.read(stored[n].metadata).skips for n in (0, 1)] == [{}, {3: 1000}]
