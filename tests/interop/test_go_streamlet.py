"""A streamlet in another language, with another gRPC and another protobuf."""

import asyncio

import pytest

from sidecar.records import Columns, Row
from tests.support.go_streamlet import go_command
from tests.support.kafka import Record
from tests.support.scripted_streamlet import Sidecar, settings_for

# A cold build takes about a minute of both cores.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

both_protocols = pytest.mark.parametrize("packed", [False, True], ids=["ankka", "packed"])


@both_protocols
def test_a_conversation_over_a_unix_socket(packed, processes, tmp_path):
    address = f"unix:{tmp_path}/s"
    go = processes.start(go_command(packed=packed), env={"FLOW_PROCESS_ADDRESS": address})
    rows = [Row(3, 30, None, bytes(3_000_000)), Row(7, 70, b"", b"v", (("é", b"1"),))]

    async def converse():
        async with Sidecar(settings_for(address)) as sidecar:
            await sidecar.hears("started", "flow.packed.v1" if packed else "ankka.flow.v1")
            sidecar.send(1, Columns.from_rows(rows))
            emits = await sidecar.hears("acknowledged", 1)
            sidecar.conversation.stop("done")
            await sidecar.task
            return emits

    unstamped = [row._replace(offset=-1, timestamp=-1) for row in rows]
    assert asyncio.run(converse()) == {"out": rows if packed else unstamped}
    assert go.stop() == 0


@both_protocols
def test_records_pass_through_it_behind_the_daemon(packed, new_stage):
    stage = new_stage(inlets={"in": 3}, outlets={"out": 3})
    stage.start_streamlet(go_command(packed=packed))
    sidecar = stage.start_sidecar()
    records = [Record(f"value {n}", f"key {n % 50}", [("n", b"%d" % n)]) for n in range(3000)]
    tombstone = Record(None, "key 0", [("why", None)])
    stage.send([*records, tombstone])
    stage.wait_until_committed()

    assert sidecar.status()["protocol"] == ("flow.packed.v1" if packed else "ankka.flow.v1")
    sent, written = stage.read("in"), stage.read("out")
    assert len(sent) == 3001
    if packed:
        assert written == sent
    else:
        assert [r._replace(timestamp=None) for r in written] == [flattened(r) for r in sent]


def flattened(record):
    headers = [(name, value or b"") for name, value in record.headers]
    return record._replace(value=record.value or b"", headers=headers, timestamp=None)
