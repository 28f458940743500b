"""The product as people get it: a wheel, an install from git, and the image's steps."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kafka import require_real_kafka
from tests.support.pipeline import Sidecar
from tests.support.processes import Processes, descendants, free_port, is_alive
from tests.support.templates import TOOLS, require_tools
from tests.support.wait import wait_until

pytestmark = pytest.mark.timeout(900)

REPOSITORY = Path(__file__).parents[2]
BASE_PYTHON = Path(sys.base_prefix) / "bin" / "python3"
SHOW_KERNEL = ["-I", "-c", "from sidecar.records import KERNEL; print(KERNEL)"]


def clone(folder):
    """A clone of what is committed, so that nothing built or left lying about can help."""
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, folder / "checkout"], check=True)
    return folder / "checkout"


@pytest.fixture
def checkout(tmp_path):
    return clone(tmp_path)


@pytest.fixture
def succeed(processes, tmp_path):
    def run(*command, env=None, cwd=tmp_path):
        child = processes.run(command, env=env, cwd=cwd, timeout=600)
        assert child.returncode == 0
        return child.output

    return run


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` of an environment with the wheel. Its tests share a worker, and so one build."""
    require_real_kafka()
    folder = tmp_path_factory.mktemp("wheel")
    checkout, programs = clone(folder), folder / "env" / "bin"
    with Processes(folder) as processes:

        def succeed(*command):
            child = processes.run(command, cwd=folder, timeout=600)
            assert child.returncode == 0, child.output

        # By way of the source distribution, which shows that to be whole as well.
        succeed(sys.executable, "-m", "build", "--outdir", "dist", checkout)
        (wheel,) = folder.glob("dist/*.whl")
        succeed(BASE_PYTHON, "-m", "venv", "env")
        succeed(programs / "pip", "install", "--constraint", checkout / "constraints.txt", wheel)
    shutil.rmtree(checkout)
    return programs


@pytest.mark.heavy
@pytest.mark.xdist_group("wheel")
def test_a_wheel_runs_the_demo_on_kafka_without_any_extra(programs, succeed, tmp_path):
    assert "confluent" not in succeed(programs / "pip", "freeze")
    assert succeed(programs / "python", *SHOW_KERNEL) == "compiled\n"
    assert "in-memory" not in succeed(programs / "flow", "demo")
    succeed(programs / "flow", "init", "shop")
    succeed(programs / "python", "-m", "unittest", cwd=tmp_path / "shop")
    succeed(programs / "flow", "proto", "protos")
    for name in ("ankka/flow/v1/ankka.proto", "flow/packed/v1/packed.proto"):
        committed = succeed("git", "show", f"HEAD:proto/{name}", cwd=REPOSITORY)
        assert (tmp_path / "protos" / name).read_text() == committed


@pytest.mark.heavy
@pytest.mark.xdist_group("wheel")
@pytest.mark.parametrize("language", TOOLS)
def test_three_commands_take_a_new_project_to_a_record_in_its_outlet(
    language, programs, succeed, processes, tmp_path
):
    tools, flow, shop = require_tools(language), programs / "flow", tmp_path / "shop"
    there = {"cwd": shop, "env": {"XDG_STATE_HOME": tmp_path / "state"}}
    advice = succeed(flow, "init", "shop", "--language", language).splitlines()[-1]
    runner = processes.start([flow, *advice.split()[1:]], **there)
    runner.wait_for_output("is running", 600)
    succeed(flow, "send", "orders", "orders.jsonl", "--key-field", "customer", **there)

    tail = succeed(flow, "tail", "priced", "--from-beginning", "--count", 4, "--json", **there)
    priced = [json.loads(line) for line in tail.splitlines()]
    totals = sorted((each["key"], json.loads(each["value"])["total_cents"]) for each in priced)
    assert totals == [("c-1", 1125), ("c-1", 1400), ("c-2", 4400), ("c-3", 4700)]
    started = descendants(runner.pid)
    runner.signal(signal.SIGINT)
    assert runner.wait() == 0
    assert re.search(r"^pricer +\|.* stopped$", runner.output, re.MULTILINE)
    assert "has changed" not in runner.output
    wait_until(lambda: not any(map(is_alive, started)), "every process to end")

    succeed(*tools.test, cwd=shop)
    if language == "go":
        assert succeed("gofmt", "-l", ".", cwd=shop) == ""
        succeed("go", "vet", "./...", cwd=shop)
    address = f"127.0.0.1:{(port := free_port())}"
    streamlet = processes.start(tools.start, env={"FLOW_PROCESS_PORT": port}, cwd=shop)
    streamlet.wait_for_output(f"listening on {address}")
    succeed(flow, "conform", address, "--records", "orders.jsonl", cwd=shop)
    streamlet.wait_for_output("refused by the sidecar: flow conform")
    assert succeed(flow, "descriptor", address) == (shop / "descriptors/pricer.json").read_text()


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
    assert succeed(image / "bin/python", "-B", image / "bin/flow", "proto", "p").count("wrote") == 2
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
