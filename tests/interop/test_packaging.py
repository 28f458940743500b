"""The product as people get it: a wheel, an install from git, and the image's steps."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kafka import require_real_kafka
from tests.support.pipeline import Sidecar

pytestmark = pytest.mark.timeout(900)

REPOSITORY = Path(__file__).parents[2]
BASE_PYTHON = Path(sys.base_prefix) / "bin" / "python3"
SHOW_KERNEL = ["-I", "-c", "from sidecar.records import KERNEL; print(KERNEL)"]


@pytest.fixture
def checkout(tmp_path):
    """A clone of what is committed, so that nothing built or left lying about can help."""
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, tmp_path / "checkout"], check=True)
    return tmp_path / "checkout"


@pytest.fixture
def succeed(processes, tmp_path):
    def run(*command, env=None, cwd=tmp_path):
        child = processes.run(command, env=env, cwd=cwd, timeout=600)
        assert child.returncode == 0
        return child.output

    return run


@pytest.mark.heavy
def test_a_wheel_runs_the_demo_on_kafka_without_any_extra(checkout, succeed, tmp_path):
    require_real_kafka()
    # By way of the source distribution, which shows that to be whole as well.
    succeed(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    succeed(BASE_PYTHON, "-m", "venv", "env")
    programs = tmp_path / "env" / "bin"
    succeed(programs / "pip", "install", "--constraint", checkout / "constraints.txt", wheel)
    shutil.rmtree(checkout)

    assert "confluent" not in succeed(programs / "pip", "freeze")
    assert succeed(programs / "python", *SHOW_KERNEL) == "compiled\n"
    assert "in-memory" not in succeed(programs / "flow", "demo")
    succeed(programs / "flow", "init", "shop")
    succeed(programs / "python", "-m", "unittest", cwd=tmp_path / "shop")


@pytest.mark.long
def test_an_install_from_git_runs_the_demo_without_a_compiler_or_java(checkout, succeed, tmp_path):
    succeed(BASE_PYTHON, "-m", "venv", "env")
    programs = tmp_path / "env" / "bin"
    wanted = [f"git+file://{checkout}", "confluent-kafka"]
    pinned = ["--no-cache-dir", "--constraint", checkout / "constraints.txt"]
    succeed(programs / "pip", "install", *pinned, *wanted, env={"CC": "false"})
    shutil.rmtree(checkout)

    assert succeed(programs / "python", *SHOW_KERNEL) == "python\n"
    without_java = {"PATH": programs, "JAVA_HOME": None}
    assert "in-memory" in succeed(programs / "flow", "demo", env=without_java)


@pytest.mark.long
def test_the_image_s_steps_give_a_daemon_that_does_the_job(
    checkout, succeed, tmp_path, new_stage, scripted, processes
):
    """There may be no container engine, so the steps are replayed with their paths moved."""
    text = (checkout / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<![\w.])/(build|opt)\b", rf"{tmp_path}/\1", text)
    steps = [line.split(None, 1) for line in text.splitlines() if line[:1].isupper()]
    final = max(index for index, (word, _) in enumerate(steps) if word == "FROM")
    tools = tmp_path / "base"
    tools.mkdir()
    (tools / "python").symlink_to(BASE_PYTHON)

    env, folder = {"PATH": f"{tools}:/usr/bin:/bin"}, None
    for word, rest in steps[1:final]:
        if word == "ARG":
            env.update([rest.split("=")])
        elif word == "WORKDIR":
            (folder := Path(rest)).mkdir()
        elif word == "COPY":
            *sources, target = rest.split()
            succeed("cp", "-r", *sources, folder / target, cwd=checkout)
        else:
            assert word == "RUN"
            succeed("sh", "-c", rest, env=env, cwd=folder)
    shutil.rmtree(folder)
    shutil.rmtree(checkout)

    last = dict(steps[final:])
    image = Path(last["COPY"].split()[-1])
    assert re.fullmatch(r"python:\d+\.\d+\.\d+-slim-\w+", last["FROM"])
    assert int(last["USER"].split(":")[0]) != 0
    packages = {path.name.lower() for path in image.glob("lib/*/site-packages/*")}
    assert "sidecar" in packages
    assert not packages & {"pip", "setuptools", "cython"}

    def files():
        return {path: path.lstat().st_mtime_ns for path in image.rglob("*")}

    before, stage = files(), new_stage()
    env = dict(pair.split("=") for pair in last["ENV"].replace("$PATH", str(tools)).split())
    env |= stage.env | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{stage.port}", "HOME": image}
    scripted(stage.port)
    sidecar = Sidecar(processes, env, tmp_path / "state", command=json.loads(last["CMD"]))
    stage.send(["one"])
    stage.wait_until_committed()
    sidecar.wait_until_ready()

    assert [record.value for record in stage.read()] == [b"one"]
    assert sidecar.metric("flow_build_info", kernel="compiled") == 1
    probe = "test -f ready && test $(($(date +%s) - $(stat -c %Y alive))) -lt 30"
    succeed("sh", "-c", probe, cwd=sidecar.state_dir)
    assert sidecar.child.stop() == 0
    assert files() == before, "it wrote to its own image, which may be read-only"
