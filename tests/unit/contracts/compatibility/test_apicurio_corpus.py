"""The compatibility cases of Apicurio Registry, labelled by its authors (Apache-2.0)."""

import json
from pathlib import Path

import pytest

from sidecar.contracts.compatibility import Direction, compare
from sidecar.contracts.schemas import SchemaKind, parse_schema
from tests.support.schemas import assert_confirmed

CORPUS = Path(__file__).parents[5] / "shared" / "corpora" / "apicurio"
LABELS = {"both": (True, True), "backward": (True, False), "none": (False, False)}

MATCHES_ALL = "an unanchored [a-z]* or [A-Z]* matches every string, so the schemas are equal"
BOTH_EMPTY = "no string equals an array, so neither schema has any record"
DISAGREEMENTS = {
    ("String: pattern 1", "forward"): MATCHES_ALL,
    ("String: pattern 2", "backward"): MATCHES_ALL,
    ("String: pattern 2", "forward"): MATCHES_ALL,
    ("Conditional: if", "backward"): MATCHES_ALL,
    ("Conditional: if", "forward"): MATCHES_ALL,
    ("Conditional: then", "forward"): MATCHES_ALL,
    ("Conditional: else", "forward"): MATCHES_ALL,
    ("Const", "backward"): BOTH_EMPTY,
    ("Const", "forward"): BOTH_EMPTY,
    ("Complex: anyOf 1", "forward"): "maxLength lets every non-string in, so both accept anything",
    ("Complex: oneOf 1", "backward"): '"aaaaaa" fits one old branch and both new ones',
    ("Complex: oneOf 1", "forward"): "a string longer than 10 is also longer than 5",
    ("Complex: oneOf 3", "backward"): '"" fits the old branch and both new ones',
}


def verdicts(name, kind):
    """Each one-way verdict: its case, its direction, the findings, and whether the label agrees."""
    if not CORPUS.exists():
        pytest.skip("the Apicurio corpus is not beside this checkout")
    for case in json.loads((CORPUS / name).read_text())["tests"]:
        old, new = (parse_schema(case[key], kind) for key in ("original", "updated"))
        result = compare(old, new, strict=True)
        assert all(finding.proven for finding in result.findings), case["id"]
        for direction, label in zip(Direction, LABELS[case["compatibility"]], strict=True):
            yield case, direction, result, result.holds(direction) == label


def test_277_of_290_json_schema_verdicts_agree_and_none_is_unproven():
    found = list(verdicts("jsonschema-compatibility-test-data.json", SchemaKind.JSON_SCHEMA))
    differing = [(case["id"], direction) for case, direction, _, agrees in found if not agrees]
    assert sorted(differing) == sorted(DISAGREEMENTS)
    assert (len(found), len(differing)) == (290, 13)
    for case, _, result, _ in found[::2]:
        if not case["id"].startswith("String: content"):  # No validator checks these.
            assert_confirmed(result, case["original"], case["updated"])


def test_all_8_avro_verdicts_agree():
    found = verdicts("avro-compatibility-test-data.json", SchemaKind.AVRO)
    assert [agrees for *_, agrees in found] == 8 * [True]
