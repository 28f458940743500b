"""`check` and `publish` give the same answer, and list every change."""

import copy
import json
import shutil
from pathlib import Path

import pytest

from sidecar.contracts import changes, load_contract
from tests.support.contracts import ORDERS, flow, inline, orders_schema, sla

RELEASED = Path(__file__).parents[2] / "released/6038fb0/contracts"


def rules(*entries, name="total"):
    return {"properties": [{"name": name, "quality": list(entries)}]}


def options(name, logical_type, **given):
    return {
        "properties": [{"name": name, "logicalType": logical_type, "logicalTypeOptions": given}]
    }


def allowed(*values, **more):
    rule = {"metric": "invalidValues", "arguments": {"validValues": values}, "mustBe": 0, **more}
    return rules(json.loads(json.dumps(rule)), name="currency")


def nulls(**limit):
    return rules({"metric": "nullValues", "unit": "percent", **limit})


def since(day):
    """With a rule on the text too, which must not hide the range."""
    pattern = {"metric": "invalidValues", "arguments": {"pattern": "^2"}, "mustBe": 0}
    return {
        "properties": [
            options("placed", "date", minimum=day)["properties"][0] | {"quality": [pattern]}
        ]
    }


def keys(*names):
    return {"properties": [{"name": name, "primaryKey": True} for name in names]}


def promises(**values):
    return {"slaProperties": sla(**values)}


def on_topic(name):
    return {"topic": name}


def answers(project, old, new):
    """The step that `check` names, once `publish` has shown that it needs just that."""
    project.publish(**old)
    checked = flow("contract", "check", "orders", project.draft("1.0.1", **new), "--json")
    result = json.loads(checked.stdout)
    assert checked.exit_code == (result["bump"] == "major")
    for version in ("1.0.1", "1.1.0", "2.0.0"):
        published = flow("contract", "publish", project.draft(version, **new))
        assert (published.exit_code == 0) == (version == result["next_version"])
        if version != "2.0.0":
            assert all(change in published.output for change in result["changes"])
        if published.exit_code == 0:
            break
    return result["bump"], result["changes"]


@pytest.mark.parametrize("mode", ["FULL", "BACKWARD", "FORWARD"])
def test_weakened_promises_need_a_major_in_every_mode(project, mode):
    old = {**allowed("EUR"), **promises(retention="30d")}
    new = {**allowed("EUR", "USD"), **promises(retention="1h")}
    assert answers(project, old | {"mode": mode}, new | {"mode": mode}) == (
        "major",
        [
            'loosened the expectation currency: allowed "EUR" to currency: allowed "EUR", "USD"',
            "loosened the commitment retention: 30d to retention: 1h",
        ],
    )


def test_weakened_promises_need_a_major_under_none_too(project):
    project.publish(mode="NONE", **promises(retention="30d"))
    assert (
        "publish it as 2.0.0"
        in flow("contract", "publish", project.draft("1.1.0", mode="NONE")).stderr
    )


@pytest.mark.parametrize(
    ("lax", "strict"),
    [
        ({}, {"properties": [{"name": "total", "required": True}]}),
        ({}, rules({"type": "text", "description": "Never a refund."})),
        ({}, rules({"type": "sql", "query": "SELECT 1", "mustBe": 1})),
        ({}, on_topic("shop.orders")),
        ({}, promises(timeOfAvailability="09:00")),
        (allowed("EUR", "USD"), allowed("EUR")),
        (allowed("EUR", severity="warning"), allowed("EUR")),
        (options("total", "number", maximum=10), options("total", "number", exclusiveMaximum=10)),
        (options("total", "number", multipleOf=2), options("total", "number", multipleOf=6)),
        (
            options("id", "string", pattern="^[a-z]+$"),
            options("id", "string", pattern="^[a-f]{2}$"),
        ),
        (options("id", "string", maxLength=9), options("id", "string", maxLength=8)),
        (since("2020-01-01"), since("2021-01-01")),
        ({}, options("placed", "timestamp", defaultTimezone="Europe/Paris")),
        (nulls(mustBeLessThan=10), nulls(mustBeLessThan=5)),
        (nulls(mustBeLessOrEqualTo=5), nulls(mustBeLessThan=5)),
        (nulls(mustBeLessThan=5), nulls(mustBe=0)),
        (nulls(mustBeBetween=[1, 9]), nulls(mustBeBetween=[2, 9])),
        (promises(availability=99), promises(availability="99.9%")),
        (promises(latency="1h"), promises(latency="5 min")),
        (promises(retention="1y"), promises(retention="unlimited")),
        (promises(frequency="1 d"), promises(frequency="1 h")),
        (promises(endOfLife="2030-01-01"), promises(endOfLife="2031-01-01")),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_tightening_is_a_minor_and_loosening_a_major(project, lax, strict):
    assert answers(project, lax, strict)[0] == "minor"
    shutil.rmtree(project.store.folder)
    assert answers(project, strict, lax)[0] == "major"


@pytest.mark.parametrize(
    ("old", "new", "bump", "change"),
    [
        (on_topic("a"), on_topic("b"), "major", "changed the topic from a to b"),
        (
            keys("id"),
            keys("id", "total"),
            "major",
            "loosened the expectation id: unique to id: unique with total",
        ),
        (
            rules({"type": "sql", "query": "A", "mustBe": 0}),
            rules({"type": "sql", "query": "B", "mustBe": 0}),
            "major",
            "removed the rule total: A mustBe 0",
        ),
        (
            promises(retention="1d"),
            promises(retention="24h"),
            "patch",
            "changed the commitment retention: 1d to retention: 24h",
        ),
        (
            {"properties": [{"name": "id", "required": True}]},
            rules({"metric": "nullValues", "mustBe": 0}, name="id"),
            "patch",
            None,
        ),
        (
            {"properties": [{"name": "total", "description": "In euros."}]},
            {"properties": [{"name": "total", "description": "In cents."}]},
            "patch",
            'changed the description of total from "In euros." to "In cents."',
        ),
        (
            {"properties": [{"name": "id", "classification": "secret"}]},
            {"properties": [{"name": "id", "classification": "public"}]},
            "patch",
            'changed schema[orders].properties[id].classification: "secret" to "public"',
        ),
        ({}, {"tags": ["finance"]}, "patch", 'added tags: ["finance"]'),
        ({}, {"mode": "BACKWARD"}, "patch", "changed the mode from FULL to BACKWARD"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_other_changes(project, old, new, bump, change):
    found, listed = answers(project, old, new)
    assert (found, listed[0] if listed else None) == (bump, change)


def test_check_looks_at_every_version_of_the_major(project):
    project.publish("1.0.0", orders_schema(note="string"))
    project.publish("1.1.0")
    project.publish("2.0.0", orders_schema(id="integer"))
    draft = project.draft("1.2.0", orders_schema(note="integer"))
    for name in (
        "orders",
        "orders.v1",
        "orders@1.1.0",
        "contracts/orders/1.1.0/contract.odcs.yaml",
    ):
        checked = flow("contract", "check", name, draft)
        assert checked.exit_code == 1 and "against orders@1.0.0" in checked.stdout
        assert "bump: major, to 3.0.0" in checked.stdout
    assert "publish it as 3.0.0" in flow("contract", "publish", draft).stderr


def test_history_lists_every_change_with_the_breaking_ones_first(project):
    def schema(states, most, **more):
        own = {"state": {"enum": states}, "count": {"type": "integer", "maximum": most}}
        return {"type": "object", "properties": more | own}

    project.publish("1.0.0", schema(["new", "paid"], 100))
    project.publish("2.0.0", schema(["open"], 10, note={"type": "string"}), tags=["x"])
    assert json.loads(flow("contract", "history", "orders", "--json").stdout)[1]["changes"] == [
        'changed state from one of "new", "paid" to one of "open"',
        "changed count from maximum 100 to maximum 10",
        "added the optional field note",
        'added tags: ["x"]',
    ]


def test_a_change_that_no_field_shows_is_still_listed(project):
    either = copy.deepcopy(ORDERS) | {"not": {"required": ["total", "items"]}}
    old = load_contract(project.draft(folder="old"))
    new = load_contract(
        project.draft(schema=either | {"properties": orders_schema(note="string")["properties"]})
    )
    first, second = changes(old, new)
    assert first.startswith("changed $: ") and second == "added the optional field note"


def test_calls_and_messages_of_protobuf_are_listed(project):
    old = 'syntax = "proto3"; message A { int32 n = 1; } service S { rpc One(A) returns (A); }'
    new = old.replace("One", "Two").replace("message A", "message B {} message A")
    result = flow("contract", "check", project.write("a.proto", old), project.write("b.proto", new))
    assert result.stdout.splitlines()[:7] == [
        "verdict: breaking",
        "  S.One (backward and forward): the new schema has no call S.One",
        "changes:",
        "  removed the call S.One",
        "  added the message B",
        "  changed the record from A to B",
        "  added the call S.Two",
    ]


def test_a_store_of_the_first_release_validates_and_takes_new_versions(project):
    shutil.copytree(RELEASED, project.store.folder)
    before = project.snapshot()
    assert flow("contract", "validate", "contracts").stdout.count("valid: ") == 2
    assert flow("contract", "history", "orders").exit_code == 0
    shutil.copytree(RELEASED / "orders/1.1.0", "draft")
    draft = Path("draft/contract.odcs.yaml")
    assert flow("contract", "publish", draft).stdout.startswith("unchanged")
    assert project.snapshot() == before
    draft.write_text(draft.read_text().replace("version: 1.1.0", "version: 1.1.1"))
    assert flow("contract", "publish", draft).exit_code == 0


def one(**more):
    return inline({"name": "a", "logicalType": "string", **more})


def matching(pattern):
    return one(
        quality=[{"metric": "invalidValues", "arguments": {"pattern": pattern}, "mustBe": 0}]
    )


def keyed(**key):
    return one(logicalType="map", map={"key": {"logicalType": "integer", **key}, "value": {}})


def twice(logical_type):
    return one() | {"schema": [*one(logicalType=logical_type)["schema"], *one()["schema"]]}


def served(form):
    return one() | {"servers": [{"server": "a", "type": "kafka", "host": "a:1", "format": form}]}


def often(most):
    return one() | {"slaProperties": [{"property": "frequency", "value": 1, "valueExt": most}]}


@pytest.mark.parametrize(
    ("old", "new", "bump", "listed"),
    [
        (one(physicalType="varchar(9)"), one(physicalType="text"), "major", "physicalType"),
        (one(relationships=[{"to": "b.id"}]), one(), "major", "relationships"),
        (one(), one(relationships=[{"to": "b.id"}]), "minor", "relationships"),
        (served("json"), served("avro"), "major", "format"),
        (often(1), often(30), "major", "valueExt"),
        (
            *(one(quality=[{"type": "text", "name": x, "description": "Late."}]) for x in "19"),
            "major",
            "rule",
        ),
        (one(), one() | {"schema": [one()["schema"][0] | {"name": "sales"}]}, "major", "topic"),
        (keyed(logicalTypeOptions={"minimum": 0}), keyed(), "major", "map.key"),
        (twice("string"), twice("integer"), "major", "changed a from string"),
        (matching(r"^\w+$"), matching("^[a-zé]+$"), "major", "changed the expectation"),
        (matching(r"^\d+$"), matching("^[0-9]{3}$"), "minor", "tightened"),
        (one(logicalTypeOptions={"pattern": r"\p{Alpha}"}), one(), "major", "removed the rule"),
        (*(one(enum=[{"value": "e", "label": x}]) for x in ("Euros", "Cents")), "patch", "Cents"),
        (
            *(one(quality=[{"metric": "nullValues", "mustBe": 0, "name": x}]) for x in "AB"),
            "patch",
            "quality[A]",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_only_the_odcs_file_says(project, old, new, bump, listed):
    files = project.write("old.yaml", old), project.write("new.yaml", new)
    result = json.loads(flow("contract", "check", *files, "--json").stdout)
    assert result["bump"] == bump and listed in result["changes"][0], result


def test_a_contract_s_protobuf_record_does_not_change_unasked(project):
    order = "message Order { string id = 1; }"
    project.publish(schema=f'syntax = "proto3"; {order}', url="orders.proto")
    draft = project.draft(
        "1.1.0", f'syntax = "proto3"; message Ping {{}} {order}', url="orders.proto"
    )
    assert "end the url in #Order" in flow("contract", "publish", draft).stderr
    draft.write_text(draft.read_text().replace("orders.proto", "orders.proto#Order"))
    assert flow("contract", "publish", draft).exit_code == 0
    assert [each.path for each in project.store.get("orders").fields] == ["id"]


def test_check_says_when_a_draft_s_number_is_too_small(project):
    project.publish()
    for version, is_too_small in (("1.0.1", True), ("1.1.0", False)):
        checked = flow(
            "contract", "check", "orders", project.draft(version, orders_schema(a="string"))
        )
        assert (f"would refuse this as {version}" in checked.stderr) == is_too_small


def test_a_history_that_laxer_rules_allowed_goes_on(project):
    laxer = Path(__file__).parents[2] / "released/6038fb0/laxer-contracts"
    shutil.copytree(laxer, project.store.folder)
    assert flow("contract", "validate", "contracts").stdout.count("valid: ") == 2
    shutil.copytree(laxer / "orders/1.1.0", "draft")
    draft = Path("draft/contract.odcs.yaml")
    assert flow("contract", "publish", draft).stdout.startswith("unchanged")
    text = draft.read_text().replace("version: 1.1.0", "version: 1.1.1")
    draft.write_text(text.replace("other.at", "orders.at"))
    assert "changed the commitment" in flow("contract", "publish", draft).stderr
    draft.write_text(text)
    assert flow("contract", "check", "orders", draft).exit_code == 0
    records = project.write("r.jsonl", '{"at": "05/06/2024", "more": {"k": 1}}')
    assert flow("contract", "test", "orders", "--file", records).exit_code == 0
