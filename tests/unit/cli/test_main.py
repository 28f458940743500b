import importlib.util
import os
import signal
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from sidecar import __version__
from sidecar.cli._support import require_extra
from sidecar.cli.main import app
from sidecar.local.status import get
from tests.support.blueprints import Project
from tests.support.processes import FLOW, free_port
from tests.support.wait import wait_until


def test_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"flow {__version__}\n"


@pytest.mark.parametrize(
    ("words", "says"), [(["verfy"], "Did you mean 'verify'"), (["verify"], "BLUEPRINT")]
)
def test_wrong_usage_exits_2(words, says):
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 2
    assert says in result.stderr


def test_help_loads_no_command_and_no_help_needs_an_extra():
    script = """
import sys
from typer.testing import CliRunner
from sidecar.cli import _support, main
sys.modules.update({name: None for names in _support._EXTRAS.values() for name in names})
listing = CliRunner().invoke(main.app, ["--help"]).stdout
assert "sidecar.blueprint" not in sys.modules and "Check that a blueprint" in listing
for name in main._command_files():
    assert name in listing
    assert CliRunner().invoke(main.app, [name, "--help"], catch_exceptions=False).exit_code == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_extra_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(typer.Exit):
        require_extra("local")
    [line] = capsys.readouterr().err.splitlines()
    assert "pip install '.[local]'" in line


def test_a_closed_pipe_is_quiet(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = [*FLOW, "verify", Project(tmp_path).blueprint]
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


def test_an_interrupt_is_quiet(tmp_path):
    os.mkfifo(tmp_path / "waits.conf")
    child = subprocess.Popen([*FLOW, "verify", tmp_path / "waits.conf"], stderr=subprocess.PIPE)
    # This opens once the command is reading.
    with open(tmp_path / "waits.conf", "w"):
        child.send_signal(signal.SIGINT)
    assert child.communicate()[1] == b""
    assert child.returncode == 130


def test_the_path_by_which_released_manifests_create_topics_still_runs(processes):
    job = processes.start([sys.executable, "-m", "sidecar.cli._create_topics", "[]"])
    job.wait_for_output("is not a topic")


@pytest.mark.parametrize(
    "command",
    [[*FLOW, "probe-relay"], [sys.executable, "-m", "sidecar.manifests.probe_relay"]],
    ids=["command", "released path"],
)
def test_the_probe_relay_answers_without_a_sidecar_and_stops_when_asked(processes, command):
    port = free_port()
    relay = processes.start([*command, "127.0.0.1", port, free_port()])
    assert wait_until(lambda: get(f"127.0.0.1:{port}", "/"), "the relay")[0] == 200
    assert (relay.stop(), relay.output) == (0, "")


@pytest.mark.parametrize("text", ["a", "[]", "{}", '{"name": "a", "partition": 1}'])
def test_a_topic_that_is_not_json_of_the_right_shape_is_wrong_usage(text):
    result = CliRunner().invoke(app, ["topics", "create", text])
    assert result.exit_code == 2 and "is not a topic" in result.stderr
