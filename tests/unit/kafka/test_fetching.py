"""Old brokers, tiered storage, quotas, replicas, sessions and large batches."""

import asyncio
from dataclasses import replace

import pytest

from sidecar.config.settings import MIB, Inlet, Outlet
from sidecar.delivery.types import Reason
from sidecar.kafka.protocol import apis
from tests.fake_kafka.stage import Stage, now, simulated, until, values

OLDEST = {x.name: x.oldest for x in reversed(vars(apis).values()) if isinstance(x, apis.Api)}
EVENT_HUBS = {"fetch": 6, "produce": 7, "metadata": 5, "offset_for_leader_epoch": -1}


@pytest.mark.parametrize("newest", [EVENT_HUBS, OLDEST | {"join_group": 1}], ids=["hubs", "oldest"])
@simulated
async def test_every_version_is_negotiated(newest):
    stage = Stage(2, 2, brokers=2, newest=newest)
    stage.send(values("first", 30))
    sidecar = stage.start()
    await until(stage.is_caught_up)
    stage.cluster.elect(stage.cluster.partition("in"), 2)
    stage.send(values("second", 30))
    await until(stage.is_caught_up)
    await sidecar.terminate()
    assert (len(stage.written()), stage.group.members) == (60, {})


@simulated
async def test_a_broker_with_no_version_in_common_is_named():
    sidecar = Stage(newest={"fetch": 3}).start()
    await until(sidecar.stall)
    assert sidecar.stall().reason is Reason.UNSUPPORTED_VERSION
    assert "Fetch v4 to v11" in sidecar.stall().message


@pytest.mark.parametrize("seconds", [0.06, 3])
@simulated
async def test_a_read_from_tiered_storage_is_given_the_time_that_it_needs(seconds):
    stage = Stage()
    stage.cluster.weather.read_time = lambda topic, number: seconds
    stage.send(values("cold", 300))
    stage.start()
    await until(stage.is_caught_up)
    assert stage.written() == values("cold", 300)


@pytest.mark.parametrize("seconds", [0.7, 1000])
@simulated
async def test_a_slow_read_neither_starves_nor_holds_up_a_busy_neighbour(seconds):
    stage = Stage(2)
    stage.cluster.weather.read_time = lambda topic, number: seconds * (number == 0)
    stage.send([b"cold"])
    stage.start()
    await asyncio.sleep(1)
    for turn in range(100):
        stage.send(values(f"hot {turn}", 1), 1)
        await until(lambda: stage.group.committed("in")[1] > turn, within=1)  # noqa: B023
    assert (b"cold" in stage.written()) == (seconds < 1)


@simulated
async def test_fetches_that_stay_empty_below_the_end_are_a_stall():
    stage = Stage()
    stage.cluster.weather.read_time = lambda topic, number: 1000
    stage.send(values("cold", 3))
    sidecar = stage.start()
    await until(sidecar.stall, within=15)
    assert (sidecar.stall().reason, sidecar.lanes[0].lag) == (Reason.EMPTY_FETCHES, 3)
    del stage.cluster.weather.read_time
    await until(lambda: stage.is_caught_up() and not sidecar.stall())


@simulated
async def test_records_behind_a_transaction_that_does_not_end_are_a_stall():
    stage = Stage()
    log = stage.cluster.partition("in").log
    log.open_transactions[7] = 0
    stage.send(values("waiting", 3))
    sidecar = stage.start()
    assert await until(sidecar.stall, within=70) > 60
    assert sidecar.stall().reason is Reason.OPEN_TRANSACTION
    del log.open_transactions[7]
    await until(lambda: stage.is_caught_up() and not sidecar.stall())


@pytest.mark.parametrize("quota", ["fetch", "produce"])
@simulated
async def test_a_throttle_is_waited_out_and_named_and_is_no_timeout(quota):
    stage = Stage()
    stage.cluster.weather.throttle = lambda which: 45 * (which == quota)
    stage.send(values("slow", 300))
    sidecar = stage.start({"batch_max_records": 100})
    await until(lambda: sidecar.stall() and sidecar.stall().reason is Reason.QUOTA, within=10)
    connects = sidecar.network.connects
    del stage.cluster.weather.throttle
    await until(stage.is_caught_up)
    assert stage.written() == values("slow", 300)
    totals = {x.quota: round(x.total_seconds) for x in sidecar.runtime.throttles() if x.until}
    assert totals == {quota: 45}
    # Its first write, or its first long poll, may come only now.
    assert sidecar.network.connects <= connects + 2


@simulated
async def test_it_reads_from_the_replica_in_its_zone_and_leaves_one_that_is_cut_off():
    stage = Stage(brokers=2)
    stage.cluster.selects_replicas = True
    stage.send(values("near", 10))
    stage.start({"client_rack": "zone-2"})
    await until(stage.is_caught_up)
    assert [call.broker.node for call in stage.requests("fetch")][:3] == [1, 2, 2]
    stage.cluster.brokers[2].cut_off()
    stage.cluster.fence(2)
    stage.send(values("far", 1))
    assert await until(stage.is_caught_up) < 11


@simulated
async def test_it_stays_with_a_leader_that_prefers_a_replica_which_is_out_of_sync():
    stage = Stage(brokers=2)
    stage.cluster.selects_replicas = True
    stage.cluster.brokers[1].lag()
    stage.cluster.brokers[1].described.live.remove(2)
    stage.send(values("far", 10))
    stage.start({"client_rack": "zone-2"})
    assert await until(stage.is_caught_up) < 1
    assert {call.broker.node for call in stage.requests("fetch")} == {1}


@simulated
async def test_an_idle_fetch_names_no_partition_and_a_lost_session_is_made_again():
    stage = Stage(200)
    stage.start()
    await asyncio.sleep(5)
    assert not stage.requests("fetch")[-1].request.topics
    stage.cluster.brokers[1].fetch_sessions.clear()
    await asyncio.sleep(1)
    stage.send(values("late", 1), 150)
    assert await until(stage.written) < 0.1


@simulated
async def test_batches_that_outsize_a_share_are_fetched_several_at_a_time():
    stage = Stage(100)
    for number in range(100):
        stage.send(values("large", 10, size=20_000), number)
    stage.start(buffer_max_bytes=16 * MIB)
    await until(stage.is_caught_up)
    # One partition at a time would take a hundred.
    assert len(stage.requests("fetch")) < 40


@simulated
async def test_a_hundred_idle_ports_share_their_metadata():
    stage, inlets, outlets = Stage(brokers=3), [], []
    for n in range(50):
        stage.cluster.create_topic(f"in-{n}")
        stage.cluster.create_topic(f"out-{n}")
        reader, writer = (replace(stage.connection, client_id=f"{x}-{n}") for x in ("in", "out"))
        inlets.append(Inlet(name=f"in-{n}", topic=f"in-{n}", group=f"{n}", connection=reader))
        outlets.append(Outlet(name=f"out-{n}", topic=f"out-{n}", connection=writer))
    sidecar = stage.start(inlets=inlets, outlets=outlets)
    await asyncio.sleep(5)
    assert not sidecar.runtime.not_ready()
    since, stage.calls[:] = now(), []
    await asyncio.sleep(30)
    others = [call for call in stage.calls if call.api not in ("heartbeat", "fetch")]
    assert len(others) / (now() - since) < 6
    assert len(stage.requests("metadata")) <= 6
    assert len({call.client_id for call in stage.requests("fetch")}) == 50
