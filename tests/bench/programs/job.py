"""What a contender is asked to do, and the code that every Python contender runs for a record.

The programs in this folder run as scripts, some in other environments, so they share only this.
"""

import gc
import json
import os
from types import SimpleNamespace

LARGE_TOTAL = 900
COMMIT_INTERVAL = 1.0
CALL_SECONDS = 0.04
CONCURRENCY = 32

_encode = json.JSONEncoder(separators=(",", ":")).encode


def read_job():
    """See `Job` in ../contenders.py."""
    # The SDK does this for a streamlet, so every contender gets it.
    gc.set_threshold(20_000)
    return SimpleNamespace(**json.loads(os.environ["BENCH_JOB"]))


def is_large(value):
    return json.loads(value)["total"] > LARGE_TOTAL


def with_tax(value):
    cart = json.loads(value)
    cart["tax"] = cart["total"] // 5
    return _encode(cart).encode()


def spin(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


def librdkafka_consumer():
    # By default a full local queue stops fetching for a whole second.
    return {"fetch.queue.backoff.ms": 10, "socket.nagle.disable": True, "check.crcs": True}


def librdkafka_producer(job):
    return {
        "acks": "all",
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "compression.type": job.compression,
        "linger.ms": job.linger_ms,
        "socket.nagle.disable": True,
    }
