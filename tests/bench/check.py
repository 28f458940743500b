"""Is the output exactly what the committed input should have made? Read with confluent-kafka."""

import contextlib
import functools
import time
from bisect import bisect_left
from collections import defaultdict
from itertools import groupby

from confluent_kafka import Consumer, Message, TopicPartition

from tests.bench.programs.job import is_large, with_tax
from tests.bench.workloads import cycles, partition_of
from tests.support.kafka import TIMEOUT, unique

# Of each topic, when the whole of it is not read.
_TAIL_BYTES = 4_000_000


class WrongOutput(Exception):
    pass


class _Expected:
    """What one output partition gets from each cycle of the one input partition that feeds it."""

    def __init__(self):
        self.places, self.keys, self.values, self.headers = [], [], [], []

    def count(self, committed, cycle_length):
        whole, rest = divmod(committed, cycle_length)
        return whole * len(self.places) + bisect_left(self.places, rest)


@functools.lru_cache(maxsize=2)
def _expectations(workload):
    expected = defaultdict(_Expected)
    for cycle in cycles(workload.shape):
        for place, row in enumerate(cycle):
            outlet = "large" if workload.work == "route" and is_large(row.value) else "out"
            each = expected[outlet, partition_of(row.key, workload.outlets[outlet])]
            each.places.append(place)
            each.keys.append(row.key)
            each.values.append(with_tax(row.value) if workload.work == "transform" else row.value)
            each.headers.append(list(row.headers))
    return expected


def check_output(kafka, workload, job, *, in_full):
    """For a contender that has stopped cleanly, so that nothing may be missing or repeated.

    Every partition's count is checked. So is each record, `in_full`, or else the last of each.
    """
    committed = kafka.committed(job.group, job.input)
    if not any(committed.values()):
        raise WrongOutput("nothing was committed")
    shape, expected = workload.shape, _expectations(workload)
    for outlet, topic in job.outputs.items():
        ends = kafka.end_offsets(topic)
        if job.transaction_seconds:
            # Markers take offsets too, so only reading it all can count the records.
            counts = dict.fromkeys(ends, 0)
            for messages in read_runs(kafka, topic, counts, ends):
                number = messages[0].partition()
                _compare(messages, counts[number], outlet, expected[outlet, number], shape.headers)
                counts[number] += len(messages)
            ends = counts
        for number, end in ends.items():
            passed = committed.get(number % shape.partitions, 0)
            due = expected[outlet, number].count(passed, len(cycles(shape)[0]))
            if end != due:
                raise WrongOutput(f"{outlet}[{number}] has {end} records, and {due} are committed")
        if job.transaction_seconds:
            continue
        tail = max(ends.values()) if in_full else _TAIL_BYTES // shape.value_bytes // len(ends) + 1
        starts = {number: max(0, end - tail) for number, end in ends.items()}
        for messages in read_runs(kafka, topic, starts, ends):
            first, number = messages[0].offset(), messages[0].partition()
            _compare(messages, first, outlet, expected[outlet, number], shape.headers)


def read_runs(kafka, topic, starts, ends):
    """Runs of messages from one partition, as `read_committed` gives them."""
    settings = {"group.id": unique("check"), "enable.auto.commit": False, "check.crcs": True}
    settings |= {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 10}
    deadline = time.monotonic() + TIMEOUT
    with contextlib.closing(Consumer(kafka.config | settings)) as consumer:
        consumer.list_topics(topic, timeout=TIMEOUT)
        consumer.assign([TopicPartition(topic, *each) for each in starts.items()])
        unread = [TopicPartition(topic, n) for n in ends if starts[n] < ends[n]]
        while unread:
            messages = consumer.consume(500, 0.05)
            if messages:
                deadline = time.monotonic() + TIMEOUT
            elif time.monotonic() > deadline:
                raise WrongOutput(f"{topic} could not be read to its end")
            for _, run in groupby(messages, Message.partition):
                yield list(run)
            if len(messages) < 500:
                unread = [x for x in consumer.position(unread) if x.offset < ends[x.partition]]


def _compare(messages, first, outlet, expected, has_headers):
    """`first` is how many records come before these in their partition."""
    parts = {
        "key": (list(map(Message.key, messages)), expected.keys),
        "value": (list(map(Message.value, messages)), expected.values),
    }
    if has_headers:
        # FastStream puts two of its own first.
        count = len(expected.headers[0])
        parts["headers"] = ([(m.headers() or [])[-count:] for m in messages], expected.headers)
    for part, (found, cycle) in parts.items():
        due = cycle[first % len(cycle) :][: len(found)]
        while len(due) < len(found):
            due += cycle[: len(found) - len(due)]
        if found != due:
            at = next(m.offset() for m, a, b in zip(messages, found, due, strict=True) if a != b)
            where = f"{outlet}[{messages[0].partition()}]"
            raise WrongOutput(f"the record at offset {at} of {where} has the wrong {part}")
