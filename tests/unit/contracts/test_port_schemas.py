"""`flow verify --contracts` holds a port's own schema, and its topic, to the contract."""

import json
import sys

import pytest

from sidecar.contracts import load_contract
from tests.support.contracts import Project, flow, odcs
from tests.support.registry import ID, ORDER, ORDER_JSON, ORDER_WITH_NOTE, PROTOS, TOTAL, record

STAGE = """\
from sidecar.sdk import *
from tests.support.registry import message_class

class Stage(Streamlet):
    name = "stage"
    source = {}
    out = {}

    def process(self, batch): ...
"""
BLUEPRINT = """blueprint {
  name = shop, formats = [json, avro, protobuf, bytes], streamlets.stage = stage
  topics { a { managed = false, cluster = default, consumers = [stage.in] }
           b.producers = [stage.out] }
}"""
WEIGHT = {"name": "weight", "type": "long"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    project = Project(tmp_path)
    project.write("b.conf", BLUEPRINT)
    return project


def port(kind, **options):
    name = "in" if kind.endswith("Inlet") else "out"
    given = "".join(f", {key}={value}" for key, value in options.items())
    return f"{kind}({name!r}, schema_name='orders.v1'{given})"


def avro(reads, writes):
    return port("AvroInlet", schema=reads), port("AvroOutlet", schema=writes)


def declare(project, ports, *options):
    project.write("held_stage.py", STAGE.format(*ports))
    return save(*options)


def save(*options):
    try:
        return flow("descriptor", "held_stage.py", "--output", "descriptors/stage.json", *options)
    finally:
        # Each test writes its own.
        sys.modules.pop("held_stage", None)


def verify(project=None, ports=None):
    if ports:
        assert declare(project, ports).exit_code == 0
    result = flow("verify", "b.conf", "--contracts", "contracts", "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == bool(found["problems"])
    return [each["message"] for each in found["problems"]], found["notes"]


def test_avro_ports_are_held_to_the_contract_in_their_own_direction(project):
    project.publish("1.0.0", ORDER, url="orders.avsc")
    assert verify(project, avro(record(ID), record(ID, TOTAL, WEIGHT))) == ([], [])
    assert verify(project, avro(None, ORDER_WITH_NOTE)) == ([], [])
    [reading, writing], _ = verify(project, avro(record(ID, TOTAL, WEIGHT), record(ID)))
    assert reading.startswith("stage.in cannot read orders@1.0.0: $.weight: the port ")
    assert writing.startswith("readers of orders@1.0.0 cannot read stage.out: $.total: the contr")


def test_a_schema_that_is_not_saved_and_another_topic_are_noted(project):
    document = odcs(url="orders.avsc")
    document["schema"][0]["physicalName"] = "shop.orders"
    project.write("orders.avsc", ORDER)
    project.store.publish(load_contract(project.write("c.odcs.yaml", document)))
    declare(project, avro(None, record(WEIGHT)))
    (project.folder / "descriptors" / "stage.schemas").unlink()
    problems, [_, unchecked, elsewhere] = verify()
    assert problems == []
    assert "the schema of stage.out is not checked" in unchecked and "flow descriptor" in unchecked
    assert "to shop.b, but the topic of orders@1.0.0 is shop.orders" in elsewhere
    project.write("b.conf", BLUEPRINT.replace("b.producers", "orders.producers"))
    assert len(verify()[1]) == 2

    project.write("descriptors/stage.schemas", "[")
    assert "is not as flow descriptor writes it" in verify()[0][0]


def test_check_covers_the_schemas(project):
    saved = project.folder / "descriptors" / "stage.schemas"
    declare(project, avro(None, ORDER))
    assert save("--check").exit_code == 0
    stale = declare(project, avro(None, ORDER_WITH_NOTE), "--check")
    assert stale.exit_code == 1 and "the schema of port 'out' has changed" in stale.stderr
    declare(project, (port("JsonInlet"), port("JsonOutlet")))
    assert not saved.exists()

    declare(project, avro(None, ORDER))
    saved.unlink()
    older = save("--check")
    assert older.exit_code == 0 and "note: the ports' schemas are not in" in older.stderr


def test_a_json_outlets_schema_is_checked_too(project):
    project.publish("1.0.0", ORDER_JSON)
    ports = port("JsonInlet"), port("JsonSchemaOutlet", schema=ORDER_JSON)
    assert verify(project, ports) == ([], [])
    ports = port("JsonInlet"), port("JsonSchemaOutlet", schema={**ORDER_JSON, "required": []})
    [problem], _ = verify(project, ports)
    assert problem.startswith("readers of orders@1.0.0 cannot read stage.out: $.id")


def protobuf(reads, writes):
    return port("ProtobufInlet", message=reads), port("ProtobufOutlet", message=writes)


def test_only_a_protobuf_ports_own_message_counts(project):
    project.write("parts/money.proto", PROTOS["parts/money.proto"])
    text = 'syntax = "proto3"; import "parts/money.proto"; message Bill { %s }'
    project.publish("1.0.0", text % "string id = 1; shop.Money total = 2;", url="bill.proto")
    nested = "message_class('shop.Books.Bill')"
    other = f"message_class('Bill', {text % 'int64 id = 1;'!r})"
    [problem], notes = verify(project, protobuf(nested, other))
    assert "cannot read stage.out: $.id: the port writes int64 and the contract reads" in problem
    assert notes == []
    assert save("--check").exit_code == 0
    assert verify(project, (port("JsonInlet"), port("JsonOutlet"))) == ([], [])
    assert verify(project, (port("BytesInlet"), port("BytesOutlet"))) == ([], [])


def test_a_protobuf_port_needs_a_protobuf_contract_and_the_opt_in(project):
    project.publish()
    problems, _ = verify(project, protobuf(*["message_class('shop.Refund')"] * 2))
    assert problems == ["carries protobuf, but the schema orders.json is json-schema"] * 2
    project.write("b.conf", BLUEPRINT.replace("json, avro, protobuf, bytes", "json"))
    assert "opt in with blueprint.formats = [json, protobuf]" in verify()[0][0]


def test_inline_properties_fit_any_format(project):
    document = odcs(properties=[{"name": "id", "logicalType": "string"}])
    del document["schema"][0]["authoritativeDefinitions"]
    project.store.publish(load_contract(project.write("c.odcs.yaml", document)))
    problems, [note] = verify(project, avro(None, ORDER))
    assert problems == [] and "stage.out is not checked" in note and "another language" in note
