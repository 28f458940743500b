"""Against a real Apicurio, with confluent-kafka's serializers as the other side."""

import json
import subprocess
import sys

import httpx2
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.apicurio import start_apicurio
from tests.support.contracts import Project, flow
from tests.support.kafka import Record, unique
from tests.support.processes import FLOW, Processes
from tests.support.registry import (
    ID,
    ORDER,
    ORDER_JSON,
    ORDER_WITH_NOTE,
    PROTOS,
    TOTAL,
    message_class,
    record,
)

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("apicurio"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("apicurio")) as processes:
        yield start_apicurio(processes)


@pytest.fixture
def client(url):
    with SchemaRegistryClient({"url": url}) as opened:
        yield opened


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A server that has just started is slow.
    monkeypatch.setenv("FLOW_REGISTRY_TIMEOUT", "60s")
    return Project(tmp_path)


def succeeding(*arguments):
    result = flow(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


DOUBLER = """\
from bill_pb2 import Books
from sidecar.sdk import *

class Doubler(Streamlet):
    name = "stage"
    avro_in = AvroInlet("avro-in", schema_name="orders.v1", schema="doubler.avsc")
    avro_out = AvroOutlet("avro-out", schema_name="doubled.v1", schema="doubler.avsc")
    json_in = JsonInlet("json-in", schema_name="carts.v1")
    json_out = JsonSchemaOutlet("json-out", schema_name="c.v1", schema="c.json", subject="c-value")
    protobuf_in = ProtobufInlet("protobuf-in", schema_name="bills.v1", message=Books.Bill)
    protobuf_out = ProtobufOutlet("protobuf-out", schema_name="bills.v1", message=Books.Bill)
    bytes_out = BytesOutlet("bytes-out", schema_name="ids.v1")

    def process_record(self, record):
        format = record.inlet.removesuffix("-in")
        value = getattr(self, f"{format}_in").decode(record)
        if format == "protobuf":
            value.total.cents *= 2
            yield self.bytes_out.emit(record, value=value.id.encode())
        elif value:
            value["total"] *= 2
        yield getattr(self, f"{format}_out").emit(record, value=value)
"""


def as_apicurio_writes(url):
    """Avro whose body starts with 0. Its schema refers to another, and its id is in a header."""
    api = url.replace("ccompat/v6", "registry/v2/groups/till/artifacts")

    def create(name, schema, *references):
        body = {"content": json.dumps(schema), "references": references}
        headers = {"X-Registry-ArtifactId": name, "X-Registry-ArtifactType": "AVRO"}
        headers["Content-Type"] = "application/create.extended+json"
        return httpx2.post(api, content=json.dumps(body), headers=headers, timeout=60).json()

    # The same content twice, so that from here on a globalId is not the id of Confluent's API.
    for name in ("copy", "till"):
        create(name, {"type": "enum", "name": "shop.Till", "symbols": ["FRONT"]})
    reference = {"groupId": "till", "artifactId": "till", "version": "1", "name": "shop.Till"}
    made = create("order", record({"name": "till", "type": "shop.Till"}, ID, TOTAL), reference)
    assert made["globalId"] != made["contentId"]
    return [
        Record(b"\0\x02a\x2a", "k", headers=[(f"apicurio.value.{key}", made[key].to_bytes(8))])
        for key in ("globalId", "contentId")
    ]


def test_each_format_goes_through_the_sidecar_both_ways(url, client, project, kafka, processes):
    files = {"doubler.py": DOUBLER, "doubler.avsc": ORDER_WITH_NOTE, "c.json": ORDER_JSON, **PROTOS}
    for file, content in files.items():
        project.write(file, content)
    protoc = sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=."
    subprocess.run([*protoc, *PROTOS], check=True)
    subprocess.run([*FLOW, "descriptor", "doubler.py", "-o", "descriptors/stage.json"], check=True)
    name, formats = unique("formats"), ["avro", "json", "protobuf", "bytes"]
    topics = {f"{x}-in": {"consumers": [f"stage.{x}-in"]} for x in formats[:3]}
    topics |= {f"{x}-out": {"producers": [f"stage.{x}-out"]} for x in formats}
    blueprint = {"name": name, "formats": formats, "streamlets": {"stage": "stage"}}
    project.write("b.conf", {"blueprint": {**blueprint, "topics": topics}})
    own = {"command": "python -m sidecar.sdk doubler.py", "env": {"FLOW_REGISTRY_TIMEOUT": "60s"}}
    project.write("local.conf", {"flow": {"streamlets": {"stage": own}}})
    command = [*FLOW, "run", "b.conf", "--conf", "local.conf", "--kafka", kafka.bootstrap_servers]
    runner = processes.start(command, env={"FLOW_REGISTRY_URL": url})

    by_topic = {"subject.name.strategy": topic_subject_name_strategy}
    bill, order = message_class("shop.Books.Bill"), {"id": "a", "total": 21}
    context = {x: SerializationContext(f"{name}.{x}-in", MessageField.VALUE) for x in formats}
    theirs = {
        "avro": AvroSerializer(client, json.dumps(ORDER), conf=by_topic)(order, context["avro"]),
        "json": JSONSerializer(json.dumps(ORDER_JSON), client, conf=by_topic)(
            order, context["json"]
        ),
        "protobuf": ProtobufSerializer(bill, client, by_topic)(
            bill(id="a", total={"cents": 21}), context["protobuf"]
        ),
    }
    more = {"avro": [*as_apicurio_writes(url), Record(None, "k")]}
    runner.wait_for_output("is running", 180)
    assert "doubled.v1" not in client.get_subjects()
    for format, value in theirs.items():
        kafka.produce(f"{name}.{format}-in", [Record(value, "k"), *more.get(format, ())])

    *avro, tombstone = kafka.read(f"{name}.avro-out", at_least=4, timeout=120)
    [cart], [paid], [raw] = (
        kafka.read(f"{name}.{format}-out", at_least=1, timeout=120) for format in formats[1:]
    )
    assert runner.stop() == 0
    gained = client.get_latest_version("doubled.v1")
    assert json.loads(gained.schema.schema_str) == ORDER_WITH_NOTE
    assert int.from_bytes(avro[0].value[1:5]) == gained.schema_id
    expected = {"id": "a", "total": 42, "note": "none"}
    read = AvroDeserializer(client, conf=by_topic)
    assert [read(each.value, context["avro"]) for each in avro] == [expected] * 3
    assert not any(each.headers for each in avro) and tombstone.value is None
    read = JSONDeserializer(None, schema_registry_client=client, conf=by_topic)
    assert read(cart.value, context["json"]) == {"id": "a", "total": 42}
    assert client.get_versions("c-value") == [1]
    read = ProtobufDeserializer(bill, by_topic, client)
    assert read(paid.value, context["protobuf"]) == bill(id="a", total={"cents": 42})
    assert raw.value == b"a"

    where = "--kafka", kafka.bootstrap_servers, "--registry", url
    for format, shown in [("avro", expected), ("protobuf", {"id": "a", "total": {"cents": 42}})]:
        topic = f"{name}.{format}-out"
        assert json.dumps(shown) in succeeding("tail", topic, "--no-follow", *where)
    # The schema that the outlet registered is the one that publishing finds.
    draft = project.draft("1.0.0", ORDER_WITH_NOTE, name="doubled", url="doubled.avsc")
    assert "doubled.v1 version 1," in succeeding("contract", "publish", draft, "--registry", url)
    tested = succeeding("contract", "test", "doubled", "--topic", f"{name}.avro-in", *where)
    assert "4 records, 0 bad" in tested


def test_it_rejects_an_incompatible_change_and_gives_versions_back(url, client, project):
    def publish(version, schema, store):
        draft = project.draft(version, schema, url="orders.avsc")
        return flow("contract", "publish", draft, "--registry", url, "--contracts", store)

    for version, schema in [("1.0.0", ORDER), ("1.1.0", ORDER_WITH_NOTE)] * 2:
        result = publish(version, schema, "ours")
        assert result.exit_code == 0, result.output
    assert client.get_compatibility("orders.v1") == "FULL_TRANSITIVE"

    # A store without that history has no objection of its own.
    refused = publish("1.2.0", record({"name": "id", "type": "long"}, TOTAL), "contracts")
    assert refused.exit_code == 1
    assert "answered 409" in refused.stderr and "ncompatible" in refused.stderr
    assert project.snapshot() is None
    assert client.get_versions("orders.v1") == [1, 2]

    succeeding("contract", "pull", "orders.v1", "--registry", url, "--owner", "checkout")
    pulled = [(str(c), c.mode, c.schema.document) for c in project.store.history("orders")]
    assert pulled == [("orders@1.0.0", "FULL", ORDER), ("orders@1.1.0", "FULL", ORDER_WITH_NOTE)]
    assert "has no subject" in flow("contract", "pull", "none", "--registry", url).stderr


def test_a_refusal_leaves_a_subjects_mode(url, client, project):
    client.register_schema("theirs.v1", Schema(json.dumps(ORDER)))
    before = client.get_compatibility("theirs.v1")
    draft = project.draft(
        "1.0.0", record({"name": "n", "type": "int"}), name="theirs", url="t.avsc"
    )
    assert "answered 409" in flow("contract", "publish", draft, "--registry", url).stderr
    assert client.get_compatibility("theirs.v1") == before


PROTO = 'syntax = "proto3"; import "parts/money.proto"; message Bill { Money total = 1; %s }'
BILL = {"type": "object", "properties": {"total": {"$ref": "parts/money.json"}}}


@pytest.mark.parametrize(
    ("file", "first", "second"),
    [
        ("bill.proto", PROTO % "", PROTO % "string note = 2;"),
        ("bill.json", BILL, {**BILL, "description": "What is owed."}),
    ],
    ids=["protobuf", "json-schema"],
)
def test_schemas_that_span_files(url, project, file, first, second):
    project.write("parts/money.proto", 'syntax = "proto3"; message Money { int64 cents = 1; }')
    project.write(
        "parts/money.json", {"type": "object", "properties": {"cents": {"type": "integer"}}}
    )
    name = unique("bill")
    for version, schema in [("1.0.0", first), ("1.1.0", second), ("1.1.0", second)]:
        draft = project.draft(version, schema, name=name, url=file)
        said = succeeding("contract", "publish", draft, "--registry", url)
    assert f"{name}.v1 version 2," in said
    succeeding("contract", "pull", f"{name}.v1", "--registry", url, "--as", "copy", "--owner", "us")
    assert len(project.store.history("copy")) == 2
    assert "total.cents" in [field.path for field in project.store.get("copy").schema.fields]


def openapi(description):
    info = {"title": "Shop", "version": "1", "description": description}
    return {"openapi": "3.0.3", "info": info, "paths": {}}


@pytest.mark.parametrize(
    ("kind", "file", "first", "second"),
    [
        ("OPENAPI", "api.yaml", openapi("Old."), openapi("Newer, with é.")),
        (
            "GRAPHQL",
            "api.graphql",
            "type Query { a: Int }",
            '"Newer, with é." type Query { a: Int }',
        ),
    ],
    ids=["openapi", "graphql"],
)
def test_openapi_and_graphql_go_through_its_own_api(url, project, kind, file, first, second):
    name = unique("api")
    for version, schema in [("1.0.0", first), ("1.0.1", second)] * 2:
        draft = project.draft(version, schema, name=name, url=file)
        assert f"version {version}" in succeeding("contract", "publish", draft, "--registry", url)
    artifact = url.replace("ccompat/v6", f"registry/v2/groups/default/artifacts/{name}.v1")
    versions = httpx2.get(f"{artifact}/versions", timeout=60).json()["versions"]
    assert [(each["version"], each["type"]) for each in versions] == [
        ("1.0.0", kind),
        ("1.0.1", kind),
    ]
    latest = httpx2.get(artifact, timeout=60)
    assert (latest.json() if kind == "OPENAPI" else latest.text) == second
