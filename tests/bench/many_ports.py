"""What an idle sidecar with many ports asks of its cluster, counted by a proxy in between."""

import contextlib
import os
import sys
import time
from collections import Counter
from pathlib import Path

from confluent_kafka.admin import NewTopic

from sidecar.local.tether import scratch_folder
from tests.bench.contenders import delete_topics
from tests.bench.environments import PROGRAMS
from tests.support.kafka import TIMEOUT, unique
from tests.support.pipeline import Sidecar
from tests.support.processes import Processes, free_port
from tests.support.proxy import Api, Proxy
from tests.support.wait import wait_until

PORTS_EACH_WAY = 50
_ESTABLISHED = "01"


def measure_many_ports(kafka, contender, seconds, count=PORTS_EACH_WAY):
    """Requests a second are under each `Api`'s name, and "UNNAMED" for the rest."""
    port, pipeline = free_port(), unique("bench")
    topics = {
        f"FLOW_{side}LET_{side}{number}_TOPIC": f"{pipeline}-{side.lower()}{number}"
        for side in ("IN", "OUT")
        for number in range(count)
    }
    with (
        _created(kafka, topics.values()),
        Proxy(kafka.bootstrap_servers) as proxy,
        scratch_folder("flow-bench-") as folder,
        Processes(folder) as processes,
    ):
        command = [sys.executable, PROGRAMS / "many_ports.py", count]
        processes.start(command, name="streamlet", env={"FLOW_PROCESS_PORT": port})
        env = topics | {
            "FLOW_PIPELINE": pipeline,
            "FLOW_STREAMLET": "bench",
            "FLOW_BOOTSTRAP_SERVERS": proxy.bootstrap_servers,
            "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{port}",
        }
        sidecar = Sidecar(processes, env, folder / "state", contender.sidecar_command())

        def is_idle():
            status = sidecar.status()
            return status["ready"] and [p["lag"] for p in status["partitions"]] == [0] * count

        wait_until(is_idle, lambda: f"every inlet to be read: {sidecar.status()}", interval=0.2)
        # It is ready before it has opened its last connections, which is not idleness.
        settled = proxy.requests[Api.HEARTBEAT] + 2 * count
        wait_until(lambda: proxy.requests[Api.HEARTBEAT] >= settled, "two heartbeats an inlet")
        before, began = Counter(proxy.requests), time.monotonic()
        time.sleep(seconds)
        requests, elapsed = Counter(proxy.requests) - before, time.monotonic() - began
        connections = _connections(sidecar.child, but={port, int(sidecar.url.rpartition(":")[2])})
        # One that had given up, or had gone round the proxy, would look the best of all.
        assert is_idle(), f"the sidecar did not stay ready: {sidecar.status()}"
        assert requests[Api.FETCH], "no fetch came through the proxy"

    others = requests.total() - requests[Api.FETCH] - requests[Api.HEARTBEAT]
    counts = {api.name: requests.pop(api, 0) for api in Api}
    counts |= {"UNNAMED": requests.total(), "other_requests": others}
    return {"connections": connections} | {name: n / elapsed for name, n in counts.items()}


@contextlib.contextmanager
def _created(kafka, topics):
    """In one request, which is much quicker than one for each."""
    try:
        for creation in kafka.admin.create_topics([NewTopic(t, 1, 1) for t in topics]).values():
            creation.result(TIMEOUT)
        for topic in topics:
            kafka.wait_until_served(topic, 1)
        yield
    finally:
        delete_topics(kafka, topics)


def _connections(child, but):
    """The process's open TCP connections, without those that have one of these ports."""
    home, files = Path(f"/proc/{child.pid}"), set()
    for descriptor in (home / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.add(os.readlink(descriptor))
    found = set()
    for line in (home / "net" / "tcp").read_text().splitlines()[1:]:
        _, near, far, state, *_, inode = line.split()[:10]
        ports = {int(end.partition(":")[2], 16) for end in (near, far)}
        if f"socket:[{inode}]" in files and state == _ESTABLISHED and not ports & but:
            found.add(inode)
    return len(found)
