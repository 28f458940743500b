"""Cutting a lane's next batch from what it has fetched."""

import sys
from dataclasses import replace

from sidecar.delivery.budget import Budget
from sidecar.delivery.events import RecordSkipped
from sidecar.delivery.lane import Lane
from sidecar.delivery.task import TaskState
from sidecar.delivery.types import Entries, Failure, Reason, Span
from sidecar.records import BatchTooLarge, Columns, UnreadableBatch
from sidecar.records.layout import read_int64s


def cut_batch(
    lane: Lane, max_bytes: int, *, may_open: bool
) -> tuple[Span, Columns | RecordSkipped | Failure]:
    """Take what waits, or exactly the span to be delivered again. It may hold no records.

    It ends before a record that is to be skipped, which then comes alone. Unless it `may_open`
    another, it stays within one Kafka batch, which needs no decompressing.
    """
    queue, again = lane.queue, lane.redelivery
    start, max_records = queue.position, lane.max_records
    before = sys.maxsize if may_open else queue.end_without_decompressing or sys.maxsize
    if again is not None and again.span.count:
        before, max_records, max_bytes = min(before, again.span.end), again.max_records, sys.maxsize
    skip = lane.skips.next_from(start) if lane.skips.named else None
    try:
        records = queue.take(max_records, max_bytes, before if skip is None else min(before, skip))
        if skip is not None and skip < before and not records and queue.position == start:
            records = queue.take(1, max_bytes, skip + 1)
    except BatchTooLarge as error:
        message = f"{error}. Raise FLOW_DECOMPRESS_MAX_BYTES to read it"
        return Span.at(start), Failure(Reason.LIMIT_EXCEEDED, message, error.offset)
    except UnreadableBatch as error:
        return Span.at(start), Failure(Reason.CORRUPT_BATCH, str(error), error.offset)

    end = queue.position
    if not len(records):
        return Span(start, end, start, start, 0), records
    span = Span(start, end, records.offset_at(0), records.offset_at(-1), len(records))
    if span.first == skip and lane.skips.is_the_record(skip, read_int64s(records.timestamps)[0]):
        return span, RecordSkipped(lane.partition, skip)
    if len(records) == 1 and records.nbytes > lane.policy.record_max_bytes:
        message = (
            f"the record at offset {span.first} takes {records.nbytes} bytes, and "
            f"FLOW_RECORD_MAX_BYTES is {lane.policy.record_max_bytes}. Raise it, together with "
            "FLOW_MESSAGE_MAX_BYTES if it must pass that"
        )
        return span, Failure(Reason.LIMIT_EXCEEDED, message, span.first)
    return span, records


def add_state(
    lane: Lane, state: TaskState, span: Span, records: Columns, budget: Budget
) -> tuple[Span, Columns, Entries]:
    """Look up the batch's keys. The records whose values do not fit go back to the lane."""
    room = min(budget.batch_bytes(lane), lane.policy.record_max_bytes - records.nbytes)
    count, entries = state.read(records, room)
    if count == len(records):
        return span, records, entries
    rest = records.slice(count, len(records))
    end = rest.offset_at(0) if count else span.start
    budget.recount_reading(lane)
    lane.take_back(rest, end, may_keep=budget.may_keep(lane, rest))
    lane.shrink_batches(count)
    last = records.offset_at(max(count - 1, 0))
    return replace(span, end=end, last=last, count=count), records.slice(0, count), entries
