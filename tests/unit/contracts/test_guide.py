"""The guide's files and commands, in order, give what it shows. `...` stands for any lines."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import sidecar.contracts
from tests.support.contracts import flow

DOCS = Path(__file__).parents[3] / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


def run(command, shown):
    program, *arguments = shlex.split(command, comments=True)
    if program != "flow":
        subprocess.run([program, *arguments], check=True)
        return
    result = flow(*arguments)
    assert result.exit_code == command.endswith("# exits 1"), result.output
    pattern = "(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
    assert re.fullmatch(pattern, result.output), f"{command}\n{result.output}"


def test_the_guide(project, monkeypatch):
    # `flow descriptor` adds the folder of the file that it loads.
    monkeypatch.setattr(sys, "path", list(sys.path))
    commands = 0
    for language, title, text in BLOCK.findall((DOCS / "contracts.md").read_text()):
        assert title or language == "console"
        if title:
            project.write(title, text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            run(*step.split("\n", 1))
            commands += 1
    assert commands >= 15


def test_the_reference_names_the_whole_python_api():
    reference = (DOCS / "contracts-reference.md").read_text()
    assert [name for name in sidecar.contracts.__all__ if f"`{name}" not in reference] == []
