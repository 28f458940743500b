import asyncio
import sys

import grpc
import pytest

from sidecar.delivery.types import Failure, Fault, Partition, Reason
from sidecar.records import SAME, Columns, Row
from sidecar.runtime.streamlet import ConversationLost
from tests.support.scripted_streamlet import (
    ScriptedStreamlet,
    Sidecar,
    asynchronous,
    batch_of,
    conversation,
    settings_for,
)

both_protocols = pytest.mark.parametrize("packed", [False, True], ids=["ankka", "packed"])

WITH_NULLS = [Row(10, 1, b"", None, (("h", None),)), Row(12, 2, None, b"v", (("é", b"1"),))]


def values(emits):
    return {outlet: [row.value for row in rows] for outlet, rows in emits.items()}


async def loss(sidecar):
    with pytest.raises(ConversationLost) as lost:
        await sidecar.task
    assert sidecar.events.empty()
    assert "secret" not in str(lost.value)
    return lost.value


@both_protocols
@asynchronous
async def test_interleaved_answers_reach_their_own_batches(packed):
    async with conversation(packed, batches=3) as (sidecar, streamlet):
        streamlet.emit(2, b"b1")
        streamlet.emit(1, b"dropped")
        streamlet.emit(2, b"b2", outlet="spare")
        streamlet.ack(3)
        streamlet.emit(2, b"b3")
        streamlet.fail(1, "no good")
        streamlet.ack(2)

        assert await sidecar.hears("acknowledged", 3) == {}
        assert await sidecar.hears("failed", 1) == Failure(Reason.BATCH_FAILED, "no good")
        emits = await sidecar.hears("acknowledged", 2)
        assert values(emits) == {"out": [b"b1", b"b3"], "spare": [b"b2"]}


@both_protocols
@asynchronous
async def test_many_batches_go_out_in_order_with_ids_from_one(packed):
    async with conversation(packed) as (sidecar, streamlet):
        for number in range(100, 200):
            sidecar.send(number, batch_of(b"x" * 30_000))
        for wire_id, number in enumerate(range(100, 200), start=1):
            batch = await streamlet.receive("batch")
            assert (batch.batch_id, batch.inlet, batch.partition) == (wire_id, "in", number)
            streamlet.ack(wire_id)
        for number in range(100, 200):
            await sidecar.hears("acknowledged", number)


@both_protocols
@asynchronous
async def test_many_emits_keep_their_order(packed):
    sent = [b"%d" % number for number in range(600)]
    async with conversation(packed, batches=1) as (sidecar, streamlet):
        for value in sent:
            streamlet.emit(1, value)
        streamlet.ack(1)
        assert values(await sidecar.hears("acknowledged", 1)) == {"out": sent}


@asynchronous
async def test_the_older_protocol_counts_the_nulls_that_it_flattens():
    async with conversation(packed=False) as (sidecar, streamlet):
        sidecar.send(1, Columns.from_rows(WITH_NULLS))
        for each in (await streamlet.receive("batch")).records:
            streamlet.send(emit={"batch_id": 1, "outlet": "out", "record": each.record})
        streamlet.ack(1)

        assert await sidecar.hears("acknowledged", 1) == {
            "out": [Row(-1, -1, b"", b"", (("h", b""),)), Row(-1, -1, None, b"v", (("é", b"1"),))]
        }
        assert sidecar.nulls == [("in", 2)]


@asynchronous
async def test_packed_emits_take_what_they_leave_out_from_their_sources():
    async with conversation(packed=True) as (sidecar, streamlet):
        sidecar.send(1, Columns.from_rows(WITH_NULLS))
        await streamlet.receive("batch")
        changes = {
            "count": 3,
            "timestamps": [SAME, 77, SAME],
            "value_lengths": [-1, SAME, 3],
            "values": b"new",
        }
        emits = [
            {"outlet": "out", "sources": [0, 1], "parts": {"count": 2}},
            {"outlet": "spare"},
            {"outlet": "out", "sources": [1, 1, -1], "parts": changes},
        ]
        streamlet.send(answer={"batch_id": 1, "emits": emits, "ack": True})

        second = WITH_NULLS[1]
        changed = [second._replace(value=None), second._replace(timestamp=77)]
        expected = [*WITH_NULLS, *changed, Row(-1, -1, None, b"new")]
        assert await sidecar.hears("acknowledged", 1) == {"out": expected}
        assert sidecar.nulls == []


@pytest.mark.parametrize(
    "emits",
    [
        {"sources": [1], "parts": {"count": 1}},
        {"sources": [0], "parts": {"count": 2}},
        {"parts": {"count": 1}},
        {"parts": {"count": 1, "value_lengths": [2], "values": b"secret"}},
    ],
)
@asynchronous
async def test_malformed_columns_fail_their_own_batch_only(emits):
    async with conversation(packed=True, batches=2) as (sidecar, streamlet):
        streamlet.send(answer={"batch_id": 1, "emits": [{"outlet": "out", **emits}]})
        streamlet.emit(1, b"fine")
        streamlet.ack(2)
        streamlet.ack(1)

        await sidecar.hears("acknowledged", 2)
        failure = await sidecar.hears("failed", 1)
        assert failure.fault is Fault.STREAMLET
        assert "outlet 'out' are malformed" in failure.message
        assert "secret" not in failure.message


@pytest.mark.parametrize(
    ("ending", "rest"),
    [
        ({"ack_first": 1}, WITH_NULLS[1:]),
        ({"ack_first": 1, "ack": True}, WITH_NULLS[1:]),
        ({"ack_first": 2}, None),
    ],
)
@asynchronous
async def test_a_partial_acknowledgement_gives_the_rest_back(ending, rest):
    async with conversation(packed=True) as (sidecar, streamlet):
        sidecar.send(1, Columns.from_rows(WITH_NULLS))
        await streamlet.receive("batch")
        emits = [{"outlet": "out", "sources": [0], "parts": {"count": 1}}]
        streamlet.send(answer={"batch_id": 1, "emits": emits, **ending})
        assert await sidecar.hears("acknowledged", 1) == {"out": WITH_NULLS[:1]}
        assert sidecar.left_over == rest


@pytest.mark.parametrize(
    ("first", "complaint"),
    [(3, "ack_first is 3, in a batch of 2"), (1, "offset 12, which ack_first = 1 does not")],
)
@asynchronous
async def test_a_partial_acknowledgement_that_does_not_add_up_fails_its_batch(first, complaint):
    async with conversation(packed=True) as (sidecar, streamlet):
        sidecar.send(1, Columns.from_rows(WITH_NULLS))
        await streamlet.receive("batch")
        emits = [{"outlet": "out", "sources": [1, 0], "parts": {"count": 2}}]
        streamlet.send(answer={"batch_id": 1, "emits": emits, "ack_first": first})
        assert complaint in (await sidecar.hears("failed", 1)).message


@pytest.mark.parametrize("features", [[], ["drain"]])
@asynchronous
async def test_only_a_streamlet_that_asks_is_told_of_a_drain(features):
    async with conversation(packed=True, features=features) as (sidecar, streamlet):
        sidecar.conversation.drain(Partition("in", 3), 1.5)
        sidecar.send(1, batch_of(b"next"))
        if features:
            drain = await streamlet.receive("drain")
            assert (drain.inlet, drain.partition, drain.timeout_ms) == ("in", 3, 1500)
        await streamlet.receive("batch")


@asynchronous
async def test_a_failure_keeps_its_offset_only_if_that_is_in_the_batch():
    reported = {10: 10, 12: 12, 11: None, 9: None, 13: None, -1: None, None: None}
    async with conversation(packed=True) as (sidecar, streamlet):
        for batch_id, (offset, kept) in enumerate(reported.items(), start=1):
            sidecar.send(batch_id, Columns.from_rows(WITH_NULLS))
            await streamlet.receive("batch")
            fail = {"batch_id": batch_id, "message": "no", "offset": offset, "trace": "at 3"}
            streamlet.send(fail=fail)
            assert await sidecar.hears("failed") == Failure(Reason.BATCH_FAILED, "no", kept, "at 3")


@asynchronous
async def test_error_text_is_bounded_and_never_empty():
    text = "first " + "x" * 100_000 + " last"
    async with conversation(packed=True, batches=2) as (sidecar, streamlet):
        streamlet.send(fail={"batch_id": 1, "message": text, "trace": text})
        streamlet.fail(2, "")

        failure = await sidecar.hears("failed", 1)
        for kept, limit in ((failure.message, 2100), (failure.trace, 16_100)):
            assert kept.startswith("first ") and kept.endswith(" last") and len(kept) < limit
        assert "gave no reason" in (await sidecar.hears("failed", 2)).message


@both_protocols
@asynchronous
async def test_an_input_is_held_only_while_an_answer_can_refer_to_it(packed):
    records = batch_of(b"value")
    ours = sys.getrefcount(records)
    async with conversation(packed) as (sidecar, streamlet):
        sidecar.send(1, records)
        # The writer is done with the first batch once the second has arrived.
        sidecar.send(2, batch_of(b"next"))
        await streamlet.receive("batch")
        await streamlet.receive("batch")
        assert sys.getrefcount(records) == ours + packed
        streamlet.ack(1)
        await sidecar.hears("acknowledged", 1)
        assert sys.getrefcount(records) == ours


@both_protocols
@pytest.mark.parametrize(
    ("misbehave", "reason", "culprit"),
    [
        (lambda peer: peer.emit(2, b"secret", outlet="rogue"), "outlet 'rogue'", 2),
        (lambda peer: peer.ack(9), "batch 9, which was never sent", None),
        (lambda peer: peer.fail(0, "no"), "batch 0, which was never sent", None),
        (lambda peer: peer.send_bytes(b""), "an empty message", None),
        (lambda peer: peer.send_bytes(b"\xffsecret"), "cannot be parsed", None),
        (lambda peer: peer.close(), "it closed the stream", None),
        (lambda peer: peer.close(grpc.StatusCode.CANCELLED, "bored"), "CANCELLED: bored", None),
    ],
)
@asynchronous
async def test_a_violation_ends_the_conversation(packed, misbehave, reason, culprit):
    async with conversation(packed, batches=2) as (sidecar, streamlet):
        misbehave(streamlet)
        streamlet.ack(1)
        lost = await loss(sidecar)
        assert reason in str(lost)
        assert lost.culprit == culprit
        await streamlet.ended.wait()


@both_protocols
@asynchronous
async def test_an_emit_after_its_ack_is_a_violation(packed):
    async with conversation(packed, batches=1) as (sidecar, streamlet):
        streamlet.ack(1)
        await sidecar.hears("acknowledged", 1)
        streamlet.emit(1, b"secret")
        assert "not in flight" in str(await loss(sidecar))


@both_protocols
@asynchronous
async def test_a_crash_under_load_is_a_lost_conversation(packed):
    async with conversation(packed) as (sidecar, streamlet):
        for batch_id in range(1, 200):
            sidecar.send(batch_id, batch_of(b"secret" * 50_000))
        await streamlet.receive("batch")
        await streamlet.crash()
        assert (await loss(sidecar)).culprit is None
        sidecar.send(200, batch_of(b"late"))
        sidecar.conversation.stop("late")


@pytest.mark.parametrize(
    ("misbehave", "reason"),
    [
        (lambda peer: peer.ack(1), "first message was not Ready"),
        (lambda peer: peer.close(), "before it was ready"),
        (lambda peer: peer.close(grpc.StatusCode.INVALID_ARGUMENT, "bad factor"), "bad factor"),
    ],
)
@asynchronous
async def test_a_packed_conversation_starts_only_with_ready(misbehave, reason):
    async with ScriptedStreamlet() as peer, Sidecar(settings_for(peer.address)) as sidecar:
        await peer.receive("start")
        misbehave(peer)
        assert reason in str(await loss(sidecar))


@asynchronous
async def test_ready_must_come_in_time():
    async with (
        ScriptedStreamlet() as streamlet,
        Sidecar(settings_for(streamlet.address, discovery_timeout=1.0)) as sidecar,
    ):
        assert "did not answer Start with Ready" in str(await loss(sidecar))


@asynchronous
async def test_ready_comes_only_once():
    async with conversation(packed=True) as (sidecar, streamlet):
        streamlet.send(ready={})
        assert "Ready twice" in str(await loss(sidecar))


@both_protocols
@pytest.mark.parametrize("code", [grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE])
@asynchronous
async def test_a_stopped_conversation_finishes_its_batches(packed, code):
    async with conversation(packed) as (sidecar, streamlet):
        sidecar.send(1, batch_of(b"a"))
        sidecar.conversation.stop("shutting down")
        await streamlet.receive("batch")
        assert (await streamlet.receive("stop")).reason == "shutting down"
        await streamlet.receive(None)
        streamlet.ack(1)
        streamlet.close(code)

        assert await sidecar.task is None
        assert sidecar.events.get_nowait() == ("acknowledged", 1, {})


@both_protocols
@asynchronous
async def test_closing_on_a_stop_with_a_batch_unanswered_is_a_loss(packed):
    async with conversation(packed, batches=1) as (sidecar, streamlet):
        sidecar.conversation.stop("shutting down")
        await streamlet.receive("stop")
        streamlet.close()
        await loss(sidecar)


@both_protocols
@asynchronous
async def test_cancelling_hangs_up_and_silences_the_listener(packed):
    async with conversation(packed, batches=1) as (sidecar, streamlet):
        streamlet.ack(1)
        sidecar.task.cancel()
        await streamlet.ended.wait()
        with pytest.raises(asyncio.CancelledError):
            await sidecar.task
        assert sidecar.events.empty()
        assert "streamlet writer" not in [task.get_name() for task in asyncio.all_tasks()]


@asynchronous
async def test_a_bug_in_the_listener_is_not_swallowed():
    async with conversation(packed=False) as (sidecar, _):
        sidecar.nulls = None
        sidecar.send(1, Columns.from_rows(WITH_NULLS))
        with pytest.raises(AttributeError):
            await sidecar.task
