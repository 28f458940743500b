"""Truncated logs, deposed leaders, frozen brokers and mirrors."""

import asyncio

import pytest

from sidecar.delivery.events import LossPassed
from sidecar.delivery.types import Reason
from sidecar.kafka.client.metadata import Leader, Metadata, Topic
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState
from sidecar.kafka.protocol.apis import Fields
from sidecar.runtime.events import OffsetsVanished
from tests.fake_kafka.stage import Stage, simulated, until, values
from tests.support.batches import batch_of, numbered


async def read_a_hundred(stage, **settings):
    stage.send(values("old", 100))
    sidecar = stage.start(**settings)
    await until(stage.is_caught_up)
    return sidecar


@pytest.mark.parametrize("written_since", [10, 50, 80])
@simulated
async def test_a_truncation_stalls_until_an_operator_acts(written_since):
    stage = Stage(brokers=2)
    sidecar = await read_a_hundred(stage)
    stage.cluster.elect(stage.cluster.partition("in"), 2, truncate_to=50)
    stage.send(values("new", written_since))
    for _ in range(2):
        await asyncio.sleep(60)
        assert (sidecar.stall().reason, sidecar.stall().resume_offset) == (Reason.LOG_TRUNCATED, 50)
        await sidecar.terminate()
        sidecar = stage.start()
    await sidecar.terminate()
    assert stage.group.committed("in") == {0: 100}

    sidecar = stage.start(on_data_loss="continue")
    await until(lambda: stage.written() == values("old", 100) + values("new", written_since))
    assert [(each.offset, each.resumed_at) for each in sidecar.heard(LossPassed)] == [(100, 50)]


@pytest.mark.parametrize(("newest", "written_since"), [({}, 80), ({"metadata": 5}, 0)])
@simulated
async def test_a_truncation_under_an_offset_without_an_epoch_does_not_clear(newest, written_since):
    stage = Stage(newest=newest)
    stage.send(values("old", 100))
    stage.group.offsets["in", 0] = (100, -1, "")
    sidecar = stage.start()
    await asyncio.sleep(2)
    stage.cluster.elect(stage.cluster.partition("in"), 1, truncate_to=50)
    stage.send(values("new", written_since))
    await until(sidecar.stall)
    stage.send(values("newer", 80))
    await asyncio.sleep(120)
    assert (stage.written(), bool(sidecar.stall())) == ([], True)


@simulated
async def test_starting_behind_an_open_transaction_of_an_earlier_leader_is_no_truncation():
    stage = Stage()
    partition = stage.cluster.partition("in")
    stage.send(values("old", 10))
    partition.log.open_transactions[7] = 10
    stage.send(values("open", 10))
    stage.cluster.elect(partition, 1)
    sidecar = stage.start({"auto_offset_reset": "latest"})
    await until(lambda: sidecar.lanes)
    stage.cluster.elect(partition, 1)
    await asyncio.sleep(2)
    del partition.log.open_transactions[7]
    await until(lambda: stage.written() == values("open", 10))


@simulated
async def test_a_partition_without_a_leader_keeps_no_other_from_starting():
    stage = Stage(2)
    stage.cluster.elect(stage.cluster.partition("in", 1), -1)
    stage.send([b"led"])
    sidecar = stage.start()
    await until(stage.written)
    assert [each.reason for each in sidecar.runtime.not_ready()] == [Reason.NO_LEADER]
    stage.cluster.elect(stage.cluster.partition("in", 1), 1)
    await until(lambda: stage.is_caught_up() and not sidecar.runtime.not_ready())


def test_a_partition_that_the_broker_leaves_out_has_no_leader():
    listed = [Fields(partition_index=n, leader_id=1, isr_nodes=(1,)) for n in (2, 0)]
    topics = [Fields(name="t", error_code=0, partitions=listed)]
    metadata = Metadata()
    topic = metadata.topics["t"] = Topic("t")
    metadata.update(
        Fields(cluster_id="c", brokers=[Fields(node_id=1, host="h", port=1)], topics=topics)
    )
    assert [leader.node for leader in topic.leaders] == [1, -1, 1]


@simulated
async def test_a_second_unclean_election_that_brings_back_a_longer_log_is_noticed():
    stage = Stage(brokers=2)
    partition = stage.cluster.partition("in")
    stage.send(values("both", 50))
    stage.send(values("first", 50))
    first = partition.log.snapshot()
    stage.cluster.elect(partition, 2, truncate_to=50)
    stage.send(values("second", 20))
    stage.start(on_data_loss="continue")
    await until(stage.is_caught_up)
    partition.log = first
    stage.cluster.elect(partition, 1)
    await until(lambda: len(stage.written()) == 120)
    assert stage.written()[50:] == values("second", 20) + values("first", 50)


@simulated
async def test_clean_elections_and_compaction_are_no_truncation():
    stage = Stage(brokers=2)
    partition = stage.cluster.partition("in")
    stage.send(values("old", 10))
    stage.cluster.elect(partition, 2)
    partition.log.append([batch_of(numbered(15))])
    sidecar = stage.start({"batch_max_records": 10}, on_data_loss="continue")
    for leader in (1, 2, 2, 1):
        await until(stage.is_caught_up)
        stage.cluster.elect(partition, leader)
        await asyncio.sleep(5)
        stage.send(values("new", leader - 1))
    await until(stage.is_caught_up)
    assert (sidecar.heard(LossPassed), len(stage.written())) == ([], 13)
    assert stage.group.offsets["in", 0][:2] == (18, 4)


@simulated
async def test_it_leaves_a_deposed_leader_and_coordinator_that_still_answer():
    stage = Stage(brokers=2)
    sidecar = await read_a_hundred(stage)
    stage.cluster.brokers[1].cut_off()
    stage.cluster.fence(1)
    stage.send(values("new", 1))
    assert await until(stage.is_caught_up) < 11
    assert (len(stage.written()), sidecar.runtime.not_ready()) == (101, [])


@pytest.mark.parametrize("epoch", [-1, 1])
@simulated
async def test_no_loss_is_believed_on_a_deposed_leader_s_word(epoch):
    stage = Stage(brokers=2)
    cluster, committed = stage.cluster, []
    cluster.move_coordinator(2)
    cluster.brokers[1].cut_off()
    cluster.fence(1)
    stage.send(values("done", 1000))
    stage.group.offsets["in", 0] = (1000, epoch, "")
    cluster.on_commit = lambda *details: committed.append(details[4])
    # The one broker that knows better serves the group, and no metadata.
    cluster.weather.loses_answer = lambda call: (call.api, call.broker.node) == ("metadata", 2)

    sidecar = stage.start(on_data_loss="continue")
    await until(sidecar.stall)
    del cluster.weather.loses_answer
    stage.send(values("new", 1))
    await until(stage.is_caught_up)
    assert (committed, stage.written()) == ([1001], values("new", 1))


@simulated
async def test_a_broker_that_remembers_an_earlier_topic_is_outvoted():
    stage = Stage(brokers=2)
    stage.cluster.brokers[2].lag()
    stage.cluster.delete_topic("in")
    stage.cluster.create_topic("in")
    sidecar = await read_a_hundred(stage)
    await asyncio.sleep(60)
    assert (sidecar.heard(OffsetsVanished), len(stage.written())) == ([], 100)


@pytest.mark.parametrize("node", [1, 2, 3])
@simulated
async def test_it_goes_on_soon_after_a_frozen_broker_s_work_has_moved(node):
    stage = Stage(3, 3, brokers=3)
    await read_a_hundred(stage)
    stage.cluster.brokers[node].freeze()
    for number in range(3):
        stage.send(values(f"to {number}", 20), number)
    await asyncio.sleep(9)
    stage.cluster.fence(node)
    assert await until(stage.is_caught_up) < 3
    assert len(stage.written()) == len(set(stage.written())) == 160


@simulated
async def test_on_a_mirror_it_goes_on_from_the_synced_offset():
    stage, mirror = Stage(), Stage(cluster_id="mirror")
    stage.cluster.elect(stage.cluster.partition("in"), 1)
    sidecar = await read_a_hundred(stage)
    mirror.send(values("old", 100))
    mirror.send(values("new", 5))
    mirror.group.offsets.update(stage.group.offsets)

    sidecar.network.cluster = mirror.cluster
    stage.cluster.brokers[1].crash()
    await until(mirror.is_caught_up)
    assert (mirror.written(), sidecar.heard(OffsetsVanished)) == (values("new", 5), [])
    assert mirror.requests("init_producer_id")


@simulated
async def test_an_epoch_that_the_broker_has_not_checked_is_not_taken_for_the_position_s():
    stage = Stage(newest={"fetch": 8})
    sidecar = await read_a_hundred(stage)
    # The leader stays, so nothing tells an old fetch that the epoch has changed.
    stage.cluster.elect(stage.cluster.partition("in"), 1)
    stage.send(values("new", 5))
    await until(stage.is_caught_up)
    await asyncio.sleep(30)
    stage.send(values("newer", 5))
    await until(lambda: stage.is_caught_up() or sidecar.stall())
    assert not sidecar.stall()


def test_an_answer_that_was_overtaken_does_not_move_the_end_back():
    ends = []
    listener = Fields(end_seen=lambda number, end: ends.append(end))
    state = PartitionState(0, Position(0), Leader(1, 0), listener, lambda: None)
    state.see_end(12, asked_at=2, now=3)
    state.see_end(6, asked_at=1, now=4)
    state.see_end(9, asked_at=5, now=6)
    assert ends == [12, 9]


@simulated
async def test_an_idle_partition_s_delay_ends_with_the_next_answer_to_a_fetch():
    stage = Stage()
    sidecar = await read_a_hundred(stage)
    await asyncio.sleep(2)
    # Fresh metadata would end it too, so that comes late.
    fetching = {call._connection for call in stage.requests("fetch")}
    stage.cluster.weather.latency = lambda each: 0.001 if each in fetching else 20
    broker = stage.cluster.brokers[1]
    broker.freeze()
    (lane,) = sidecar.runtime._machine._lanes.values()
    await until(lambda: lane.fetch_failure)
    broker.recover()
    assert await until(lambda: not lane.fetch_failure) < 1
