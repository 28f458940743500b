"""The workloads, their records, and filling a topic with them."""

import asyncio
import functools
import itertools
import json
import random
import time
import timeit
from dataclasses import dataclass, replace

from aiokafka.conn import create_conn
from aiokafka.partitioner import murmur2
from aiokafka.protocol.produce import ProduceRequest

from sidecar.records import Columns, Row, encode_batch
from tests.bench.programs.job import spin

# As an upstream producer under load might write them.
_INPUT_BATCH_BYTES = 128 * 1024
_CYCLE_BYTES = 12_000_000
_CYCLE_RECORDS = 5000


@dataclass(frozen=True)
class Shape:
    """What an input topic holds."""

    value_bytes: int = 256
    partitions: int = 4
    headers: bool = False
    compression: str = "none"
    # For counting: so many keys take turns, and all values are the same.
    keys: int | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    shape: Shape
    work: str = "forward"
    # By default as many as the input has. Always a multiple, which the output check counts on.
    output_partitions: int | None = None
    failing_partition: int | None = None
    # Whether the contender reaches the broker through `distance.delaying_proxy`.
    is_far: bool = False

    @property
    def outlets(self):
        ports = ("out", "large") if self.work == "route" else ("out",)
        return dict.fromkeys(ports, self.output_partitions or self.shape.partitions)


@dataclass(frozen=True)
class Load:
    """Records that come evenly spaced, and are passed through."""

    name: str
    title: str
    rate: int
    partitions: int = 4
    # If not, the peers have linger.ms=0 and the sidecar FLOW_LINGER=0.
    lingers: bool = True
    # For the sidecar, if not its default.
    flow_linger: str | None = None


BASE = Shape()
PASS_THROUGH = Workload("pass-through", "256 B values", BASE)
ZSTD = Workload("zstd", "zstd in and out", Shape(compression="zstd"))
# With `LOADS`, the rows of the main table.
BACKLOGS = [
    PASS_THROUGH,
    Workload("far", "The broker 20 ms away", BASE, is_far=True),
    Workload("1kB", "1 kB values", Shape(value_bytes=1000)),
    ZSTD,
]
LOADS = [
    Load("200/s", "200 records/s", 200),
    Load("1000/s", "1,000 records/s", 1000),
    Load("1000/s-wide", "1,000 records/s over 200 partitions", 1000, partitions=200),
    Load("1000/s-no-linger", "1,000 records/s, neither side lingering", 1000, lingers=False),
    Load("10000/s", "10,000 records/s", 10_000),
]
LINGERS = [
    Load(f"linger-{each}", f"`{each}`", 1000, flow_linger=each)
    for each in ("0", "5ms", "10ms", "25ms", "100ms")
]
JSON_WORK = [
    Workload("router", "JSON router", BASE, "route"),
    Workload("transform", "JSON transform", BASE, "transform"),
]
# Every contender runs these.
COMPARED_WIDELY = [PASS_THROUGH, *JSON_WORK]
VARIATIONS = [
    Workload("fan-out", "4 to 200 partitions", BASE, output_partitions=200),
    Workload("200-partitions", "200 partitions", Shape(partitions=200)),
    Workload("100B", "100 B values", Shape(value_bytes=100)),
    Workload("100kB", "100 kB values", Shape(value_bytes=100_000)),
    Workload("headers", "3 headers", Shape(headers=True)),
]
FEW_PARTITIONS = Workload("20-partitions", "20 partitions", Shape(partitions=20))
MANY_PARTITIONS = Workload("2000-partitions", "2,000 partitions", Shape(partitions=2000))
HEALTHY = Workload("healthy", "8 partitions", Shape(partitions=8))
STALLED = replace(HEALTHY, name="stalled", failing_partition=0)
# A record at a time.
BY_RECORD = replace(PASS_THROUGH, name="by-record", title="Pass-through")
SPIN = Workload("processes", "200 µs of CPU a record", BASE, "spin")
CALLS = Workload("calls", "A 40 ms call for each record", BASE, "call")
EXACTLY_ONCE = replace(PASS_THROUGH, name="exactly-once", title="Pass-through")
EXACTLY_ONCE_FAR = replace(EXACTLY_ONCE, name="exactly-once-far", is_far=True)
MANY_KEYS = Workload("many-keys", "A large store", Shape(value_bytes=100), "count")
_SPIN_SECONDS = 200e-6


def counting(name, keys):
    return Workload(name, f"{keys:,} keys", Shape(value_bytes=100, keys=keys), "count")


COUNTS = [counting("count-small", 1000), counting("count-large", 1_000_000)]


@functools.cache
def spins():
    """How many turns of `spin` take a record's share of CPU, on this machine at its quickest."""
    turns = 2000
    quickest = min(timeit.repeat(lambda: spin(turns), number=50, repeat=200)) / 50
    return round(turns * _SPIN_SECONDS / quickest)


def partition_of(key, partitions):
    """Where the Java client puts a key, by aiokafka's implementation and not by ours."""
    return (murmur2(key) & 0x7FFFFFFF) % partitions


@functools.cache
def cycles(shape):
    """The rows of each partition, equally many. A topic repeats them."""
    return _rows_to_count(shape) if shape.keys else _different_rows(shape)


def scattered_key(number):
    """Each number has its own, and neighbours' keys sort far apart."""
    return b"%016x" % (number * 0x9E3779B97F4A7C15 % 2**64)


def _rows_to_count(shape):
    each, value = shape.keys // shape.partitions, b"x" * shape.value_bytes
    rows = [[] for _ in range(shape.partitions)]
    keys = map(scattered_key, itertools.count())
    for _ in range(each * shape.partitions):
        for key in keys:
            if len(home := rows[partition_of(key, shape.partitions)]) < each:
                break
        home.append(Row(-1, -1, key, value, ()))
    # Few keys come several times, to fill the input's batches.
    return [home * max(1, _CYCLE_RECORDS // each) for home in rows]


def _different_rows(shape):
    rng = random.Random(5)
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 9))) for _ in range(2000)]
    text = " ".join(rng.choices(words, k=200_000))
    each = min(_CYCLE_RECORDS, _CYCLE_BYTES // shape.value_bytes // shape.partitions)
    rows, number = [[] for _ in range(shape.partitions)], 0
    for _ in range(each * shape.partitions):
        while True:
            number += 1
            key = b"cart-%07d" % number
            if len(home := rows[partition_of(key, shape.partitions)]) < each:
                break
        headers = _headers(rng) if shape.headers else ()
        home.append(Row(-1, -1, key, _cart(number, shape.value_bytes, text, rng), headers))
    return rows


def _cart(number, size, text, rng):
    cart = {"cart": number, "total": rng.randrange(1000), "currency": "EUR", "items": 3, "note": ""}
    room = size - len(json.dumps(cart, separators=(",", ":")))
    start = rng.randrange(len(text) - room)
    cart["note"] = text[start : start + room]
    return json.dumps(cart, separators=(",", ":")).encode()


def _headers(rng):
    trace = f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-01".encode()
    return (("traceparent", trace), ("source", b"checkout"), ("schema", b"cart.v1"))


def fill(kafka, shape, at_least):
    """A new topic with at least so many records. Gives its name and its record count."""
    topic = kafka.create_topic("bench-in", shape.partitions)
    rows = cycles(shape)
    step = max(1, _INPUT_BATCH_BYTES // shape.value_bytes)
    # Encoded once and sent many times, since a client would take longer than the trials do.
    requests = [
        [(number, _batch(cycle[at : at + step], shape)) for number, cycle in enumerate(rows)]
        for at in range(0, len(rows[0]), step)
    ]
    records = len(rows[0]) * shape.partitions
    repeats = -(-at_least // records)
    asyncio.run(_send(kafka.bootstrap_servers, topic, requests, repeats))
    assert sum(kafka.end_offsets(topic).values()) == records * repeats, "the fill was refused"
    return topic, records * repeats


def _batch(rows, shape):
    no_producer = {"producer_id": -1, "producer_epoch": -1, "base_sequence": -1}
    now_ms = int(time.time() * 1000)
    parts = [Columns.from_rows(rows)]
    return encode_batch(parts, compression=shape.compression, now_ms=now_ms, **no_producer)


async def _send(broker, topic, requests, repeats):
    host, port = broker.split(":")
    connection = await create_conn(host, int(port))
    try:
        for _ in range(repeats):
            # A broker takes one connection's requests in order.
            cycle = [ProduceRequest(None, -1, 30_000, [(topic, each)]) for each in requests]
            await asyncio.gather(*map(connection.send, cycle))
    finally:
        await connection.close()
