"""The pages, their figures, and the folder that they go to."""

import html
import json
import re
from pathlib import Path

import pytest

from sidecar.catalog import CatalogError
from sidecar.catalog.site import folder, graphs, render_site, write_site
from sidecar.catalog.site.pages import _environment
from sidecar.catalog.successors import succession
from tests.support.catalogs import LONG, Company
from tests.support.contracts import flow


@pytest.fixture(scope="module")
def pages(shop):
    return render_site(shop.load())


@pytest.fixture(scope="module")
def depot_pages(depot):
    return render_site(depot.load())


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def snapshot(site):
    return {path.name: path.read_bytes() for path in site.iterdir()}


def test_a_contracts_page_says_all_that_a_reader_needs(pages):
    page = words(pages["product-orders.v1.html"])
    for expected in (
        "Owner checkout-team",
        "total number optional With tax, in euros.",
        "id unique",
        "latency 30 s",
        "active added the optional field coupon",
        "checkout.pricer out checkout.priced",
        "billing.invoicer in checkout.orders",
        "Runtime contract. A quality gate checks its records: checkout.gate",
        "Owners: insights, Numbers Guild, finance",
    ):
        assert expected in page
    old = pages["product-invoices.v1.html"]
    assert "numbers now have letters Use invoices.v2 instead" in words(old)
    assert 'Use <a href="product-invoices.v2.html">' in old and "Discovery contract" in old
    assert "changed number from integer to string" in pages["product-invoices.v2.html"]
    assert "no contract is published" in pages["product-carts.v1.html"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("product-weights.v1", "grams integer optional Without the pallet. maximum 31500"),
        ("product-weights.v1", "pattern ^S[0-9]+$"),
        ("product-weights.v1", "not checked grams: nullValues mustBeLessThan 5 percent"),
        ("product-weights.v1", "grams unique advisory"),
        ("product-parcels.v1", 'As the scanner sees it. one of "S", "L"'),
        ("product-parcels.v1", "Owners day-shift, night-shift Team Sorting"),
        ("product-parcels.v1", "availability 99.9% retention 30 days frequency 1 day 12 hours"),
        ("product-parcels.v1", "freshness 1 h, measured on the Kafka timestamp"),
        ("product-parcels.v1", "latency 4 h, measured on scanned"),
        ("product-parcels.v1", "No known owner: sorter-of-the"),
        ("product-routes.v1", "Calls 1 Call Description Routes.Plan"),
        ("product-routes.v1", "Finds the shortest way."),
        ("product-weights.v1", "Topics weights on default , weights on eu"),
        (f"topic-{LONG[0]}", "day-shift, night-shift, Sorting"),
        ("pipeline-depot", "day-shift, night-shift, Sorting"),
        ("schema-routes.v1", 'parts/place.proto syntax = "proto3"; message Place'),
        ("schema-parcels.v1", "name: scanned logicalType: timestamp"),
    ],
)
def test_a_page_leaves_out_nothing_that_the_contract_says(depot_pages, name, expected):
    assert expected in words(depot_pages[f"{name}.html"])


def test_a_schemas_page_has_no_server_and_no_path(depot, depot_pages):
    assert not re.search(f"inner.example|{depot.folder.name}", "".join(depot_pages.values()))


def test_no_two_boxes_have_one_label(depot_pages):
    boxes = re.findall(r'<a class="node topic.*?</a>', depot_pages["lineage.html"], re.S)
    labels = ["".join(re.findall("<text x[^>]*>(.*)</text>", box)) for box in boxes]
    assert sorted(labels) == [*LONG, "gate", "routes", "weights on default", "weights on eu"]


def test_a_list_of_what_is_reached_has_no_end(company):
    chain = {f"c{n}": ({f"t{n}": "a.v1"}, {f"t{n + 1}": "a.v1"}) for n in range(52)}
    company.pipeline("big", chain)
    catalog = company.load()
    # Only the one page, since each has a figure to lay out.
    page = _environment(catalog).get_template("topic.html").render(topic=catalog.topics[0])
    assert "big.c51 52 steps" in words(page) and "t52 52 steps" in words(page)


def test_only_an_active_successor_is_recommended(company):
    company.pipeline("shop", {"s": ({"a": "a.v1"}, {})})
    for name in "abc":
        company.contract(name, "web", {"id": ("string", "")})
    company.store.deprecate("a.v1", reason="Old.", successor="b")
    company.store.deprecate("b.v1", reason="Old.", successor="c.v1", retire=True)
    page = render_site(company.load())["product-a.v1.html"]
    assert words(page).count("Old. Use c.v1 instead. Its successor b is retired.") == 2
    assert 'Use <a href="product-c.v1.html">' in page
    company.store.deprecate("c.v1", reason="Old.")
    page = words(render_site(company.load())["product-a.v1.html"])
    assert "It has no active successor." in page and not re.search("[Uu]se [bc]", page)

    first = company.store.get("a")
    assert succession(first, lambda name: []).passed == ("b is not published",)
    assert succession(first, lambda name: [first]).passed == ("b is deprecated",)


def test_every_link_leads_to_a_place_in_the_site(pages, depot_pages, hostile):
    for site in (pages, depot_pages, render_site(hostile.load())):
        for name, page in site.items():
            assert re.fullmatch(r"[a-z][a-z0-9._-]+", name)
            for link in re.findall(r'<(?:a|link|script)\b[^>]*(?:href|src)="([^"]*)"', page):
                file, _, anchor = link.partition("#")
                if link != "data:,":
                    target = site[file or name]
                    assert not anchor or f'id="{anchor}"' in target


def test_users_text_stays_text_and_namesakes_get_their_own_pages(hostile):
    catalog = hostile.load()
    site = render_site(catalog)
    assert sum(name.startswith("product-") for name in site) == len(catalog.products) == 5
    assert sum(name.startswith("topic-") for name in site) == len(catalog.topics) == 4
    assert all("{{7*7}}" in site[f"{kind}-orders.v1.html"] for kind in ("product", "schema"))
    for page in site.values():
        assert not re.search("<img|<script>|\x1b|\u202e", page)


def test_secrets_stay_out(company):
    secret = 'topics.a.connection-config { "ssl.key.password" = hunter2 }'
    company.pipeline("shop", {"s": ({"a": "a.v1"}, {})}, secret)
    exports = [company.catalog("export", "-f", each) for each in ("asyncapi", "openlineage")]
    assert [result.exit_code for result in exports] == [0, 0]
    texts = [*render_site(company.load()).values(), *(result.output for result in exports)]
    assert not any("hunter2" in text for text in texts)


def test_the_order_of_the_blueprints_makes_no_difference(shop, pages):
    again = Company(shop.folder)
    again.blueprints, again.confs = shop.blueprints[::-1], shop.confs
    assert render_site(again.load()) == pages


def test_figures_stay_small_and_lose_no_streamlet(company):
    chain = {f"c{n}": ({f"t{n}": "a.v1"}, {f"t{(n + 1) % 25}": "a.v1"}) for n in range(25)}
    company.pipeline("big", chain | {f"r{n}": ({"t0": "a.v1"}, {}) for n in range(25)})
    catalog = company.load()
    parts = graphs.parts(catalog.pipelines[0])
    assert [len(part) for part in parts] == [17, 17, 16]
    drawn = {node for number in range(3) for node in graphs.of_part(parts, number).nodes}
    assert drawn >= {*catalog.streamlets, *catalog.topics}
    labels = [node.label for node in graphs.neighbourhood(catalog.topics[0]).nodes.values()]
    assert "19 more" in labels and len(labels) < 15


def test_a_rebuild_removes_its_own_stale_pages_only(company):
    company.pipeline("old", {"s": ({"a": "a.v1"}, {})})
    site = company.write("site/mine.html", "mine").parent
    assert company.catalog("build", "-o", site).exit_code == 0
    company.write("site/topic-a.html", "my notes")
    company.blueprints.clear()
    company.pipeline("new", {"s": ({"b": "b.v1"}, {})})
    result = flow("catalog", "build", "new", "--descriptors", "descriptors", "--output", "site")
    assert result.stdout == "wrote 6 pages: open site/index.html\n"
    assert "kept site/topic-a.html" in result.stderr
    files = snapshot(site)
    assert (files["mine.html"], files["topic-a.html"]) == (b"mine", b"my notes")
    assert "pipeline-new.html" in files and "pipeline-old.html" not in files


@pytest.mark.parametrize("obstacle", ["file", "link", "folder"])
def test_nothing_is_written_over_someone_elses_file(tmp_path, obstacle):
    theirs, site = tmp_path / "theirs", tmp_path / "site"
    site.mkdir()
    index = site / "index.html"
    {"file": index.touch, "link": lambda: index.symlink_to(theirs), "folder": index.mkdir}[
        obstacle
    ]()
    with pytest.raises(CatalogError, match=r"index\.html is not from an earlier build"):
        write_site({"a.html": "a", "index.html": "b"}, site)
    assert list(site.iterdir()) == [index] and not theirs.exists()


@pytest.mark.parametrize("ledger", ["", "[]", '{"files": 1}', '{"files": {"../a.html": []}}'])
def test_a_damaged_ledger_is_not_believed(tmp_path, ledger):
    (tmp_path / folder.LEDGER).write_text(ledger)
    with pytest.raises(CatalogError, match="is damaged"):
        write_site({}, tmp_path)


def test_an_output_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "site").touch()
    with pytest.raises(CatalogError, match="it is not a folder"):
        write_site({}, tmp_path / "site")


def test_a_build_that_was_cut_short_is_tidied_by_the_next(tmp_path, monkeypatch):
    write_site({"a.html": "1\n", "b.html": "1\n"}, tmp_path)
    replace = Path.replace

    def run_out_of_room(self, target):
        if target.name == "d.html":
            raise OSError(28, "No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(CatalogError, match="No space"):
        patch.setattr(Path, "replace", run_out_of_room)
        write_site({"a.html": "2", "c.html": "2", "d.html": "2"}, tmp_path)
    (tmp_path / "b.html").write_bytes(b"1\r\n")
    assert write_site({"a.html": "3"}, tmp_path) == []
    files = snapshot(tmp_path)
    assert list(json.loads(files.pop(folder.LEDGER))["files"]) == ["a.html"]
    assert files == {"a.html": b"3"}
