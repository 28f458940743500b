"""The site in headless Chromium, opened from disk."""

from urllib.parse import urldefrag

import pytest

from tests.support import catalogs

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def build(make, folder):
    assert make(folder).catalog("build", "--output", folder / "site").exit_code == 0
    return folder / "site"


def visit(node, chromium, site, patterns):
    """Checks what must hold on any page, and gives the pages by name."""
    files = sorted(file for pattern in patterns for file in site.glob(pattern))
    result = node("visit.js", chromium, *files)
    assert result["faults"] == []
    known = {file.as_uri() for file in site.iterdir()}
    pages = {file.name: result["pages"][str(file)] for file in files}
    for name, page in pages.items():
        assert {urldefrag(link).url for link in page["links"]} <= known, name
        assert not (page["injected"] or page["spilling"] or page["overlapping"]), name
        assert page["fitsPhone"] and page["cut"] == [], name
    return pages


def test_a_reader_searches_and_follows_the_graph(node, chromium, tmp_path):
    site = build(catalogs.shop, tmp_path)
    searches = {
        "COUPON": ["orders.v1"],
        "in euros": ["orders.v1"],
        "guild": ["revenue.v1"],
        "finance cents": ["payments.v1"],
        "finance deprecated": ["invoices.v1"],
        "finished cart": ["checkout.pricer"],
        "retries": ["invoices.v1", "billing.retries"],
        "<img src=x>.*": [],
    }
    result = node("browse.js", chromium, site / "index.html", *searches)
    assert result["faults"] == [] and result["found"] == searches
    assert {query: hits for query, hits in result["hits"].items() if hits} == {
        "COUPON": ["coupon"],
        "in euros": ["total"],
        "finance cents": ["cents"],
        "retries": ["billing.retries"],
    }
    assert (result["afterBack"], result["fromAnotherPage"]) == (["orders.v1"], ["revenue.v1"])
    assert result["lit"] == 8 and len(set(result["backgrounds"])) == 2
    assert len(visit(node, chromium, site, ["*.html"])) == 30


def test_long_names_are_not_cut_off_on_a_phone(node, chromium, tmp_path):
    patterns = ["index.html", "lineage.html", "product-[pw]*", "*-depot.*", "schema-routes*"]
    pages = visit(node, chromium, build(catalogs.depot, tmp_path), patterns)
    assert "added the optional field depot_parcels" in pages["product-weights.v1.html"]["text"]


def test_hostile_text_is_shown_and_does_nothing(node, chromium, tmp_path):
    pages = visit(node, chromium, build(catalogs.hostile, tmp_path), ["*.html"])
    for name in ("index.html", "product-orders.v1.html", "streamlet-end.graph.html"):
        assert "</svg></script><script>window.pwned=1</script>{{7*7}}" in pages[name]["text"]


@pytest.mark.parametrize("pipelines", [10, 1])
@pytest.mark.long
def test_no_figure_of_200_streamlets_needs_scrolling(node, chromium, tmp_path, pipelines):
    site = build(lambda folder: catalogs.large(folder, pipelines, 200 // pipelines), tmp_path)
    pages = visit(node, chromium, site, ["index.html", "pipeline-*", "*web?parse-1.*"])
    assert len(pages) == pipelines + 4 and "200 streamlets" in pages["index.html"]["text"]
    assert [name for name, page in pages.items() if page["scrolled"]] == []
