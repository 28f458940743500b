"""The last release's sidecar, installed once from this repository's history."""

import fcntl
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from sidecar.local.kafka import cache_folder
from tests.support.kafka import skip_or_fail

COMMIT = "6038fb0c2a1c2407ebbc3a6e8d4878d51a16a746"
NAME = COMMIT[:7]

_REPOSITORY = Path(__file__).resolve().parents[2]


class Unavailable(Exception):
    pass


def require_release():
    """`sidecar_command` for a test, which skips without the release, or fails in CI."""
    try:
        return sidecar_command()
    except Unavailable as reason:
        skip_or_fail(f"needs release {NAME}: {reason}")


def sidecar_command():
    # Without -I, a checkout in the working folder or on PYTHONPATH would be run in its place.
    # That also ignores PYTHONUNBUFFERED, hence -u.
    return [str(_installed()), "-I", "-u", "-m", "sidecar"]


@functools.cache
def _installed():
    home = cache_folder() / f"release-{NAME}-{sys.implementation.cache_tag}"
    home.parent.mkdir(parents=True, exist_ok=True)
    python, finished = home / "bin" / "python", home / "finished"
    # The first to come installs it, and the others wait for that.
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and python.exists()):
            _install(home, python)
            finished.touch()
    return python


def _install(home, python):
    archive = _run("read it from git's history", "git", "-C", _REPOSITORY, "archive", COMMIT)
    with tempfile.TemporaryDirectory() as source:
        _run("unpack it", "tar", "-x", "-C", source, given=archive)
        _run("make its environment", sys.executable, "-m", "venv", "--clear", home)
        pip = [python, "-I", "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
        _run("install it", *pip, "--constraint", Path(source, "constraints.txt"), source)
    # Without a compiler the install succeeds, and the release would be many times slower.
    _run("compile its kernel", python, "-I", "-c", "import sidecar.records._kernel")


def _run(purpose, *command, given=b""):
    try:
        result = subprocess.run(command, input=given, capture_output=True)
    except OSError as error:
        raise Unavailable(f"could not {purpose}: {error}") from None
    if result.returncode:
        complaint = result.stderr.decode(errors="replace").strip()[-500:]
        raise Unavailable(f"could not {purpose}: {complaint}")
    return result.stdout
