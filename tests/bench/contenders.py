"""Who competes, how each is started, and what its processes use."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sidecar.local.tether import scratch_folder
from tests.bench.environments import (
    PROGRAMS,
    java_loop,
    kafka_streams,
    parallel_consumer,
    python_with,
)
from tests.bench.workloads import spins
from tests.support import go_streamlet, release, stock_sdk
from tests.support.kafka import unique
from tests.support.pipeline import Sidecar
from tests.support.processes import SIDECAR as CHECKOUT
from tests.support.processes import Processes, free_port

# For the peers on a backlog, where it makes them faster than their default does.
LINGER_MS = 20
# What the sidecar and the SDK ask of glibc. It helps librdkafka too, so the peers get it.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 8 * 2**20, "MALLOC_TRIM_THRESHOLD_": 32 * 2**20}


@dataclass(frozen=True)
class Job:
    """What a contender's program is told, as JSON in BENCH_JOB."""

    brokers: str
    group: str
    input: str
    outputs: dict[str, str]
    work: str = "forward"
    headers: bool = False
    compression: str = "none"
    linger_ms: int = LINGER_MS
    failing_partition: int | None = None
    spins: int = 0
    # For exactly once: how often a peer commits, in seconds.
    transaction_seconds: float | None = None


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    title: str
    # Installs what the program needs, the first time.
    command: Callable[[], list]
    # None for a program that talks to Kafka itself.
    sidecar_env: dict[str, str] | None = None
    only_forwards: bool = False
    # Seconds, for a trial that does not start at a backlog's first fifth.
    warm_up: float = 1.0
    # The release's installs it, the first time.
    sidecar_command: Callable[[], list] = lambda: CHECKOUT
    # As the job's.
    transaction_seconds: float | None = None

    @property
    def is_ours(self):
        return self.sidecar_env is not None


def _script(name, *arguments, python=lambda: sys.executable):
    return lambda: [python(), PROGRAMS / name, *arguments]


SIDECAR = Contender("sidecar", "Sidecar + SDK", _script("streamlet.py", "records"), {})
RELEASE = Contender(
    "release",
    f"Release {release.NAME} + SDK",
    SIDECAR.command,
    {},
    sidecar_command=release.sidecar_command,
)
CONFLUENT = Contender("confluent", "confluent-kafka loop", _script("confluent_loop.py"))
COLUMNS = Contender("columns", "Sidecar + SDK, columns", _script("streamlet.py", "columns"), {})
GO = Contender("go", "Sidecar + Go", lambda: [go_streamlet.build()], {}, only_forwards=True)
JAVA = Contender("java", "Java client loop", java_loop, warm_up=4.0)
AIOKAFKA = Contender("aiokafka", "aiokafka loop", _script("aiokafka_loop.py"))
QUIX = Contender(
    "quix", "Quix Streams", _script("quix_app.py", python=lambda: python_with("quixstreams"))
)
FASTSTREAM = Contender(
    "faststream",
    "FastStream",
    _script("faststream_app.py", python=lambda: python_with("faststream")),
)
TWIN = Contender("twin", "Sidecar + SDK, no compiler", SIDECAR.command, {"FLOW_KERNEL": "python"})
STOCK = Contender(
    "stock",
    "Sidecar + stock SDK",
    _script("stock_streamlet.py", python=stock_sdk.build_environment),
    {},
    only_forwards=True,
)
RECORDS = Contender("records", "`process_record`", _script("by_record.py"), {})
THREADS = Contender(
    "threads", "`process_record` on threads", _script("by_record.py", "threads"), {}
)
TWO_PROCESSES = Contender("two", "`processes = 2`", _script("by_record.py", "2"), {})
PARALLEL = Contender("parallel", "Confluent's parallel consumer", parallel_consumer)
ONCE = replace(
    SIDECAR,
    name="once",
    title="Sidecar + SDK, exactly once",
    sidecar_env={"FLOW_GUARANTEE": "exactly-once"},
    transaction_seconds=0.1,
)
CONFLUENT_ONCE = replace(
    CONFLUENT,
    name="confluent-once",
    title="confluent-kafka loop, a transaction every 100 ms",
    transaction_seconds=0.1,
)
CONFLUENT_ONCE_SLOWLY = replace(
    CONFLUENT,
    name="confluent-once-1s",
    title="confluent-kafka loop, a transaction every second",
    transaction_seconds=1.0,
)
# That is its default.
QUIX_ONCE = replace(
    QUIX, name="quix-once", title="Quix Streams, a transaction every 5 s", transaction_seconds=5.0
)
IN_TRANSACTIONS = [ONCE, CONFLUENT_ONCE, CONFLUENT_ONCE_SLOWLY, QUIX_ONCE]
STREAMS_CACHED, STREAMS_UNCACHED = (
    Contender(
        f"streams-{mode}",
        f"Kafka Streams, {mode}",
        lambda mode=mode: [*kafka_streams(), mode],
        # On two cores, its compiler is busy for much of this.
        warm_up=30.0,
        transaction_seconds=1.0,
    )
    for mode in ("cached", "uncached")
)
WITH_STATE = [SIDECAR, QUIX_ONCE, STREAMS_CACHED, STREAMS_UNCACHED]
CONTENDERS = [
    SIDECAR,
    RELEASE,
    CONFLUENT,
    COLUMNS,
    GO,
    JAVA,
    AIOKAFKA,
    QUIX,
    FASTSTREAM,
    TWIN,
    STOCK,
    RECORDS,
    THREADS,
    TWO_PROCESSES,
    PARALLEL,
    *IN_TRANSACTIONS,
    STREAMS_CACHED,
    STREAMS_UNCACHED,
]


class Running:
    """A contender's processes. `sidecar` is None for a peer."""

    def __init__(self, job, program, launch_sidecar):
        self.job = job
        self.sidecar = self.store = None
        self._program, self._launch_sidecar = program, launch_sidecar

    @property
    def children(self):
        """In the order in which they are stopped."""
        return [self.sidecar.child, self._program] if self.sidecar else [self._program]

    def start_sidecar(self, store):
        """The first, or one in place of the last, which has ended. `store` is a folder or None."""
        self.sidecar, self.store = self._launch_sidecar(store), store

    def require_alive(self):
        for child in self.children:
            assert child.running, f"{child.name} exited: {child.output[-2000:]}"

    def stop(self):
        for child in self.children:
            child.stop()


@contextlib.contextmanager
def started(contender, kafka, workload, input_topic, *, linger_ms=LINGER_MS):
    """The contender at work in a new group, on output topics that are deleted afterwards."""
    outputs = {port: kafka.create_topic(f"bench-{port}", n) for port, n in workload.outlets.items()}
    job = Job(
        brokers=kafka.far_servers if workload.is_far else kafka.bootstrap_servers,
        group=unique("bench"),
        input=input_topic,
        outputs=outputs,
        work=workload.work,
        headers=workload.shape.headers,
        compression=workload.shape.compression,
        linger_ms=linger_ms,
        failing_partition=workload.failing_partition,
        spins=spins() if workload.work == "spin" else 0,
        transaction_seconds=contender.transaction_seconds,
    )
    has_state, changelog = workload.work == "count", f"{job.group}.changelog"
    if has_state and contender.is_ours:
        compacted = {"cleanup.policy": "compact"}
        kafka.create_topic(name=changelog, partitions=workload.shape.partitions, config=compacted)
    try:
        with scratch_folder("flow-bench-") as folder, Processes(folder) as processes:
            port = free_port()
            env = {"BENCH_JOB": json.dumps(asdict(job)), "FLOW_PROCESS_PORT": port}
            env |= contender.sidecar_env if contender.is_ours else _ALLOCATOR
            program = processes.start(contender.command(), name=contender.name, env=env, cwd=folder)

            def launch_sidecar(store):
                env = sidecar_settings(job, port) | contender.sidecar_env
                if store:
                    env |= {"FLOW_STORE_DIR": store, "FLOW_CHANGELOG_TOPIC": changelog}
                return Sidecar(processes, env, folder / "state", contender.sidecar_command())

            running = Running(job, program, launch_sidecar)
            if contender.is_ours:
                running.start_sidecar(folder / "store" if has_state else None)
            yield running
    finally:
        delete_topics(kafka, [*outputs.values(), *(changelogs(kafka, job) if has_state else ())])


def changelogs(kafka, job):
    """The peers make their own, and name them after the group too."""
    return [topic for topic in kafka.topics() if job.group in topic]


def sidecar_settings(job, port):
    """Where things are, the codec, and no linger if the peers have none. The rest is default."""
    return {
        **({} if job.linger_ms else {"FLOW_LINGER": "0"}),
        "FLOW_PIPELINE": "bench",
        "FLOW_STREAMLET": "bench",
        "FLOW_BOOTSTRAP_SERVERS": job.brokers,
        "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{port}",
        "FLOW_INLET_IN_TOPIC": job.input,
        "FLOW_INLET_IN_GROUP": job.group,
        "FLOW_KAFKA_COMPRESSION_TYPE": job.compression,
        **{f"FLOW_OUTLET_{port.upper()}_TOPIC": topic for port, topic in job.outputs.items()},
    }


def delete_topics(kafka, topics):
    for deletion in kafka.admin.delete_topics(list(topics)).values():
        deletion.result(60)


def cpu_seconds(child):
    """User and system time of all its threads, from Linux's CPU clock for that process."""
    return time.clock_gettime(~child.pid << 3 | 2)


def peak_mib(child):
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024
