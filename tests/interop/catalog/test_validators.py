"""Each export before its own project's tools. A spoilt copy shows that each tool can refuse."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sidecar.text.terminal import printable
from tests.support import catalogs

pytestmark = [pytest.mark.long, pytest.mark.timeout(600), pytest.mark.xdist_group("exports")]


@pytest.fixture(scope="module")
def companies(tmp_path_factory):
    makers = catalogs.shop, catalogs.hostile, catalogs.depot
    return [make(tmp_path_factory.mktemp("company")) for make in makers]


def export(company, format, *options):
    file = company.folder / "-".join((format, *options))
    result = company.catalog("export", "--format", format, "--output", file, *options)
    assert result.exit_code == 0, result.output
    return file


def test_openlineages_client_writes_the_same_events(companies, openlineage):
    def rebuild(text):
        command = [sys.executable, Path(__file__).with_name("rebuild_events.py")]
        environment = {**os.environ, "PYTHONPATH": str(openlineage)}
        return subprocess.run(command, input=text, env=environment, capture_output=True, text=True)

    def read(text):
        # The client writes an empty value for each optional list and map.
        def filled(pairs):
            return {key: value for key, value in pairs if value not in ([], {})}

        return [json.loads(line, object_pairs_hook=filled) for line in text.splitlines()]

    files = [export(c, "openlineage", "--events", e) for c in companies for e in ("job", "run")]
    text = "".join(file.read_text() for file in files)
    result = rebuild(text)
    assert result.returncode == 0, result.stderr
    assert read(result.stdout) == read(text) and len(read(text)) == 22
    assert "UUID" in rebuild(text.replace('"runId": "', '"runId": "x')).stderr


def test_asyncapis_parser_has_no_error_or_warning(companies, node):
    shop, hostile, depot = (export(company, "asyncapi") for company in companies)
    addressed = export(companies[0], "asyncapi", "--cluster", "default=kafka.example:9092")
    text = shop.read_text()
    spoilt = [
        companies[0].write(f"spoilt-{new}.json", text.replace(f'"{old}"', f'"{new}"'))
        for old, new in (("receive", "read"), ("fields", "folds"), ("number", "numeral"))
    ]
    results = node("asyncapi.js", shop, addressed, hostile, depot, *spoilt)
    assert results[:4] == [{"operations": count, "problems": []} for count in (15, 15, 6, 8)]
    assert all(result["problems"] for result in results[4:])


def test_mermaid_parses_the_charts_and_draws_text_as_text(companies, node, chromium):
    files = [export(c, "mermaid", *more) for c in companies[:2] for more in ((), ("--overview",))]
    spoilt = companies[0].write("spoilt.mmd", files[0].read_text().replace('"])', '"]'))
    result = node("mermaid.js", chromium, *files, spoilt)
    *charts, refused = result["charts"]
    assert result["faults"] == [] and "Parse error" in refused["error"]
    assert [(chart["arrows"], chart["markup"]) for chart in charts] == [
        (n, 0) for n in (15, 3, 6, 1)
    ]
    assert "checkout.orders\norders.v1" in charts[0]["labels"]
    assert f"__a_\n{printable(catalogs.HOSTILE)}\njavascript:1" in charts[2]["labels"]
