"""Timers and times to live, with the real client on a fake cluster and a virtual clock."""

import asyncio
import struct

import pytest
from kio.schema.errors import ErrorCode

from sidecar.delivery.decisions import Decisions
from sidecar.delivery.types import Reason
from tests.fake_kafka.disk import Disk
from tests.fake_kafka.stage import now, simulated, until
from tests.fake_kafka.stateful import StatefulStage


def alarm(key, at):
    return key, b"@%d" % (at * 1000)


@pytest.mark.parametrize("seconds", [0.01, 7, 35])
@simulated
async def test_a_timer_has_its_turn_after_one_batch_of_a_backlog(seconds):
    stage = StatefulStage()
    sidecar = stage.start()
    stage.put("in", [alarm(b"a", 3)])
    await until(stage.is_caught_up)
    await asyncio.sleep(2.9 - now())
    sidecar.seconds = seconds
    stage.put("in", [(b"b", b"?")] * 20_000)
    await until(lambda: sidecar.fired)
    assert 3 <= sidecar.fired[0][0] <= 3.1 + seconds
    await sidecar.terminate()


@simulated
async def test_an_inlet_has_its_turn_between_the_slow_batches_of_another():
    stage = StatefulStage()
    stage.cluster.create_topic("more")
    sidecar = stage.start(inlets=("in", "more"))
    sidecar.seconds = 7
    stage.put("in", [(b"b", b"?")] * 2000)
    await until(lambda: sidecar.batches)
    stage.ask("a+", topic="more")
    await until(lambda: "a=1" in stage.told, within=16)
    await sidecar.terminate()


@simulated
async def test_a_timer_fires_though_every_batch_sets_it_to_the_same_time():
    stage = StatefulStage()
    sidecar = stage.start()
    sidecar.seconds = 0.02
    while not sidecar.fired and now() < 5:
        stage.put("in", [alarm(b"a", 2)])
        await asyncio.sleep(0.01)
    assert 2 <= sidecar.fired[0][0] < 2.1
    await sidecar.terminate()


@simulated
async def test_a_partition_that_cannot_be_restored_stalls_even_with_no_records_waiting():
    stage = StatefulStage()
    first = stage.start()
    stage.put("in", [alarm(b"a", 30)])
    await until(stage.is_caught_up)
    await first.terminate()
    errors = {("fetch", "changelog"): ErrorCode.kafka_storage_error}
    stage.cluster.weather.error = lambda api, topic=None, *_: errors.get((api, topic))
    second = stage.start()
    await until(second.stall)
    assert second.stall().reason is Reason.BROKER_ERROR
    assert "cannot read the changelog" in second.stall().message
    errors.clear()
    await until(lambda: second.fired and not second.stall())
    await second.terminate()


@simulated
async def test_a_timer_that_comes_due_wakes_no_other_partition(monkeypatch):
    stage, visits, real = StatefulStage(40), [], Decisions._advance_input
    sidecar = stage.start()
    stage.put("in", [alarm(b"%d" % n, 10 + n / 100) for n in range(100)])
    await asyncio.sleep(9.9)
    monkeypatch.setattr(Decisions, "_advance_input", lambda *given: visits.append(real(*given)))
    await until(lambda: len(sidecar.fired) == 100)
    assert max(at - 10 - int(key) / 100 for at, key in sidecar.fired) < 0.03
    assert len(visits) < 100 * 10
    await sidecar.terminate()


class WatchedDisk(Disk):
    """It notes each key that is looked up or scanned."""

    def open(self):
        engine, self.seen = super().open(), []
        get, keys = engine.get, engine.keys
        engine.get = lambda wanted: self.seen.extend(wanted) or get(wanted)
        engine.keys = lambda *given: self.seen.extend(found := keys(*given)) or found
        return engine


@simulated
async def test_a_timer_that_is_no_longer_declared_is_kept_and_costs_nothing():
    stage, disk = StatefulStage(), WatchedDisk()
    stage.put_state([(b"timer/old/%d" % n, struct.pack(">Bq", 1, 5000)) for n in range(50)])
    sidecar = stage.start(disk)
    await until(sidecar.is_running)
    disk.seen.clear()
    stage.put("in", [alarm(b"a", 2)])
    await asyncio.sleep(10)
    assert [key for _, key in sidecar.fired] == [b"a"]
    assert not [key for key in disk.seen if b"/old/" in key]
    assert len([key for key in disk.contents if b"//timer/old/" in key]) == 50
    await sidecar.terminate()


@simulated
async def test_values_expire_without_being_read_and_leave_nothing_behind():
    stage, disk = StatefulStage(), WatchedDisk()
    sidecar = stage.start(disk, ttl_ms=5000)
    stage.ask("a+ b+")
    await until(stage.is_caught_up)
    disk.seen.clear()
    await until(lambda: not [key for key in disk.contents if b"count" in key], within=7)
    assert now() > 5
    assert not [key for key in disk.seen if b"//state/" in key]
    await sidecar.terminate()


@simulated
async def test_a_value_that_is_set_without_a_time_to_live_loses_its_earlier_one():
    stage = StatefulStage()
    for ttl_ms in (20_000, 0):
        sidecar = stage.start(ttl_ms=ttl_ms)
        stage.ask("a+")
        await until(stage.is_caught_up)
        await sidecar.terminate()
    for disk in (sidecar.disk, Disk()):
        sidecar = stage.start(disk)
        await asyncio.sleep(30)
        stage.ask("a?")
        await until(stage.is_caught_up)
        await sidecar.terminate()
    assert stage.told == "a=1 a=2 a=2 a=2"
