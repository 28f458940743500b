"""The sidecar's peak memory where emits far outgrow their records, or cannot be written."""

import contextlib
import sys
import time
from typing import NamedTuple

from sidecar.config.settings import MIB
from sidecar.local.tether import scratch_folder
from tests.bench.contenders import peak_mib
from tests.bench.environments import PROGRAMS
from tests.support.acls import broker_with_acls, refusing_writes
from tests.support.pipeline import Stage
from tests.support.processes import Processes


class Case(NamedTuple):
    name: str
    title: str
    partitions: int
    # In each partition.
    records: int
    value_bytes: int
    copies: int
    # For how long the outlet lacks its Write ACL.
    refused_seconds: float = 0


_THIRTY_MIB = (1, 30 * MIB // 100, 100)
CASES = [
    Case("fan-out-24", "24 partitions that each fan out to 30 MiB", 24, *_THIRTY_MIB),
    Case("fan-out-200", "200 partitions that each fan out to 30 MiB", 200, *_THIRTY_MIB),
    Case("refused-24", "The 24, with an outlet that refuses for 30 s", 24, *_THIRTY_MIB, 30),
    Case("refused", "Ten emits a record, refused for 10 minutes", 4, 10_000, 1000, 10, 600),
]


def measure_memory(case):
    with (
        broker_with_acls() as kafka,
        scratch_folder("flow-bench-") as folder,
        Processes(folder) as processes,
    ):
        return run_case(kafka, processes, folder, case)


def run_case(kafka, processes, folder, case, **env):
    """It ends when all is committed, and each emit must be in the outlet exactly once."""
    # The broker compresses what it stores, to spare the disk.
    output = kafka.create_topic("bench-out", 4, {"compression.type": "lz4"})
    stage = Stage(kafka, processes, folder, {"in": case.partitions}, {"out": output})
    # The defaults, but for the backoff: a short one makes for more retries.
    del stage.env["FLOW_KAFKA_HEARTBEAT_INTERVAL_MS"]
    value = b"x" * case.value_bytes
    producer = kafka.producer()
    for number in range(case.partitions):
        for index in range(case.records):
            key = b"%d %d" % (number, index)
            producer.produce(stage.topics["in"], value, key, partition=number)
    assert producer.flush(60) == 0

    figures = {}
    with refusing_writes(kafka, output) if case.refused_seconds else contextlib.nullcontext():
        stage.start_streamlet([sys.executable, PROGRAMS / "fan_out.py", case.copies])
        sidecar = stage.start_sidecar(**env)
        if case.refused_seconds:
            sidecar.wait_for_stall()
            time.sleep(case.refused_seconds / 10)
            figures["early_peak_mib"] = peak_mib(sidecar.child)
            time.sleep(case.refused_seconds * 0.9)
            figures["late_peak_mib"] = peak_mib(sidecar.child)
    kafka.wait_until_committed(stage.group(), stage.topics["in"], timeout=600)

    written, expected = sum(kafka.end_offsets(output).values()), case.partitions * case.records
    assert written == expected * case.copies, f"{written} emits for {expected} records"
    deferred = sidecar.metric("flow_batches_total", outcome="deferred")
    return figures | {"sidecar_peak_mib": peak_mib(sidecar.child), "deferred": deferred}
