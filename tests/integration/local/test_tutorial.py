"""Follows docs/tutorial.md: runs its commands, makes its edit, and looks for what it shows."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

from tests.support.kafka import require_real_kafka
from tests.support.processes import FLOW
from tests.support.wait import wait_until

TUTORIAL = Path(__file__).parents[3] / "docs/tutorial.md"


def apply_diff(diff, path):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if line[0] != "+")
    after = "".join(line[1:] for line in lines if line[0] != "-")
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))


def test_the_tutorial_works_as_written(processes, tmp_path):
    require_real_kafka()
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    folder, runner, last = tmp_path, None, None
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if kind == "diff":
            apply_diff(block, folder / "pricer.py")
        elif kind == "text":
            terminals = [each for each in (last, runner) if each]
            shown = block.strip()
            wait_until(lambda: any(shown in each.output for each in terminals), shown, 120)  # noqa: B023
        for line in block.splitlines() if kind == "sh" else ():
            if line.startswith("cd "):
                folder /= line[3:]
            elif line.startswith("flow run"):
                runner = processes.start([*FLOW, *shlex.split(line)[1:]], env=env, cwd=folder)
            else:
                last = processes.run(["sh", "-c", line], name=line, env=env, cwd=folder)
                assert last.returncode == 0

    assert "Starting Apache Kafka" in runner.output
    assert "pricer.py has changed; restarting pricer" in runner.output
    assert "gift" not in last.output
    assert any("Ran 2 tests" in child.output for child in processes.children)
    runner.signal(signal.SIGINT)
    assert runner.wait() == 0
    assert "Draining" in runner.output
