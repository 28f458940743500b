"""Requests follow rounds, and not records or partitions."""

import asyncio
import itertools

import pytest

from tests.fake_kafka.stage import Stage, now, simulated, until, values


async def caught_up_stage(partitions, linger, brokers=1):
    stage = Stage(partitions, partitions, brokers)
    for number in range(partitions):
        stage.send([b"first"], number)
    stage.start({"linger": linger})
    await until(stage.is_caught_up)
    await asyncio.sleep(2)
    stage.calls.clear()
    return stage


@pytest.mark.parametrize("brokers", [1, 3])
@pytest.mark.parametrize("partitions", [4, 50])
@simulated
async def test_a_steady_load_takes_a_fetch_and_a_write_for_each_linger(partitions, brokers):
    stage = await caught_up_stage(partitions, 0.1, brokers)
    for value, number in zip(values("steady", 400), itertools.cycle(range(partitions))):
        stage.send([value], number)
        await asyncio.sleep(0.005)
    fetches, writes = len(stage.requests("fetch")), len(stage.requests("produce"))
    await until(stage.is_caught_up)
    assert len(stage.written()) == partitions + 400
    # Two seconds hold 20 lingers, and a few requests start and end them.
    assert 19 * brokers <= fetches <= 25 * brokers
    # What the first broker's answer brings is written at once, and the others' go together.
    assert 19 * brokers <= writes <= 25 * brokers * min(brokers, 2)


@simulated
async def test_a_record_after_a_pause_does_not_wait():
    stage = await caught_up_stage(1, 1.0)
    stage.send([b"alone"])
    assert await until(lambda: b"alone" in stage.written()) < 0.05


@pytest.mark.parametrize("linger", [0, 0.3])
@simulated
async def test_no_record_waits_for_longer_than_the_linger(linger):
    stage = await caught_up_stage(2, linger)
    for turn, value in enumerate(values("next", 20)):
        stage.send([value], turn % 2)
        assert await until(lambda: value in stage.written()) < linger + 0.05  # noqa: B023


@simulated
async def test_a_backlog_does_not_linger():
    stage = await caught_up_stage(1, 1.0)
    began = now()
    stage.send(values("backlog", 10_000, size=1000), per_batch=500)
    await until(lambda: stage.cluster.partition("out").log.end == 10_001)
    assert len(stage.requests("fetch")) > 3
    assert now() - began < 1
