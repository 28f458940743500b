"""The Go streamlet in tests/interop/go, built once into the user's cache folder."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sidecar.local.kafka import cache_folder
from tests.support.kafka import skip_or_fail

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCE = REPOSITORY / "tests" / "interop" / "go"
PROTO = REPOSITORY / "proto"


class BuildFailed(Exception):
    pass


def go_command(*, packed=True):
    """Passes inlet `in` to outlet `out`, and prints "listening on" once it does.

    It listens at FLOW_PROCESS_PORT, or at FLOW_PROCESS_ADDRESS if that is `unix:PATH`.
    Without Go the test skips, or fails in CI.
    """
    if not shutil.which("go"):
        skip_or_fail("the Go streamlet needs `go` on PATH")
    return [str(build()), f"-packed={str(packed).lower()}"]


@functools.cache
def build():
    """The program's path. A cold build takes about a minute."""
    sources = sorted([*SOURCE.iterdir(), *PROTO.rglob("*.proto")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    home = cache_folder() / "go-streamlet"
    home.mkdir(parents=True, exist_ok=True)
    program = home / f"streamlet-{digest[:16]}"
    # Test workers start together: one builds while the others wait here.
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=home) as folder:
                _compile(Path(folder)).rename(program)
    return program


def _compile(folder):
    shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
    _run(folder, "go", "build", "-o", "plugins/", "tool")
    protos = sorted(path.relative_to(PROTO) for path in PROTO.rglob("*.proto"))
    packages = [f"M{path}=streamlet/generated/{path.stem}" for path in protos]
    options = ",".join(["module=streamlet", *packages])
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTO}"]
    _run(folder, *protoc, f"--go_out={options}:.", f"--go-grpc_out={options}:.", *protos)
    _run(folder, "go", "build", "-o", "streamlet", ".")
    return folder / "streamlet"


def _run(folder, *command):
    environment = {**os.environ, "PATH": f"{folder / 'plugins'}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise BuildFailed(f"{command[0]} failed:\n{result.stderr}")
