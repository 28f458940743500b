"""A table is an input, and is marked as one."""

import json

import pytest

from tests.support.blueprints import stateful
from tests.support.contracts import flow


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stateful(tmp_path)

    def run(*words):
        result = flow("catalog", *words)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_a_change_reaches_what_looks_it_up(catalog):
    assert "shop.totals  direct  table customers" in catalog("impact", "customers")
    reached = json.loads(catalog("impact", "customers", "--json"))
    assert reached["streamlets"][0]["tables"] == ["customers"]
    assert [topic["name"] for topic in reached["topics"]] == ["shop.sums"]
    assert "table" not in catalog("impact", "shop.orders")
    assert "shop.customers" in catalog("impact", "shop.sums", "--upstream")


def test_the_exports_have_it_without_a_group(catalog):
    assert catalog("export", "--format", "mermaid").count("-->|table|") == 1
    event = json.loads(catalog("export", "--format", "openlineage"))
    assert "shop.customers" in [each["name"] for each in event["inputs"]]
    operations = json.loads(catalog("export", "--format", "asyncapi"))["operations"]
    table, inlet = operations["shop.totals.customers"], operations["shop.totals.refunds"]
    assert (table["action"], table["x-table"], "bindings" in table) == ("receive", True, False)
    assert inlet["bindings"]["kafka"]["groupId"]["enum"] == ["shop.totals.orders"]


def test_the_pages_mark_it(catalog, tmp_path):
    catalog("build", "--output", "site")
    pages = [page.read_text() for page in (tmp_path / "site").rglob("*.html")]
    [streamlet] = [page for page in pages if "<h1>shop.totals</h1>" in page]
    assert "<td>customers</td><td>reads as a table</td>" in streamlet
    assert streamlet.count('class="arrow dashed"') == 1
    [topic] = [page for page in pages if "<h1>shop.customers</h1>" in page]
    assert '<span class="badge">table</span>' in topic and ", table customers" in topic


def test_its_data_contract_is_verified(tmp_path, company):
    company.contract("cart-events", "web", {"id": ("string", "")})
    *_, line = stateful(tmp_path).refusal("verify", "--contracts", str(company.store.folder))
    assert "the contract of totals.customers is missing" in line
