"""`flow conform` and `flow descriptor HOST:PORT`, as a user runs them."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.conformance.rules import Rule
from sidecar.descriptor import to_json
from sidecar.records import Columns, Row
from sidecar.sdk import Batch, describe
from sidecar.sdk._loading import load_streamlet
from sidecar.sdk.saved import write_batches
from tests.support.processes import FLOW, free_port
from tests.support.wait import wait_until

TILL = """
import asyncio
import random
from datetime import timedelta

from sidecar.sdk import *


class Till(Streamlet):
    name = "till"
    orders = JsonInlet("orders", schema_name="orders.v1")
    refunds = JsonInlet("refunds", schema_name="refunds.v1")
    out = JsonOutlet("out", schema_name="totals.v1")
    rates = JsonTable("rates", schema_name="rates.v1")
    currency = StringParameter("currency")
    total = State("total")
    quiet = Timer("quiet")

    def process_record(self, record):
        value = self.orders.decode(record)
        cents = value["cents"] if "cents" in value else -value["refund"]
        self.total.set(record, self.total.get(record, 0) + cents * (self.rates.get(record) or 1))
        self.quiet.set(record, after=timedelta(minutes=5))
        yield self.out.emit(record, value=[self.total.get(record), self.config[self.currency]])

    def on_timer(self, timer, record):
        self.total.delete(record)


class Rows(Streamlet):
    name = "rows"
    changes = JsonInlet("changes", schema_name="changes.v1")
    out = JsonOutlet("out", schema_name="rows.v1")

    def process_record(self, record):
        row = json.loads(record.key) | self.changes.decode(record)
        return self.out.emit(record, value=row)


class Flaky(Streamlet):
    name = "flaky"
    orders = JsonInlet("orders", schema_name="orders.v1")
    out = JsonOutlet("out", schema_name="orders.v1")
    chance = random.Random(1)

    def process_record(self, record):
        if (luck := self.chance.random()) < 0.2:
            raise Retry(after=0.01) if luck < 0.02 else OSError("now and then")
        return [self.out.emit(record)] * 100


class Idle(Streamlet):
    name = "idle"

    def process(self, batch):
        pass


class Caller(Streamlet):
    name = "caller"
    orders = BytesInlet("orders", schema_name="orders.v1")
    out = BytesOutlet("out", schema_name="orders.v1")
    concurrency = 8

    async def process_record(self, record):
        await asyncio.sleep(0.02)
        if record.value != b"order":
            raise ValueError("no order")
        return [self.out.emit(record, value=record.value * 100)] * 2
"""


@pytest.fixture
def flow(tmp_path):
    def flow(*words):
        return subprocess.run([*FLOW, *words], cwd=tmp_path, capture_output=True, text=True)

    return flow


@pytest.fixture
def serve(processes, tmp_path):
    def serve(*arguments):
        (tmp_path / "till.py").write_text(TILL)
        port = free_port()
        child = processes.start([sys.executable, "-m", *arguments], env={"FLOW_PROCESS_PORT": port})
        wait_until(lambda: "listening" in child.output.lower(), "it to listen")
        return f"127.0.0.1:{port}"

    return serve


def outcomes(done, protocol="flow.packed.v1"):
    checks = json.loads(done.stdout)["checks"]
    return {each["name"]: each["outcome"] for each in checks if each["protocol"] == protocol}


def test_our_sdk_passes_with_state_and_each_ports_records(flow, serve, tmp_path):
    address = serve("sidecar.sdk", f"{tmp_path}/till.py:Till")
    (tmp_path / "orders.jsonl").write_text('{"key": "a", "value": {"cents": 5}}\n')
    (tmp_path / "rates.jsonl").write_text('{"key": "a", "value": 2}\n')
    refund = Columns.from_rows([Row(7, 0, b"a", b'{"refund": 1}')])
    write_batches(tmp_path / "saved.jsonl", [Batch.from_columns("refunds", 0, refund)])
    files = ["orders=orders.jsonl", "rates=rates.jsonl", "saved.jsonl"]
    options = ["--format=records", "--param=currency=EUR", *(f"--records={x}" for x in files)]

    done = flow("conform", address, "--json", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    not_passed = {name for name, outcome in outcomes(done).items() if outcome != "passed"}
    assert not_passed <= {"large-answer", "batch-time"}
    assert outcomes(done, "ankka.flow.v1") == {"all": "skipped"}
    details = {each["name"]: each["detail"] for each in json.loads(done.stdout)["checks"]}
    assert details["batch"] == "2 records acknowledged, and 0 failed"
    assert details["timers"] == "quiet fired for 1 key"
    assert "same state" in details["state"]


def test_our_sdk_passes_in_both_protocols_with_slow_records_at_once(flow, serve, tmp_path):
    address = serve("sidecar.sdk", f"{tmp_path}/till.py:Caller")
    (tmp_path / "orders.txt").write_text("order\n")
    done = flow("conform", address, "--json", "--records=orders.txt")
    assert done.returncode == 0, done.stdout + done.stderr
    not_passed = {name for name, outcome in outcomes(done).items() if outcome != "passed"}
    assert not_passed == {"state-not-offered", "state", "timers", "tables"}
    assert set(outcomes(done, "ankka.flow.v1").values()) == {"passed"}
    assert "FLOW_CONTRACT_FORMATS=bytes,json" in done.stdout


def test_keys_that_cannot_be_altered_are_kept(flow, serve, tmp_path):
    address = serve("sidecar.sdk", f"{tmp_path}/till.py:Rows")
    (tmp_path / "changes.jsonl").write_text('{"key": {"id": 1}, "value": {}}\n')
    done = flow("conform", address, "--json", "--records=changes.jsonl", "--format=records")
    assert done.returncode == 0, done.stdout + done.stderr
    # This one is skipped unless the records around the bad one are acknowledged.
    assert outcomes(done)["partial-ack"] == "passed"

    unsampled = flow("conform", address)
    assert unsampled.returncode == 0
    assert unsampled.stdout.splitlines()[-2].startswith(
        "warning: emits, in ankka.flow.v1: it failed the record {} ("
    )


def test_a_streamlet_that_fails_now_and_then_and_emits_much_passes(flow, serve, tmp_path):
    done = flow("conform", serve("sidecar.sdk", f"{tmp_path}/till.py:Flaky"), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcomes(done)["large-batch"] == "passed"


def test_a_streamlet_with_no_inlet_is_started_and_stopped(flow, serve, tmp_path):
    done = flow("conform", serve("sidecar.sdk", f"{tmp_path}/till.py:Idle"), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [name for name, each in outcomes(done).items() if each == "passed"] == ["start", "stop"]


def test_a_failure_shows_what_was_sent_what_came_back_and_the_rule(flow, serve):
    done = flow("conform", serve("tests.support.mistaken_streamlet", "emit-after-ack"))
    assert done.returncode == 1
    failure = done.stdout.partition("\nfailed   ")[2].partition("\nskipped")[0].splitlines()
    assert failure[0] == "batch                it answered batch 1, which is not in flight any more"
    assert "sent:      batch { batch_id: 1 inlet: 'in' records { count: 1 " in failure[1]
    assert failure[2].strip() == "came back: answer { batch_id: 1 ack: true }"
    assert failure[3].strip().startswith("answer { batch_id: 1 emits: [{ outlet: 'out' ")
    assert failure[4].strip() == f"rule:      {Rule.IN_FLIGHT}"
    assert "skipped  stop                 batch must pass first" in done.stdout
    assert done.stdout.splitlines()[-1] == "3 passed, 1 failed, 20 skipped"


def test_samples_that_all_fail_are_a_failure_and_stay_text(flow, serve, tmp_path):
    (tmp_path / "odd.txt").write_text("\x1b[2J not JSON\n")
    address = serve("tests.support.mistaken_streamlet", "--ankka")
    done = flow("conform", address, "--records=odd.txt")
    assert done.returncode == 1
    assert "failed   emits                it failed every record: not JSON" in done.stdout
    assert Rule.SAMPLES in done.stdout
    assert "\\x1b[2J" in done.stdout and "\x1b" not in done.stdout


def test_nothing_listening_fails_discovery(flow):
    done = flow("conform", address := f"127.0.0.1:{free_port()}", "--timeout=200ms", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["failed"], report["skipped"]) == (1, 0, 1, 0)
    assert report["checks"] == [
        {
            "name": "discovery",
            "outcome": "failed",
            "detail": f"no streamlet answered at {address} in 200ms",
            "protocol": None,
            "rule": Rule.DISCOVERY,
            "sent": ["Discover"],
            "received": [],
        }
    ]


def test_bad_arguments_name_the_cause(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = serve("sidecar.sdk", f"{tmp_path}/till.py:Till")
    (tmp_path / "empty.jsonl").write_text("\n")
    (tmp_path / "bad.jsonl").write_text("{}\n{\n")
    (tmp_path / "good.jsonl").write_text("{}\n")
    (tmp_path / "large.txt").write_text("x" * 2**20)
    for words, code, cause in [
        (["9010"], 2, "must be host:port or unix:PATH"),
        ([address, "--timeout=soon"], 2, "must be a duration"),
        ([address, "--param=currency"], 2, "is not KEY=VALUE"),
        ([address], 1, "--param currency: is required"),
        ([address, "--param=curency=EUR"], 1, "did you mean"),
        ([address, "--records=none.jsonl"], 1, "none.jsonl: no such file"),
        ([address, "--records=empty.jsonl"], 1, "empty.jsonl: holds no records"),
        ([address, "--records=bad.jsonl"], 1, "bad.jsonl, line 2: is not JSON"),
        ([address, "--records=large.txt"], 1, "large.txt: record 1 is over 1 MiB"),
        ([address, "--param=currency=EUR", "--records=order=good.jsonl"], 1, "no inlet or table"),
    ]:
        done = CliRunner().invoke(app, ["conform", *words], catch_exceptions=False)
        assert (done.exit_code, cause in done.stderr) == (code, True), done.stderr


def test_a_running_streamlet_gives_the_descriptor_that_its_source_does(flow, serve, tmp_path):
    address = serve("sidecar.sdk", source := f"{tmp_path}/till.py:Till")
    (tmp_path / "till.schemas").write_text("kept")
    assert flow("descriptor", address, "--output=till.json").returncode == 0
    assert (tmp_path / "till.json").read_text() == to_json(describe(load_streamlet(source)))
    assert (tmp_path / "till.schemas").read_text() == "kept"
    assert flow("descriptor", address, "--output=till.json", "--check").returncode == 0

    wrong = serve("tests.support.mistaken_streamlet", "wrong-fingerprint")
    done = flow("descriptor", wrong, "--output=wrong.json")
    assert (done.returncode, "fingerprint" in done.stderr) == (1, True)
    assert not (tmp_path / "wrong.json").exists()
