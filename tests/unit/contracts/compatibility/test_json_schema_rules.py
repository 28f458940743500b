import json

import pytest

from sidecar.contracts.compatibility import Bump, Direction, Mode, compare, json_schema
from sidecar.contracts.schemas import parse_schema
from tests.support.schemas import assert_confirmed

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def check(old, new, strict=False):
    return compare(parse_schema(old), parse_schema(new), strict)


def of(name, **keywords):
    return {"type": name, **keywords}


NARROW_AND_WIDE = {
    "an enum within a pattern": ({"enum": ["ab", "ac"]}, of("string", pattern="^a")),
    "a range within an enum": (of("integer", minimum=1, maximum=2), {"enum": [1, 2, 3]}),
    "decimal steps": (of("number", multipleOf=0.5), of("number", multipleOf=0.1)),
    "a range split across branches": (
        of("number", minimum=0, maximum=10),
        {"anyOf": [{"maximum": 5}, of("number", exclusiveMinimum=5)]},
    ),
    "patterns": (of("string", pattern="^[ab]{2}$"), of("string", pattern=r"^\w+$", minLength=2)),
    "lookahead": (of("string", pattern=r"^(?=.*\d)[a-z\d]{8}$"), of("string", pattern=r"\d")),
    "decimals as text": tuple(
        of("string", pattern=rf"^(?![-.]*$)-?0*(?=[\d.]{{1,{n + 3}}}0*$)\d{{0,{n}}}\.\d{{0,2}}0*$")
        for n in (4, 8)
    ),
    "formats": (of("string", format="uri"), of("string", format="uri-reference")),
    "a format's length": (of("string", format="date"), of("string", maxLength=10)),
    "tuples": (of("array", prefixItems=[INTEGER], items=False), of("array", items=NUMBER)),
    "contains": (of("array", items=INTEGER, minItems=2), {"contains": NUMBER, "minContains": 2}),
    "maxContains": (
        of("array", contains=NUMBER, minContains=0, maxContains=1),
        of("array", contains=INTEGER, minContains=0, maxContains=1),
    ),
    "few unique values": (of("array", items={"enum": [1, 2]}, uniqueItems=True), {"maxItems": 2}),
    "few names": (of("object", propertyNames={"enum": ["a", "b"]}), {"maxProperties": 2}),
    "pattern properties": (
        of("object", patternProperties={"^a": INTEGER}),
        of("object", patternProperties={"^ab": NUMBER}),
    ),
    "dependencies": (of("object", required=["b"]), {"dependentRequired": {"a": ["b"]}}),
    "a union pulled out of a property": (
        record(["a"], a={"type": ["string", "integer"]}),
        {"oneOf": [record(["a"], a=STRING), record(["a"], a=NUMBER)]},
    ),
    "a condition": (
        of("integer", multipleOf=6),
        {"if": {"multipleOf": 2}, "then": {"multipleOf": 3}, "else": {"minimum": 0}},
    ),
    "negation": (STRING, {"not": NUMBER}),
    "unevaluated properties": (
        {"allOf": [record(a=STRING)], "unevaluatedProperties": False},
        {"anyOf": [record(a=STRING), record(b=STRING)], "unevaluatedProperties": False},
    ),
    "unevaluated items": (
        of("array", prefixItems=[STRING], items=INTEGER),
        {"allOf": [{"prefixItems": [STRING]}], "unevaluatedItems": NUMBER},
    ),
    "recursion unrolled": (
        record(n=INTEGER, next=record(n=NUMBER, next={"$ref": "#"})),
        record(n=NUMBER, next={"$ref": "#"}),
    ),
    "a schema that only an endless record would fit": (record(["a"], a={"$ref": "#"}), STRING),
}


@pytest.mark.parametrize(("narrow", "wide"), NARROW_AND_WIDE.values(), ids=NARROW_AND_WIDE)
def test_widening_is_proven_and_narrowing_is_refuted(narrow, wide):
    result = check(narrow, wide, strict=True)
    assert result.verdict == "backward-compatible"
    if "multipleOf" not in wide:  # The stock validator divides floats.
        assert_confirmed(result, narrow, wide)


def test_a_proof_that_leaned_on_a_wrong_guess_about_recursion_is_dropped():
    # While `a` is being solved, `b` seems to have no value, since it needs an `a`. Then `a` turns
    # out to be an array, and `c` needs a `b` after all.
    a, b, c = ({"$ref": f"#/$defs/{name}"} for name in "abc")
    definitions = {
        "a": {"anyOf": [record(["b"], b=b), of("array")]},
        "b": record(["a"], a=a, c=c),
        "c": record(["b"], b=b),
    }
    old = record(["a", "c"], b=b, a=a, c=c) | {"$defs": definitions}
    assert not check(old, STRING, strict=True).holds(Direction.BACKWARD)


def test_each_problem_is_a_finding_of_its_own_in_plain_words():
    def line(**changes):
        return of("array", items=record(["sku"], sku=STRING, **changes))

    old = record(["id"], id=STRING, lines=line(count=NUMBER), state={"enum": ["new", "paid"]})
    old["properties"]["e mail"] = {"anyOf": [of("string", maxLength=20), of("null")]}
    new = record(["id", "shop"], id=STRING, lines=line(count=INTEGER), state={"enum": ["new"]})
    new["properties"]["e mail"] = {"anyOf": [of("string", maxLength=10), of("null")]}
    result = check(old, new)
    assert_confirmed(result, old, new)
    assert {finding.path: finding.reason for finding in result.findings} == {
        "$.shop": "the new schema requires this property, and the old one does not have it",
        "$.lines[].count": "the old schema allows number, and the new one only integer",
        "$.state": 'the old schema allows "paid", and the new one does not',
        '$["e mail"]': "the new schema has maxLength 10, where the old one has maxLength 20",
    }
    assert {"id": "text"} in [one["example"] for one in result.to_json()["findings"]]


def test_each_variant_of_a_tagged_union_is_reported_apart():
    def variant(tag, amount=INTEGER):
        return record(["kind"], kind={"const": tag}, amount=amount)

    old = {"oneOf": [variant("a", NUMBER), variant("b"), variant("c"), variant("d")]}
    result = check(old, {"oneOf": [variant("a"), variant("b")]})
    assert sorted((finding.path, finding.reason) for finding in result.findings) == [
        ("$.amount", "the old schema allows number, and the new one only integer"),
        ("$.kind", 'the old schema has the variant "c", and the new one does not'),
        ("$.kind", 'the old schema has the variant "d", and the new one does not'),
    ]


def test_an_enum_inside_a_variant_is_not_taken_for_its_tag():
    def union(*states):
        cat = record(["kind"], kind={"const": "cat"})
        return {"oneOf": [cat, record(["kind"], kind={"const": "dog"}, state={"enum": states})]}

    (finding,) = check(union("in", "out"), union("in")).findings
    assert finding.path == "$.state"


@pytest.mark.parametrize(
    ("around", "verdict"),
    [
        (lambda one: one, "compatible"),
        (lambda one: one | {"additionalProperties": True}, "forward-compatible"),
        (lambda one: one | {"additionalProperties": {}}, "forward-compatible"),
        (lambda one: one | {"unevaluatedProperties": True}, "forward-compatible"),
        (lambda one: one | {"if": {"required": ["a"]}, "then": {"required": ["c"]}}, "compatible"),
        (lambda one: record(x=of("array", items={"anyOf": [one, of("null")]})), "compatible"),
        (lambda one: {"allOf": [one], "description": "a wrapper"}, "compatible"),
        (lambda one: one | {"additionalProperties": False}, "backward-compatible"),
        (lambda one: one | {"additionalProperties": INTEGER}, "breaking"),
        (lambda one: one | {"minProperties": 3}, "forward-compatible"),
        (lambda one: {"allOf": [one, record(c=STRING)]}, "forward-compatible"),
    ],
)
def test_adding_an_optional_field(around, verdict):
    old, new = around(record(a=STRING)), around(record(a=STRING, b=STRING))
    assert check(old, new).verdict == verdict
    assert check(old, new, strict=True).verdict != "compatible"


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_an_object_that_says_it_is_open_cannot_be_closed(keyword):
    result = check(*(record(a=STRING) | {keyword: is_open} for is_open in (True, False)))
    assert result.verdict == "forward-compatible" and result.findings[0].example
    assert check(record(a=STRING), record(a=STRING) | {keyword: False}).verdict == "compatible"


def test_a_time_unit_that_kafka_connect_gives_as_a_title_is_a_constraint():
    old, new = (INTEGER | {"title": f"io.debezium.time.{x}Timestamp"} for x in ("", "Micro"))
    assert check(record(at=old), record(at=new)).verdict == "breaking"
    decimal = STRING | {"title": "org.apache.kafka.connect.data.Decimal"}
    scaled = (decimal | {"connect.parameters": {"scale": scale}} for scale in "24")
    assert check(*scaled).verdict == "breaking"


def test_the_assumption_does_not_hide_a_change_under_all_of():
    old, new = ({"allOf": [record(["a"], a=STRING), record(b=b)]} for b in (STRING, INTEGER))
    assert check(old, new).verdict == "breaking"


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (of("string", format="sku"), STRING),
        (of("integer", format="int32"), of("integer", format="int64")),
        (of("string", contentEncoding="base64"), STRING),
        (of("string", maxLength=2**31), STRING),
        (of("string", minLength=60, pattern="^(a+)+b$"), of("string", minLength=60)),
        (of("array", maxItems=10**9), of("array")),
    ],
)
def test_a_finding_has_no_example_when_no_validator_could_confirm_one(narrow, wide):
    (finding,) = check(narrow, wide).findings
    assert (finding.direction, finding.proven, finding.example) == (Direction.FORWARD, True, None)


def test_a_format_of_strings_says_nothing_about_numbers():
    assert check(INTEGER, of("integer", format="email")).verdict == "compatible"


def test_a_pattern_that_cannot_be_followed_is_unproven_only_if_it_changes():
    doubled, tripled = (record(a=of("string", pattern=p)) for p in (r"^(.)\1+$", r"^(.)\1\1+$"))
    result = check(tripled, doubled)
    unproven = next(one for one in result.findings if one.direction is Direction.BACKWARD)
    assert (result.verdict, unproven.path, unproven.proven) == ("unproven", "$.a", False)
    assert not result.allowed_by(Mode.BACKWARD) and result.bump(Mode.NONE) is Bump.MAJOR
    assert check(doubled, doubled | {"required": ["a"]}).verdict == "forward-compatible"


def test_running_out_of_steps_is_unproven(monkeypatch):
    monkeypatch.setattr(json_schema, "STEPS_PER_DIRECTION", 20_000)
    old, new = (of("string", pattern=f"a.{{30}}{end}") for end in (r"\Z", r"(\Z)"))
    assert check(old, new).verdict == "unproven"


def test_definitions_that_double_at_each_level_end(monkeypatch):
    def doubling(leaf):
        levels = {f"d{n}": {"allOf": 2 * [{"$ref": f"#/$defs/d{n + 1}"}]} for n in range(40)}
        return {"$ref": "#/$defs/d0", "$defs": levels | {"d40": leaf}}

    monkeypatch.setattr(json_schema, "STEPS_PER_DIRECTION", 20_000)
    assert check(doubling(INTEGER), doubling(NUMBER)).verdict == "backward-compatible"


@pytest.mark.parametrize(
    ("new", "bumps", "first"),
    [
        (record(a=INTEGER | {"description": "x"}), "patch patch patch patch", None),
        (record(a={"$ref": "#/$defs/n"}) | {"$defs": {"n": INTEGER}}, "patch " * 4, None),
        (record(a=INTEGER, description=STRING), "minor minor minor minor", None),
        (record(a=NUMBER), "minor major major minor", "readers"),
        (record(["a"], a=INTEGER), "major minor major minor", "writers"),
        (record(a=STRING), "major major major major", None),
    ],
)
def test_the_bump_in_each_mode(new, bumps, first):
    result = check(record(a=INTEGER), new)
    assert [result.bump(mode) for mode in Mode] == bumps.split()
    assert result.upgrade_first == first
    assert result.allowed_by(Mode.NONE)


def test_the_record_null_is_an_example_like_any_other():
    result = check({"type": ["string", "null"]}, STRING)
    assert json.dumps(result.to_json()["findings"][0]["example"]) == "null"


def test_a_change_of_language_is_breaking():
    assert check(record(), {"type": "record", "name": "R", "fields": []}).verdict == "breaking"
