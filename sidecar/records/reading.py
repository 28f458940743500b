"""One partition's fetched bytes, kept as they came and decoded only when taken."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType

from sidecar.records._loops import loops
from sidecar.records.columns import Columns
from sidecar.records.errors import BatchTooLarge, CorruptBatch, UnreadableBatch
from sidecar.records.layout import (
    BATCH_HEADER,
    CODEC_MASK,
    CONTROL,
    CRC_END,
    LENGTH_END,
    MAGIC_AT,
    TRANSACTIONAL,
    BatchHeader,
    OpenBatch,
)

_NO_LIMIT = 2**63 - 1
_NO_RECORDS = Columns()


@dataclass(slots=True)
class _Fetch:
    data: bytes
    # Where the whole batches end, where each aborted one starts, and where the next one starts.
    end: int
    aborted: deque[int]
    at: int = 0


class RecordQueue:
    """Turns what the broker sent into the records that a `read_committed` consumer sees."""

    def __init__(self, position: int, decompress_max_bytes: int) -> None:
        # The next offset to take, and the next to ask the broker for.
        self.position = position
        self.fetch_offset = position
        # A fetch is held whole until its last record is taken.
        self.held_bytes = 0
        # Of the last append, as it came.
        self.largest_batch_bytes = 0
        self.repaired_header_keys = 0
        self._decompress_max_bytes = decompress_max_bytes
        # Records that were put back, and the position after them. They come before `_fetches`.
        self._put_back = _NO_RECORDS
        self._put_back_end = position
        self._fetches: deque[_Fetch] = deque()
        self._open: OpenBatch | None = None
        # What follows the last of `_fetches`.
        self._problem: UnreadableBatch | None = None

    def __bool__(self) -> bool:
        """Whether `take` has anything to return, move over or raise."""
        return bool(self._fetches) or self.broken or self._put_back.count > 0

    @property
    def broken(self) -> bool:
        """Whether an unreadable batch lies ahead, so that there is no use in fetching more."""
        return self._problem is not None

    @property
    def opened_bytes(self) -> int:
        """The size of the decompressed batch that is partly taken."""
        batch = self._open
        return len(batch.body) if batch and batch.header.attributes & CODEC_MASK else 0

    @property
    def opened_end(self) -> int | None:
        """The offset after the batch that is partly taken, if one is."""
        header = self._open.header if self._open else None
        return header.base_offset + header.last_offset_delta + 1 if header else None

    @property
    def end_without_decompressing(self) -> int | None:
        """The offset after the next batch, if it is open or plain. Taking less opens no other."""
        if self._put_back.count:
            return self._put_back_end
        if self._open:
            header = self._open.header
        elif self._fetches:
            header = BatchHeader.read(self._fetches[0].data, self._fetches[0].at)
            if header.attributes & CODEC_MASK:
                return None
        else:
            return None
        end = header.base_offset + header.last_offset_delta + 1
        return end if self._open or end > self.position else None

    def append(self, data: bytes, aborted: Sequence[tuple[int, int]] = ()) -> None:
        """Adds one fetch, with the (producer id, first offset) of its aborted transactions.

        Reads only the batches' headers, and leaves it to `take` to raise for a bad one.
        """
        if self.broken:
            return
        end, next_offset, self.largest_batch_bytes, flaw = loops.scan(data)
        self.fetch_offset = max(self.fetch_offset, next_offset)
        if flaw:
            self._problem = _header_problem(self.fetch_offset, flaw, data[end + MAGIC_AT])
        if not end:
            return
        if end < len(data) // 2:
            data = data[:end]  # Mostly a cut-off batch: worth a copy to let go of it.
        self._fetches.append(_Fetch(data, end, _find_aborted(data, end, aborted)))
        self.held_bytes += len(data)

    def take(self, max_records: int, max_bytes: int, before: int | None = None) -> Columns:
        """The next records below `before`: within the limits, but always one if there is one.

        `position` also moves over the offsets that hold nothing to deliver, so the result may be
        empty. `UnreadableBatch` is raised once the records ahead of it have all been taken.
        """
        before = _NO_LIMIT if before is None else before
        if not self._put_back.count:
            return self._decode(max_records, max_bytes, before)
        front = self._take_put_back(max_records, max_bytes, before)
        max_records, max_bytes = max_records - front.count, max_bytes - front.nbytes
        start = self.position
        if self._put_back.count or min(max_records, max_bytes, before - start) <= 0:
            return front
        try:
            more = self._decode(max_records, max_bytes, before)
        except UnreadableBatch:
            return front
        if more.nbytes > max_bytes:
            self.put_back(more, start)
            return front
        return Columns.concat([front, more])

    def put_back(self, records: Columns, position: int) -> None:
        """Undo the taking of the last records, which began at `position`."""
        if not self._put_back.count:
            self._put_back_end = self.position
        self._put_back = Columns.concat([records, self._put_back])
        self.held_bytes += records.nbytes
        self.position = position

    def _take_put_back(self, max_records: int, max_bytes: int, before: int) -> Columns:
        records = self._put_back
        front = records.slice(0, min(max_records, records.count_before(before)))
        while front.count > 1 and front.nbytes > max_bytes:
            front = front.slice(0, front.count // 2)
        self._put_back = rest = records.slice(front.count, records.count)
        self.held_bytes -= front.nbytes
        end = rest.offset_at(0) if rest.count else self._put_back_end
        self.position = max(self.position, min(end, before))
        return front

    def _decode(self, max_records: int, max_bytes: int, before: int) -> Columns:
        collector = loops.Collector(
            self.position, before, min(max_records, _NO_LIMIT), min(max_bytes, _NO_LIMIT)
        )
        try:
            self._collect(collector, before)
        except UnreadableBatch as problem:
            self._problem = problem
            self._fetches.clear()
            self._open = None
            self.held_bytes = 0
        records = Columns(*collector.fields())
        self.position = collector.position
        self.repaired_header_keys += collector.repaired_header_keys
        if self._problem:
            # A traceback would keep the fetched bytes alive, and grow with every raise.
            self._problem.__traceback__ = self._problem.__context__ = None
            if not records and not self._fetches and self.position < before:
                raise self._problem
        return records

    def _collect(self, collector: loops.Collector, before: int) -> None:
        while self._fetches:
            fetch = self._fetches[0]
            if self._open is None:
                stop = fetch.aborted[0] if fetch.aborted else fetch.end
                fetch.at = collector.add_whole_batches(fetch.data, fetch.at, stop)
                if fetch.at == fetch.end:
                    self.held_bytes -= len(self._fetches.popleft().data)
                    continue
                self._open = self._open_next(fetch, collector, before)
            if self._open is None or not _drain(self._open, collector, before):
                return
            fetch.at += LENGTH_END + self._open.header.length
            self._open = None

    def _open_next(
        self, fetch: _Fetch, collector: loops.Collector, before: int
    ) -> OpenBatch | None:
        """Checks and decompresses the next batch, unless none of it could be taken now."""
        header = BatchHeader.read(fetch.data, fetch.at)
        offset = collector.position = max(collector.position, min(header.base_offset, before))
        aborted = bool(fetch.aborted) and fetch.aborted[0] == fetch.at
        nothing_to_deliver = (
            aborted
            or header.attributes & CONTROL
            or not header.record_count
            or header.base_offset + header.last_offset_delta < offset
        )
        if offset >= before or (collector.full and not nothing_to_deliver):
            return None

        batch = memoryview(fetch.data)[fetch.at : fetch.at + LENGTH_END + header.length]
        if loops.crc32c(batch[CRC_END:]) != header.crc:
            raise CorruptBatch(offset, "its CRC does not match")
        if header.record_count < 0:
            raise CorruptBatch(offset, "its record count is negative")
        if aborted:
            fetch.aborted.popleft()
        if nothing_to_deliver:
            return OpenBatch(header, b"", 0)
        body: bytes | memoryview = batch[BATCH_HEADER.size :]
        if codec := header.attributes & CODEC_MASK:
            compression = _compression()
            try:
                body = compression.decompress(codec, body, self._decompress_max_bytes)
            except compression.TooLarge:
                raise BatchTooLarge(offset, self._decompress_max_bytes) from None
            except compression.Damaged as damage:
                raise CorruptBatch(offset, str(damage)) from None
        return OpenBatch(header, body, header.record_count)


def skips_offsets(data: bytes, fetch_offset: int) -> bool:
    """Whether compaction has removed records from what was fetched."""
    at, end = 0, loops.scan(data)[0]
    while at < end:
        header = BatchHeader.read(data, at)
        if header.base_offset > fetch_offset or header.record_count <= header.last_offset_delta:
            return True
        fetch_offset = header.base_offset + header.record_count
        at += LENGTH_END + header.length
    return False


@cache
def _compression() -> ModuleType:
    """Loaded on demand, because a streamlet imports this package and never decompresses."""
    import sidecar.records.compression as compression

    return compression


def _drain(batch: OpenBatch, collector: loops.Collector, before: int) -> bool:
    """Collects what may be taken from the batch, and says whether that finished it."""
    if not collector.add_records(batch):
        raise CorruptBatch(collector.position, "a record has an impossible length, count or offset")
    if batch.remaining:
        return False
    # Compaction removes records but leaves the batch its range of offsets.
    end = batch.header.base_offset + batch.header.last_offset_delta + 1
    collector.position = max(collector.position, min(end, before))
    return collector.position >= end


def _header_problem(offset: int, flaw: str, magic: int) -> UnreadableBatch:
    if flaw == "magic" and magic in (0, 1):
        return UnreadableBatch(
            offset, f"is in message format v{magic}; only v2 (Kafka 0.11 and later) can be read"
        )
    return CorruptBatch(offset, f"a header has an impossible {flaw}")


def _find_aborted(data: bytes, end: int, transactions: Sequence[tuple[int, int]]) -> deque[int]:
    """Where each aborted batch starts.

    The broker lists every aborted transaction that overlaps a fetch, including those that began
    in an earlier one. Remembering them between fetches would be unsafe as well as needless:
    compaction may remove the marker meanwhile, and the producer's later records would be dropped.
    """
    found: deque[int] = deque()
    if not transactions:
        return found
    upcoming = sorted(transactions, key=lambda transaction: transaction[1], reverse=True)
    aborting: set[int] = set()
    at = 0
    while at < end and (upcoming or aborting):
        header = BatchHeader.read(data, at)
        while upcoming and upcoming[-1][1] <= header.base_offset + header.last_offset_delta:
            aborting.add(upcoming.pop()[0])
        if header.attributes & CONTROL:
            # A producer has one transaction open at a time, so its next marker ends that one.
            aborting.discard(header.producer_id)
        elif header.attributes & TRANSACTIONAL and header.producer_id in aborting:
            found.append(at)
        at += LENGTH_END + header.length
    return found
