"""Version 1 of the changelog, as a sidecar wrote it. These files never change."""

import asyncio
from pathlib import Path

from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.records.layout import LENGTH_END, BatchHeader
from tests.fake_kafka.stage import now, simulated, until
from tests.fake_kafka.stateful import StatefulStage

FOLDER = Path(__file__).with_name("changelog-1")


@simulated
async def test_its_states_expiries_deletions_and_timers_are_restored():
    stage, data = StatefulStage(), (FOLDER / "partition-0.batches").read_bytes()
    log = stage.cluster.partition("changelog").log
    while data:
        size = LENGTH_END + BatchHeader.read(data).length
        log.append([data[:size]])
        data = data[size:]
    stage.group.offsets["in", 0] = 0, -1, ""
    sidecar = stage.start()
    stage.put("in", [(key, b"?") for key in (b"a", b"gone", b"\xff/\x00", b"brief")])
    await asyncio.sleep(70 - now())
    stage.put("in", [(b"brief", b"?")])
    await until(lambda: sidecar.fired)
    assert stage.written() == [b"a=2", b"gone=0", b"\xff/\x00=1", b"brief=1", b"brief=0"]
    assert [(round(at), key) for at, key in sidecar.fired] == [(90, b"a")]
    await sidecar.terminate()


def test_its_commit_says_where_it_ended():
    state = CommitMetadata.read((FOLDER / "commit-metadata.txt").read_text()).state
    assert (state.topic_id.cluster, state.partitions, state.end) == ("fake", 1, 8)
