"""Going past a limit costs one batch, and the message names the setting."""

import asyncio

import pytest

from sidecar.config.settings import MIB
from sidecar.delivery.types import Fault
from sidecar.runtime.streamlet import ConversationLost
from tests.support.scripted_streamlet import asynchronous, batch_of, conversation

both_protocols = pytest.mark.parametrize("packed", [False, True], ids=["ankka", "packed"])


def assert_names(failure, setting):
    assert failure.fault is Fault.LIMIT
    assert setting in failure.message
    assert "secret" not in failure.message


@both_protocols
@asynchronous
async def test_one_large_emit_fails_only_its_batch(packed):
    async with conversation(packed, batches=2) as (sidecar, streamlet):
        streamlet.emit(2, b"small")
        streamlet.emit(1, b"secret".ljust(16 * MIB))
        failure = await sidecar.hears("overflowed", 1)
        assert_names(failure, "FLOW_MESSAGE_MAX_BYTES is 4 MiB")

        streamlet.ack(1)
        streamlet.ack(2)
        assert await sidecar.hears("failed", 1) == failure
        assert len((await sidecar.hears("acknowledged", 2))["out"]) == 1


@asynchronous
async def test_a_message_too_large_to_receive_names_the_setting():
    async with conversation(False, batches=1, emits_max_bytes=MIB) as (sidecar, streamlet):
        streamlet.emit(1, bytes(18 * MIB))
        with pytest.raises(ConversationLost, match="FLOW_MESSAGE_MAX_BYTES"):
            await sidecar.task


@both_protocols
@asynchronous
async def test_a_batch_too_large_to_send_fails_alone(packed):
    async with conversation(packed, message_max_bytes=2000) as (sidecar, streamlet):
        sidecar.send(1, batch_of(b"secret" * 400, first_offset=40))
        sidecar.send(2, batch_of(b"small"))

        failure = await sidecar.hears("failed", 1)
        assert_names(failure, "FLOW_MESSAGE_MAX_BYTES")
        assert failure.offset == 40
        assert (await streamlet.receive("batch")).partition == 2


@both_protocols
@asynchronous
async def test_the_limit_on_emits_is_the_same_in_both_protocols(packed):
    limit = batch_of(bytes(1000)).nbytes - len(b"key")
    async with conversation(packed, batches=2, emits_max_bytes=limit) as (sidecar, streamlet):
        streamlet.emit(1, bytes(1000))
        streamlet.ack(1)
        streamlet.emit(2, bytes(1001))
        await sidecar.hears("acknowledged", 1)
        assert_names(await sidecar.hears("overflowed", 2), "FLOW_EMITS_MAX_BYTES")


@both_protocols
@asynchronous
async def test_emitting_without_end_overflows_once_and_holds_up_nothing(packed):
    limits = {"emits_max_bytes": 5000, "buffer_max_bytes": 8000}
    async with conversation(packed, batches=2, **limits) as (sidecar, streamlet):
        streamlet.emit(2, bytes(2000))
        for _ in range(300):
            streamlet.emit(1, b"secret" * 100)
        streamlet.ack(2)
        streamlet.fail(1, "gave up")

        failure = await sidecar.hears("overflowed", 1)
        assert_names(failure, "FLOW_EMITS_MAX_BYTES")
        turns = 0
        while sidecar.events.empty():
            turns += 1
            await asyncio.sleep(0)
        assert turns > 250, "other tasks must run between the messages of a flood"
        await sidecar.hears("acknowledged", 2)
        assert await sidecar.hears("failed", 1) == failure


@pytest.mark.parametrize(
    "emits",
    [
        {"sources": [0] * 100_000, "parts": {"count": 100_000}},
        {"parts": {"count": 2**32 - 1}},
    ],
)
@asynchronous
async def test_a_small_answer_cannot_stand_for_a_huge_one(emits):
    async with conversation(packed=True) as (sidecar, streamlet):
        sidecar.send(1, batch_of(bytes(MIB)))
        await streamlet.receive("batch")
        streamlet.send(answer={"batch_id": 1, "emits": [{"outlet": "out", **emits}], "ack": True})
        assert_names(await sidecar.hears("failed", 1), "FLOW_EMITS_MAX_BYTES")


@both_protocols
@asynchronous
async def test_emits_without_room_are_dropped_and_still_counted(packed):
    async with conversation(packed, batches=2) as (sidecar, streamlet):
        sidecar.without_room.add(1)
        for batch_id in (1, 2, 1, 2):
            streamlet.emit(batch_id, bytes(3000))
        streamlet.ack(1)
        streamlet.ack(2)
        assert await sidecar.hears("acknowledged", 1) == {}
        assert len((await sidecar.hears("acknowledged", 2))["out"]) == 2
        assert sidecar.emitted[1] == sidecar.emitted[2] > 6000


@both_protocols
@asynchronous
async def test_an_answer_that_is_dropped_still_ends_its_batch(packed):
    async with conversation(packed, batches=1) as (sidecar, streamlet):
        sidecar.conversation.drop_answer(1)
        streamlet.emit(1, b"late")
        streamlet.ack(1)
        await sidecar.hears("failed", 1)
        assert sidecar.emitted == {}
