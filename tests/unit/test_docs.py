import re
from pathlib import Path

from sidecar.cli.main import _command_files
from sidecar.delivery.types import Reason

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page_and_the_cli_page_every_command():
    readme, cli = PAGES[0].read_text(), (ROOT / "docs" / "cli.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert set(re.findall(r"\[`([\w-]+)", cli)) == set(_command_files())


def test_the_runbook_has_a_line_for_every_reason():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    table = runbook.partition("### Reasons")[2].partition("###")[0]
    assert re.findall(r"^\| `(\w+)`", table, flags=re.MULTILINE) == list(Reason)
