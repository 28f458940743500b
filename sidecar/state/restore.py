"""Reading one partition of the changelog or of a table into the store."""

import asyncio
from collections.abc import Callable
from itertools import chain

import structlog

from sidecar.delivery.policy import GRACE
from sidecar.delivery.types import Failure, Reason
from sidecar.kafka.consumer.offsets import EARLIEST, LATEST
from sidecar.kafka.consumer.reader import Fetched, OpenPartition
from sidecar.kafka.protocol.errors import KafkaError, OpenTransaction
from sidecar.kafka.reasons import failure_of
from sidecar.records import (
    BatchTooLarge,
    Columns,
    RecordQueue,
    UnreadableBatch,
    skips_offsets,
    split_column,
)
from sidecar.state import changelog
from sidecar.state.sources import Source, Unfit
from sidecar.state.store import Checkpoint, Store, StorePartition, partition_name
from sidecar.state.time_index import Indexer

logger = structlog.get_logger()

# A few milliseconds of the event loop.
_SLICE_RECORDS, _SLICE_BYTES = 2000, 1024 * 1024
# For all partitions together, and the bounds for one.
_FETCH_BYTES, _LEAST_FETCH_BYTES, _MOST_FETCH_BYTES = 8 * 1024 * 1024, 32 * 1024, 1024 * 1024
# A broker sends a whole batch whatever was asked for, so what is held needs a limit of its own.
_MAX_HELD_BYTES, _WAIT_FOR_ROOM = 16 * 1024 * 1024, 0.02
# With more partitions than this, some other one always has a fetch under way.
_READ_AHEAD_UP_TO = 4
# One from an old cache and one that is held up may be overtaken. A third shows a wrong setting.
_MOST_READS = 3
_TOO_SLOW = (
    "reading it takes longer than its delete.retention.ms, so deletions may be missed. "
    "Raise that setting"
)


class LogChanged(Exception):
    """The cache cannot be brought up to date from the partition, so it must go."""


class Restores:
    """What all restores share. They take turns, so that many hold up batches no more than one."""

    def __init__(self, decompress_max_bytes: int, wall_clock: Callable[[], float]) -> None:
        self.decompress_max_bytes = decompress_max_bytes
        self.wall_clock = wall_clock
        self.turn = asyncio.Lock()
        self.count = 0
        # Fetched or decompressed, and not yet in the store.
        self.held_bytes = 0

    @property
    def fetch_bytes(self) -> int:
        return max(_LEAST_FETCH_BYTES, min(_FETCH_BYTES // max(self.count, 1), _MOST_FETCH_BYTES))


class Restore:
    def __init__(
        self,
        shared: Restores,
        source: Source,
        number: int,
        store: Store,
        on_delay: Callable[[], None],
    ) -> None:
        self.source, self._number = source, number
        self._shared, self._on_delay = shared, on_delay
        self.cached = StorePartition(store, partition_name(source.name, number))
        # Why it is not moving.
        self.delay = self._too_slow()
        self.has_caught_up = asyncio.Event()
        self._end: int | None = None
        self._open: OpenPartition | None = None
        self._held_bytes = 0

    @property
    def remaining(self) -> int | None:
        if self._end is None or self.cached.checkpoint is None:
            return None
        end = max(self._end, self._open.end or 0) if self._open else self._end
        return max(0, end - self.cached.checkpoint.position.offset)

    async def find_end(self) -> int:
        """All of the changelog counts, since a commit's marker may be yet to come."""
        self._asked_at = self._shared.wall_clock()
        end = await self.source.reader.offset(
            self._number, LATEST, read_committed=not self.source.is_changelog
        )
        return end.offset

    async def run(self, end: int) -> None:
        """Up to the end that was found. A table is followed from there, for ever."""
        source, at = self.source, self.cached.checkpoint
        if at is None or at.topic_id != source.topic_id or at.position.offset > end:
            start = await source.reader.offset(self._number, EARLIEST)
            self.cached.clear()
            at = Checkpoint(source.topic_id, start, self._asked_at, source.tombstone_seconds)
            self.cached.write((), at)
        self._end, self._indexer = end, Indexer(self.cached)
        self._shared.count += 1
        try:
            with source.reader.open(self._number, at.position, self._delayed) as self._open:
                await self._read(self._open, at, end)
        except BatchTooLarge as error:
            message = f"{self._where}{error}. Raise FLOW_DECOMPRESS_MAX_BYTES to read it"
            raise Unfit(Reason.LIMIT_EXCEEDED, message) from None
        except UnreadableBatch as error:
            raise Unfit(Reason.CORRUPT_BATCH, f"{self._where}{error}") from None
        finally:
            self._open = None
            self._shared.count -= 1
            self._hold(0)

    async def _read(self, partition: OpenPartition, at: Checkpoint, end: int) -> None:
        shared, follows = self._shared, not self.source.is_changelog
        queue = RecordQueue(at.position.offset, shared.decompress_max_bytes)
        answer = None
        while True:
            if queue.position >= end and not self.has_caught_up.is_set():
                self.cached.write((), at := self._synced(at, self._asked_at))
                self.has_caught_up.set()
                if not follows:
                    del self.source.overtaken[self._number]
                    self.delay = None
                    return
            while not answer and shared.held_bytes > _MAX_HELD_BYTES:
                await asyncio.sleep(_WAIT_FOR_ROOM)
            answer = answer or self._fetch(partition, queue.fetch_offset)
            data, aborted = await self._wait_for(answer, partition, queue.fetch_offset)
            if data is None:
                raise LogChanged("the partition no longer has the store's position")
            self._check_for_missed_deletions(at, data, queue.fetch_offset)
            if shared.held_bytes <= _MAX_HELD_BYTES:
                queue.append(data, aborted)
            fetched_at, fetched_end = self._fetched_at, partition.end
            answer = data = None
            is_more = (follows or queue.fetch_offset < end) and not queue.broken
            if is_more and shared.count <= _READ_AHEAD_UP_TO:
                answer = self._fetch(partition, queue.fetch_offset)
            while queue:
                self._hold(queue.held_bytes + queue.opened_bytes)
                async with shared.turn:
                    records = queue.take(_SLICE_RECORDS, _SLICE_BYTES)
                    at = at._replace(position=partition.position(queue.position))
                    if follows and queue.position == fetched_end:
                        at = self._synced(at, fetched_at)
                        if self.source.overtaken[self._number] < _MOST_READS:
                            del self.source.overtaken[self._number]
                    self._apply(records, at)
                    await asyncio.sleep(0)
            self._hold(0)

    def _fetch(self, partition: OpenPartition, offset: int) -> asyncio.Future[Fetched]:
        self._fetched_at = self._shared.wall_clock()
        return partition.fetch(offset, self._shared.fetch_bytes)

    def _synced(self, at: Checkpoint, when: float) -> Checkpoint:
        return at._replace(synced_at=when, tombstone_seconds=self.source.tombstone_seconds)

    def _check_for_missed_deletions(self, at: Checkpoint, data: bytes, offset: int) -> None:
        """Compaction may have overtaken a cache that is behind for longer than it keeps those."""
        source, behind = self.source, self._shared.wall_clock() - at.synced_at
        is_recent = behind < min(at.tombstone_seconds, source.tombstone_seconds)
        if is_recent or not skips_offsets(data, offset):
            return
        source.overtaken[self._number] += 1
        if source.overtaken[self._number] < _MOST_READS:
            raise LogChanged("compaction has overtaken the store, and deletions may be gone")
        if failure := self._too_slow():
            self.cached.clear()
            raise Unfit(failure.reason, failure.message)
        # A table is another's topic, and every consumer of it runs this risk. So it is read as it
        # comes, until its settings change.
        if source.overtaken[self._number] == _MOST_READS:
            logger.warning(f"table {source.name}: {_TOO_SLOW}", partition=self._number)

    def _too_slow(self) -> Failure | None:
        """It stands while the changelog is read again, or it would be too brief to show."""
        if self.source.is_changelog and self.source.overtaken[self._number] >= _MOST_READS:
            return Failure(Reason.CHANGELOG_UNUSABLE, self._where + _TOO_SLOW)
        return None

    def _hold(self, nbytes: int) -> None:
        self._shared.held_bytes += nbytes - self._held_bytes
        self._held_bytes = nbytes

    async def _wait_for(
        self, answer: asyncio.Future[Fetched], partition: OpenPartition, offset: int
    ) -> Fetched:
        while not self.has_caught_up.is_set() and not answer.done():
            await asyncio.wait([answer], timeout=GRACE)
            if not answer.done() and partition.end is not None and partition.end <= offset:
                if (await self.source.reader.offset(self._number, LATEST)).offset <= offset:
                    raise KafkaError(f"{self.source.topic.name} was cut short while it was read")
                self._delayed(OpenTransaction(f"a transaction is open at offset {offset}"))
        fetched = await answer
        if self.delay:
            self._delayed(None)
        return fetched

    def _apply(self, records: Columns, at: Checkpoint) -> None:
        prefix, keys = self.cached.prefix, split_column(records.key_lengths, records.keys)
        values = split_column(records.value_lengths, records.values)
        pairs = zip(keys, values, strict=True)
        changes = {prefix + key: value for key, value in pairs if key is not None}
        entries, indexer = {}, self._indexer
        if self.source.is_changelog and (
            indexer.has_expiries or not _are_plain_states(keys, values)
        ):
            for index, flaw in enumerate(map(changelog.find_flaw, keys, values)):
                if flaw:
                    message = f"the record at offset {records.offset_at(index)} {flaw}"
                    raise Unfit(Reason.CHANGELOG_UNUSABLE, self._where + message)
            entries = indexer.entries_for(changes)
        self.cached.write(chain(changes.items(), entries.items()), at)
        self.source.records_read += len(records)

    def _delayed(self, error: KafkaError | None) -> None:
        self.delay = self._too_slow() if error is None else failure_of(error, self._where)
        self._on_delay()

    @property
    def _where(self) -> str:
        what = "the changelog" if self.source.is_changelog else f"the table {self.source.name}"
        return f"cannot read {what}, in partition {self._number} of {self.source.topic.name}: "


def _are_plain_states(keys: list[bytes | None], values: list[bytes | None]) -> bool:
    """The commonest records, which need no closer look and no index."""
    state, for_ever = changelog.STATE, changelog.FOR_EVER
    return all(
        key and value and key.startswith(state) and value.startswith(for_ever)
        for key, value in zip(keys, values, strict=True)
    )
