"""A group of real pods under load, and the faults that it has been through."""

import contextlib
import itertools
import random
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.chaos.brokers import PATIENCE
from tests.chaos.load import Load
from tests.support.history import Fault
from tests.support.kafka import unique
from tests.support.pipeline import Sidecar, Stage
from tests.support.processes import SIDECAR, Processes, free_port
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

SESSION_SECONDS = 10
_HERE = Path(__file__).parent


class Build(NamedTuple):
    protocol: str
    kernel: str


BUILDS = [
    Build("packed", "compiled"),
    Build("ankka", "python"),
    Build("packed", "python"),
    Build("ankka", "compiled"),
]


class _PatientSidecar(Sidecar):
    def get(self, path):
        """Waits out the 503 of an event loop that a busy machine has not run for a while."""
        get = super().get

        def answer():
            code, text = get(path)
            return (code == 200 or path == "/readyz") and (code, text)

        return wait_until(answer, f"the event loop of {self.url} to run", PATIENCE)


class Pod:
    """A sidecar and its streamlet. Either can be started again."""

    def __init__(self, rig, build):
        self._rig, self.build, self._port = rig, build, free_port()
        self.start_streamlet()
        self.start_sidecar()

    def start_streamlet(self):
        rig = self._rig
        journal = rig.folder / f"{len(rig.journals)}.journal"
        journal.touch()
        rig.journals[journal] = self.build
        command = [sys.executable, _HERE / "streamlet.py", journal, rig.poison]
        self.streamlet = rig.stage.start_streamlet(command, port=self._port)

    def start_sidecar(self):
        rig = self._rig
        env = {
            **rig.stage.env,
            "FLOW_BOOTSTRAP_SERVERS": rig.proxy.bootstrap_servers,
            "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{self._port}",
            "FLOW_GUARANTEE": "exactly-once" if rig.is_exactly_once else None,
            # Half outlast their session, so that only the generation can fence them.
            "FLOW_TRANSACTION_TIMEOUT": "20s"
            if rig.is_exactly_once and self.build.kernel == "python"
            else None,
            "FLOW_PROTOCOL": self.build.protocol,
            "FLOW_KERNEL": "python" if self.build.kernel == "python" else None,
            # An ankka batch is a message for each emit, and a busy machine is slow at each.
            "FLOW_BATCH_MAX_RECORDS": 100 if self.build.protocol == "ankka" else None,
            "FLOW_KAFKA_SESSION_TIMEOUT_MS": SESSION_SECONDS * 1000,
            "FLOW_KAFKA_HEARTBEAT_INTERVAL_MS": 500,
            "FLOW_KAFKA_METADATA_MAX_AGE_MS": 2000,
        }
        command = [sys.executable, _HERE / "planted.py", rig.plant] if rig.plant else SIDECAR
        self.sidecar = _PatientSidecar(rig.processes, env, rig.folder / unique("state"), command)

    def wait_until_ready(self):
        def protocol():
            status = self.sidecar.status()
            return status["ready"] and status["protocol"]

        spoken = wait_until(protocol, lambda: f"ready: {self.sidecar.status()}", PATIENCE, 0.2)
        assert self.build.protocol in spoken, f"{self.build} speaks {spoken}"
        assert self.sidecar.metric("flow_build_info", kernel=self.build.kernel), (
            f"the sidecar does not run the {self.build.kernel} kernel"
        )


class Rig:
    """`brokers` is None on a cluster that is not ours to harm."""

    def __init__(
        self, kafka, folder, *, seed, rate, brokers=None, plant=None, is_exactly_once=False
    ):
        self.kafka, self.folder, self.brokers, self.plant = kafka, folder, brokers, plant
        self.is_exactly_once = is_exactly_once
        self.chance = random.Random(seed)
        self.rate, self._seed = rate, seed
        self.pods, self.faults, self.partitions = [], [], 4
        # The name of a fault, and when it was seen to have moved a silent broker's partitions.
        self.moves = []
        # Each streamlet process's journal, and the build of the sidecar beside it.
        self.journals = {}
        self.poison = folder / "poison"
        self.builds = itertools.cycle(BUILDS)

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.proxy = cleanup.enter_context(Proxy(self.kafka.bootstrap_servers))
            self.processes = cleanup.enter_context(Processes(self.folder))
            self.poison.touch()
            inlets = {"in": self._topic("in", self.partitions)}
            outlets = {"keyed": self._topic("keyed", 3), "unkeyed": self._topic("unkeyed", 2)}
            self.stage = Stage(self.kafka, self.processes, self.folder, inlets, outlets)
            self.add_pods(1)
            self.started = time.time()
            self.load = Load(self.kafka, inlets["in"], self.rate, self._seed)
            cleanup.callback(self.load.stop)
            self.wait_until_flowing()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _topic(self, name, partitions):
        config = {"message.timestamp.type": "LogAppendTime"}
        replicas = len(self.brokers.nodes) if self.brokers else 1
        return self.kafka.create_topic(name, partitions, config, replicas=replicas)

    def add_pods(self, count):
        added = [Pod(self, next(self.builds)) for _ in range(count)]
        self.pods += added
        for pod in added:
            pod.wait_until_ready()

    def remove(self, pod):
        """A clean stop. Whichever container a platform stops first, it must repeat nothing."""
        self.pods.remove(pod)
        children = self.chance.sample([pod.sidecar.child, pod.streamlet], 2)
        for child in children:
            assert child.running, f"the {child.name} had exited with {child.returncode}"
            code = child.stop(PATIENCE)
            assert code == 0, f"the {child.name} exited with {code}: see {child.log}"

    @contextlib.contextmanager
    def fault(self, what, *, may_repeat):
        """Excuses a pause, and perhaps repeats, until the pods are seen to be over it."""
        fault = Fault(what, time.time(), may_repeat=may_repeat)
        self.faults.append(fault)
        yield fault
        self.wait_until_flowing()
        fault.end = time.time()

    def lanes(self):
        """Each partition's entry in /status. Empty unless each has one owner, and all are ready."""
        pages = [pod.sidecar.status() for pod in self.pods]
        entries = [entry for page in pages for entry in page["partitions"]]
        numbers = sorted(entry["partition"] for entry in entries)
        is_settled = all(page["ready"] and page["partitions"] for page in pages)
        if not is_settled or numbers != list(range(self.partitions)):
            return {}
        return {entry["partition"]: entry for entry in entries}

    def wait_for_lanes(self, condition, what):
        def met():
            lanes = self.lanes()
            return lanes and condition(lanes) and lanes

        def described():
            return f"{what}: {[pod.sidecar.status() for pod in self.pods]}"

        return wait_until(met, described, PATIENCE, interval=0.2)

    def wait_until_flowing(self, but=None):
        """Until every partition has one owner, which then commits."""
        before = self.wait_for_lanes(bool, "each partition to have one owner")
        self.wait_for_lanes(
            lambda lanes: all(
                not lane["stall"] and lane["committed_offset"] > before[number]["committed_offset"]
                for number, lane in lanes.items()
                if number != but
            ),
            "every partition to commit",
        )

    def wait_until_past(self, offsets):
        self.wait_for_lanes(
            lambda lanes: all(lanes[n]["committed_offset"] > end for n, end in offsets.items()),
            f"the commits to pass {offsets}",
        )

    def finish(self):
        """Stop the load, let the pods commit all of it, and stop them."""
        assert self.load.stop(PATIENCE), "the load's last records were not confirmed"
        ends = self.kafka.end_offsets(self.stage.topics["in"])
        self.wait_for_lanes(
            lambda lanes: all(lanes[n]["committed_offset"] == end for n, end in ends.items()),
            f"the commits to reach {ends}",
        )
        for pod in list(self.pods):
            self.remove(pod)
