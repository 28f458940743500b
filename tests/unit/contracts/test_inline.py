"""Contracts whose properties are their schema, and what `flow contract test` holds records to."""

import json
from datetime import UTC, datetime

import pytest

from sidecar.contracts import ContractError, load_contract, quality_gate
from sidecar.sdk.testing import Harness
from tests.support.contracts import ORDERS, flow, inline, odcs, sla


def one(logical_type, options=None, **more):
    given = {"logicalTypeOptions": options} if options else {}
    return {"name": "a", "logicalType": logical_type, **given, **more}


def report(project, contract, records):
    path = project.write("records.jsonl", "\n".join(map(json.dumps, records)))
    return json.loads(flow("contract", "test", contract, "--file", path, "--json").stdout)


def bad_ones(project, document, records):
    path = project.write("c.yaml", document)
    return [record for record in records if report(project, path, [record])["bad"]]


OPTIONS = [
    (one("string", {"minLength": 2, "maxLength": 3}), ["ab", None], ["a", "abcd"]),
    (one("string", {"pattern": r"^\p{Lu}+$"}), ["ÄB"], ["ab"]),
    (one("string", {"format": "ipv4"}), ["192.0.2.1"], ["localhost"]),
    (one("string", enum=[{"value": "x"}, {"value": "y"}]), ["x", None], ["z"]),
    (one("integer", {"multipleOf": 6, "exclusiveMinimum": 0}), [6], [0, 7]),
    (one("integer", {"format": "u8"}), [0, 255], [-1, 256]),
    (one("number", {"maximum": 1, "multipleOf": 0.01}), [0.07], [1.01, 0.001]),
    (one("date", {"minimum": "2020-01-01"}), ["2020-01-01"], ["2019-12-31", "soon"]),
    (
        one("timestamp", {"exclusiveMaximum": "2020-01-01T01:00:00+01:00"}),
        ["2019-12-31T23:59:59Z", 10**12],
        ["2020-01-01T00:00:00Z"],
    ),
    (
        one("array", {"minItems": 1, "maxItems": 2, "uniqueItems": True}),
        [[1, 2]],
        [[], [1, 1], [1, 2, 3]],
    ),
    (one("vector", {"dimensions": 2}), [[1, 2]], [[1]]),
    (
        one("object", {"maxProperties": 1, "required": ["b"]}),
        [{"b": 1}, None],
        [{}, {"b": 1, "c": 1}],
    ),
    (one("string", required=True), ["x"], [None]),
    (one("string", primaryKey=True), ["x"], [None]),
]


@pytest.mark.parametrize(("entry", "good", "bad"), OPTIONS, ids=lambda x: str(x)[:60])
@pytest.mark.parametrize("has_file", [False, True])
def test_options_are_checked_with_a_schema_file_and_without(project, entry, good, bad, has_file):
    project.write("orders.json", {"properties": {"a": {"properties": {"b": {}}}}})
    document = odcs(properties=[entry]) if has_file else inline(entry)
    records = [{"a": value} for value in good + bad]
    assert bad_ones(project, document, records) == records[len(good) :]
    assert load_contract("c.yaml").unchecked == ()


@pytest.mark.parametrize(
    ("entry", "good", "bad"),
    [
        (one("integer"), [1, 1.0], [1.5, "1"]),
        (one("boolean"), [False], [0]),
        (one("timestamp"), ["2024-01-31 12:00:00", 1706702400], ["2024-01-31", True]),
        (one("date"), ["2024-01-31"], ["2024-13-45", "2024-01-31 or so"]),
        (one("time"), ["23:59:59"], ["77:88"]),
        (one("date", {"format": "dd/MM/yyyy", "minimum": "2020-01-01"}), ["05/06/2024"], []),
        (one("timestamp", {"minimum": "2020-01-01"}), [1717000000000000, 19800], []),
        (
            one("map", map={"key": one("string", {"maxLength": 1}), "value": one("integer")}),
            [{"x": 1}],
            [{"xy": 1}],
        ),
        (
            one("object", {"required": ["a"]}, properties=[one("string", physicalName="A")]),
            [{"A": "x"}],
            [{"a": "x"}],
        ),
        (one("date", {"format": "dd/MM/yyyy"}), ["31/01/2024"], [[]]),
        (one("array", items={"logicalType": "string", "required": True}), [["x"]], [[1], [None]]),
        (one("map", map={"key": one("string"), "value": one("integer")}), [{"x": 1}], [{"x": "y"}]),
        (one("object", properties=[one("string", required=True)]), [{"a": "x"}, None], [{}]),
        ({"name": "a", "physicalType": "varchar", "required": True}, [1, "x"], [None]),
    ],
    ids=lambda x: str(x)[:60],
)
def test_inline_types(project, entry, good, bad):
    records = [{"a": value} for value in good + bad]
    assert bad_ones(project, inline(entry), records) == records[len(good) :]


def test_a_physical_name_is_the_field_s_unless_the_schema_has_only_the_other(project):
    project.write("orders.json", ORDERS)
    email = {"name": "address", "physicalName": "email", "required": True}
    properties = [
        {"name": "orderId", "physicalName": "id", "unique": True, "description": "Ours."},
        {"name": "total", "physicalName": "TOTAL_AMT", "required": True},
        {
            "name": "buyer",
            "physicalName": "customer",
            "logicalType": "object",
            "properties": [email],
        },
    ]
    contract = load_contract(project.draft(properties=properties))
    assert [each.field for each in contract.expectations] == ["id", "total", "customer.email"]
    assert contract.fields[0].description == "Ours."
    fields = load_contract(project.write("c.yaml", inline(*properties))).fields
    assert [each.path for each in fields] == ["id", "TOTAL_AMT", "customer", "customer.email"]


@pytest.mark.parametrize("has_file", [False, True])
def test_a_key_of_several_fields_repeats_only_as_a_whole(project, has_file):
    project.write("orders.json", {"properties": {"a": {}, "b": {}}})
    keys = [{"name": name, "primaryKey": True} for name in "ab"]
    path = project.write("c.yaml", odcs(properties=keys) if has_file else inline(*keys))
    records = [{"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": 2, "b": 1}]
    assert report(project, path, records)["passed"]
    assert report(project, path, [*records, records[1], {"a": 3}])["bad"] == 2


def test_duplicates_over_several_columns(project):
    document = inline({"name": "a"}, {"name": "b"})
    rule = {
        "metric": "duplicateValues",
        "arguments": {"properties": ["b", "a"]},
        "mustBeLessThan": 1,
    }
    document["schema"][0]["quality"] = [rule]
    records = [{"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 2}]
    assert report(project, project.write("c.yaml", document), records)["bad"] == 1


@pytest.mark.parametrize(
    ("severity", "passes"), [("info", True), ("Warning", True), ("high", False)]
)
def test_an_advisory_rule_is_reported_and_fails_nothing(project, severity, passes):
    rule = {"metric": "nullValues", "mustBe": 0, "severity": severity}
    path = project.write("c.yaml", inline(one("string", quality=[rule])))
    result = flow("contract", "test", path, "--file", project.write("r.jsonl", "{}"))
    assert result.exit_code == (0 if passes else 1)
    assert f"{'warning' if passes else 'FAILED '} a: required" in result.stdout
    with Harness(quality_gate("orders.v1")(), {"contract": str(path)}) as harness:
        assert len(harness.run([b"{}"])["out"]) == passes


@pytest.mark.parametrize(
    "more",
    [
        {"slaProperties": [{**sla(latency="1h")[0], "element": "orders.a"}]},
        {"slaProperties": [{**sla(ly="1h")[0], "element": "other.b, orders.a"}]},
        {"slaProperties": sla(latency="1h"), "slaDefaultElement": "orders.a"},
        {
            "slaProperties": [
                {**x, "element": "a"} for x in (*sla(latency="99y"), *sla(latency="1h"))
            ]
        },
    ],
)
def test_a_latency_on_an_element_is_freshness(project, more):
    path = project.write("c.yaml", inline(one("timestamp"), **more))
    assert report(project, path, [{"a": datetime.now(UTC).isoformat()}])["fresh"] is True
    stale = report(project, path, [{"a": "2001-01-01T00:00:00Z"}])
    assert (stale["fresh"], stale["passed"], stale["bad"]) == (False, False, 0)


def test_a_latency_without_an_element_says_nothing_of_a_record_s_age(project):
    path = project.write("c.yaml", inline(one("timestamp"), slaProperties=sla(latency="1h")))
    assert report(project, path, [{"a": "2001-01-01T00:00:00Z"}])["passed"]


def test_protobuf_records_are_checked(project):
    messages = "message Audit {} message Order { string id = 1; int64 order_total = 2; }"
    project.write("orders.proto", f'syntax = "proto3"; {messages}')
    total = {"name": "order_total", "logicalType": "integer", "logicalTypeOptions": {"maximum": 5}}
    records = [{"id": "a", "orderTotal": "5"}, {}, {"order_total": 6}, {"id": 1}, {"di": "a"}, 7]
    document = odcs(url="orders.proto#Order", properties=[total])
    assert bad_ones(project, document, records) == records[2:]


def test_json_behind_a_registry_s_prefix_passes_the_gate_unchanged(project):
    values = [b'\0\0\0\0\7{"a": "x"}', b'\0\0\0\0\7{"a": 1}']
    path = project.write("c.yaml", inline(one("string")))
    with Harness(quality_gate("orders.v1")(), {"contract": str(path)}) as harness:
        written = harness.run(values)
    assert [record.value for outlet in ("out", "rejected") for record in written[outlet]] == values


def test_a_gate_refuses_a_rule_that_it_could_not_enforce_and_needs_no_owner(project):
    gate = quality_gate("orders.v1")
    path = project.write("c.yaml", inline(one("string", {"pattern": "("}), team={}))
    assert "is not a regular expression" in flow("contract", "validate", path).stderr
    with pytest.raises(ContractError, match="is not a regular expression"):
        Harness(gate(), {"contract": str(path)})
    project.write("c.yaml", inline(one("string"), team={}))
    with Harness(gate(), {"contract": str(path)}) as harness:
        assert harness.run([b"{}"])["out"]


@pytest.mark.parametrize("url", ["https://example.invalid/repository", "a.sql", "b.sh", "dbt.yml"])
def test_an_implementation_that_is_no_schema_leaves_the_properties_as_one(project, url):
    project.write("b.sh", "exit")
    project.write("dbt.yml", "version: 2\nmodels: []")
    contract = load_contract(project.write("c.yaml", odcs(url=url, properties=[one("string")])))
    assert ([each.path for each in contract.fields], contract.flaws) == (["a"], ())


def test_a_file_that_bends_the_standard_is_not_valid_and_can_be_compared_and_tested(project):
    def bent(scale):
        entry = one("number", {"scale": scale}, enum=[1, 2])
        return inline(entry, apiVersion="3.1.0", servers=[{"server": "a", "type": "filesystem"}])

    old, new = project.write("old.yaml", bent(2)), project.write("new.yaml", bent(3))
    assert [flow("contract", x, old).exit_code for x in ("validate", "publish")] == [1, 1]
    assert report(project, old, [{"a": 1}, {"a": 3}])["bad"] == 1
    checked = flow("contract", "check", old, new)
    assert "removed the rule a: scale 2" in checked.stdout and "no key 'scale'" in checked.stderr
    misspelt = project.write("c.yaml", inline(one("number", requird=True)))
    assert "did you mean required?" in flow("contract", "check", old, misspelt).stderr


def test_an_inline_contract_is_published_and_evolves(project):
    def publish(version, *properties):
        return flow(
            "contract", "publish", project.write("c.yaml", inline(*properties, version=version))
        )

    assert publish("1.0.0", one("integer")).exit_code == 0
    assert "added the optional field b" in publish("1.1.0", one("integer"), {"name": "b"}).stdout
    for changed in (one("number"), one("integer", required=True), one("integer", {"minimum": 0})):
        assert "publish it as 2.0.0" in publish("1.2.0", changed, {"name": "b"}).stderr
    assert flow("contract", "validate", "contracts").exit_code == 0
    assert report(project, "orders", [{"a": 1}, {"a": "x"}])["bad"] == 1


def test_earlier_versions_are_compared_with_their_own_dataset(project):
    team = {"name": "sales"}
    orders = {"name": "orders", "properties": [one("string")]}
    for version in ("1.0.0", "1.0.1"):
        draft = project.write("c.yaml", odcs(schema=[orders]) | {"version": version, "team": team})
        published = project.store.publish(load_contract(draft)).contract
    refunds = {"name": "refunds", "properties": [one("integer")]}
    both = project.write("both.yaml", odcs(schema=[refunds, orders]) | {"team": team})
    result = flow("contract", "check", published.dataset, both, "--json")
    assert (result.exit_code, json.loads(result.stdout)["findings"]) == (0, [])


def test_a_file_of_several_datasets(project):
    def several(name, **types):
        entries = [{"name": entry, "properties": [one(types[entry])]} for entry in types]
        return project.write(name, odcs(schema=entries))

    old = several("old.yaml", orders="string", refunds="integer")
    assert flow("contract", "validate", old).exit_code == 0
    unchosen = flow("contract", "test", old, "--file", project.write("r", '{"a": 1}'))
    assert unchosen.exit_code == 1 and f"choose one, as in {old}#orders" in unchosen.stderr
    assert [report(project, f"{old}#{x}", [{"a": 1}])["bad"] for x in ("orders", "refunds")] == [
        1,
        0,
    ]
    assert "it has orders, refunds" in flow("contract", "show", f"{old}#returns").stderr
    for types, code, change in [
        ({"refunds": "integer", "orders": "string", "more": "string"}, 0, "added the dataset more"),
        ({"orders": "string", "refunds": "string"}, 1, "refunds: changed a from integer to string"),
        ({"orders": "string"}, 1, "removed the dataset refunds"),
    ]:
        result = flow("contract", "check", old, several("new.yaml", **types), "--json")
        assert (result.exit_code, json.loads(result.stdout)["changes"]) == (code, [change])
