"""Emits near expiry, and refusals that name a record."""

import asyncio

import pytest
from kio.schema.errors import ErrorCode

from sidecar.delivery.types import Reason
from sidecar.records import Row
from sidecar.runtime.events import EmitsNearExpiry
from tests.fake_kafka.stage import Stage, simulated, until
from tests.support.batches import batch_of


@pytest.mark.parametrize(
    ("settings", "timestamps", "is_told"),
    [
        ({"retention.ms": 50_000}, [0, 0], True),
        ({"retention.ms": 105_000}, [0, 0], True),
        ({"retention.ms": 50_000, "cleanup.policy": "compact,delete"}, [0, 0], True),
        ({"retention.ms": 120_000}, [0, 0], False),
        ({"retention.ms": -1}, [0, 0], False),
        ({"retention.ms": 50_000, "cleanup.policy": "compact"}, [0, 0], False),
        ({"retention.ms": 50_000, "message.timestamp.type": "LogAppendTime"}, [0, 0], False),
        # The newer record keeps the segment.
        ({"retention.ms": 50_000}, [0, 99_000], False),
    ],
)
@simulated
async def test_only_emits_that_retention_will_take_are_near_expiry(settings, timestamps, is_told):
    stage = Stage()
    stage.cluster.state.topics["out"].settings = settings
    rows = [Row(offset, timestamp, b"k", b"v") for offset, timestamp in enumerate(timestamps)]
    stage.cluster.partition("in").log.append([batch_of(rows)])
    await asyncio.sleep(100)
    sidecar = stage.start()
    await until(stage.is_caught_up)
    retention, age = settings["retention.ms"] / 1000, pytest.approx(100, abs=2)
    assert sidecar.heard(EmitsNearExpiry) == is_told * [
        EmitsNearExpiry("out", "out", 2, age, retention)
    ]


@pytest.mark.parametrize(
    ("may_describe", "version", "offset"), [(True, 8, 2), (False, 8, 2), (False, 7, None)]
)
@simulated
async def test_the_first_emit_without_a_key_is_named(may_describe, version, offset):
    stage = Stage(newest={"produce": version})
    stage.cluster.state.topics["out"].is_compacted = True
    if not may_describe:
        refused = {"describe_configs": ErrorCode.topic_authorization_failed}
        stage.cluster.weather.error = lambda api, *_: refused.get(api)
    rows = [Row(n, 1, key, b"v") for n, key in enumerate([b"a", b"", None, b"b", None])]
    stage.cluster.partition("in").log.append([batch_of(rows)])
    sidecar = stage.start()
    await until(sidecar.stall)
    assert (sidecar.stall().reason, sidecar.stall().offset) == (Reason.EMIT_REFUSED, offset)
    assert stage.written() == []
