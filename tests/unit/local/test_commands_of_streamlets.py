import pytest

from sidecar.blueprint import load_pipeline
from sidecar.local.runner import check_commands
from sidecar.ops.errors import CommandError
from tests.support.contracts import flow


def test_only_python_and_flow_are_found_without_the_path(tmp_path, monkeypatch):
    flow("init", tmp_path / "shop")
    monkeypatch.setenv("PATH", str(tmp_path))

    def check(command):
        conf = tmp_path / "run.conf"
        conf.write_text(f'flow.streamlets.pricer.command = "{command}"')
        check_commands(load_pipeline(tmp_path / "shop/blueprint.conf", None, [conf]))

    check("python pricer.py")
    check("flow contract gate orders.v1")
    with pytest.raises(CommandError, match="'pytest', which is no program here"):
        check("pytest")
    with pytest.raises(CommandError, match="install Go, or add 'go' to the PATH"):
        check("go run .")
    with pytest.raises(CommandError, match=r"install Node\.js and npm"):
        check("npm start")
