"""The gate behind the real sidecar, and `flow contract test` on the topics either side of it."""

import json

from tests.support.contracts import Project, flow, sla
from tests.support.kafka import Record
from tests.support.processes import FLOW


def test_what_passes_the_gate_passes_the_test(new_stage, kafka, tmp_path):
    project = Project(tmp_path)
    project.publish(
        properties=[{"name": "total", "required": True}], slaProperties=sla(freshness="1h")
    )
    descriptor = tmp_path / "gate.json"
    assert flow("contract", "gate", "orders.v1", "--descriptor", descriptor).exit_code == 0
    stage = new_stage(inlets={"in": 2}, outlets={"out": 1, "rejected": 1})
    stage.start_streamlet([*FLOW, "contract", "gate", "orders.v1"], cwd=tmp_path)
    framed = b"\0\0\0\0\7" + b'{"id": "a", "total": 1}'
    good = [Record(framed, b"a", [("trace", b"1")]), Record(None, b"a")]
    stage.send(good, partition=0)
    stage.send([b'{"id": "b"}', b"\xff"], partition=1)
    stage.start_sidecar(FLOW_DESCRIPTOR=descriptor, FLOW_PARAM_CONTRACT="contracts")
    stage.wait_until_committed()

    assert [(r.value, r.key, list(r.headers)) for r in stage.read("out")] == [
        (r.value, r.key, list(r.headers)) for r in good
    ]
    assert [(r.value, dict(r.headers)["flow-rejected-reason"]) for r in stage.read("rejected")] == [
        (b'{"id": "b"}', b"total: is required"),
        (b"\xff", b"the value is not JSON: it is not UTF-8 text"),
    ]

    def test(topic, *more):
        options = ["--contracts", project.store.folder, "--kafka", kafka.bootstrap_servers]
        return flow("contract", "test", "orders", "--topic", topic, *options, *more)

    after = test(stage.topics["out"], "--json")
    report = json.loads(after.stdout)
    assert (after.exit_code, report["records"], report["fresh"]) == (0, 2, True)
    before = test(stage.topics["in"])
    assert before.exit_code == 1 and "partition 1 offset 0: total: is required" in before.stdout
    assert "failed: 4 records, 2 bad, 1 tombstone" in before.stdout
    assert "failed: 2 records, 1 bad" in test(stage.topics["in"], "--sample", 2).stdout
    assert "there is no topic" in test(stage.topics["in"] + "-absent").stderr
