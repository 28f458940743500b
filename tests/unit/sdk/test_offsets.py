"""The offset of a failure is right, or it is absent. In each case here, offset 11 is at fault."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from sidecar.sdk import Record
from sidecar.sdk.testing import BatchFailed, Harness

RECORDS = [Record(value, offset=10 + n) for n, value in enumerate([b"1", b"bad", b"3", b"4"])]


def parse(record):
    return int(record.value)


def plain_loop(self, batch):
    for record in batch:
        yield self.out.emit(record, value=b"%d" % int(record.value))


def loop_over_records_in_a_with(self, batch):
    with contextlib.nullcontext():
        for _index, record in enumerate(batch.records):
            int(record.value)


def second_loop(self, batch):
    for _first in batch:
        break
    for record in batch:
        int(record.value)


def wrapped_error(self, batch):
    for record in batch:
        try:
            int(record.value)
        except ValueError:
            raise KeyError("mine") from None


def comprehension(self, batch):
    return [self.out.emit(value=b"%d" % int(record.value)) for record in batch]


def generator_expression(self, batch):
    return (self.out.emit(value=b"%d" % int(record.value)) for record in batch)


def thread_pool(self, batch):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(parse, batch))


def bad_yield_with_the_error_swallowed(self, batch):
    for record in batch:
        with contextlib.suppress(Exception):
            yield record if record.value == b"bad" else self.out.emit(record)


async def async_loop(self, batch):
    for record in batch:
        await asyncio.sleep(0)
        yield self.out.emit(value=b"%d" % int(record.value))


async def async_bad_yield(self, batch):
    for record in batch:
        yield record if record.value == b"bad" else self.out.emit(record)


async def task_group(self, batch):
    async def handle(record):
        int(record.value)

    async with asyncio.TaskGroup() as tasks:
        for record in batch:
            tasks.create_task(handle(record))


def after_the_loop(self, batch):
    values = []
    for record in batch:
        values.append(record.value)
    list(map(int, values))


def after_a_break(self, batch):
    for _record in batch:
        break
    int(batch.values()[1])


def after_a_peek(self, batch):
    records = iter(batch)
    first = next(records)
    int(first.value + batch.values()[1])


def in_chunks(self, batch):
    records = iter(batch)
    while chunk := [record.value for record in islice(records, 3)]:
        list(map(int, chunk))


def in_pairs(self, batch):
    for first in batch:
        for second in batch:
            int(first.value + second.value)


def bad_item_in_a_list(self, batch):
    return [None if record.value == b"bad" else self.out.emit(record) for record in batch]


def offset_of_failure(streamlet, records=RECORDS):
    with pytest.raises(BatchFailed) as failed:
        Harness(streamlet).run(records)
    return failed.value.offset


@pytest.mark.parametrize(
    "process",
    [
        plain_loop,
        loop_over_records_in_a_with,
        second_loop,
        wrapped_error,
        comprehension,
        generator_expression,
        thread_pool,
        bad_yield_with_the_error_swallowed,
        async_loop,
        async_bad_yield,
        task_group,
    ],
)
def test_the_offset_is_known(streamlet, process):
    assert offset_of_failure(streamlet(process)) == 11
    assert offset_of_failure(streamlet(process), RECORDS[:2]) == 11


@pytest.mark.parametrize(
    "process",
    [
        after_the_loop,
        after_a_break,
        after_a_peek,
        in_chunks,
        in_pairs,
        bad_item_in_a_list,
    ],
)
def test_no_offset_is_guessed(streamlet, process):
    assert offset_of_failure(streamlet(process)) is None


def test_the_only_record_of_a_batch_is_the_one(streamlet):
    assert offset_of_failure(streamlet(after_the_loop), RECORDS[1:2]) == 11
