"""Inputs that release 6038fb0 got wrong, if they are at hand. Each kind has its own test too."""

from pathlib import Path

import pytest

from tests.support.contracts import flow

CASES = Path(__file__).parents[4] / "shared" / "cases"
TEST = "test c.odcs.yaml --file records.jsonl"


@pytest.mark.skipif(not CASES.is_dir(), reason="the files are not beside the checkout")
@pytest.mark.parametrize(
    ("folder", "command", "code", "shown"),
    [
        ("promises-weakened", "check old.odcs.yaml new.odcs.yaml", 1, "bump: major"),
        ("rpc-removed", "check old.proto new.proto", 1, "verdict: breaking"),
        ("debezium-time-unit", "check old.avsc new.avsc", 1, "verdict: breaking"),
        ("open-to-closed", "check old.json new.json", 1, "verdict: forward-compatible"),
        ("odcs-options", "test pallets.odcs.yaml --file bad.jsonl", 1, "4 records, 4 bad"),
        ("odcs-primary-key", TEST, 1, "3 records, 2 bad"),
        ("odcs-latency", TEST, 1, "FAILED  latency: 1 h"),
        ("odcs-severity", TEST, 0, "warning state: required"),
        ("odcs-inline", "validate c.odcs.yaml", 0, "valid: parcels@1.0.0"),
        ("odcs-percent", "validate c.odcs.yaml", 0, "valid: parcels@1.0.0"),
        ("odcs-physical-name", "validate c.odcs.yaml", 0, "valid: parcels@1.0.0"),
        ("avro-union-alias", "check old.avsc new.avsc", 1, "verdict: backward-compatible"),
        ("avro-sibling-type", "check Parcel.avsc Parcel.avsc", 0, "verdict: compatible"),
        ("avro-json-dump", TEST, 0, "passed: 1 record"),
        ("proto-confluent-imports", "check s.proto s.proto", 0, "verdict: compatible"),
        ("proto-oneof-rename", "check old.proto new.proto", 0, "verdict: compatible"),
        ("proto-records", TEST, 0, "ok      schema"),
    ],
)
def test_case(monkeypatch, folder, command, code, shown):
    monkeypatch.chdir(CASES / folder)
    result = flow("contract", *command.split())
    assert result.exit_code == code and shown in result.stdout, result.output
