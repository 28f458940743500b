"""Emits that outgrow the buffer, or that an outlet refuses, are each written once."""

import sys

import pytest

from tests.bench.memory import Case, run_case
from tests.support.acls import broker_with_acls, refusing_writes
from tests.support.kafka import Record, require_real_kafka
from tests.support.pipeline import Stage
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("acls")]


@pytest.fixture(scope="module")
def kafka():
    require_real_kafka()
    with broker_with_acls() as started:
        yield started


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("protocol", ["packed", pytest.param("ankka", marks=pytest.mark.long)])
def test_batches_that_each_outgrow_the_buffer_get_through_a_refusal(
    kafka, processes, tmp_path, protocol
):
    case = Case("", "", partitions=12, records=1, value_bytes=50_000, copies=40, refused_seconds=1)
    env = {"FLOW_BUFFER_MAX_BYTES": "1MiB", "FLOW_PROTOCOL": protocol}
    # The refused batch is the one over budget, so no other was held. None was dropped twice.
    assert 1 <= run_case(kafka, processes, tmp_path, case, **env)["deferred"] <= 11


def test_restarts_of_the_streamlet_repeat_nothing_while_an_outlet_lacks_its_acl(
    kafka, processes, tmp_path, scripted
):
    def to_both(streamlet, batch):
        for record in batch:
            yield streamlet.out.emit(record)
            yield streamlet.other.emit(record, value=b"%d" % id(streamlet))

    stage = Stage(kafka, processes, tmp_path, outlets={"out": 1, "other": 1})
    stage.send([Record(b"once")])
    with refusing_writes(kafka, stage.topics["out"]):
        scripted(stage.port, to_both)
        sidecar = stage.start_sidecar()
        sidecar.wait_for_stall(error="ACL")
        for restarts in range(1, 4):
            scripted(stage.port, to_both)
            wait_until(lambda n=restarts: sidecar.metric("flow_reconnects_total") == n, "a restart")
    stage.wait_until_committed()
    assert (len(stage.read("out")), len(stage.read("other"))) == (1, 1)
