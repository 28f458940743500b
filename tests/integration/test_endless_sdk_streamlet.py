import pytest

EMITS = [
    lambda streamlet, batch: streamlet.out.emit(batch.records[0]),
    lambda streamlet, batch: streamlet.out.emit(value=bytes(10_000)),
    lambda streamlet, batch: streamlet.out.forward(batch),
]


@pytest.mark.parametrize("protocol", ["ankka", "packed"])
def test_our_sdk_stops_a_process_that_emits_without_end(new_stage, scripted, protocol):
    def script(streamlet, batch):
        while True:
            yield EMITS[batch.partition](streamlet, batch)

    stage = new_stage({"in": len(EMITS)})
    scripted(stage.port, script)
    sidecar = stage.start_sidecar(FLOW_PROTOCOL=protocol, FLOW_EMITS_MAX_BYTES="100 KiB")
    for partition in range(len(EMITS)):
        stage.send(["one"], partition=partition)
        assert sidecar.wait_for_stall(partition, error="FLOW_EMITS_MAX_BYTES")["offset"] == 0
    assert sidecar.metric("flow_reconnects_total") == 0
    assert stage.read() == []
