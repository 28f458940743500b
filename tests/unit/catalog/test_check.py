"""`flow contract check` asks the catalog."""

import json

from tests.support.contracts import flow, orders_schema


def test_check_names_who_a_breaking_change_would_hit(company):
    company.pipeline("shop", {"writer": ({}, {"orders": "orders.v1"})})
    company.pipeline("bank", {"reader": ({"orders": "orders.v1"}, {})})
    company.publish()
    check = "contract", "check", "orders", company.draft("1.1.0", orders_schema(id="integer"))
    result = flow(*check, "--descriptors", "descriptors")
    assert result.exit_code == 1
    assert "it would hit what is downstream of dataset orders.v1" in result.stdout
    assert "  bank.reader  direct" in result.stdout
    result = flow(*check, "--descriptors", "descriptors", "--blueprint", "shop", "--json")
    assert json.loads(result.stdout)["impact"]["streamlets"] == []

    # Here the descriptors are not found, which must not hide the verdict.
    result = flow(*check)
    assert "verdict: breaking" in result.stdout and "cannot tell who" in result.stderr

    company.draft("1.1.0", orders_schema(note="string"))
    result = flow(*check, "--json")
    assert (result.exit_code, json.loads(result.stdout)["impact"], result.stderr) == (0, None, "")
