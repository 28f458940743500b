"""JSON, Protobuf and bytes ports, and the subject that an outlet registers under."""

import asyncio
import json as standard

import pydantic
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from sidecar.registry import wire
from sidecar.registry.protobuf import ProtobufSchema, to_record
from sidecar.sdk import (
    AvroOutlet,
    BytesInlet,
    BytesOutlet,
    JsonInlet,
    JsonSchemaOutlet,
    JsonTable,
    ProtobufInlet,
    ProtobufOutlet,
    Record,
    RegistryError,
    Streamlet,
    describe,
    json,
)
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.contracts import flow
from tests.support.registry import ID, ORDER, ORDER_JSON, PROTOS, message_class, record

HEAD = b"\0\0\0\0\1"
CONTEXT = SerializationContext("orders", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}

Bill = message_class("shop.Books.Bill")
BILL = Bill(id="a", total={"cents": 21}, at={"seconds": 60})


class Order(pydantic.BaseModel):
    id: str


def json_outlet(schema=ORDER_JSON, **options):
    return JsonSchemaOutlet("out", schema_name="orders.v1", schema=schema, **options)


def bills_in(message=Bill):
    return ProtobufInlet("in", schema_name="bills.v1", message=message)


def bills_out(message=Bill, **options):
    return ProtobufOutlet("out", schema_name="bills.v1", message=message, **options)


@pytest.mark.parametrize(
    "head", [HEAD, b"\0\0\0\1\0", b"\0\x77\x35\x94\0", bytes(8) + b"\7"], ids=bytes.hex
)
def test_json_is_read_behind_a_prefix_without_a_registry(head):
    value = head + '{"id": "é"}'.encode()
    assert json.loads(value) == JsonInlet("in", schema_name="a.v1").decode(value) == {"id": "é"}
    assert JsonInlet("in", schema_name="a.v1", into=Order).decode(value) == Order(id="é")
    assert json.loads(head + b"7") == 7
    with pytest.raises(standard.JSONDecodeError, match="Expecting value"):
        json.loads(head + b'{"id": ')


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be"])
def test_text_that_starts_with_0_is_not_taken_for_a_prefix(encoding):
    assert [json.loads(text.encode(encoding)) for text in ("123", "[1, 2]")] == [123, [1, 2]]


def test_a_table_reads_it_and_an_outlet_gives_plain_json_a_prefix():
    class Lookup(Streamlet):
        name = "lookup"
        orders, out = JsonInlet("in", schema_name="orders.v1"), json_outlet()
        known = JsonTable("known", schema_name="orders.v1", into=Order)

        def process_record(self, each):
            yield self.out.emit(each, value=self.known.get(each))

    with Harness(Lookup()) as harness:
        harness.set("known", b"k", HEAD + b'{"id": "b"}')
        values = [Record(b"{}", b"k"), b'{"id": "c"}', HEAD + b'{"id": "d"}']
        written = harness.run(values)["out"]
        assert [harness.decode(each)["id"] for each in written] == ["b", "c", "d"]
        assert all(wire.is_framed(each.value) for each in written)
        assert written[2].value == values[2]
        with pytest.raises(BatchFailed, match="the value is not JSON"):
            harness.run([HEAD + b"\x02a\x2a"])


def test_confluents_deserializer_reads_a_json_outlet(registry):
    value = json_outlet().encode(Order(id="a"))
    assert value == HEAD + b'{"id":"a"}' and registry.subjects == {"orders.v1": [1]}
    with SchemaRegistryClient({"url": registry.url}) as client:
        read = JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC)
        assert read(value, CONTEXT) == {"id": "a"}


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"id": "a", "total": "private"}, "at #/properties/total/type"),
        ({"private": 1}, "'id' is a required property"),
        (b'{"id": ["private"]}', "at #/properties/id/type"),
        (b"private", "is not JSON"),
    ],
)
def test_json_that_does_not_fit_is_not_written_or_quoted(value, problem):
    with pytest.raises(ValueError, match=problem) as refused:
        json_outlet().emit(value=value)
    assert "private" not in str(refused.value)


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"type": "text"}, "not a valid JSON Schema"),
        ([], "must be an object"),
        ({"items": {"$ref": "money.json"}}, "must stand alone, but refers to money.json"),
    ],
)
def test_a_bad_json_schema_is_refused_at_once(schema, problem):
    with pytest.raises(ValueError, match=problem):
        json_outlet(schema)


@pytest.mark.parametrize("indexes", [(0,), (1,), (0, 0), (2, 64, 9000)])
def test_message_indexes_come_back(indexes):
    assert wire.protobuf_body(HEAD + wire.message_indexes(indexes) + b"\x08\1") == (
        indexes,
        b"\x08\1",
    )


def test_a_nested_message_with_imports_goes_both_ways_with_confluents(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        ours = bills_out().encode(BILL)
        assert ours == b"\0\0\0\0\2" + b"\x04\x02\x00" + BILL.SerializeToString()
        assert list(registry.subjects) == ["bills.v1-parts.money.proto", "bills.v1"]
        assert ProtobufDeserializer(Bill, BY_TOPIC, client)(ours, CONTEXT) == BILL
        theirs = ProtobufSerializer(Bill, client, BY_TOPIC)(BILL, CONTEXT)
    registry.stop()
    assert bills_in().decode(theirs) == bills_in().decode(BILL.SerializeToString()) == BILL
    assert bills_in().decode(Record(tombstone=True)) is None


def test_a_message_that_moved_is_read_and_another_is_refused(registry):
    registry.add("money", PROTOS["parts/money.proto"], "PROTOBUF")
    registry.add("bills", PROTOS["bill.proto"], "PROTOBUF", [("parts/money.proto", "money", 1)])
    registry.deleted = {("money", 1)}
    older = bills_in(message_class("Bill", 'syntax = "proto3"; message Bill { string id = 1; }'))
    head, body = b"\0\0\0\0\2", BILL.SerializeToString()
    assert asyncio.run(older.decode_async(head + b"\x04\x02\x00" + body)).id == "a"
    for value, problem in [
        (head + b"\0" + body, "is a shop.Refund, not a shop.Books.Bill"),
        (head + b"\x02\x12" + body, "names a message that its schema does not have"),
        (head + b"\x04\x02\x00" + body[:-1], "is cut short"),
        (head + b'{"id": "a"}', "has no message indexes"),
    ]:
        with pytest.raises(ValueError, match=f"the value {problem}"):
            bills_in().decode(value)
    registry.stop()
    with pytest.raises(RegistryError, match="cannot be reached"):
        bills_in().decode(b"\0\0\0\0\x09\0" + body)


def test_source_may_import_a_descriptor_and_the_reverse():
    compiled = {
        name: text for name, (text, _) in ProtobufSchema(Bill.DESCRIPTOR.file).texts().items()
    }
    for main, imports in [(PROTOS, compiled), (compiled, PROTOS)]:
        money = {"parts/money.proto": imports["parts/money.proto"]}
        bill = ProtobufSchema.of_texts(main["bill.proto"], money).message((1, 0))
        assert bill.fields_by_name["total"].message_type.full_name == "shop.Money"


def test_an_outlet_finds_the_proto_file_that_was_published(registry, project, monkeypatch):
    monkeypatch.setenv("FLOW_REGISTRY_AUTO_REGISTER", "false")
    with pytest.raises(RegistryError, match="run flow contract publish --registry"):
        bills_out().encode(BILL)
    project.write("parts/money.proto", PROTOS["parts/money.proto"])
    draft = project.draft("1.0.0", PROTOS["bill.proto"], name="bills", url="bill.proto")
    assert "id 2," in flow("contract", "publish", draft, "--registry", registry.url).stdout
    assert bills_out().encode(BILL).startswith(b"\0\0\0\0\2")


def test_protobuf_mistakes_are_named():
    with pytest.raises(TypeError, match="a class that protoc generated"):
        bills_in(BILL)
    with pytest.raises(TypeError, match=r"writes a shop\.Books\.Bill, not Money"):
        bills_out().emit(value=BILL.total)
    with pytest.raises(ValueError, match="is not the Protobuf of"):
        bills_out().emit(value=b'{"id": "a"}')
    strict = message_class("A", 'syntax = "proto2"; message A { required int32 n = 1; }')
    for attempt in (
        lambda: bills_out(strict).encode(strict()),
        lambda: bills_in(strict).decode(b""),
    ):
        with pytest.raises(ValueError, match="lacks a required field of A"):
            attempt()


def test_a_message_as_plain_values():
    text = """syntax = "proto3"; import "parts/money.proto";
        import "google/protobuf/wrappers.proto";
        import "google/protobuf/timestamp.proto"; enum Size { SMALL = 0; }
        message A { int64 n = 1; float f = 2; map<int32, Size> m = 3; repeated bytes b = 4;
          google.protobuf.Timestamp at = 5; google.protobuf.Int64Value w = 6;
          optional string unset = 7; shop.Money money = 8; }"""
    given = {"f": 0.1, "m": {1: 0, 2: 7}, "b": [b"\xff"], "at": {}, "w": {"value": 3}, "money": {}}
    assert to_record(message_class("A", text)(**given)) == {
        "n": 0,
        "f": 0.1,
        "m": {"1": "SMALL", "2": 7},
        "b": [b"\xff"],
        "at": "1970-01-01T00:00:00Z",
        "w": 3,
        "money": {"cents": 0},
    }


def test_protobuf_and_bytes_in_the_harness():
    class Archive(Streamlet):
        name = "archive"
        bills, out = bills_in(), bills_out()
        blobs, raw = BytesInlet("blobs", schema_name="b.v1"), BytesOutlet("raw", schema_name="b.v1")

        def process(self, batch):
            if batch.inlet == "blobs":
                return [self.raw.forward(batch), self.out.forward(batch)]
            return [self.out.emit(x, value=Bill(id=self.bills.decode(x).id * 2)) for x in batch]

    declared = describe(Archive)
    assert [port.contract.format for port in declared.inlets] == ["bytes", "protobuf"]
    with Harness(Archive()) as harness:
        [doubled] = harness.run([harness.encode(BILL, inlet="in")], inlet="in")["out"]
        assert harness.decode(doubled) == harness.decode(doubled, into=Bill) == Bill(id="aa")
        written = harness.run([BILL.SerializeToString()], inlet="blobs")
        assert written["raw"][0].value == BILL.SerializeToString()
        assert harness.decode(written["out"][0]) == BILL


def test_an_outlet_is_held_to_the_rule_of_the_subject_that_it_chooses(registry):
    registry.add("orders-value", ORDER)
    other = record({**ID, "type": "int"})
    out = AvroOutlet("out", schema_name="orders.v1", schema=other, subject="orders-value")
    with pytest.raises(RegistryError, match=r"orders-value.*incompatible"):
        out.encode({"id": 1})
    json_outlet(subject="j-value").encode({"id": "a"})
    bills_out(subject="p-value").encode(BILL)
    assert set(registry.subjects) == {
        "orders-value",
        "j-value",
        "p-value",
        "p-value-parts.money.proto",
    }
    with pytest.raises(ValueError, match="subject must be a name"):
        json_outlet(subject=" ")


def test_publishing_keeps_to_the_rule_of_a_chosen_subject(registry, project):
    def publish(schema, *options):
        draft = project.draft("1.0.0", schema, url="orders.avsc", mode="NONE")
        return flow("contract", "publish", draft, "--subject", "orders-value", *options)

    registry.add("orders-value", ORDER)
    assert "--registry" in publish(ORDER).stderr
    for more in ([], ["--dry-run"]):
        refused = publish(record({**ID, "type": "int"}), "--registry", registry.url, *more)
        assert refused.exit_code == 1 and "incompatible" in refused.stderr
    assert project.snapshot() is None
    said = publish(record(ID), "--registry", registry.url).stdout
    assert "orders-value version 2, id 2, mode BACKWARD" in said
    assert (registry.subjects, registry.modes) == ({"orders-value": [1, 2]}, {})
