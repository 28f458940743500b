"""Cutting a lane's next batch from what it has fetched."""

import sys

from sidecar.delivery.lane import Lane, Span
from sidecar.delivery.terms import Failure, Fault
from sidecar.records import BatchTooLarge, Columns, UnreadableBatch


def cut_batch(lane: Lane, max_bytes: int) -> tuple[Span, Columns | Failure]:
    """Take what waits, or exactly the span to be delivered again. It may hold no records."""
    start, again = lane.queue.position, lane.redelivery
    try:
        if again is not None and again.span.count:
            records = lane.queue.take(again.max_records, sys.maxsize, again.span.end)
        else:
            records = lane.queue.take(lane.max_records, max_bytes)
    except BatchTooLarge as error:
        message = f"{error}. Raise FLOW_DECOMPRESS_MAX_BYTES to read it"
        return Span.at(start), Failure(Fault.LIMIT, message, error.offset)
    except UnreadableBatch as error:
        return Span.at(start), Failure(Fault.BROKER, str(error), error.offset)

    end = lane.queue.position
    if not len(records):
        return Span(start, end, start, start, 0), records
    span = Span(start, end, records.offset_at(0), records.offset_at(-1), len(records))
    if len(records) == 1 and records.nbytes > lane.policy.record_max_bytes:
        message = (
            f"the record at offset {span.first} takes {records.nbytes} bytes, and "
            f"FLOW_RECORD_MAX_BYTES is {lane.policy.record_max_bytes}. Raise it, together with "
            "FLOW_MESSAGE_MAX_BYTES if it must pass that"
        )
        return span, Failure(Fault.LIMIT, message, span.first)
    return span, records
