"""The stock `ankka-flow` SDK as a black-box peer, in an environment and a process of its own."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sidecar.local.kafka import cache_folder

REQUIREMENT = "ankka-flow==0.5.0"

_IS_SUITABLE = "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 12))"
_SERVE_CONFORMANCE = (
    "from ankka_flow import serve; from ankka_flow._conformance import Conformance; "
    "serve(Conformance())"
)


class Unavailable(Exception):
    pass


def stock_python() -> Path:
    """An interpreter that can import `ankka_flow`. Without one the test skips, or fails in CI."""
    try:
        return build_environment()
    except Unavailable as reason:
        if os.environ.get("CI") == "true":
            pytest.fail(str(reason))
        pytest.skip(str(reason))


def conformance_command() -> list[str]:
    """Serves the stock conformance streamlet on 127.0.0.1, at the port in FLOW_PROCESS_PORT."""
    return [str(stock_python()), "-c", _SERVE_CONFORMANCE]


@functools.cache
def build_environment(requirement: str = REQUIREMENT) -> Path:
    """The interpreter of a cached Python 3.12+ environment that holds one package."""
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    home = cache / requirement.replace("==", "-")
    python, finished = home / "bin" / "python", home / "finished"
    # Test workers start together: one builds while the others wait here.
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and python.exists()):
            _run(_find_interpreter(), "-m", "venv", "--clear", home)
            _run(python, "-m", "pip", "install", "--quiet", requirement)
            finished.touch()
    return python


def _find_interpreter() -> Path:
    names = [f"python3.{minor}" for minor in range(12, 20)] + ["python3"]
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = [Path(found) for name in names if (found := shutil.which(name))]
    in_pyenv = sorted(pyenv.glob("versions/3.[1-9][0-9]*/bin/python3"))
    # A pyenv shim is on PATH even when it cannot run, so each candidate is tried.
    for candidate in (Path(sys.executable), *on_path, *in_pyenv):
        if subprocess.run([candidate, "-c", _IS_SUITABLE], capture_output=True).returncode == 0:
            return candidate
    raise Unavailable("Python 3.12 or later is needed, and none is on PATH or in pyenv")


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"could not set up {command[-1]}: {result.stderr.strip()[-500:]}")
