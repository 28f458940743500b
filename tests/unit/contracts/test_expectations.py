from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.contracts import ContractError
from sidecar.contracts.expectations import Evaluator, Required, in_range, matching, one_of
from sidecar.contracts.rules import parse_rules
from sidecar.contracts.schemas.keywords import BOUNDS


def reasons(rules, *records):
    evaluator = Evaluator(parse_rules(rules))
    return [[breach.reason for breach in evaluator.judge(record)] for record in records]


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ("a: required", [{"a": 0}, {"a": ""}, {"a": False}], [{}, {"a": None}, [], 1, None]),
        ("a.b: required", [{"a": {"b": 1}}, {"a.b": 1}], [{}, {"a": None}, {"a": {}}, {"a": 1}]),
        ("a.b: required if parent", [{}, {"a": None}], [{"a": {}}, {"a": {"b": None}}]),
        ("a[].b: required", [{}, {"a": []}, {"a": [{"b": 1}]}], [{"a": [{"b": 1}, {}]}]),
        ("a.*.b: range 0..", [{"a": {"x": {"b": 1}}}], [{"a": {"x": {"b": 1}, "y": {"b": -1}}}]),
        ("http.status: range ..599", [{"http.status": 200}], [{"http.status": 600}]),
        ("a[]: unique", [{"a": [1, 2]}], [{"a": [1, 1]}]),
    ],
)
def test_paths(rule, good, bad):
    assert [record for record in good + bad if reasons(rule, record) != [[]]] == bad


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ("range 0..10", [0, 10, 0.5, None], [-1, 10.1, "5", True, float("nan"), 10**400]),
        ("range > 0, <= 1e2", [0.1, 100], [0, 101]),
        ("range -5 .. -1", [-5], [0]),
        ("range 0.1..0.3", [Decimal("0.1"), Decimal("0.3")], [Decimal("0.31")]),
        (r"pattern ^\p{Lu}{2};\d$", ["ÄB;1"], ["ab;1", 12, "AB;1\n", "AB;١"]),
        (r"pattern ^[$]\$$", ["$$"], ["$"]),
        (
            'allowed EUR, "a, b", 007, 1, no',
            ["EUR", "a, b", "007", 1.0, "no"],
            ["eur", 7, True, []],
        ),
        ("allowed [true]", [True], [1, "true"]),
    ],
)
def test_values(rule, good, bad):
    assert [value for value in good + bad if reasons(f"a: {rule}", {"a": value}) != [[]]] == bad


def test_unique_compares_as_json_does_and_a_bad_record_claims_nothing():
    values = [1, True, "1", {"x": [1]}, None, None, 1.0, {"x": [1.0]}]
    found = reasons("a: unique", *({"a": value} for value in values))
    assert list(map(bool, found)) == [False] * 6 + [True] * 2
    found = reasons("a: unique; b: required", {"a": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 1})
    assert found == [["b: is required"], [], ["a: repeats an earlier value in the batch"]]


def test_a_reason_names_the_place_and_quotes_no_value():
    assert reasons("a[].b: allowed x", {"a": [{"b": "x"}, {"b": "secret"}]}) == [
        ["a[1].b: is not an allowed value"]
    ]


def test_rules_as_people_type_them():
    text = (
        "\ufeff# why\r\n  id : Required \r\n\r\ntotal:range 1..;code: pattern a;b\n id: required;"
    )
    assert parse_rules(text) == (
        Required("id"),
        in_range("total", {"minimum": 1}),
        matching("code", "a;b"),
    )


def test_every_bad_rule_is_reported():
    expected = {
        "id required": "FIELD: RULE",
        "id: requird": "did you mean required?",
        "id: required, unique": "a line of its own",
        "a, b: required": "name one field",
        "a: range 5..1": "no number",
        "a: range 1,000..2": "'1,000' is not a number",
        "a: range 0-5": "write a range as",
        "a: range ..": "needs a minimum",
        "a: pattern (": "not a regular expression",
        'a: pattern "^x$"': "no quotes",
        "a: allowed": "empty",
        "a: allowed x,,y": "commas",
        "a: allowed “x”": "straight",
        "a: allowed x # or y": "comment",
        "a: pattern ^x$  # why": "comment",
    }
    with pytest.raises(ContractError) as refusal:
        parse_rules("\n".join(expected))
    for (rule, cause), problem in zip(expected.items(), refusal.value.problems, strict=True):
        assert rule in problem and cause in problem


numbers = st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False)
scalars = st.text('a ,;:#"\\\n\u2028é[]', max_size=5) | numbers | st.booleans()


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.builds(one_of, st.just("a"), st.lists(scalars, min_size=1, max_size=3))
    | st.builds(
        in_range,
        st.just("a"),
        st.dictionaries(st.sampled_from(BOUNDS), numbers, min_size=1, max_size=1),
    )
)
def test_a_printed_rule_reads_back(expectation):
    assert parse_rules(str(expectation)) == (expectation,)
