import asyncio
import json
import re
from dataclasses import replace

import grpc
import pytest

from sidecar import __version__
from sidecar.descriptor import Contract, Parameter, ParameterType, Port
from sidecar.local.ports import free_port
from sidecar.protocol.spec import to_spec
from sidecar.runtime.streamlet import ConversationLost, StreamletRefused
from tests.support.scripted_streamlet import (
    CONTRACT,
    DESCRIPTOR,
    ScriptedStreamlet,
    Sidecar,
    asynchronous,
    settings_for,
)


def spec_with(**changes):
    return to_spec(replace(DESCRIPTOR, **changes))


async def refusal(streamlet, **settings):
    async with streamlet, Sidecar(settings_for(streamlet.address, **settings)) as sidecar:
        with pytest.raises(StreamletRefused) as refused:
            await sidecar.task
    assert sidecar.events.empty()
    return refused.value.problems


@asynchronous
async def test_start_carries_the_ports_and_every_parameter():
    parameters = (
        Parameter("factor", ParameterType.INTEGER, "", ""),
        Parameter("wait", ParameterType.DURATION, "5m", ""),
        Parameter("loud", ParameterType.BOOLEAN, "true", ""),
    )
    ids = set()
    for _ in range(2):
        async with ScriptedStreamlet(packed=False, spec=spec_with(parameters=parameters)) as peer:
            settings = settings_for(peer.address, parameters={"factor": "3"})
            async with Sidecar(settings):
                start = await peer.receive("start")
        ids.add(start.conversation_id)

    assert len(ids) == 2
    assert peer.sidecar_info.protocol_version == "1.0"
    assert peer.sidecar_info.sidecar_version == __version__
    assert (start.pipeline, start.streamlet, start.max_message_bytes) == ("shop", "stage", 4 << 20)
    assert json.loads(start.config_json) == {"factor": 3, "wait": "5m", "loud": True}
    assert [(each.port, each.topic) for each in start.inlets] == [("in", "in-topic")]
    assert [(each.port, each.topic) for each in start.outlets] == [("out", "out-topic")]


@asynchronous
async def test_all_differences_from_the_descriptor_go_in_one_report():
    other = Contract("avro", CONTRACT.schema_name, CONTRACT.fingerprint)
    spec = spec_with(name="other", protocol_version="1.1", inlets=(Port("in", other),))
    streamlet = ScriptedStreamlet(spec=spec)

    problems = await refusal(streamlet, descriptor=DESCRIPTOR)

    assert streamlet.reports == [problems]
    for words in ("version 1.1", "'avro' is not accepted", "named 'other'", "the format is"):
        assert sum(words in problem for problem in problems) == 1


@asynchronous
async def test_without_a_descriptor_the_ports_and_parameters_are_checked():
    spec = spec_with(
        inlets=(Port("in", CONTRACT), Port("side-car", CONTRACT)),
        parameters=(
            Parameter("factor", ParameterType.INTEGER, "", ""),
            Parameter("ratio", ParameterType.DOUBLE, "half", ""),
        ),
    )
    problems = await refusal(ScriptedStreamlet(spec=spec), outlets=["outt"])

    text = "\n".join(problems)
    assert "outlet 'outt' has a topic, but" in text
    assert "did you mean out?" in text
    assert "FLOW_INLET_SIDE_CAR_TOPIC" in text
    assert "FLOW_PARAM_FACTOR" in text
    assert "bad default" in text
    assert "spare" not in text


@asynchronous
async def test_a_parameter_of_an_unknown_type_is_refused():
    spec = spec_with()
    spec.streamlet.config_parameters.add(key="later", type=42)
    assert await refusal(ScriptedStreamlet(spec=spec)) == [
        "parameter 'later' has the unknown type 42"
    ]


@asynchronous
async def test_a_refusal_stands_when_the_report_fails_and_its_text_is_bounded():
    streamlet = ScriptedStreamlet(spec=spec_with(name="X" * 100_000), ReportError=None)
    (problem,) = await refusal(streamlet)
    assert "streamlet name" in problem
    assert len(problem) < 2100


@asynchronous
async def test_the_packed_protocol_can_be_required():
    (problem,) = await refusal(ScriptedStreamlet(packed=False), protocol="packed")
    assert "does not serve flow.packed.v1" in problem


@asynchronous
async def test_the_older_protocol_can_be_required():
    async with (
        ScriptedStreamlet(packed=True) as streamlet,
        Sidecar(settings_for(streamlet.address, protocol="ankka")) as sidecar,
    ):
        await sidecar.hears("started", "ankka.flow.v1")


async def garble(request, context):
    return b"\xff"


async def break_down(request, context):
    await context.abort(grpc.StatusCode.UNAVAILABLE, "warming up")


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"Discover": None}, "is not a streamlet"),
        ({"Discover": garble}, "cannot be parsed"),
        ({"Discover": break_down}, "UNAVAILABLE: warming up"),
        ({"Probe": break_down}, "asking for flow.packed.v1 failed"),
        ({"Run": None}, "ended the conversation"),
        ({"Run": None, "packed": False}, "ended the conversation"),
    ],
)
@asynchronous
async def test_a_server_that_cannot_start_a_conversation_is_tried_again(overrides, reason):
    async with (
        ScriptedStreamlet(**overrides) as streamlet,
        Sidecar(settings_for(streamlet.address)) as sidecar,
    ):
        with pytest.raises(ConversationLost, match=reason):
            await sidecar.task


@asynchronous
async def test_an_attempt_ends_when_nothing_listens(tmp_path):
    address = f"unix:{tmp_path}/s"
    async with Sidecar(settings_for(address, discovery_timeout=0.1)) as sidecar:
        with pytest.raises(ConversationLost, match=r"no streamlet answered .* in 100ms"):
            await sidecar.task


@asynchronous
async def test_a_socket_path_that_is_too_long_is_named(tmp_path):
    address = f"unix:{tmp_path}/{'s' * 200}"
    async with Sidecar(settings_for(address, discovery_timeout=0.1)) as sidecar:
        with pytest.raises(ConversationLost, match=re.escape(address)):
            await sidecar.task


@asynchronous
async def test_a_streamlet_that_starts_late_is_found_in_the_same_attempt():
    address, turned_away = ("127.0.0.1", free_port()), asyncio.Event()

    def hang_up(_, writer):
        writer.close()
        turned_away.set()

    doorman = await asyncio.start_server(hang_up, *address)
    async with Sidecar(settings_for("{}:{}".format(*address))) as sidecar:
        await turned_away.wait()
        doorman.close()
        async with ScriptedStreamlet(packed=False, address="{}:{}".format(*address)):
            await sidecar.hears("started")


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:{}/s"])
@asynchronous
async def test_tcp_and_unix_sockets_work_and_a_proxy_is_ignored(address, tmp_path, monkeypatch):
    proxy = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("no_grpc_proxy", "nothing.invalid")
    async with (
        proxy,
        ScriptedStreamlet(packed=False, address=address.format(tmp_path)) as streamlet,
        Sidecar(settings_for(streamlet.address, discovery_timeout=20)) as sidecar,
    ):
        await sidecar.hears("started")
