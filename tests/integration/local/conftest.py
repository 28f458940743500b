import os

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    """Outside the checkout, and out of sight of any other `flow run` on this machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    for name in [name for name in os.environ if name.startswith("FLOW_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def flow():
    """Runs a command in this process. A traceback fails the test."""

    def invoke(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)

    return invoke
