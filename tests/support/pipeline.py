"""Real sidecar processes between fresh topics, and their HTTP pages."""

import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka import unique
from tests.support.processes import SIDECAR, free_port
from tests.support.wait import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Sidecar:
    """One daemon. `child` is its process. `env` needs everything but where it listens."""

    def __init__(self, processes, env, state_dir, command=SIDECAR):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.state_dir = state_dir
        own = {"FLOW_METRICS_HOST": "127.0.0.1", "FLOW_METRICS_PORT": port}
        own["FLOW_STATE_DIR"] = state_dir
        self.child = processes.start(command, name="sidecar", env={**env, **own})

    def get(self, path, timeout=30):
        """(status, text), once the daemon listens."""

        def answer():
            assert self.child.running, f"the sidecar exited with {self.child.returncode}"
            try:
                with _DIRECT.open(self.url + path, timeout=timeout) as response:
                    return response.status, response.read().decode()
            except urllib.error.HTTPError as error:
                return error.code, error.read().decode()
            except urllib.error.URLError:
                return None

        return wait_until(answer, f"{self.url} to listen")

    def status(self):
        return json.loads(self.get("/status")[1])

    def partitions(self, inlet="in"):
        """{number: its entry in /status}."""
        return {p["partition"]: p for p in self.status()["partitions"] if p["inlet"] == inlet}

    def samples(self, name, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        families = text_string_to_metric_families(self.get("/metrics")[1])
        every = (sample for family in families for sample in family.samples)
        return [s for s in every if s.name == name and wanted <= s.labels.items()]

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there are none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def events(self, event=None):
        """The log so far, as dicts. It fails on a line that is not JSON."""
        lines = [json.loads(line) for line in self.child.output.split("\n")[:-1]]
        return [line for line in lines if event in (None, line["event"])]

    def wait_until_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, lambda: f"ready: {self.get('/readyz')}")

    def wait_until_not_ready(self, because):
        def says_so():
            code, text = self.get("/readyz")
            return code == 503 and because in text and text

        return wait_until(says_so, lambda: f"not ready with {because!r}: {self.get('/readyz')}")

    def wait_for_stall(self, partition=0, inlet="in", *, attempts=0, error=""):
        """The `stall` of /status, once it has had so many attempts and its error has this text."""

        def stall():
            found = self.partitions(inlet).get(partition, {}).get("stall")
            return found and found["attempts"] >= attempts and error in found["error"] and found

        return wait_until(stall, lambda: f"a stall with {error!r} in {self.status()}")


class Stage:
    """One streamlet's topics and group. `inlets` and `outlets` give each port's partitions.

    An outlet's or inlet's value may also be the name of a topic that is left as it is.
    """

    def __init__(self, kafka, processes, folder, inlets=None, outlets=None):
        self.kafka, self.processes, self.folder = kafka, processes, folder
        self.pipeline = unique("p")
        self.port = free_port()
        self.topics = {}
        self.env = {
            "FLOW_PIPELINE": self.pipeline,
            "FLOW_STREAMLET": "stage",
            "FLOW_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
            "FLOW_RECONNECT_MAX_BACKOFF": "500ms",
            "FLOW_KAFKA_HEARTBEAT_INTERVAL_MS": 200,
        }
        sides = {"INLET": inlets or {"in": 1}, "OUTLET": {"out": 1} if outlets is None else outlets}
        for side, ports in sides.items():
            for port, size in ports.items():
                topic = size if isinstance(size, str) else kafka.create_topic(port, size)
                self.topics[port] = topic
                self.env[f"FLOW_{side}_{port.upper().replace('-', '_')}_TOPIC"] = topic

    def group(self, inlet="in"):
        return f"{self.pipeline}.stage.{inlet}"

    def start_streamlet(self, command, *, port=None, env=None, cwd=None):
        env = {"FLOW_PROCESS_PORT": port or self.port, **(env or {})}
        return self.processes.start(command, name="streamlet", env=env, cwd=cwd)

    def start_sidecar(self, port=None, **env):
        """Keywords are further variables: `start_sidecar(FLOW_NARROW_AFTER=1)`."""
        address = {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{port or self.port}"}
        state_dir = self.folder / unique("state")
        return Sidecar(self.processes, {**self.env, **address, **env}, state_dir)

    def send(self, records, inlet="in", **options):
        self.kafka.produce(self.topics[inlet], records, **options)

    def read(self, outlet="out", **options):
        return self.kafka.read(self.topics[outlet], **options)

    def committed(self, inlet="in"):
        return self.kafka.committed(self.group(inlet), self.topics[inlet])

    def wait_until_committed(self, offsets=None, inlet="in"):
        self.kafka.wait_until_committed(self.group(inlet), self.topics[inlet], offsets)
