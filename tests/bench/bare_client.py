"""The most that a gRPC client in Python gets from the stock SDK, with no Kafka to slow it."""

import queue
import time

from sidecar.local.tether import scratch_folder
from sidecar.protocol import ANKKA_RUN, ankka
from sidecar.protocol.generated.ankka_pb2 import FromProcess, Start
from sidecar.records import Columns
from tests.bench.check import WrongOutput
from tests.bench.contenders import STOCK, cpu_seconds, peak_mib
from tests.bench.workloads import BASE, cycles
from tests.support.processes import Processes, free_port
from tests.support.sdk_client import discover, open_channel

_BATCH_RECORDS = 1000


def measure_bare_client(records):
    """Batches are encoded beforehand, and one for each partition is kept in flight."""
    rows = cycles(BASE)[0][:_BATCH_RECORDS]
    columns = Columns.from_rows(rows)
    batches = [
        ankka.encode_batch(number + 1, "in", number % BASE.partitions, columns)
        for number in range(records // _BATCH_RECORDS)
    ]
    with scratch_folder("flow-bench-") as folder, Processes(folder) as processes:
        port = free_port()
        streamlet = processes.start(STOCK.command(), env={"FLOW_PROCESS_PORT": port})
        discover(f"127.0.0.1:{port}")
        with open_channel(f"127.0.0.1:{port}") as channel:
            began, cpu = time.monotonic(), time.process_time() + cpu_seconds(streamlet)
            values = _converse(channel, batches)
            elapsed = time.monotonic() - began
            cpu = time.process_time() + cpu_seconds(streamlet) - cpu
        peak = peak_mib(streamlet)
    if sorted(values) != sorted(row.value for row in rows * len(batches)):
        raise WrongOutput("the emits are not the records that were sent")
    return {
        "rate": len(values) / elapsed,
        "cpu_us": cpu / len(values) * 1e6,
        "streamlet_peak_mib": peak,
    }


def _converse(channel, batches):
    outgoing, values, unanswered = queue.SimpleQueue(), [], len(batches)
    outgoing.put(ankka.encode_start(Start(config_json="{}", max_message_bytes=4 * 1024 * 1024)))
    for batch in batches[: BASE.partitions]:
        outgoing.put(batch)
    run = channel.stream_stream(ANKKA_RUN, response_deserializer=FromProcess.FromString)
    for message in run(iter(outgoing.get, None), timeout=300):
        if message.HasField("emit"):
            values.append(message.emit.record.value)
            continue
        unanswered -= 1
        if not (unanswered and message.HasField("ack")):
            break
        # The next batch of the same partition. Ids count from 1.
        if (following := message.ack.batch_id - 1 + BASE.partitions) < len(batches):
            outgoing.put(batches[following])
    outgoing.put(None)
    return values
