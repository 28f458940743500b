"""The pages, their figures, and the folder that they go to."""

import html
import json
import re
from pathlib import Path

import pytest

from sidecar.catalog import CatalogError
from sidecar.catalog.site import folder, graphs, render_site, write_site
from tests.support.catalogs import Company
from tests.support.contracts import flow


@pytest.fixture(scope="module")
def pages(shop):
    return render_site(shop.load())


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
        "Owners: insights, finance",
    ):
        assert expected in page
    old = pages["product-invoices.v1.html"]
    assert "numbers now have letters Use invoices.v2 instead" in words(old)
    assert 'Use <a href="product-invoices.v2.html">' in old and "Discovery contract" in old
    assert "changed number from integer to string" in pages["product-invoices.v2.html"]
    assert "no contract is published" in pages["product-carts.v1.html"]


def test_every_link_leads_to_a_place_in_the_site(pages, hostile):
    for site in (pages, render_site(hostile.load())):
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
    assert "{{7*7}}" in site["product-orders.v1.html"]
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
    again.blueprints = shop.blueprints[::-1]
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
