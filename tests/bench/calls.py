"""A streamlet that makes one slow call for each record, some of which fail once."""

import random
import re
import time
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.bench.check import WrongOutput
from tests.bench.contenders import delete_topics, started
from tests.bench.workloads import CALLS, partition_of
from tests.support.kafka import Record
from tests.support.wait import wait_until

RECORDS, KEYS, ONE_FAILS_IN = 6000, 600, 25


class Call(NamedTuple):
    number: int
    began: float
    ended: float
    succeeded: bool


def records_of(count):
    dice = random.Random(3)
    failing = set(dice.sample(range(count), count // ONE_FAILS_IN))
    keys = [b"customer-%d" % dice.randrange(KEYS) for _ in range(count)]
    return [
        Record(
            b"%d fails" % number if number in failing else b"%d" % number,
            key,
            partition=partition_of(key, CALLS.shape.partitions),
        )
        for number, key in enumerate(keys)
    ]


def measure_calls(kafka, contender, count=RECORDS):
    topic, records = kafka.create_topic("bench-in", CALLS.shape.partitions), records_of(count)
    kafka.produce(topic, records)
    launched = time.time()
    with started(contender, kafka, CALLS, topic) as running:
        out = running.job.outputs["out"]

        def is_through():
            running.require_alive()
            return sum(kafka.end_offsets(out).values()) >= count

        wait_until(is_through, "every record to be written", timeout=300, interval=0.05)
        through = time.time()
        running.stop()
        lines = re.findall(r"^call (\d+) (\S+) (\S+) (\w+)$", running.children[-1].output, re.M)
        calls = [Call(int(n), float(a), float(b), how == "succeeded") for n, a, b, how in lines]
        check_calls(records, calls, kafka.read(out))
    delete_topics(kafka, [topic])
    first = min(call.began for call in calls)
    return {"seconds": through - first, "from_launch": through - launched, "calls": len(calls)}


def check_calls(records, calls, written):
    """Each record is written once, and each key's calls and emits follow one another in order."""

    def by_key(side):
        values = defaultdict(list)
        for record in side:
            values[record.key].append(record.value)
        return values

    if by_key(written) != by_key(records):
        raise WrongOutput("records were lost, repeated or reordered")
    if {call.number for call in calls if call.succeeded} != set(range(len(records))):
        raise WrongOutput("a record was written without its call")
    calls_of_key = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.began):
        calls_of_key[records[call.number].key].append(call)
    for earlier, later in (pair for each in calls_of_key.values() for pair in pairwise(each)):
        is_in_order = later.number > earlier.number if earlier.succeeded else later[0] == earlier[0]
        if later.began < earlier.ended or not is_in_order:
            raise WrongOutput(f"{later} is out of order with {earlier}")
