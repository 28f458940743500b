"""Cutting a lane's next batch from what it has fetched."""

import sys

from sidecar.delivery.lane import Lane, Span
from sidecar.delivery.types import Failure, Reason
from sidecar.records import BatchTooLarge, Columns, UnreadableBatch


def cut_batch(lane: Lane, max_bytes: int, *, may_open: bool) -> tuple[Span, Columns | Failure]:
    """Take what waits, or exactly the span to be delivered again. It may hold no records.

    Unless it `may_open` another, it stays within the Kafka batch that is decompressed already.
    """
    start, again = lane.queue.position, lane.redelivery
    before = None if may_open else lane.queue.opened_end
    try:
        if again is not None and again.span.count:
            before = min(again.span.end, before or again.span.end)
            records = lane.queue.take(again.max_records, sys.maxsize, before)
        else:
            records = lane.queue.take(lane.max_records, max_bytes, before)
    except BatchTooLarge as error:
        message = f"{error}. Raise FLOW_DECOMPRESS_MAX_BYTES to read it"
        return Span.at(start), Failure(Reason.LIMIT_EXCEEDED, message, error.offset)
    except UnreadableBatch as error:
        return Span.at(start), Failure(Reason.CORRUPT_BATCH, str(error), error.offset)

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
        return span, Failure(Reason.LIMIT_EXCEEDED, message, span.first)
    return span, records
