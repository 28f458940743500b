"""One partition's log: real record batches, leader epochs, and what it knows of producers."""

import copy
import struct
from bisect import bisect_right

from kio.schema.errors import ErrorCode

from sidecar.records.layout import CONTROL, TRANSACTIONAL, BatchHeader
from tests.support.batches import batch_of, marker, read_by_aiokafka

_BATCHES_REMEMBERED = 5


class Log:
    def __init__(self):
        self.start = self.end = 0
        # By producer id: where its transaction began, if it has not ended.
        self.open_transactions = {}
        self.batches = []
        self._ends = []
        # Each leader epoch, and the offset at which it began.
        self._epochs = [(0, 0)]
        # A producer's id, and the offsets of its first record and of its abort marker.
        self._aborted = []
        # By producer id: its epoch, and the first sequence, count and offset of its last batches.
        self._producers = {}
        self.on_change = []

    @property
    def stable_end(self):
        return min(self.open_transactions.values(), default=self.end)

    def snapshot(self):
        other = copy.copy(self)
        for name in ("batches", "_ends", "_epochs", "_aborted", "_producers", "open_transactions"):
            setattr(other, name, copy.copy(getattr(self, name)))
        other.on_change = []
        return other

    def begin_epoch(self, epoch):
        # Followers learn of an epoch from its records, so one that has none is forgotten.
        self._epochs = [*(each for each in self._epochs if each[1] < self.end), (epoch, self.end)]

    def append(self, batches, aborted=()):
        """Batches that have their offsets already, which may leave gaps."""
        for batch in batches:
            header = BatchHeader.read(batch)
            self.end = header.base_offset + header.last_offset_delta + 1
            self.batches.append(batch[:12] + struct.pack(">i", self._epochs[-1][0]) + batch[16:])
            self._ends.append(self.end)
        self._aborted += aborted
        self.changed()

    def produce(self, batch):
        """The error code, the batch's offset, and whether it was appended just now."""
        header, offset = BatchHeader.read(batch), self.end
        if header.producer_id >= 0:
            # Kafka takes any first sequence from a producer that it does not know.
            epoch, last = self._producers.get(header.producer_id, (header.producer_epoch, ()))
            this = header.base_sequence, header.record_count
            if header.producer_epoch < epoch:
                return ErrorCode.invalid_producer_epoch, -1, False
            if header.producer_epoch > epoch:
                expected, last = 0, ()
            else:
                expected = sum(last[-1][:2]) if last else header.base_sequence
            if earlier := [each for each in last if each[:2] == this]:
                return ErrorCode.none, earlier[0][2], False
            if header.base_sequence != expected:
                return ErrorCode.out_of_order_sequence_number, -1, False
            last = (*last, (*this, offset))[-_BATCHES_REMEMBERED:]
            self._producers[header.producer_id] = header.producer_epoch, last
        if header.attributes & TRANSACTIONAL:
            self.open_transactions.setdefault(header.producer_id, offset)
        self.append([struct.pack(">q", offset) + batch[8:]])
        return ErrorCode.none, offset, True

    def mark(self, producer_id, epoch, commit):
        """End the producer's transaction. A newer epoch fences the last."""
        if epoch > self._producers.get(producer_id, (-1,))[0]:
            self._producers[producer_id] = epoch, ()
        first = self.open_transactions.pop(producer_id, None)
        aborted = [] if commit or first is None else [(producer_id, first, self.end)]
        self.append([marker(producer_id, self.end, commit=commit)], aborted)

    def truncate(self, offset):
        """To where a batch begins."""
        kept = bisect_right(self._ends, offset)
        del self.batches[kept:], self._ends[kept:]
        self._aborted = [each for each in self._aborted if each[2] < offset]
        self.end = offset

    def compact(self, deletions_before_ms):
        """What is stable keeps the last record of each key. The last batch stays as it is."""
        count = min(bisect_right(self._ends, self.stable_end), len(self.batches) - 1)
        batches = [(BatchHeader.read(each), each) for each in self.batches[: max(count, 0)]]
        rows = {
            header.base_offset: read_by_aiokafka(batch)
            for header, batch in batches
            if not header.attributes & CONTROL and not self._is_aborted(header)
        }
        last = {row.key: row for each in rows.values() for row in each}
        last = {
            k: x
            for k, x in last.items()
            if x.value is not None or x.timestamp >= deletions_before_ms
        }
        cleaned = []
        for header, batch in batches:
            kept = [row for row in rows.get(header.base_offset, ()) if last.get(row.key) is row]
            fields = ("base_offset", "last_offset_delta", "leader_epoch")
            if header.attributes & CONTROL:
                cleaned.append(batch)
            elif kept:
                cleaned.append(batch_of(kept, **{name: getattr(header, name) for name in fields}))
        self.batches[: len(batches)] = cleaned
        headers = map(BatchHeader.read, self.batches)
        self._ends = [each.base_offset + each.last_offset_delta + 1 for each in headers]

    def _is_aborted(self, header):
        return any(
            producer == header.producer_id and first <= header.base_offset < marker
            for producer, first, marker in self._aborted
        )

    def read(self, offset, max_bytes, *, is_first=True, before=None):
        """The first batch of a response comes whole, whatever its size. The last may be cut off."""
        first = last = bisect_right(self._ends, offset)
        stop = len(self._ends) if before is None else bisect_right(self._ends, before)
        if first >= stop or (not is_first and len(self.batches[first]) > max_bytes):
            return b"", []
        size = 0
        while last < stop and (size == 0 or size < max_bytes):
            size += len(self.batches[last])
            last += 1
        data = b"".join(self.batches[first:last])[: max(max_bytes, len(self.batches[first]))]
        aborted = [
            (producer, begin)
            for producer, begin, marker in self._aborted
            if marker >= offset and begin < self._ends[last - 1]
        ]
        return data, aborted

    def epoch_at(self, offset):
        return max((epoch for epoch, start in self._epochs if start <= offset), default=-1)

    def end_of_epoch(self, wanted):
        """The last epoch up to this one, and the offset after it."""
        later = [start for epoch, start in self._epochs if epoch > wanted]
        if not later:
            return (wanted, self.end) if wanted == self._epochs[-1][0] else (-1, -1)
        earlier = [epoch for epoch, _ in self._epochs if epoch <= wanted]
        if not earlier or later[0] <= self.start:
            # Retention has taken that epoch.
            return wanted, max(later[0], self.start)
        return earlier[-1], later[0]

    def changed(self):
        for wake in list(self.on_change):
            wake()
