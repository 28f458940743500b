"""States and timers on the wire, against a streamlet that uses protobuf's own classes."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest

from sidecar.config.settings import Outlet, Store
from sidecar.delivery.types import TIMERS, Partition
from sidecar.descriptor import State, Timer
from sidecar.protocol.spec import to_spec
from sidecar.records import Columns, Row
from sidecar.runtime.streamlet import ConversationLost, StateDeclared, StreamletRefused
from tests.support.scripted_streamlet import (
    CONNECTION,
    DESCRIPTOR,
    ScriptedStreamlet,
    Sidecar,
    asynchronous,
    settings_for,
)

DECLARED = replace(DESCRIPTOR, states=(State("total"),), timers=(Timer("quiet"),))
CHANGELOG = Outlet(name="changelog", topic="changelog", connection=CONNECTION)
STORE = Store(declared=DECLARED, directory=Path(), changelog=CHANGELOG, tables={})
RECORDS = Columns.from_rows(
    [Row(10, 1, b"a", b"x", (("h", b"1"),)), Row(11, 2, None, b"y"), Row(12, 3, b"c", b"z")]
)


@contextlib.asynccontextmanager
async def meeting(packed=True, **settings):
    async with (
        ScriptedStreamlet(spec=to_spec(DECLARED), packed=packed) as streamlet,
        Sidecar(settings_for(streamlet.address, **{"store": STORE} | settings)) as sidecar,
    ):
        yield sidecar, streamlet


@contextlib.asynccontextmanager
async def conversation(inlet="in", records=RECORDS, entries=(), timer=""):
    async with meeting() as (sidecar, streamlet):
        await streamlet.receive("start")
        streamlet.send(ready={"features": ["state"]})
        await sidecar.hears("started")
        sidecar.conversation.send(1, Partition(inlet, 0), records, entries, timer)
        yield sidecar, streamlet, await streamlet.receive("batch")


def change(name, sources, **parts):
    return {"name": name, "sources": sources, "parts": {"count": len(sources), **parts}}


@asynchronous
async def test_a_batch_carries_its_keys_values_and_its_answer_the_changes():
    held = Columns(1, key_lengths=b"\1\0\0\0", keys=b"a", value_lengths=b"\1\0\0\0", values=b"6")
    async with conversation(entries=[("total", held)]) as (sidecar, streamlet, batch):
        (entries,) = batch.entries
        assert (entries.name, entries.entries.keys, entries.entries.values) == ("total", b"a", b"6")
        total = change("total", [0, 2], value_lengths=[1, -1], values=b"7")
        streamlet.send(answer={"batch_id": 1, "changes": [total]})
        quiet = change("quiet", [2, 0], timestamps=[5000, -1])
        streamlet.send(answer={"batch_id": 1, "changes": [quiet], "ack": True})
        assert await sidecar.hears("acknowledged", 1) == {
            "state/total": [Row(10, 1, b"a", b"7"), Row(12, 3, b"c", None)],
            "timer/quiet": [Row(12, 5000, b"c", b""), Row(10, -1, b"a", b"")],
        }


@asynchronous
async def test_acknowledged_timers_end_unless_they_are_set_again():
    due = Columns.from_rows(Row(n, 1000, key, b"") for n, key in enumerate([b"a", b"b", b"c"]))
    async with conversation(TIMERS, due, timer="quiet") as (sidecar, streamlet, batch):
        assert (batch.inlet, batch.timer) == ("", "quiet")
        again = change("quiet", [1], timestamps=[9000])
        streamlet.send(answer={"batch_id": 1, "changes": [again], "ack_first": 2})
        changes = (await sidecar.hears("acknowledged", 1))["timer/quiet"]
        assert [(x.key, x.timestamp) for x in changes] == [(b"a", -1), (b"b", -1), (b"b", 9000)]


@pytest.mark.parametrize(
    ("answer", "said", "offset"),
    [
        (change("total", [1], value_lengths=[0]), "for a record that has no key", 11),
        (change("total", [-1], value_lengths=[0]), "for a record that has no key", None),
        (change("total", [2], value_lengths=[0]), "which ack_first = 2 does not", None),
        (change("total", [3], value_lengths=[0]), "are malformed", None),
        (change("total", [0], value_lengths=[5]), "are malformed", None),
        (change("total", [0]), "lack their sources, or their values or times", None),
        (change("quiet", [0]), "lack their sources, or their values or times", None),
        (change("total", [0], value_lengths=[0], count=2), "are malformed", None),
    ],
)
@asynchronous
async def test_bad_changes_fail_their_own_batch(answer, said, offset):
    async with conversation() as (sidecar, streamlet, _):
        streamlet.send(answer={"batch_id": 1, "changes": [answer], "ack_first": 2})
        failure = await sidecar.hears("failed", 1)
        assert said in failure.message and repr(answer["name"]) in failure.message
        assert failure.offset == offset


@asynchronous
async def test_a_change_to_what_is_not_declared_breaks_the_protocol():
    async with conversation() as (sidecar, streamlet, _):
        streamlet.send(answer={"batch_id": 1, "changes": [change("out", [0], value_lengths=[0])]})
        with pytest.raises(ConversationLost, match="'out', which it does not declare"):
            await sidecar.task


@asynchronous
async def test_a_streamlet_that_cannot_be_given_its_state_is_refused():
    async with meeting() as (sidecar, streamlet):
        await streamlet.receive("start")
        streamlet.send(ready={})
        with pytest.raises(StreamletRefused, match="lacks the feature 'state'"):
            await sidecar.task
    async with meeting(packed=False) as (sidecar, _):
        with pytest.raises(StreamletRefused, match=r"need flow\.packed\.v1"):
            await sidecar.task
    async with meeting(descriptor=DESCRIPTOR, store=None) as (sidecar, _):
        with pytest.raises(StreamletRefused, match="state 'total' is in the streamlet"):
            await sidecar.task


@pytest.mark.parametrize("store", [None, replace(STORE, declared=replace(DECLARED, timers=()))])
@asynchronous
async def test_with_no_descriptor_the_settings_follow_what_it_declares(store):
    async with meeting(store=store) as (sidecar, _):
        with pytest.raises(StateDeclared) as declared:
            await sidecar.task
    assert declared.value.descriptor == DECLARED
