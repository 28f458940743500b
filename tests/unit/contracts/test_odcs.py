import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft201909Validator

from sidecar.contracts import ContractError, Mode, Version, load_contract
from sidecar.contracts.odcs.standard import schema_file
from sidecar.contracts.odcs.writing import new_document
from sidecar.contracts.rules import parse_rules
from sidecar.contracts.schemas import load_schema, parse_yaml
from sidecar.text.yaml_text import to_yaml
from tests.support.contracts import ORDERS, flow, odcs, sla

BY_HAND = """\
apiVersion: v3.0.2
kind: DataContract
id: 42
name: orders
version: 1.10.0
status: Active
contractCreatedTs: 2024-01-31T10:00:00Z
team:
  - {username: left, role: Owner, dateOut: 2024-01-31}
  - {username: no, role: Data Owner, name: 1.10}
schema:
  - name: orders
    physicalName: shop.orders
    authoritativeDefinitions: [{type: implementation, url: .\\orders.json}]
    quality: [{metric: rowCount, mustBeGreaterThan: 1}]
    properties:
      - {name: id, required: true, unique: true}
      - name: total
        logicalType: number
        logicalTypeOptions: {exclusiveMinimum: 0, maximum: 10, multipleOf: 2}
      - name: currency
        logicalType: string
        quality:
          - {metric: invalidValues, arguments: {validValues: [NO, SE]}, mustBe: 0}
          - {metric: nullValues, mustBeLessThan: 5, unit: percent}
      - name: customer
        logicalType: object
        properties: [{name: email, required: true}]
slaProperties:
  - {property: retention, value: 1, unit: y}
  - {property: Freshness, value: PT1H30M, element: orders.placed}
  - {property: av, value: 99.9%}
  - {property: endOfLife, value: 2030-01-01}
customProperties: [{property: compatibilityMode, value: backward}]
"""


def problems_of(path):
    with pytest.raises(ContractError) as refusal:
        load_contract(path)
    return refusal.value.problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_contract_written_by_hand_is_read_and_stored_without_retyping(project, encoding):
    project.write("orders.json", ORDERS)
    path = project.write("c.yaml", BY_HAND.replace("\n", "\r\n").encode(encoding))
    stored = project.store.publish(load_contract(path)).contract
    assert (str(stored), stored.owner, stored.mode) == ("orders@1.10.0", "no", Mode.BACKWARD)
    assert list(map(str, stored.expectations)) == [
        "id: required",
        "id: unique",
        "total: range > 0, <= 10",
        "total: multipleOf 2",
        'currency: allowed "NO", "SE"',
        "customer.email: required if parent",
    ]
    assert stored.unchecked == (
        "rowCount mustBeGreaterThan 1",
        "currency: nullValues mustBeLessThan 5 percent",
    )
    assert [(each.name, each.amount) for each in stored.commitments] == [
        ("retention", 365 * 86400),
        ("freshness", 5400),
        ("availability", 0.999),
        ("endOfLife", None),
    ]
    as_others_read_it = yaml.safe_load(stored.path.read_text())
    assert as_others_read_it["team"][1] == {"username": "no", "role": "Data Owner", "name": "1.10"}
    assert as_others_read_it["team"][0]["dateOut"] == "2024-01-31"
    assert as_others_read_it["id"] == "42"


def test_all_problems_come_at_once_each_with_its_line(project):
    project.write("orders.json", ORDERS)
    edits = [
        ("contractCreatedTs: 2024-01-31T10:00:00Z", "owner: no", "goes in team.members"),
        ("name: 1.10}", "nmae: x}", "no key 'nmae' in an entry of team; did you mean name?"),
        ("{name: id, required", "{name: id, requird", "did you mean required?"),
        ("name: total", "name: totl", "'totl' is not a field of orders.json; did you mean total?"),
        ("[NO, SE]", "[1, 2]", "does not suit a field of type string"),
        ("metric: nullValues", "metric: nulValues", "did you mean nullValues?"),
        ("name: email", "name: mail", "did you mean customer.email?"),
        ("unit: y", "unit: m", "minutes or months"),
        ("value: 99.9%", "value: 0.999", "not a percentage"),
        ("value: backward", "value: backwards", "did you mean BACKWARD?"),
    ]
    text = BY_HAND
    for old, new, _ in edits:
        text = text.replace(old, new)
    problems = problems_of(project.write("c.yaml", text))
    for (old, _, cause), problem in zip(edits, problems, strict=True):
        line = BY_HAND.count("\n", 0, BY_HAND.index(old)) + 1
        assert f"c.yaml, line {line}: " in problem and cause in problem


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"schema": odcs(url="https://example.invalid/s.json")["schema"]}, "nothing is fetched"),
        ({"schema": odcs(url="../orders.json")["schema"]}, "lies outside"),
        ({"schema": odcs(url="absent.json")["schema"]}, "there is no schema file"),
        ({"schema": odcs(url="c.yaml")["schema"]}, "the contract itself"),
        ({"schema": odcs(url="orders.json#/properties/id")["schema"]}, "only Protobuf takes"),
        ({"apiVersion": "v4.0.0"}, "apiVersion cannot be"),
    ],
)
def test_refusals(project, changes, cause):
    project.write("orders.json", ORDERS)
    project.write("../orders.json", ORDERS)
    (problem,) = problems_of(project.write("c.yaml", odcs() | changes))
    assert cause in problem


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"team": {"members": [{"username": "", "role": "owner"}]}}, "there is no owner"),
        ({"name": "../../etc", "id": "urn:orders"}, "cannot name a dataset"),
        ({"name": "Заказы", "id": "123e4567-e89b-42d3-a456-426614174000"}, "cannot name a dataset"),
        ({"name": "orders.v1", "id": "orders.v1"}, "is a schema name"),
        ({"version": "1.0.0-rc1"}, "MAJOR.MINOR.PATCH"),
        ({"version": "first"}, "MAJOR.MINOR.PATCH"),
        ({"version": 1.5}, "'1.5' is not MAJOR.MINOR.PATCH"),
        ({"status": "activ"}, "did you mean active?"),
        ({"schema": odcs()["schema"] + odcs(name="refunds")["schema"]}, "has one entry in schema"),
        ({"slaProperties": sla(latency=5)}, "give a value above 0 and a unit"),
        ({"slaProperties": sla(retension="5d")}, "did you mean retention?"),
        ({"slaProperties": [{"property": "re", "value": "7d", "unit": "h"}]}, "not a length of"),
        ({"slaProperties": [{**sla(freshness="1h")[0], "element": "place"}]}, "mean placed?"),
        ({"customProperties": [{"property": "compatibility", "value": "NONE"}]}, "no effect"),
        ({"customProperties": [{"property": "writers", "value": ['a"}']}]}, "is not PIPELINE"),
    ],
)
def test_what_the_standard_allows_is_valid_and_only_publishing_refuses(project, changes, cause):
    project.write("orders.json", ORDERS)
    path = project.write("c.yaml", odcs() | changes)
    validated, published = (flow("contract", command, path) for command in ("validate", "publish"))
    assert validated.exit_code == 0 and cause in validated.stderr
    assert (
        published.exit_code == 1
        and cause in published.stderr
        and "c.yaml, line" in published.stderr
    )
    assert flow("contract", "check", path, path).exit_code == 0
    assert project.snapshot() is None and load_contract(path).writers == ()


@pytest.mark.parametrize("name", ["Commandes payées", "注文", "orders.v1"])
def test_a_name_is_free_text_and_the_id_then_names_the_dataset(project, name):
    project.write("orders.json", ORDERS)
    published = flow("contract", "publish", project.write("c.yaml", odcs() | {"name": name}))
    assert published.stdout == "published: orders@1.0.0 as orders.v1\n"


@pytest.mark.parametrize(
    ("entry", "value", "amount"),
    [
        ({"property": "availability", "value": "99.5%", "unit": "%"}, "99.5%", 0.995),
        ({"property": "availability", "value": "99.5 %", "unit": "percent"}, "99.5 %", 0.995),
        (
            {"property": "availability", "value": 99.5, "unit": "percentage"},
            "99.5 percentage",
            0.995,
        ),
        ({"property": "retention", "value": "7d", "unit": "days"}, "7d", 7 * 86400),
        ({"property": "retention", "value": "P7D", "unit": "ISO 8601"}, "P7D", 7 * 86400),
        ({"property": "time_to_detect", "value": 2, "unit": "Hours"}, "2 Hours", 7200),
    ],
)
def test_a_commitment_may_give_its_unit_twice(project, entry, value, amount):
    contract = load_contract(project.draft(slaProperties=[entry]))
    assert [(each.value, each.amount) for each in contract.commitments] == [(value, amount)]
    assert not contract.flaws


def test_a_file_of_odcs_3_0_has_rules_and_flags_that_later_versions_dropped(project):
    options = {"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}
    quality = [
        {"type": "library", "rule": "nullCheck", "mustBe": 0},
        {"rule": "own", "unit": "rows"},
    ]
    total = {
        "name": "total",
        "logicalType": "number",
        "logicalTypeOptions": options,
        "quality": quality,
    }
    contract = load_contract(project.draft(apiVersion="v3.0.1", properties=[total]))
    assert list(map(str, contract.expectations)) == ["total: range > 0, <= 9", "total: required"]
    assert (contract.unchecked, contract.flaws) == (("total: own rows",), ())
    assert problems_of(project.draft(properties=[total]))


def test_no_wrong_shape_anywhere_is_a_crash(project):
    def damaged(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            kept = node[key]
            node[key] = [None, 1.5, [[]], {"x": {}}, "x", True][next(turns) % 6]
            yield
            node[key] = kept
            if isinstance(kept, dict | list):
                yield from damaged(kept)

    turns = iter(range(1000))
    project.write("orders.json", ORDERS)
    document = parse_yaml(BY_HAND, "c.yaml").value
    refused = 0
    for _ in damaged(document):
        try:
            refused += bool(load_contract(project.write("c.json", document)).flaws)
        except ContractError:
            refused += 1
    assert refused > 50


def test_deeply_nested_properties_end(project):
    schema, entry = {"type": "string"}, {"name": "a", "logicalType": "string", "required": True}
    for _ in range(30):
        schema = {"type": "object", "properties": {"a": schema}}
        entry = {"name": "a", "logicalType": "object", "properties": [entry]}
    contract = load_contract(project.draft(schema=schema, properties=entry["properties"]))
    assert [each.field for each in contract.expectations] == [".".join("a" * 30)]


def test_what_we_write_meets_the_standard_and_reads_back(project):
    extra = {
        "http.status": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "prices": {"type": "object", "additionalProperties": {"type": "number"}},
    }
    schema = load_schema(
        project.write("s.json", ORDERS | {"properties": ORDERS["properties"] | extra})
    )
    rules = parse_rules(
        'id: required; id: unique; total: range > 0, <= 1e20; currency: allowed no, "1e3"\n'
        "customer.email: required if parent; items[].sku: pattern ^[A-Z]: #x\n"
        "http.status: allowed 200; tags[]: pattern x; prices.*: range 0.."
    )
    document = new_document(
        "orders", Version(1, 0, 0), schema, folder=project.folder, owner="no", expectations=rules
    )
    path = project.write("c.yaml", to_yaml(document))
    Draft201909Validator(json.loads(schema_file().read_text())).validate(
        yaml.safe_load(path.read_text())
    )
    assert load_contract(path).expectations == rules


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.text(max_size=8)
    | st.text("019.e-+_ox:\n #\x85\t", max_size=6)
    | st.sampled_from(["no", "~", "null", "1e3", "2024-01-31", "<<", "="])
    | st.floats(allow_nan=False, allow_infinity=False)
)
def test_yaml_reads_back_the_same_here_and_elsewhere(value):
    text = to_yaml({"key": value})
    assert parse_yaml(text, "").value == yaml.safe_load(text) == {"key": value}


def test_validate_goes_on_after_a_bad_file(project):
    result = flow(
        "contract", "validate", project.write("bad.yaml", "a: [1"), "orders.json", project.draft()
    )
    assert (result.exit_code, result.stdout) == (1, "valid: orders@1.0.0\n")
    assert "not valid YAML" in result.stderr and "is not a data contract" in result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ("rowCount", "duplicateValues, arguments: {properties: [id, totl]}", "line 15: 'totl' is"),
        ("orders.json", "order.json", "line 14: there is no schema file"),
    ],
)
def test_a_slip_in_a_contract_written_by_hand_is_named(project, right, wrong, problem):
    project.write("orders.json", ORDERS)
    [found] = problems_of(project.write("c.yaml", BY_HAND.replace(right, wrong)))
    assert f"c.yaml, {problem}" in found


def test_validate_on_a_folder_of_drafts_says_to_name_them(project):
    draft = project.draft(folder="drafts")
    result = flow("contract", "validate", draft.parent)
    assert result.exit_code == 1
    assert result.stderr.endswith(f"name each file, such as {draft}\n")
