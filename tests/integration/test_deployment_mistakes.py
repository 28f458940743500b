"""What is legal, and is seldom meant."""

from sidecar.descriptor import Descriptor, to_json
from sidecar.sdk import JsonOutlet, Streamlet, serve
from tests.support.blueprints import port

BACKLOG = "a new group is about to read the topic's backlog"


def test_a_new_group_warns_of_its_backlog_and_the_old_group_does_not(new_stage, scripted):
    stage = new_stage({"in": 2})
    scripted(stage.port)
    first = stage.start_sidecar()
    first.wait_until_ready()
    stage.send(["a", "b", "c"], partition=0)
    stage.send(["d", "e"], partition=1)
    stage.wait_until_committed()
    assert first.child.stop() == 0

    kept = stage.start_sidecar(FLOW_STREAMLET="renamed", FLOW_INLET_IN_GROUP=stage.group())
    kept.wait_until_ready()
    assert kept.child.stop() == 0
    assert first.events(BACKLOG) == kept.events(BACKLOG) == []
    assert len(stage.read()) == 5

    renamed = stage.start_sidecar(FLOW_STREAMLET="renamed")
    stage.read(at_least=10)
    [line] = renamed.events(BACKLOG)
    assert (line["level"], line["backlog"]) == ("warning", 5)
    assert "FLOW_INLET_<PORT>_GROUP" in line["hint"]


def test_a_streamlet_with_no_inlet_is_not_ready(new_stage, tmp_path):
    class Source(Streamlet):
        name = "source"
        out = JsonOutlet("out", schema_name="test.v1")

        def process(self, batch):
            return ()

    stage, descriptor = new_stage(), tmp_path / "descriptor.json"
    descriptor.write_text(to_json(Descriptor("source", outlets=(port("out", "test.v1"),))))
    server = serve(Source(), port=stage.port, block=False)
    try:
        sidecar = stage.start_sidecar(FLOW_INLET_IN_TOPIC=None, FLOW_DESCRIPTOR=descriptor)
        sidecar.wait_until_not_ready("has no inlet")
        assert "no_inlet" in sidecar.status()["not_ready_reasons"]
    finally:
        server.stop(0)
