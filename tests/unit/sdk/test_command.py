import json
import sys

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.sdk.__main__ import main

SOURCE = """
from sidecar.sdk import JsonInlet, Streamlet
print("noise")

class Sink(Streamlet):
    name = "sink"
    description = "Größe"
    inlet = JsonInlet("in", schema_name="a.v1")
    def process(self, batch): pass
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_sink.py").write_text(SOURCE, encoding="utf-8")
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def flow(*arguments):
    return CliRunner().invoke(app, ["descriptor", *arguments])


@pytest.mark.parametrize("target", ["my_sink:Sink", "my_sink.py:Sink", "my_sink", "./my_sink.py"])
def test_stdout_is_the_descriptor_alone(target):
    assert json.loads(flow(target).stdout)["streamlet"]["description"] == "Größe"


def test_a_file_in_a_package_can_use_relative_imports(tmp_path):
    package = tmp_path / "src" / "my_package"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(SOURCE, encoding="utf-8")
    (package / "stage.py").write_text("from . import Sink")
    assert flow("src/my_package/stage.py:Sink").exit_code == 0


def test_output_and_check(tmp_path):
    path = tmp_path / "descriptors" / "sink.json"
    check = ("my_sink:Sink", "--output", str(path), "--check")
    assert "no such file" in flow(*check).stderr
    assert flow(*check[:-1]).exit_code == 0
    written = path.read_text(encoding="utf-8")
    assert written == flow("my_sink:Sink").stdout
    for old, new, code, problem in [
        ("streamlet-sidecar-python", "another-sdk", 0, ""),
        ("Größe", "Size", 1, "a description has changed"),
        ('"in"', '"input"', 1, "inlet 'input' is in the descriptor, but the streamlet does not"),
    ]:
        path.write_text(written.replace(old, new), encoding="utf-8")
        result = flow(*check)
        assert result.exit_code == code
        assert problem in result.stderr
        assert new in path.read_text(encoding="utf-8")
    assert flow("my_sink:Sink", "--check").exit_code == 2
    assert "cannot write" in flow("my_sink:Sink", "-o", str(tmp_path)).stderr


@pytest.mark.parametrize(
    ("source", "target", "problem"),
    [
        (SOURCE, "my_missing:Sink", "No module named 'my_missing'"),
        (SOURCE, "missing.py:Sink", "missing.py: no such file"),
        (SOURCE, ":Sink", "expected module:Class"),
        (SOURCE, "my_sink:Snik", "did you mean Sink?"),
        (SOURCE, "my_sink:JsonInlet", "not a subclass of sidecar.sdk.Streamlet"),
        (SOURCE + "class More(Sink): pass", "my_sink", "defines Sink, More: name one"),
        (SOURCE.replace("def process", "def proces"), "my_sink:Sink", "does not define process"),
        (SOURCE.replace('"sink"', '"My Sink"'), "my_sink:Sink", "Sink: streamlet name 'My Sink'"),
        (SOURCE.replace('"a.v1"', '""'), "my_sink:Sink", "my_sink.py, line 8)"),
        ("def (", "my_sink.py:Sink", "SyntaxError"),
        ("raise SystemExit(0)", "my_sink:Sink", "SystemExit"),
    ],
    ids=lambda value: value[-20:],
)
def test_both_commands_name_the_problem(tmp_path, monkeypatch, source, target, problem):
    (tmp_path / "my_sink.py").write_text(source, encoding="utf-8")
    result = flow(target)
    assert (result.exit_code, result.stdout) == (1, "")
    assert problem in result.stderr
    monkeypatch.setattr(sys, "argv", ["sdk", target])
    with pytest.raises(SystemExit) as ended:
        main()
    assert problem in ended.value.code


def test_the_sdk_loads_no_kafka_client(processes):
    script = "import sys, sidecar.sdk.testing; print([m for m in sys.modules if 'kafka' in m])"
    assert processes.run([sys.executable, "-c", script]).output == "[]\n"
