"""Against a real Apicurio, with confluent-kafka's serializers as the other side."""

import json

import httpx2
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.apicurio import start_apicurio
from tests.support.contracts import Project, flow
from tests.support.kafka import Record, unique
from tests.support.processes import FLOW, Processes
from tests.support.registry import ORDER, ORDER_WITH_NOTE, TOTAL, record, write_doubler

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


def test_avro_goes_through_the_sidecar_both_ways(url, client, project, kafka, processes):
    write_doubler(project)
    name = unique("avro")
    topics = {"a": {"consumers": ["stage.in"]}, "b": {"producers": ["stage.out"]}}
    blueprint = {"name": name, "formats": ["json", "avro"], "streamlets": {"stage": "stage"}}
    project.write("b.conf", {"blueprint": {**blueprint, "topics": topics}})
    own = {"command": "python -m sidecar.sdk doubler.py", "env": {"FLOW_REGISTRY_TIMEOUT": "60s"}}
    project.write("local.conf", {"flow": {"streamlets": {"stage": own}}})
    command = [*FLOW, "run", "b.conf", "--conf", "local.conf", "--kafka", kafka.bootstrap_servers]
    runner = processes.start(command, env={"FLOW_REGISTRY_URL": url})
    runner.wait_for_output("is running", 180)
    assert "doubled.v1" not in client.get_subjects()

    by_topic = {"subject.name.strategy": lambda context, record: f"{context.topic}-value"}
    context = SerializationContext(f"{name}.a", MessageField.VALUE)
    theirs = AvroSerializer(client, json.dumps(ORDER), conf=by_topic)(
        {"id": "a", "total": 21}, context
    )
    kafka.produce(f"{name}.a", [Record(theirs, "k"), Record(None, "k")])
    ours, tombstone = kafka.read(f"{name}.b", at_least=2, timeout=120)

    assert ours.value[:1] == b"\0" and tombstone.value is None
    gained = client.get_latest_version("doubled.v1")
    assert json.loads(gained.schema.schema_str) == ORDER_WITH_NOTE
    assert int.from_bytes(ours.value[1:5]) == gained.schema_id
    expected = {"id": "a", "total": 42, "note": "none"}
    assert AvroDeserializer(client, conf=by_topic)(ours.value, context) == expected
    assert runner.stop() == 0

    where = "--kafka", kafka.bootstrap_servers, "--registry", url
    assert json.dumps(expected) in succeeding("tail", f"{name}.b", "--no-follow", *where)
    # The schema that the outlet registered is the one that publishing finds.
    draft = project.draft("1.0.0", ORDER_WITH_NOTE, name="doubled", url="doubled.avsc")
    assert "doubled.v1 version 1," in succeeding("contract", "publish", draft, "--registry", url)
    assert "0 bad" in succeeding("contract", "test", "doubled", "--topic", f"{name}.a", *where)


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
