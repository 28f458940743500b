"""Run as `python -m tests.unit.config.test_manual`, this rewrites the manual's tables."""

import dataclasses
import re
from pathlib import Path

from sidecar.config import help_text
from sidecar.config.manual import tables
from sidecar.config.options import GLOBAL_OPTIONS, PORT_OPTIONS
from sidecar.config.properties import KNOWN
from sidecar.config.security import Sasl, Tls
from sidecar.config.settings import Connection, Inlet, Outlet, Settings

PAGES = [Path(__file__).parents[3] / "docs" / name for name in ("configuration.md", "security.md")]
# The marker, then the table's two lines of heading, then its rows.
TABLE = re.compile(r"(<!-- table: (\w+) -->\n.*\n.*\n)(?:\|.*\n)*")


def with_current_tables(page):
    def rows(found):
        return found[1] + "".join(f"| {' | '.join(row)} |\n" for row in tables()[found[2]])

    return TABLE.sub(rows, page.read_text())


def test_the_manual_has_every_table_as_the_code_has_it():
    assert {name for page in PAGES for _, name in TABLE.findall(page.read_text())} == set(tables())
    for page in PAGES:
        assert page.read_text() == with_current_tables(page), __doc__


def test_help_names_every_variable():
    assert {f"FLOW_{name}" for name in GLOBAL_OPTIONS} <= set(help_text().split())


def test_every_field_can_be_set():
    options = (GLOBAL_OPTIONS, *PORT_OPTIONS.values(), KNOWN)
    settable = {option.field for table in options for option in table.values()}
    owners = (Settings, Inlet, Outlet, Connection, Tls, Sasl)
    fields = {field.name for owner in owners for field in dataclasses.fields(owner)}
    assembled = {"inlets", "outlets", "name", "connection", "security", "origin"}
    assembled |= {"service", "aws_region"}
    assert fields - settable == assembled | {"parameters", "descriptor", "jvm_metrics", "store"}


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page))
