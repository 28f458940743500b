"""Schema ids in headers: read alike by ports, tail and contract test, and never left stale."""

import dataclasses
import json
from uuid import UUID

import pytest

from sidecar.cli.contract.sample_values import topic_reader
from sidecar.contracts import Sample, load_contract
from sidecar.ops.decoding import Decoder
from sidecar.ops.message import Message
from sidecar.registry.client import Registry
from sidecar.registry.schemas import Schemas
from sidecar.registry.settings import RegistrySettings
from sidecar.sdk import (
    AvroError,
    AvroInlet,
    AvroOutlet,
    JsonInlet,
    JsonOutlet,
    ProtobufInlet,
    Record,
    RegistryError,
    Streamlet,
)
from sidecar.sdk.testing import Harness
from tests.support.contracts import odcs
from tests.support.registry import ORDER_JSON, message_class, record

GUID = UUID(int=7)
COUNT = record({"name": "n", "type": "long"}, {"name": "id", "type": ["null", "string"]})
PROTO = 'syntax = "proto3"; message First { Second one = 1; } message Second { string id = 1; }'
Second = message_class("Second", PROTO)
# As Avro its first byte is 0, so that it would pass for the id 34103650 and a body.
AVRO, AVRO_RECORD = bytes.fromhex("00020861626364"), {"n": 0, "id": "abcd"}
PROTOBUF, JSON = b"\n\1a", b'{"id": "a"}'


def confluent(value):
    return [("__value_schema_id", value)]


def apicurio(global_id, **more):
    names = {"encoding": "apicurio.value.encoding", "type": "apicurio.protobuf.type"}
    others = [(names[key], text.encode()) for key, text in more.items()]
    return [("apicurio.value.globalId", global_id.to_bytes(8)), *others]


# Apicurio's forms of Avro and Protobuf are those that its Java serializers 2.3.1 write.
WRITTEN = {
    "avro-id": ("avro", AVRO, confluent(b"\0\0\0\0\1")),
    "avro-guid": ("avro", AVRO, confluent(b"\1" + GUID.bytes)),
    "avro-apicurio": ("avro", AVRO, apicurio(3, encoding="BINARY")),
    "avro-as-json": ("avro", b'{"n":0,"id":{"string":"abcd"}}', apicurio(3, encoding="JSON")),
    "avro-long-id": ("avro", bytes(8) + b"\3" + AVRO, []),
    "json-prefix": ("json", b"\0\0\0\0\2" + JSON, []),
    "json-id": ("json", JSON, confluent(b"\0\0\0\0\2")),
    "json-apicurio": ("json", JSON, apicurio(1)),
    "protobuf-prefix": ("protobuf", b"\0\0\0\0\3\2\2" + PROTOBUF, []),
    "protobuf-id": ("protobuf", PROTOBUF, confluent(b"\0\0\0\0\3\2\2")),
    "protobuf-guid": ("protobuf", PROTOBUF, confluent(b"\1" + UUID(int=8).bytes + b"\2\2")),
    "protobuf-apicurio": ("protobuf", PROTOBUF, apicurio(2, type="Second")),
    "protobuf-named": ("protobuf", bytes(8) + b"\2\x08\n\6Second" + PROTOBUF, []),
}


@pytest.fixture
def client(registry, monkeypatch):
    monkeypatch.setenv("FLOW_REGISTRY_URL", f"{registry.url}/apis/ccompat/v6")
    registry.add("avro", COUNT)
    registry.add("json", ORDER_JSON, "JSON")
    registry.add("protobuf", PROTO, "PROTOBUF")
    registry.guids = {str(GUID): 1, str(UUID(int=8)): 3}
    registry.global_ids = {3: 1, 1: 2, 2: 3}
    return Registry(RegistrySettings.load())


def inline_contract(project):
    document = odcs(properties=[{"name": "id", "logicalType": "string"}])
    del document["schema"][0]["authoritativeDefinitions"]
    return load_contract(project.write("inline.odcs.yaml", document))


@pytest.mark.parametrize("format", ["avro", "json", "protobuf"])
def test_every_reader_gives_the_same(client, project, format):
    decode, schema, file = {
        "avro": (AvroInlet("in", schema_name="a.v1").decode, COUNT, "a.avsc"),
        "json": (JsonInlet("in", schema_name="a.v1").decode, ORDER_JSON, "a.json"),
        "protobuf": (
            lambda x: {"id": ProtobufInlet("in", schema_name="a.v1", message=Second).decode(x).id},
            'syntax = "proto3"; message Second { string id = 1; }',
            "a.proto",
        ),
    }[format]
    native = load_contract(project.draft(schema=schema, url=file))
    readers = [topic_reader(x, client) for x in (native, inline_contract(project))]
    readers.append(topic_reader(native, None))
    tail = Decoder(Schemas(client), pytest.fail)
    for name, (its_format, value, headers) in WRITTEN.items():
        if its_format == format:
            found = [read(Sample("", value, None, headers)) for read in readers]
            found.append(decode(Record(value, headers=headers)))
            found.append(tail.decode(Message(value, headers=headers)).decoded.value)
            assert found == [AVRO_RECORD if format == "avro" else {"id": "a"}] * 5, name


def test_without_a_registry_tail_shows_json_and_test_asks_for_one(project):
    tail = Decoder(None, pytest.fail).decode
    assert tail(Message(b"\0\0\0\0\2" + JSON)).decoded == (2, {"id": "a"})
    assert tail(Message(b"\0\0\0\0\2" + b"0")).decoded is tail(Message(JSON)).decoded is None
    with pytest.raises(ValueError, match="give --registry to read it by schema globalId 3"):
        topic_reader(inline_contract(project), None)(Sample("", AVRO, None, apicurio(3)))


def test_contract_test_refuses_another_message_or_format(client, project):
    draft = project.draft(schema='syntax = "proto3"; message Second {}', url="a.proto")
    read = topic_reader(load_contract(draft), client)
    for value, problem in [
        (b"\0\0\0\0\3\0", "^is a First, not a Second"),
        (b"\0\0\0\0\1" + AVRO, "^names schema 1, which is AVRO, not Protobuf"),
    ]:
        with pytest.raises(ValueError, match=problem):
            read(Sample("", value))


@pytest.mark.parametrize(
    ("headers", "error", "problem"),
    [
        (confluent(b"\1short"), AvroError, "holds no schema id or GUID"),
        (confluent(b"17000"), AvroError, "holds no schema id or GUID"),
        ([("apicurio.value.globalId", b"3")], AvroError, "holds no schema id"),
        ([("apicurio.value.artifactId", b"a")], AvroError, "no globalId or contentId"),
        (apicurio(3, encoding="JSON"), AvroError, "not in Avro's JSON encoding"),
        (apicurio(9), RegistryError, "cannot fetch schema globalId 9"),
    ],
)
def test_a_bad_header_is_named(client, headers, error, problem):
    with pytest.raises(error, match=problem):
        AvroInlet("in", schema_name="a.v1").decode(Record(AVRO, headers=headers))


def test_apicurios_id_is_not_looked_up_in_another_registry(registry):
    registry.add("avro", COUNT)
    with pytest.raises(RegistryError, match="Apicurio's globalId 1, but"):
        AvroInlet("in", schema_name="a.v1").decode(Record(AVRO, headers=apicurio(1)))


NAMING = apicurio(3, encoding="BINARY")
OTHER, NEW = ("trace", b"t1"), {"n": 1, "id": None}


def through(emits):
    class Stage(Streamlet):
        name = "stage"
        counts = AvroInlet("in", schema_name="a.v1")
        avro = AvroOutlet("avro", schema_name="a.v1", schema=COUNT)
        plain = JsonOutlet("plain", schema_name="b.v1")

        def process(self, batch):
            return [emits(self, batch)]

    with Harness(Stage(), schemas={"globalId 3": COUNT}) as harness:
        written = harness.run([Record(AVRO, headers=[*NAMING, OTHER])])
        [one] = written["avro"] + written["plain"]
        return harness.decode(one), one.headers


def first(batch):
    return batch.records[0]


@pytest.mark.parametrize(
    "emits",
    [
        lambda s, b: s.avro.emit(first(b), value=NEW),
        lambda s, b: s.avro.emit(first(b), value=s.avro.encode(NEW)),
        lambda s, b: s.avro.emit(first(b), value=NEW, headers=[*NAMING, OTHER]),
        lambda s, b: s.avro.emit(value=s.avro.encode(NEW), headers=first(b).headers),
        lambda s, b: s.avro.emit(dataclasses.replace(first(b), value=s.avro.encode(NEW))),
        lambda s, b: s.avro.forward(b, values=[NEW]),
        lambda s, b: s.plain.emit(first(b), value=NEW),
        lambda s, b: s.plain.emit(first(b), value=json.dumps(NEW).encode()),
        lambda s, b: s.plain.emit(first(b), value=NEW, headers=dict(first(b).headers)),
        lambda s, b: s.plain.forward(b, values=[NEW]),
    ],
)
def test_a_new_value_loses_the_old_ones_headers(emits):
    assert through(emits) == (NEW, [OTHER])


@pytest.mark.parametrize(
    ("emits", "headers"),
    [
        (lambda s, b: s.avro.emit(first(b), key=b"k"), [*NAMING, OTHER]),
        (lambda s, b: s.avro.emit(first(b), value=AVRO), [*NAMING, OTHER]),
        (lambda s, b: s.avro.emit(value=AVRO, headers=first(b).headers), [*NAMING, OTHER]),
        (lambda s, b: s.avro.emit(first(b), headers=[]), NAMING),
        (lambda s, b: first(b).headers.clear() or s.avro.emit(first(b)), NAMING),
        (lambda s, b: s.avro.forward(b), [*NAMING, OTHER]),
        (lambda s, b: s.avro.forward(b, values=b.values()), [*NAMING, OTHER]),
    ],
)
def test_a_value_that_is_kept_keeps_them(emits, headers):
    assert through(emits) == (AVRO_RECORD, headers)


def test_a_header_that_the_streamlet_makes_is_meant():
    value = b"\2\0"
    assert through(lambda s, b: s.plain.emit(first(b), value=value, headers=apicurio(3))) == (
        NEW,
        apicurio(3),
    )
