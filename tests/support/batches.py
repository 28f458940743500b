"""Kafka batches made and read by aiokafka, to hold our own readers and writers to."""

import struct
from contextlib import contextmanager

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from sidecar.records import RecordQueue, Row, columns, reading, writing
from sidecar.records.layout import BATCH_HEADER, CODECS, CONTROL, TRANSACTIONAL, BatchHeader

PLENTY = 64 * 1024 * 1024


@contextmanager
def using(loops):
    """Runs sidecar.records on the given kernel or twin."""
    users = (columns, reading, writing)
    before = columns.loops
    for module in users:
        module.loops = loops
    try:
        yield loops
    finally:
        for module in users:
            module.loops = before


def batch_of(rows, codec="none", **header):
    """A batch as the broker would send it. Keywords replace fields of its header."""
    builder = DefaultRecordBatchBuilder(2, CODECS.index(codec), False, -1, -1, -1, 2**31 - 1)
    base_offset = header.pop("base_offset", rows[0].offset)
    for row in rows:
        builder.append(
            row.offset - base_offset, row.timestamp, row.key, row.value, list(row.headers)
        )
    return altered(bytes(builder.build()), base_offset=base_offset, **header)


def altered(batch, body=None, **fields):
    """The batch with another body or other header fields, and a length and CRC to match."""
    body = batch[BATCH_HEADER.size :] if body is None else bytes(body)
    header = BatchHeader.read(batch)._replace(length=49 + len(body), **fields)
    data = BATCH_HEADER.pack(*header) + body
    return data[:17] + struct.pack(">I", calc_crc32c(data[21:])) + data[21:]


def numbered(*offsets, size=10):
    return [Row(n, 1000 + n, b"key %d" % n, b"v" * size) for n in offsets]


def in_transaction(producer_id, *offsets):
    return batch_of(numbered(*offsets), attributes=TRANSACTIONAL, producer_id=producer_id)


def marker(producer_id, offset, *, commit):
    row = Row(offset, 0, struct.pack(">hh", 0, commit), struct.pack(">hi", 0, 0))
    return batch_of([row], attributes=TRANSACTIONAL | CONTROL, producer_id=producer_id)


def queue_of(*batches, position=0, aborted=(), decompress_max_bytes=PLENTY):
    queue = RecordQueue(position, decompress_max_bytes)
    queue.append(b"".join(batches), aborted)
    return queue


def take_all(queue, before=None):
    return queue.take(10**6, PLENTY, before).rows()


def read_by_aiokafka(data):
    rows = []
    batches = MemoryRecords(data)
    while (batch := batches.next_batch()) is not None:
        assert batch.validate_crc()
        rows += [Row(r.offset, r.timestamp, r.key, r.value, tuple(r.headers)) for r in batch]
    return rows
