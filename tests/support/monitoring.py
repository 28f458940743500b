"""What is in deploy/, and the outside programs that check it."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from sidecar.local.kafka import cache_folder
from tests.support.kafka import skip_or_fail
from tests.support.kubernetes import installed

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
EXAMPLE = REPOSITORY / "sidecar/local/templates/demo"
COMPOSE = "5.5.1"


def services():
    return yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def rules():
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    return group["rules"]


def dashboard_queries():
    """(the panel's title, a query), for a dashboard on which everything is chosen."""
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    chosen = {f"${v['name']}": v["allValue"] for v in dashboard["templating"]["list"][1:]}
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for name, value in {**chosen, "$__rate_interval": "1m"}.items():
                query = query.replace(name, value)
            yield panel["title"], query


def prometheus_program(name):
    """`prometheus` or `promtool`. Debian's package is unpacked rather than installed if it is
    missing, which needs no root and starts no service."""
    if found := shutil.which(name):
        return found
    if not shutil.which("apt-get"):
        skip_or_fail(f"{name} is not on PATH, and there is no apt-get to fetch it with")
    home = cache_folder() / "prometheus"
    (home / "lists/partial").mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "finished").exists():
            apt = ["apt-get", f"-oDir::State::Lists={home}/lists", f"-oDir::Cache={home}/lists"]
            _run([*apt, "update"], home)
            # Later releases of Debian have promtool in a package of its own.
            _run([*apt, "download", "?exact-name(prometheus)", "?exact-name(promtool)"], home)
            for package in home.glob("*.deb"):
                _run(["dpkg", "--extract", package, home], home)
            (home / "finished").touch()
    return os.fspath(home / "usr/bin" / name)


def _run(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, f"cannot fetch Prometheus: {result.stderr[-1000:]}"


def docker_compose():
    def commands(home):
        channel = ["--override-channels", "--channel", "conda-forge"]
        yield ["micromamba", "create", "--yes", "--prefix", home, *channel, package]

    package = f"docker-compose={COMPOSE}"
    return next(installed(f"compose-{COMPOSE}", commands).parent.rglob("docker-compose"))
