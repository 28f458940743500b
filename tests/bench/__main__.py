"""The benchmark: `python -m tests.bench`. docs/performance.md gives its method."""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from sidecar.local.kafka import Cluster, Listener, java
from sidecar.local.kafka.jars import KAFKA_VERSION
from sidecar.local.ports import LOOPBACK, free_port
from sidecar.local.tether import scratch_folder
from sidecar.ops.errors import CommandError
from sidecar.records import KERNEL
from sidecar.records.allocator import reuse_large_buffers
from tests.bench import report
from tests.bench.contenders import CONTENDERS
from tests.bench.distance import delaying_proxy
from tests.bench.environments import jar_version, pinned_version
from tests.bench.plan import GB, SHORT, WORKLOADS, Plan, trials
from tests.support import go_streamlet, release, stock_sdk
from tests.support.kafka import Kafka

_MEMORY_DISK = Path("/dev/shm")
_ROOM_NEEDED = 8 * GB
_BROKER_JVM = ["-XX:TieredStopAtLevel=4", "-Xms1g"]
_BROKER_PROPERTIES = {
    "log.segment.delete.delay.ms": 0,
    # Left to the kernel, so that the broker's default of 100 KiB holds nobody back.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
}


def parse_plan():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="the sidecar against confluent-kafka, in a minute")
    add("--workload", "-w", action="append", choices=WORKLOADS, help="only this; repeatable")
    names = [each.name for each in CONTENDERS]
    add("--contender", "-c", action="append", choices=names, help="only this; repeatable")
    add("--rounds", type=int, choices=range(1, 100), metavar="N", help="for every contender")
    add("--output", type=Path, help="by default build/bench.json, or bench-partial.json")
    arguments = parser.parse_args()

    plan = SHORT if arguments.short else Plan()
    if arguments.workload:
        plan = replace(plan, workloads=tuple(arguments.workload))
    if arguments.contender:
        plan = replace(plan, contenders=tuple(arguments.contender))
    if arguments.rounds:
        rounds = (arguments.rounds, arguments.rounds)
        plan = replace(plan, main_rounds=rounds, other_rounds=rounds, long_rounds=arguments.rounds)
    usual = report.RESULTS if plan == Plan() else report.RESULTS.with_stem("bench-partial")
    return plan, arguments.output or usual


def install(plan):
    """Before anything is timed. A contender that cannot be had is left out, with a line."""
    ready = []
    for contender in (each for each in CONTENDERS if each.name in plan.contenders):
        try:
            contender.command()
            contender.sidecar_command()
        except (
            OSError,
            subprocess.CalledProcessError,
            go_streamlet.BuildFailed,
            release.Unavailable,
            stock_sdk.Unavailable,
        ) as error:
            print(f"Leaving out {contender.title}: {error}", file=sys.stderr)
        else:
            ready.append(contender.name)
    return replace(plan, contenders=tuple(ready))


@contextlib.contextmanager
def broker(in_memory):
    inner, outer = free_port(), free_port()
    far = Listener("FAR", ports=[inner], advertised=[f"{LOOPBACK}:{outer}"])
    settings = {"properties": _BROKER_PROPERTIES, "jvm_options": _BROKER_JVM, "listeners": [far]}
    # For the proxy, which runs in this process.
    reuse_large_buffers()
    with (
        scratch_folder("flow-bench-kafka-", _MEMORY_DISK if in_memory else None) as data,
        Cluster(data=data, **settings) as cluster,
        delaying_proxy(outer, inner) as far_servers,
    ):
        kafka = Kafka(cluster.bootstrap_servers)
        kafka.far_servers = far_servers
        yield kafka
        cluster.nodes[0].kill()


def describe_machine(in_memory):
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    jvm = subprocess.run([java(), "-version"], capture_output=True, text=True).stderr
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kafka_data": "in memory (tmpfs)" if in_memory else "on disk",
        "load_before": round(os.getloadavg()[0], 2),
        "kernel": KERNEL,
        "versions": {
            "Python": platform.python_version(),
            "Java": jvm.split('"')[1],
            "Kafka and its Java client": KAFKA_VERSION,
            "confluent-kafka": version("confluent-kafka"),
            "aiokafka": version("aiokafka"),
            "Quix Streams": pinned_version("quixstreams"),
            "FastStream": pinned_version("faststream"),
            "Confluent's parallel consumer": jar_version("parallel-consumer"),
            "Kafka Streams": jar_version("kafka-streams"),
            "ankka-flow": stock_sdk.REQUIREMENT.partition("==")[2],
        },
    }


def run(plan, output):
    began = time.monotonic()
    # Otherwise the kernel's writing back of one trial's output takes CPU from the next.
    in_memory = _MEMORY_DISK.is_dir() and shutil.disk_usage(_MEMORY_DISK).free > _ROOM_NEEDED
    machine = describe_machine(in_memory)
    plan = install(plan)
    results = {"machine": machine, "plan": asdict(plan), "trials": [], "failures": []}
    output.parent.mkdir(parents=True, exist_ok=True)
    with broker(in_memory) as kafka:
        for workload, contender, measure in trials(plan, kafka):
            names = {"workload": workload, "contender": contender}
            try:
                figures = measure()
            except Exception as error:
                # One contender's trouble should not cost the whole run.
                outcome = f"FAILED: {error!r}"
                results["failures"].append(names | {"error": repr(error)})
            else:
                outcome = " ".join(f"{name}={value:,.2f}" for name, value in figures.items())
                if workload != "warm-up":
                    results["trials"].append(names | figures)
            results["seconds"] = seconds = round(time.monotonic() - began)
            print(f"{seconds:4} s  {workload}, {contender}: {outcome}", file=sys.stderr, flush=True)
            # After each trial, so that a run that is cut short still leaves its figures.
            output.write_text(json.dumps(results, indent=1))
    return results


def main():
    plan, output = parse_plan()
    if sys.platform != "linux":
        sys.exit("The benchmark reads CPU time and memory as Linux gives them.")
    try:
        results = run(plan, output)
    except CommandError as error:
        sys.exit(f"The benchmark needs Apache Kafka: {error}")
    print("\n\n".join(filter(None, report.sections(results).values())))
    print(f"\nThe figures are in {output}.")
    for failure in results["failures"]:
        print("FAILED: {workload}, {contender}: {error}".format_map(failure), file=sys.stderr)
    sys.exit(1 if results["failures"] else 0)


if __name__ == "__main__":
    main()
