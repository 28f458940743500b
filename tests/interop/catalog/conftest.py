"""Other projects' tools, installed once into the user's cache folder."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sidecar.local.kafka import cache_folder
from tests.support.kafka import skip_or_fail

NPM_PACKAGES = [
    "@asyncapi/avro-schema-parser@3.0.24",
    "@asyncapi/parser@3.6.3",
    "mermaid@11.12.0",
    "playwright-core@1.64.1",
]
OPENLINEAGE = "openlineage-python==1.54.0"


def installed(name, command):
    """The folder in which `command` has once succeeded."""
    home = cache_folder() / f"{name}-{hashlib.sha256(repr(command[1:]).encode()).hexdigest()[:12]}"
    home.mkdir(parents=True, exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "finished").exists():
            if subprocess.run(command, cwd=home).returncode:
                skip_or_fail(f"could not install {name}")
            (home / "finished").touch()
    return home


@pytest.fixture(scope="session")
def node():
    """Runs a script of this folder, and gives the JSON that it prints."""
    if not (shutil.which("node") and shutil.which("npm")):
        skip_or_fail("this needs node and npm on PATH")
    options = ["--prefix", ".", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
    home = installed("catalog-node", ["npm", "install", *options, *NPM_PACKAGES])

    def run(script, *arguments):
        command = ["node", Path(__file__).with_name(script), *arguments]
        environment = {**os.environ, "NODE_PATH": str(home / "node_modules")}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def chromium():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    return next(found, None) or skip_or_fail("this needs chromium on PATH")


@pytest.fixture(scope="session")
def openlineage():
    """A folder for PYTHONPATH, with OpenLineage's client in it."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", "packages"]
    return installed("openlineage", [*install, OPENLINEAGE]) / "packages"
