"""Our SDK against ankka-flow's published descriptors and conversations."""

import base64
import json
import threading
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from sidecar import sdk
from sidecar.descriptor import read_descriptor, to_json
from sidecar.records import Row
from tests.support.conformance import Conformance
from tests.support.sdk_client import PROTOCOLS, TIMEOUT, Client

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples" / "ankka-flow"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"no ankka-flow samples in {SAMPLES}")


def inlets(schema, *names):
    return [sdk.JsonInlet(name, schema_name=schema) for name in names]


def outlets(schema, *names):
    return [sdk.JsonOutlet(name, schema_name=schema) for name in names]


MEMBERS = {
    "minimal": [*inlets("minimal.v1", "in"), *outlets("minimal.v1", "out")],
    "sink": inlets("cart-events.v1", "in"),
    "conformance": [*Conformance.inlets(), *Conformance.outlets(), *Conformance.parameters()],
    "cart-router": [
        *inlets("cart-events.v1", "in"),
        *outlets("cart-events.v1", "valid", "review"),
        sdk.IntegerParameter("review-threshold", default=100),
    ],
    "many-ports": [
        *inlets("many.v1", *(f"in-{letter}" for letter in "ecadb")),
        *outlets("many.v1", *(f"out-{digit}" for digit in "35142")),
    ],
    "every-type": [
        *inlets("every.v1", "in"),
        sdk.StringParameter("required"),
        sdk.StringParameter("a-string", default="hello"),
        sdk.IntegerParameter("an-integer", default=42),
        sdk.DoubleParameter("a-double", default=0.5),
        sdk.BooleanParameter("a-boolean", default=True),
        sdk.DurationParameter("a-duration", default=timedelta(milliseconds=100)),
        sdk.MemorySizeParameter("a-memory-size", default="1 MiB"),
    ],
}


@pytest.mark.parametrize("name", MEMBERS)
def test_descriptor_byte_for_byte(name):
    path = SAMPLES / "descriptors" / f"{name}.json"
    # Only the prose is taken from the sample.
    prose = json.loads(path.read_bytes())["streamlet"]
    described = {each["key"]: each["description"] for each in prose.get("config_parameters", [])}
    members = {"name": name, "description": prose.get("description", "")}
    for index, member in enumerate(MEMBERS[name]):
        if isinstance(member, sdk.Parameter):
            default, description = member.default_value, described[member.key]
            member = type(member)(member.key, default=default, description=description)
        members[f"member_{index}"] = member
    declared = sdk.describe(type("Sample", (sdk.Streamlet,), members))
    as_fixture = replace(declared, sdk_name="fixture", sdk_version="0.0.0")
    assert to_json(as_fixture).encode() == path.read_bytes()
    assert to_json(read_descriptor(path)).encode() == path.read_bytes()


def echoed(row):
    return [("out", row.key, row.value, row.headers)]


def numbered(count):
    return lambda row: [
        ("out", row.key, row.value, [("n", b"%d" % n)]) for n in range(1, count + 1)
    ]


# What each batch's one record gives, or the text of its failure.
ANSWERS = {
    "batch-order-within-partition": echoed,
    "config-applied": numbered(3),
    "echo-preserves-record": echoed,
    "emits-precede-ack": numbered(5),
    "fail-sends-fail": "told to fail",
    "fan-out": lambda row: [(outlet, row.key, row.value, []) for outlet in ("out", "other")],
    "header-order": lambda row: [("out", row.key, row.value, row.headers[::-1])],
    "large-record": echoed,
    "rogue-outlet": "undeclared outlet",
    "skip-acks-without-emit": lambda row: [],
    "two-inlets": echoed,
    "two-partitions-interleave": echoed,
    "unkeyed-emit": lambda row: [("out", None, row.value, [])],
}


def to_row(record):
    if repeat := record.get("value_repeat"):
        value = repeat["byte"].encode() * repeat["count"]
    else:
        value = base64.b64decode(record["value_base64"])
    headers = [(each["key"], base64.b64decode(each["value_base64"])) for each in record["headers"]]
    return Row(record["offset"], 0, record["key"].encode(), value, headers)


class Gated(Conformance):
    """A `late` record waits until the test has had another batch's answer."""

    def __init__(self):
        self.overtaken = threading.Event()

    def take_a_while(self):
        assert self.overtaken.wait(TIMEOUT)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ANSWERS)
def test_conversation(name, protocol, request):
    sample = json.loads((SAMPLES / "conversations" / f"run.{name}.json").read_bytes())
    streamlet = Gated()
    server = sdk.serve(streamlet, port=0, block=False)
    request.addfinalizer(server.stop)
    in_flight, order = {}, []

    def check_next_answer():
        reply = client.receive()
        streamlet.overtaken.set()
        _, row = in_flight.pop(reply.batch_id)
        order.append(reply.batch_id)
        if isinstance(ANSWERS[name], str):
            assert ANSWERS[name] in reply.failure.message
            assert reply.written == []
        else:
            assert reply.failure is None
            assert reply.written == ANSWERS[name](row)

    with Client(server.address, protocol, sample["config"]) as client:
        for batch in sample["batches"]:
            place = batch["inlet"], batch["partition"]
            while place in [busy for busy, _ in in_flight.values()]:
                check_next_answer()
            [row] = map(to_row, batch["records"])
            in_flight[client.send([row], *place)] = place, row
        while in_flight:
            check_next_answer()
        client.stop()
        assert client.receive() is None
    if name == "two-partitions-interleave":
        assert order == [2, 1]


def test_no_sample_is_left_out():
    assert {path.stem for path in SAMPLES.glob("descriptors/*")} == set(MEMBERS)
    assert {path.stem[4:] for path in SAMPLES.glob("conversations/*")} == set(ANSWERS)
