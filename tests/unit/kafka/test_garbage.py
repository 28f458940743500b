"""Retries free their records at once. The collector goes by objects, and is blind to their size."""

import gc
import itertools
import tracemalloc

import pytest
from kio.schema.errors import ErrorCode

from tests.fake_kafka import log
from tests.fake_kafka.stage import Stage, simulated, until, values

# Of one batch.
SIZE = 500_000
LOST = "the answer is lost"
WRITE_FAULTS = [
    ErrorCode.topic_authorization_failed,
    ErrorCode.invalid_timestamp,
    ErrorCode.not_enough_replicas,
    ErrorCode.out_of_order_sequence_number,
    LOST,
]


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


async def start(api, fault, pattern=(True,)):
    """Several outlet partitions, so that each attempt makes its own copy of the emits."""
    stage, fails = Stage(1, 4), itertools.cycle(pattern)
    stage.cluster.on_request = lambda call: None
    sidecar = stage.start(reconnect_max_backoff=1)
    await until(lambda: sidecar.lanes)
    if fault is LOST:
        stage.cluster.weather.loses_answer = lambda call: call.api == api and next(fails)
    else:
        stage.cluster.weather.error = lambda asked, *_: asked == api and next(fails) and fault
    stage.send(values("large", 10, size=SIZE // 10))
    return stage, sidecar


def held(sidecar):
    """The bytes in blocks that are large enough to be a record, less the broker's own log."""
    sidecar.events.clear()
    large = [each for each in tracemalloc.take_snapshot().traces if each.size >= SIZE // 10]
    return sum(each.size for each in large if each.traceback[0].filename != log.__file__)


@pytest.mark.parametrize("fault", WRITE_FAULTS, ids=repr)
@simulated
async def test_many_retries_of_a_write_hold_no_more_than_one(fault):
    stage, sidecar = await start("produce", fault)

    async def retry(times):
        wanted = stage.cluster.requests["produce"] + times
        await until(lambda: stage.cluster.requests["produce"] >= wanted)
        return held(sidecar)

    before = await retry(3)
    assert await retry(15) < before + 2 * SIZE


@pytest.mark.parametrize("fault", WRITE_FAULTS[::2], ids=repr)
@simulated
async def test_cancelled_writes_hold_nothing(fault):
    stage, sidecar = await start("produce", fault)

    async def lose_the_partition(times):
        for _ in range(times):
            await until(sidecar.stall)
            del stage.cluster.groups["group"]
            await until(lambda: not sidecar.stall())
        await until(sidecar.stall)
        return held(sidecar)

    before = await lose_the_partition(1)
    assert await lose_the_partition(5) < before + 2 * SIZE


@pytest.mark.parametrize(
    ("api", "fault"),
    [
        *(("produce", each) for each in WRITE_FAULTS[::2]),
        ("fetch", ErrorCode.not_leader_or_follower),
        ("fetch", LOST),
        ("offset_commit", ErrorCode.group_authorization_failed),
        ("offset_commit", LOST),
    ],
    ids=repr,
)
@simulated
async def test_batches_that_got_through_after_a_failure_are_freed(api, fault):
    stage, sidecar = await start(api, fault, pattern=(True, True, False))

    async def deliver(times):
        for _ in range(times):
            stage.send(values("large", 10, size=SIZE // 10))
            await until(stage.is_caught_up)
        return held(sidecar)

    before = await deliver(2)
    assert await deliver(8) < before + 2 * SIZE
