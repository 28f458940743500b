import json

import pytest

from sidecar.contracts import ContractError, quality_gate
from sidecar.sdk import NULL, Record, describe
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.contracts import ORDERS, flow

UNIQUE_ID = [{"name": "id", "unique": True}]


def gate(**parameters):
    values = {key.replace("_", "-"): value for key, value in parameters.items()}
    return Harness(quality_gate("orders.v1")(), values)


def reasons(written):
    return [dict(record.headers)["flow-rejected-reason"].decode() for record in written["rejected"]]


def test_good_records_pass_unchanged_and_bad_ones_gain_a_reason():
    good = Record(b'{ "id": "a" }', b"k", [("h", b"1"), ("n", NULL)], timestamp_ms=5)
    bad = Record(b"{}", b"k", [("flow-rejected-reason", b"old"), ("h", b"1")], timestamp_ms=6)
    with gate(rules="id: required") as harness:
        written = harness.run([good, bad, Record(key=b"k", tombstone=True)])
    first, deletion = written["out"]
    assert (first.value, first.key, first.headers) == (good.value, b"k", good.headers)
    assert first.timestamp_ms == 5 and first.headers[1][1] is NULL and deletion.tombstone
    (rejected,) = written["rejected"]
    assert (rejected.value, rejected.key, rejected.timestamp_ms) == (b"{}", b"k", 6)
    assert rejected.headers == [("h", b"1"), ("flow-rejected-reason", b"id: is required")]


@pytest.mark.parametrize("contract", ["contracts", "orders.odcs.yaml"])
def test_a_contract_gives_the_schema_and_expectations_and_rules_add_to_them(project, contract):
    project.publish(properties=UNIQUE_ID)
    with gate(contract=contract, rules="total: range 0..") as harness:
        written = harness.run([b'{"id":"a"}', b'{"id":"a"}', b'{"id":1,"total":-1}'])
        assert len(harness.run([b'{"id":"a"}'])["out"]) == 1
    repeat, both = reasons(written)
    assert repeat == "id: repeats an earlier value in the batch"
    assert both.startswith("id: ") and both.endswith("; total: is outside the range >= 0")


def test_no_value_can_stall_a_gate_that_rejects(project):
    project.write("closed.json", ORDERS | {"additionalProperties": {"type": "array"}})
    values = [
        b"",
        b"\xff\x00",
        b'{"id": NaN}',
        b'{"id": ' + b"9" * 5000 + b"}",
        '{"id": "a"}'.encode("utf-16"),
        '{"id": "b"}'.encode("utf-8-sig"),
        b"[" * 100_000,
        b'{"id": ' + b"[" * 900 + b"]" * 900 + b"}",
        b'{"id": "a", "\\ud800\\n' + b"x" * 5000 + b'": 1}',
    ]
    with gate(schema="closed.json", rules="id: unique") as harness:
        written = harness.run(values)
    assert [record.value for record in written["rejected"]] == values
    assert all(len(reason) < 600 and reason.isprintable() for reason in reasons(written))


def test_failing_names_the_offset_and_no_value():
    with gate(rules="id: allowed a", on_violation="fail") as harness:
        with pytest.raises(BatchFailed, match="id: is not an allowed value") as failure:
            harness.run([b'{"id":"a"}', b'{"id":"secret"}', b"{}"])
        assert failure.value.offset == 1 and "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "nothing to enforce"),
        ({"rules": "id: required", "on_violation": "drop"}, "reject or fail"),
        ({"schema": "orders.json", "rules": "totl: required"}, "did you mean total?"),
        ({"schema": "orders.json", "contract": "x"}, "not both"),
        ({"contract": "orders.odcs.yaml"}, "is for orders.v2"),
        ({"schema": "a.avsc"}, "a gate reads JSON"),
    ],
)
def test_bad_parameters_are_refused_before_any_record(project, parameters, cause):
    project.draft("2.0.0")
    project.write("a.avsc", {"type": "record", "name": "A", "fields": []})
    with pytest.raises(ContractError, match=cause):
        gate(**parameters)


def test_ports_carry_the_users_schema_names(project):
    assert flow("contract", "gate", "Shop.orders.v1", "--descriptor", "d/gate.json").exit_code == 0
    written = json.loads((project.folder / "d/gate.json").read_text())["streamlet"]
    ports = written["inlets"] + written["outlets"]
    assert written["name"] == "shop-orders-v1-gate"
    assert [port["contract"]["schema_name"] for port in ports] == ["Shop.orders.v1"] * 3
    declared = describe(quality_gate("orders.v1", reads="raw.v1", rejects="bad.v1"))
    carried = {port.name: port.contract.schema_name for port in declared.inlets + declared.outlets}
    assert carried == {"in": "raw.v1", "out": "orders.v1", "rejected": "bad.v1"}
    assert flow("contract", "gate", "orders.v1", "--name", "Not Legal").exit_code == 1
