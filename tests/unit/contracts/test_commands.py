"""`flow contract check`, `show`, `list` and `test`."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from sidecar.cli.contract.options import ModeName
from sidecar.cli.contract.samples import last_offsets
from sidecar.contracts import Mode, Sample, check_sample, load_contract
from tests.support.contracts import ORDERS, flow, orders_schema, sla
from tests.support.processes import FLOW

RULES = [{"name": "id", "unique": True}, {"name": "total", "required": True}]
RECORDS = [{"id": "a", "total": 1}, {"id": "a", "total": 1}, {"id": 7}]


def check_file(project, content, contract="orders.odcs.yaml"):
    path = project.write("records", content)
    return json.loads(flow("contract", "test", contract, "--file", path, "--json").stdout)


def test_the_commands_modes_are_the_librarys():
    assert list(ModeName) == list(Mode)


@pytest.mark.parametrize(
    ("total", "mode", "verdict", "code", "bump"),
    [
        ("number", "FULL", "compatible", 0, "patch"),
        (None, "FULL", "compatible", 0, "minor"),
        ("integer", "forward", "forward-compatible", 0, "minor"),
        ("integer", "BACKWARD", "forward-compatible", 1, "major"),
        ("string", "NONE", "breaking", 0, "major"),
    ],
)
def test_check_on_bare_schemas(project, total, mode, verdict, code, bump):
    files = project.write("a.json", ORDERS), project.write("b.yaml", orders_schema(total=total))
    result = flow("contract", "check", *files, "--mode", mode, "--json")
    printed = json.loads(result.stdout)
    assert (printed["verdict"], result.exit_code, printed["bump"]) == (verdict, code, bump)


def test_check_against_the_store_uses_the_contracts_mode(project):
    project.publish(mode="FORWARD")
    draft = project.draft("1.1.0", orders_schema(total="integer"), mode="FORWARD", properties=RULES)
    result = flow("contract", "check", "orders", draft)
    assert result.exit_code == 0
    for expected in (
        "$.total (backward)",
        "old data that new readers cannot take: {",
        "added the expectation id: unique",
        "bump: minor, to 1.1.0\nwriters must upgrade first",
    ):
        assert expected in result.stdout
    project.write("more.json", orders_schema(note="string"))
    assert flow("contract", "check", "orders.json", "orders.json", "--strict").exit_code == 0
    assert flow("contract", "check", "orders", "more.json", "--mode", "FULL").exit_code == 0
    assert (
        flow("contract", "check", "orders", "more.json", "--mode", "FULL", "--strict").exit_code
        == 1
    )


def test_check_reports_the_problems_of_both_sides(project):
    result = flow("contract", "check", "a.json", "b.avsc")
    assert result.exit_code == 1 and result.stderr.count("no such file") == 2


def test_users_text_cannot_steer_the_terminal(project):
    nasty = "[red]\x1b[2J:smile:"
    project.publish(schema=orders_schema(**{nasty: "string"}), team={"name": nasty})
    project.store.deprecate("orders.v1", reason=nasty)
    for command in (["show", "orders"], ["list"], ["history", "orders"]):
        printed = flow("contract", *command).stdout
        assert "[red]\\x1b[2J:smile:" in printed and "\x1b" not in printed
    assert json.loads(flow("contract", "show", "orders@1.0.0", "--json").stdout)["owner"] == nasty


def test_a_narrow_terminal_gets_escapes(project, processes):
    path = project.draft(team={"name": "Zoë"})
    child = processes.run([*FLOW, "contract", "show", path], env={"PYTHONIOENCODING": "ascii"})
    assert "Zo\\xeb" in child.output and child.returncode == 0


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, RECORDS)),
        ("\r\n\r\n".join(map(json.dumps, RECORDS)) + "\r\n").encode("utf-16"),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["lines", "windows", "array", "indented"],
)
def test_a_file_is_counted_by_check(project, content):
    project.draft(properties=RULES)
    report = check_file(project, content)
    assert (report["passed"], report["records"], report["bad"]) == (False, 3, 2)
    failed = {check["check"]: check["failed"] for check in report["checks"]}
    assert failed == {"format": 0, "schema": 1, "id: unique": 1, "total: required": 1}


def test_bad_lines_are_bad_records_and_a_broken_array_is_an_error(project):
    project.draft()
    report = check_file(project, '{"id": "a"}\n\n' + "not json\n" * 5)
    assert (report["records"], report["bad"]) == (6, 5)
    assert [each["place"] for each in report["checks"][0]["examples"]] == [
        "line 3",
        "line 4",
        "line 5",
    ]
    assert not check_file(project, "\n")["passed"]
    for line, text in ((3, '[\n{"id": "a"}\n{"id": "b"}\n]'), (1, '// note\n{\n"id": "a"\n}')):
        path = project.write("records", text)
        result = flow("contract", "test", "orders.odcs.yaml", "--file", path)
        assert result.exit_code == 1 and f"records, line {line}: not valid JSON" in result.stderr


def test_freshness_by_kafkas_time_or_by_a_field(project):
    contract = load_contract(project.draft(slaProperties=sla(freshness="1h")))
    for hours, fresh in ((0.5, True), (2, False)):
        at = int((time.time() - hours * 3600) * 1000)
        report = check_sample(contract, [Sample("", b'{"id":"a"}', 1), Sample("", None, at)])
        assert (report.fresh, report.passed, report.tombstones) == (fresh, fresh, 1)
    assert check_file(project, '{"id": "a"}')["fresh"] is None

    project.draft(slaProperties=[{**sla(freshness="1h")[0], "element": "orders.placed"}])
    now = datetime.now(UTC)
    for placed, fresh in ((now, True), (now - timedelta(hours=2), False), ("soon", False)):
        assert check_file(project, {"id": "a", "placed": str(placed)})["fresh"] is fresh


def test_avro_values_and_json_among_them(project):
    schema = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "string"}]}
    contract = load_contract(project.draft(schema=schema, url="orders.avsc"))
    report = check_sample(contract, [Sample("", b"\0\0\0\0\1\2a"), Sample("", b'{"id": "a"}')])
    assert (report.bad, report.checks["format"].failed) == (1, 1)
    assert check_file(project, '{"id": "a"}')["passed"]


def test_a_sample_is_shared_among_partitions():
    held = {0: range(100), 1: range(5, 7), 2: range(0), 3: range(50, 90)}
    assert last_offsets(held, 11) == {
        0: range(95, 100),
        1: range(5, 7),
        2: range(0),
        3: range(86, 90),
    }


@pytest.mark.parametrize(
    ("name", "logical_type", "is_valid"),
    [
        ("id", "integer", False),
        ("total", "string", False),
        ("items", "object", False),
        ("total", "number", True),
        ("placed", "timestamp", True),
    ],
)
def test_a_logical_type_must_agree_with_the_schema(project, name, logical_type, is_valid):
    path = project.draft(properties=[{"name": name, "logicalType": logical_type}])
    result = flow("contract", "validate", path)
    assert (result.exit_code == 0) == is_valid
    assert (f"{name} has logicalType {logical_type}, but is" in result.stderr) != is_valid


def test_a_check_that_saw_no_record_is_not_ok(project):
    path = project.draft(properties=RULES)
    lines = flow("contract", "test", path, "--file", project.write("r", "id,total\na,1\n")).stdout
    assert "skipped schema (no record" in lines and "skipped id: unique" in lines
    assert "ok  " not in lines
    checks = check_file(project, 'nonsense\n{"id": "a", "total": 1}\n')["checks"]
    assert [check["checked"] for check in checks] == [2, 1, 1, 1]
