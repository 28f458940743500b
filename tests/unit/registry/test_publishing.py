"""`flow contract publish --registry` and `flow contract pull`, against the fake."""

import base64
import json

import jsonschema
import pytest

from tests.support.contracts import flow
from tests.support.registry import (
    ID,
    NOTE,
    ORDER,
    ORDER_WITH_NOTE,
    TOTAL,
    Answer,
    FakeRegistry,
    record,
)

NUMBERED = record({"name": "id", "type": "long"}, TOTAL)


def publish(project, url, version="1.0.0", schema=ORDER, *more, file="orders.avsc", **options):
    draft = project.draft(version, schema, url=file, **options)
    return flow("contract", "publish", draft, "--registry", url, *more)


def test_it_registers_the_schema_and_the_mode_once(project, registry):
    first = publish(project, registry.url)
    assert "in the registry: orders.v1 version 1, id 1, mode FULL_TRANSITIVE" in first.stdout
    assert json.loads(registry.schemas[0]["schema"]) == ORDER
    assert publish(project, registry.url, "1.1.0", ORDER_WITH_NOTE, mode="BACKWARD").exit_code == 0
    again = publish(project, registry.url)
    assert "unchanged: orders@1.0.0" in again.stdout
    assert registry.subjects == {"orders.v1": [1, 2]}
    assert registry.modes == {"orders.v1": "BACKWARD_TRANSITIVE"}


def test_the_variable_alone_or_a_local_refusal_writes_nothing_there(project, registry):
    assert flow("contract", "publish", project.draft(schema=ORDER, url="o.avsc")).exit_code == 0
    assert "breaking" in publish(project, registry.url, "1.1.0", NUMBERED).stderr
    assert registry.requests == []


@pytest.mark.parametrize("modes", [{}, {"orders.v1": "FORWARD"}])
def test_a_refusal_gives_its_reason_and_changes_neither_side(project, registry, modes):
    registry.add("orders.v1", NUMBERED)
    registry.modes.update(modes)
    result = publish(project, registry.url)
    assert result.exit_code == 1
    assert "answered 409: Schema is incompatible" in result.stderr
    assert project.snapshot() is None
    assert (registry.modes, registry.subjects) == (modes, {"orders.v1": [1]})


@pytest.mark.parametrize("earlier", [[], [ORDER]])
def test_a_failure_at_any_request_is_put_right_by_running_again(project, registry, earlier):
    failing = 0

    def fail_once(method, path):
        if len(registry.requests) == failing:
            raise Answer(500, 50001, "the disk is full")

    registry.before = fail_once
    while True:
        failing += 1
        name, store = f"orders{failing}", project.folder / f"store{failing}"
        for schema in earlier:
            registry.add(f"{name}.v1", schema)
        arguments = project, registry.url, "1.0.0", ORDER_WITH_NOTE, "--contracts", store
        registry.requests.clear()
        result = publish(*arguments, name=name)
        if result.exit_code == 0:
            break
        assert "the disk is full" in result.stderr and not store.exists()
        assert publish(*arguments, name=name).exit_code == 0
        assert len(registry.subjects[f"{name}.v1"]) == len(earlier) + 1
        assert registry.modes[f"{name}.v1"] == "FULL_TRANSITIVE"
    assert failing > 4


def test_a_dry_run_asks_and_writes_nothing(project, registry):
    assert "a new subject" in publish(project, registry.url, "1.0.0", ORDER, "--dry-run").stdout
    registry.add("orders.v1", ORDER)
    registry.modes["orders.v1"] = "FULL_TRANSITIVE"
    fits = publish(project, registry.url, "1.0.0", ORDER_WITH_NOTE, "--dry-run")
    assert "fits the latest" in fits.stdout
    assert "incompatible" in publish(project, registry.url, "1.0.0", NUMBERED, "--dry-run").stderr
    assert project.snapshot() is None and len(registry.schemas) == 1


@pytest.mark.parametrize(("beside", "draft"), [({}, "draft-07"), ({"maximum": 9}, "2020-12")])
def test_a_json_schema_in_several_files_goes_as_one(project, registry, beside, draft):
    project.write("parts/money.json", {"type": "integer", "minimum": 0})
    schema = {"type": "object", "properties": {"total": {"$ref": "parts/money.json", **beside}}}
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    assert publish(project, registry.url, "1.0.0", schema, file="orders.json").exit_code == 0
    sent = json.loads(registry.schemas[0]["schema"])
    assert draft in sent["$schema"]
    validator = jsonschema.validators.validator_for(sent)(sent)
    assert [validator.is_valid({"total": total}) for total in (-1, 0, 10)] == [
        False,
        True,
        not beside,
    ]
    assert flow("contract", "pull", "orders.v1").stdout == "unchanged: version 1 is orders@1.0.0\n"


def test_protobuf_imports_go_as_references_and_come_back(project, registry):
    project.write("parts/money.proto", 'syntax = "proto3"; message Money { int64 cents = 1; }')
    main = 'syntax = "proto3"; import "parts/money.proto"; message Order { Money total = 1; }'
    assert publish(project, registry.url, "1.0.0", main, file="orders.proto").exit_code == 0
    assert registry.schemas[1]["references"] == [
        {"name": "parts/money.proto", "subject": "orders.v1-parts.money.proto", "version": 1}
    ]
    assert flow("contract", "pull", "orders.v1", "--as", "copy", "--owner", "us").exit_code == 0
    assert "total.cents" in [field.path for field in project.store.get("copy").schema.fields]


def test_graphql_needs_apicurio(project, registry):
    arguments = "1.0.0", "type Query { total: Int }"
    refused = publish(project, registry.url, *arguments, file="orders.graphql")
    assert "Apicurio does" in refused.stderr and project.snapshot() is None
    result = publish(project, f"{registry.url}/apis/ccompat/v6", *arguments, file="orders.graphql")
    assert "the artifact orders.v1, version 1.0.0" in result.stdout
    assert registry.artifacts == {"orders.v1": {arguments[1]: "1.0.0"}}


def test_pull_numbers_versions_by_what_changed_and_resumes(project, registry):
    registry.add("orders-value", ORDER)
    assert "give --owner" in flow("contract", "pull", "orders-value").stderr
    assert flow("contract", "pull", "orders-value", "--owner", "checkout").exit_code == 0
    for schema in (ORDER_WITH_NOTE, {**ORDER_WITH_NOTE, "doc": "An order."}, NUMBERED):
        registry.add("orders-value", schema)
    assert flow("contract", "pull", "orders-value").stdout.splitlines() == [
        "unchanged: version 1 is orders@1.0.0",
        "pulled: version 2 as orders@1.1.0",
        "pulled: version 3 as orders@1.1.1",
        "pulled: version 4 as orders@2.0.0",
    ]
    latest = project.store.get("orders")
    assert (latest.owner, latest.mode, latest.schema.document) == ("checkout", "BACKWARD", NUMBERED)
    before = project.snapshot()
    assert "pulled" not in flow("contract", "pull", "orders-value").stdout
    assert project.snapshot() == before


def test_pull_keeps_promises_and_stays_within_a_major(project, registry):
    registry.add("orders.v1", record(ID, TOTAL, {**NOTE, "name": "old"}))
    rules = [{"name": "id", "logicalType": "string", "unique": True}]
    project.publish("1.0.0", ORDER, url="orders.avsc", properties=rules)
    for schema in (ORDER, ORDER_WITH_NOTE, NUMBERED):
        registry.add("orders.v1", schema)
    result = flow("contract", "pull", "orders.v1")
    assert "skipped: version 1" in result.stdout
    assert "version 4 needs a new major" in result.stderr and result.exit_code == 1
    latest = project.store.get("orders")
    assert (str(latest), list(map(str, latest.expectations))) == ("orders@1.1.0", ["id: unique"])
    assert "as orders@2.0.0" in flow("contract", "pull", "orders.v1", "--as", "orders").stdout
    [id_property] = project.store.get("orders").document["schema"][0]["properties"]
    assert id_property == {"name": "id", "logicalType": "integer", "unique": True}


def test_pull_names_an_old_version_that_is_unusable_and_takes_the_others(project, registry):
    for schema in (ORDER, record(ID, {**TOTAL, "default": "none"}), ORDER_WITH_NOTE):
        registry.add("orders-value", schema)
    result = flow("contract", "pull", "orders-value", "--owner", "checkout")
    skipped, *pulled = result.stdout.splitlines()
    assert skipped.startswith("skipped: version 2 is unusable") and "default of total" in skipped
    assert pulled == ["pulled: version 1 as orders@1.0.0", "pulled: version 3 as orders@1.1.0"]
    assert result.exit_code == 0


def test_pull_writes_out_avro_references(project, registry):
    registry.add("money", record({"name": "cents", "type": "long"}, name="Money"))
    fields = ({"name": name, "type": "shop.Money"} for name in ("net", "tax"))
    registry.add("orders.v1", record(*fields), references=[("shop.Money", "money", 1)])
    assert flow("contract", "pull", "orders.v1", "--owner", "us").exit_code == 0
    paths = [field.path for field in project.store.get("orders").schema.fields]
    assert paths == ["net", "net.cents", "tax", "tax.cents"]


@pytest.mark.parametrize(
    ("schema", "kind", "references", "problem"),
    [
        ("{", "AVRO", [], "version 2: Expecting"),
        ({"type": "record"}, "AVRO", [], "version 2/orders.avsc: not valid Avro"),
        ("CgdhLnByb3Rv", "PROTOBUF", [], "compiled, not .proto text"),
        ("<x/>", "XSD", [], "not Avro, JSON or Protobuf"),
        ({"$ref": "../a.json"}, "JSON", [("../a.json", "orders", 1)], "not a path within it"),
    ],
)
def test_pull_stores_nothing_if_the_latest_version_is_unusable(
    project, registry, schema, kind, references, problem
):
    registry.add("orders", {"type": "object"}, "JSON")
    registry.add("orders", schema, kind, references)
    assert problem in flow("contract", "pull", "orders", "--owner", "us").stderr
    assert project.snapshot() is None


def test_basic_authentication_over_mutual_tls(project, monkeypatch):
    header = "Basic " + base64.b64encode("ann:pä:ss".encode()).decode()
    settings = {
        "CA_FILE": "ca.pem",
        "CERTIFICATE_FILE": "client.pem",
        "KEY_FILE": "client.key",
        "KEY_PASSWORD": "key-secret",
        "USERNAME": "ann",
        "PASSWORD_FILE": str(project.write("password", "\ufeffpä:ss\r\n")),
    }
    with FakeRegistry(header, tls=project.folder) as registry:

        def attempt(**changes):
            for name, text in (settings | changes).items():
                monkeypatch.setenv(f"FLOW_REGISTRY_{name}", text)
            return publish(project, registry.url)

        assert "is FLOW_REGISTRY_CA_FILE right?" in attempt(CA_FILE="").stderr
        assert "wrong key password" in attempt(KEY_PASSWORD="").stderr
        assert "No such file" in attempt(CA_FILE="missing.pem").stderr
        assert (
            "cannot be reached" in attempt(CERTIFICATE_FILE="", KEY_FILE="", KEY_PASSWORD="").stderr
        )
        assert "401: not accepted: Basic ***;" in attempt(USERNAME="bob").stderr
        assert project.snapshot() is None
        assert attempt().exit_code == 0


def test_a_bearer_token_serves_both_apis_and_is_never_shown(project, monkeypatch):
    with FakeRegistry("Bearer right") as registry:
        url = f"{registry.url}/apis/ccompat/v6"
        api = {"name": "api", "file": "api.graphql", "schema": "type Query { total: Int }"}
        monkeypatch.setenv("FLOW_REGISTRY_TOKEN", "hunter2")
        for options in ({}, api):
            assert "401: not accepted: Bearer ***;" in publish(project, url, **options).stderr
        monkeypatch.setenv("FLOW_REGISTRY_TOKEN", "right")
        for options in ({}, api):
            assert publish(project, url, **options).exit_code == 0


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"URL": "http://ann:hunter2@127.0.0.1"}, "must hold no credentials"),
        ({"URL": "127.0.0.1:8081"}, "must be one http(s)://"),
        ({"URL": "http://127.0.0.1:port"}, "must be one http(s)://"),
        ({"URL": ""}, "give --registry URL"),
        ({"URL": "{url}/wrong"}, "is that the API's URL?"),
        ({"PASSWORD": "hunter2"}, "needs FLOW_REGISTRY_USERNAME"),
        ({"PASWORD": "hunter2"}, "did you mean FLOW_REGISTRY_PASSWORD?"),
        ({"TOKEN": "hunter2", "TOKEN_FILE": "token"}, "not both"),
        ({"TOKEN": "hunter2\nmore"}, "one word"),
        ({"TOKEN_FILE": "hunter2"}, "FLOW_REGISTRY_TOKEN_FILE: no such file"),
        ({"TIMEOUT": "soon"}, "FLOW_REGISTRY_TIMEOUT"),
        ({}, "has no subject orders"),
    ],
)
def test_bad_settings_are_named(project, registry, monkeypatch, settings, problem):
    for name, text in settings.items():
        monkeypatch.setenv(f"FLOW_REGISTRY_{name}", text.format(url=registry.url))
    result = flow("contract", "pull", "orders", "--owner", "us")
    assert result.exit_code == 1
    assert problem in result.stderr and "hunter2" not in result.output


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", b"", b"7", b'{"a": 1}'])
def test_a_server_that_is_no_registry(project, registry, page):
    registry.answer = lambda *_: page
    assert "does not answer as a schema registry does" in publish(project, registry.url).stderr
