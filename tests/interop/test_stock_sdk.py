"""The stock ankka-flow SDK, as a peer of our SDK and behind our sidecar."""

import sys

from sidecar.protocol import ANKKA
from sidecar.records import Row
from tests.support.kafka import Record
from tests.support.processes import FLOW, free_port
from tests.support.sdk_client import Client, discover
from tests.support.stock_sdk import conformance_command, stock_python
from tests.support.wait import wait_until

PORTABLE = """
import dataclasses
from datetime import timedelta

from ankka_flow import *

class Base(Streamlet):
    inlet = JsonInlet("in", schema_name="orders.v1")
    replaced = JsonOutlet("old", schema_name="orders.v1")
    text = StringParameter("text", description="Größe")

class Portable(Base):
    name = "portable"
    description = "Uses all that the two SDKs share."
    replaced = JsonOutlet("out", schema_name="orders.v2")
    count = IntegerParameter("count", default=2)
    ratio = DoubleParameter("ratio", default=1e-7)
    flag = BooleanParameter("flag", default=False)
    wait = DurationParameter("wait", default=timedelta(seconds=90))
    skew = DurationParameter("skew", default=timedelta(microseconds=-1500))
    size = MemorySizeParameter("size", default=2048)

    def __init__(self):
        super().__init__()
        self.default_count = self.config[self.count]
        self.kept = []

    def configure(self, values):
        super().configure(values)
        self.wait_seen = self.config[self.wait]

    def process(self, batch):
        if batch.partition == 1:
            return None
        if batch.partition == 2:
            return [self.replaced.emit(record) for record in self.kept]
        return self.transform(batch)

    def transform(self, batch):
        out = self.replaced
        facts = [batch.inlet, len(batch), len(batch.records), out.name, out.fingerprint]
        facts += [self.default_count, self.wait_seen, self.config.get("size"), PROTOCOL_VERSION]
        facts += [sorted(self.config.as_dict().items()), self.outlets(), self.parameters()]
        yield out.emit(value=repr(facts).encode())
        for record in batch:
            seen = [json.loads(record.value), record.offset, record.timestamp_ms]
            yield out.emit(record, value=json.dumps(seen))
            yield out.emit(record, key=None, value=None, headers=[])
            before = out.emit(record)
            record.headers.append(("seen", b"yes"))
            yield before
            yield out.emit(record, key=b"")
            yield out.emit(dataclasses.replace(record, value=b"replaced"))
            yield Emit(outlet=before.outlet, record=Record(value=before.record.value, key=b"k"))
            self.kept.append(record)

serve(Portable())
"""


def test_one_source_behaves_the_same_on_both_sdks(processes, tmp_path):
    rows = [Row(3, 30, b"a", '{"é": 1.0}'.encode(), [("h", b"\xff")]), Row(4, 40, None, b"[]")]
    config = {"text": "x", "count": 3, "ratio": 2, "flag": True, "wait": "1.5h", "size": "1 MB"}
    ours = PORTABLE.replace("from ankka_flow import", "from sidecar.sdk import")
    addresses = []
    for python, source in [(stock_python(), PORTABLE), (sys.executable, ours)]:
        port = free_port()
        (tmp_path / f"{port}.py").write_text(source, encoding="utf-8")
        processes.start([python, tmp_path / f"{port}.py"], env={"FLOW_PROCESS_PORT": port})
        addresses.append(f"127.0.0.1:{port}")

    def behaviour(address):
        spec = discover(address)
        with Client(address, ANKKA, config) as client:
            replies = [client.ask(rows, partition=partition) for partition in range(3)]
            failed = client.ask([Row(5, 50, None, b"not json")]).failure
        assert [len(reply.emits) for reply in replies] == [13, 0, 2]
        assert "Expecting value" in failed.message
        return spec.protocol_version, spec.streamlet, [reply.written for reply in replies]

    assert behaviour(addresses[1]) == behaviour(addresses[0])


def test_the_stock_conformance_streamlet_runs_behind_our_sidecar(new_stage):
    stage = new_stage(inlets={"in": 3, "side": 1}, outlets={"out": 1, "other": 1})
    stage.start_streamlet(conformance_command())
    headers = [("a", b"1"), ("b", b"\x00\xff")]
    keys = [b"echo", b"fan", b"skip", b"late", b"multiply", b"unkeyed", b"header-echo"]
    stage.send([Record(key, key, headers) for key in keys], partition=0)
    stage.send([Record(b"never", b"fail")], partition=1)
    stage.send([Record(b"never", b"rogue-outlet")], partition=2)
    sidecar = stage.start_sidecar(FLOW_PARAM_FACTOR=2)

    assert sidecar.wait_for_stall(1, attempts=2, error="fail")["fault"] == "streamlet"
    assert sidecar.wait_for_stall(2, attempts=2, error="nope")["fault"] == "streamlet"
    stage.wait_until_committed({0: len(keys)})
    stage.send([Record(b"side", b"echo")], inlet="side")
    stage.wait_until_committed(inlet="side")

    def written(outlet):
        return [(each.key, each.value, list(each.headers or ())) for each in stage.read(outlet)]

    assert written("out") == [
        (b"echo", b"echo", headers),
        (b"fan", b"fan", headers),
        (b"late", b"late", headers),
        (b"multiply", b"multiply", [*headers, ("n", b"1")]),
        (b"multiply", b"multiply", [*headers, ("n", b"2")]),
        (None, b"unkeyed", headers),
        (b"header-echo", b"header-echo", headers[::-1]),
        (b"echo", b"side", []),
    ]
    assert written("other") == [(b"fan", b"fan", headers)]
    assert stage.committed() == {0: len(keys), 1: 0, 2: 0}
    assert sidecar.status()["protocol"] == ANKKA
    assert not sidecar.metric("flow_reconnects_total")


def test_an_emit_after_its_ack_ends_the_conversation_and_is_never_written(new_stage):
    stage = new_stage(inlets={"in": 1, "side": 1}, outlets={"out": 1, "other": 1})
    stage.start_streamlet(conformance_command(), env={"ANKKA_FLOW_BREAK": "ack-first"})
    stage.send([Record(b"too late", b"echo")])
    sidecar = stage.start_sidecar()
    sidecar.child.wait_for_output("not in flight")
    wait_until(lambda: sidecar.metric("flow_reconnects_total"), "a new conversation")
    # The acknowledgement itself was in order, so it counts.
    stage.wait_until_committed()
    assert stage.read() == []


def test_the_stock_sdk_passes_flow_conform(processes, tmp_path):
    port = free_port()
    processes.start(conformance_command(), env={"FLOW_PROCESS_PORT": port})
    keys = ["plain", "fan", "skip", "fail", "unkeyed", "header-echo", "multiply"]
    (records := tmp_path / "records.jsonl").write_text("".join(f'{{"k": "{k}"}}\n' for k in keys))
    options = ["--records", records, "--key-field=k", "--timeout=30s"]
    conform = processes.run([*FLOW, "conform", f"127.0.0.1:{port}", *options], timeout=150)
    # It serves only ankka.flow.v1.
    assert (conform.returncode, conform.output.splitlines()[-1]) == (
        0,
        "11 passed, 0 failed, 1 skipped",
    )
