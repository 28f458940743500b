"""The Compose file's pipeline as local processes, watched by a real Prometheus."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import pytest

from sidecar.local.kafka import Cluster
from sidecar.local.status import get
from tests.support import monitoring
from tests.support.kafka import Kafka, require_real_kafka
from tests.support.monitoring import DEPLOY, EXAMPLE
from tests.support.pipeline import Sidecar
from tests.support.processes import free_port
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]

PROGRAMS = {"router": "router/cart_router.py", "invoicer": "invoicer/invoicer.py"}


@pytest.fixture
def own_kafka():
    """The example's topics have fixed names."""
    require_real_kafka()
    with Cluster(properties={"num.partitions": 4, "auto.create.topics.enable": "false"}) as cluster:
        yield Kafka(cluster.bootstrap_servers)


@pytest.fixture
def sidecars(own_kafka, processes, tmp_path):
    """Each service's own command and variables, with addresses and paths moved to this machine."""
    services, path = monitoring.services(), f"{Path(sys.executable).parent}:/usr/bin:/bin"

    def moved(text, socket_name=""):
        text = text.replace("kafka:9092", own_kafka.bootstrap_servers).replace("$$", "$")
        text = text.replace("/run/flow/", f"{sockets}/{socket_name}-")
        return text.replace("/pipeline", str(EXAMPLE))

    def variables(service, streamlet):
        return {k: moved(v, streamlet) for k, v in services[service]["environment"].items()}

    with tempfile.TemporaryDirectory() as sockets:
        topics = processes.run(list(map(moved, services["topics"]["command"])), env={"PATH": path})
        assert topics.returncode == 0
        processes.start(list(map(moved, services["shop"]["command"])), env={"PATH": path})
        started = {}
        for name, program in PROGRAMS.items():
            processes.start([sys.executable, "-B", EXAMPLE / program], env=variables(name, name))
            started[name] = Sidecar(processes, variables(f"{name}-sidecar", name), tmp_path / name)
        yield started


@pytest.fixture
def ask(sidecars, processes, tmp_path):
    """Starts Prometheus with the shipped files, sped up, and gives a way to query it."""
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace(" 5s", " 1s")
    for name, sidecar in sidecars.items():
        config = config.replace(f"{name}-sidecar:2050", sidecar.url.removeprefix("http://"))
    (tmp_path / "prometheus.yml").write_text(config)
    rules = (DEPLOY / "prometheus/alerts.yaml").read_text()
    (tmp_path / "alerts.yaml").write_text(rules.replace("seconds > 300", "seconds > 3"))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    program = monitoring.prometheus_program("prometheus")
    processes.start([program, *options, f"--web.listen-address={address}"], cwd=tmp_path)

    def ask(page, **arguments):
        def answer():
            found = get(address, f"/api/v1/{page}?{urllib.parse.urlencode(arguments)}")
            return found and found[0] != 503 and json.loads(found[1])

        document = wait_until(answer, "Prometheus to answer")
        assert document["status"] == "success", (arguments, document)
        return document["data"]

    return ask


def test_prometheus_fires_the_stall_alert_and_every_panel_has_data(own_kafka, sidecars, ask):
    router = sidecars["router"]
    for sidecar in sidecars.values():
        sidecar.wait_until_ready()
    assert own_kafka.read("carts.invoices", at_least=1)

    def firing():
        wanted = {"alertname": "FlowPartitionStalled", "streamlet": "router", "partition": "2"}
        alerts = [each for each in ask("alerts")["alerts"] if each["state"] == "firing"]
        return [each for each in alerts if wanted.items() <= each["labels"].items()]

    scraped = "flow_partition_stalled_seconds"
    wait_until(lambda: ask("query", query=scraped)["result"] and not firing(), "a quiet scrape")
    own_kafka.produce("shop.cart-events", ["not JSON"], partition=2)
    (alert,) = wait_until(firing, "the alert")
    assert alert["annotations"]["description"].endswith(router.url.replace("http://", "status "))
    assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}

    queries = list(monitoring.dashboard_queries())
    for title, query in queries:
        wait_until(lambda query=query: ask("query", query=query)["result"], f"data in {title!r}")
    named = re.findall(r"\b(?:flow|process)_\w+", " ".join(query for _, query in queries))
    assert set(named) <= set(ask("label/__name__/values"))

    lint = [monitoring.prometheus_program("promtool"), "check", "metrics"]
    result = subprocess.run(lint, input=router.get("/metrics")[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
