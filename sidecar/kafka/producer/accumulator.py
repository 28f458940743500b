"""What waits to be written to one partition, and the sequence that makes a retry harmless."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

from sidecar.kafka.protocol.errors import BAD_RECORDS, BrokerError, KafkaError
from sidecar.records import Columns, encode_batch, split_by_size

# A broker remembers a producer's last five batches, and knows a repeat of no earlier one.
MAX_IN_FLIGHT = 5
# Well before the wrap, which not every broker handles.
_MAX_SEQUENCE = 2**30
_MAX_EPOCH = 2**15 - 2
# A broker forgets an idle producer, by default after a day.
_SURELY_REMEMBERED_FOR = 60.0


class ProducerId(NamedTuple):
    id: int
    epoch: int


class Refusal(NamedTuple):
    """The broker will not take some records until somebody changes something."""

    error: KafkaError
    # In their original order for each key. Empty in a transaction, of which nothing is kept.
    unconfirmed: Columns
    # The `offset` of the record at fault, if it is known and has one.
    offset: int | None


def earliest(refusals: Iterable[Refusal]) -> Refusal:
    """The one that names the lowest offset, so that each retry names the same record."""
    return min(refusals, key=lambda each: (each.offset is None, each.offset or 0))


class Send:
    """Some records, on their way as parts to any number of partitions."""

    def __init__(
        self, on_delay: Callable[[KafkaError], None], on_done: Callable[[], None] | None = None
    ) -> None:
        self.on_delay = on_delay
        self._on_done = on_done
        self.done: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
        self.parts_left = 0
        self._refusals: list[Refusal] = []

    def finish_part(self, refusal: Refusal | None = None) -> None:
        self.parts_left -= 1
        if refusal is not None:
            self._refusals.append(refusal)
        if self.parts_left or self.done.done():
            return
        if self._refusals:
            unconfirmed = Columns.concat([each.unconfirmed for each in self._refusals])
            refusal = earliest(self._refusals)._replace(unconfirmed=unconfirmed)
        self._end(refusal)

    def refuse(self, error: KafkaError, offset: int | None) -> None:
        """In a transaction, where what becomes of its other parts no longer matters."""
        if not self.done.done():
            self._end(Refusal(error, Columns(), offset))

    def _end(self, refusal: Refusal | None) -> None:
        self.done.set_result(refusal)
        if self._on_done is not None:
            self._on_done()


@dataclass(slots=True, eq=False)
class Part:
    send: Send
    records: Columns
    # Set once a batch that it shared was refused, to find whose part was the cause.
    goes_alone: bool = False


@dataclass(slots=True, eq=False)
class Batch:
    parts: list[Part]
    sequence: int
    # Of its records, by `Columns.nbytes`.
    nbytes: int
    # Any thread may call it.
    encode: Callable[[], bytes]
    # Empty until it is encoded.
    data: bytes = b""
    is_being_encoded: bool = False
    # An earlier attempt ended without a verdict.
    may_be_written: bool = False
    quick_retries: int = 0

    @property
    def count(self) -> int:
        return sum(len(part.records) for part in self.parts)

    def refuse(self, error: BrokerError, index: int | None) -> None:
        """In a transaction: the send of the record that the broker named, or else them all."""
        start, is_named = 0, index is not None and 0 <= index < self.count
        for part in self.parts:
            within = None if index is None else index - start
            start += len(part.records)
            if not is_named or within in range(len(part.records)):
                part.send.refuse(*_at_fault(error, part.records, within))


class Accumulator:
    """Parts wait, are sealed into batches, and each batch is sent until the broker has decided.

    The broker knows a repeat by its producer id, epoch and sequence, so a retry is the same bytes.
    After any error all the sealed batches go again, oldest first, and answers to the earlier
    `attempt` are ignored.

    A batch that is given up may have landed all the same, and the next one with its sequence would
    be dropped as a repeat. So giving up always means a new epoch (KIP-360).
    """

    def __init__(self, compression: str, *, is_transactional: bool = False) -> None:
        self._compression = compression
        self._is_transactional = is_transactional
        self._waiting: deque[Part] = deque()
        self._sequence = 0
        self._remembered_until = -1.0
        self.sealed: deque[Batch] = deque()
        # How many of them are out, in this attempt.
        self.in_flight = 0
        self.attempt = 0
        self.producer: ProducerId | None = None
        # The last id that this partition used up.
        self.spent_id: int | None = None
        # After an error, until the next metadata refresh.
        self.is_backing_off = False

    def __bool__(self) -> bool:
        return bool(self.sealed or self._waiting)

    @property
    def unsent_bytes(self) -> int:
        again = sum(batch.nbytes for batch in islice(self.sealed, self.in_flight, None))
        return again + sum(part.records.nbytes for part in self._waiting)

    @property
    def sends(self) -> list[Send]:
        parts = (*(part for batch in self.sealed for part in batch.parts), *self._waiting)
        return list({part.send: None for part in parts})

    def add(self, part: Part) -> None:
        part.send.parts_left += 1
        self._waiting.append(part)

    def can_send(self, now: float) -> bool:
        if self.in_flight < len(self.sealed):
            has_a_batch = not self.sealed[self.in_flight].is_being_encoded
        else:
            has_a_batch = bool(self._waiting)
        if self.is_backing_off or not has_a_batch:
            return False
        # A broker that does not know a producer takes any first sequence. If it refused one batch
        # and took the next, the first could never be written (KAFKA-15591).
        return self.in_flight < (MAX_IN_FLIGHT if now < self._remembered_until else 1)

    def next_batch(self, max_bytes: int, now_ms: int) -> Batch:
        """The oldest that is not out, or a new one of as many parts as fit."""
        if self.in_flight == len(self.sealed):
            self._seal(max_bytes, now_ms)
        return self.sealed[self.in_flight]

    def confirm(self, now: float) -> None:
        """The oldest batch is written."""
        self.in_flight -= 1
        self._remembered_until = now + _SURELY_REMEMBERED_FOR
        for part in self.sealed.popleft().parts:
            part.send.finish_part()
        if self._sequence > _MAX_SEQUENCE:
            self._remembered_until = -1.0
            if not self.sealed:
                self.start_new_epoch()

    def retry(self) -> None:
        """Whatever is out may or may not be written."""
        for index in range(self.in_flight):
            self.sealed[index].may_be_written = True
        self.attempt += 1
        self.in_flight, self._remembered_until = 0, -1.0

    def clear(self) -> None:
        """Drop everything, and start again under whichever id it is given next."""
        self.start_new_epoch()
        self._waiting.clear()
        self.producer = self.spent_id = None

    def report(self, error: KafkaError) -> None:
        for send in self.sends:
            if not send.done.done():
                send.on_delay(error)

    def withdraw_cancelled(self) -> None:
        parts = (part for batch in self.sealed for part in batch.parts)
        if self.sealed and not self.in_flight and all(part.send.done.done() for part in parts):
            self.start_new_epoch()
        if self._waiting:
            self._waiting = deque(part for part in self._waiting if not part.send.done.done())

    def start_new_epoch(self, *, new_id: bool = False) -> None:
        """Put the sealed parts back, to be numbered from 0 again."""
        self.retry()
        while self.sealed:
            self._waiting.extendleft(reversed(self.sealed.pop().parts))
        self._sequence = 0
        if self.producer is None:
            return
        if new_id or self.producer.epoch >= _MAX_EPOCH:
            self.spent_id, self.producer = self.producer.id, None
        else:
            self.producer = self.producer._replace(epoch=self.producer.epoch + 1)

    def refuse(self, error: BrokerError, *, split_to: int | None, index: int | None = None) -> None:
        """Narrow the oldest batch down, and hand back only the send that is to blame.

        `split_to` is for a batch that was too large: the size that may fit. `index` is of the
        record that the broker named.
        """
        parts = self.sealed[0].parts
        self.start_new_epoch()
        send, records = parts[0].send, parts[0].records
        if len(parts) > 1:
            for part in parts:
                part.goes_alone = True
        elif split_to is not None and len(records) > 1:
            self._split_waiting(split_to)
        else:
            error, offset = _at_fault(error, records, index)
            # Its later parts go back with it, or they would overtake.
            self._hand_back([part for part in self._waiting if part.send is send], error, offset)

    def refuse_all(self, error: KafkaError) -> None:
        self.start_new_epoch()
        self._hand_back(list(self._waiting), error, None)

    def _seal(self, max_bytes: int, now_ms: int) -> None:
        assert self.producer is not None
        parts = [first := self._waiting.popleft()]
        size = first.records.nbytes
        while self._waiting and not (first.goes_alone or self._waiting[0].goes_alone):
            if size + self._waiting[0].records.nbytes > max_bytes:
                break
            parts.append(self._waiting.popleft())
            size += parts[-1].records.nbytes
        encode = partial(
            encode_batch,
            [part.records for part in parts],
            compression=self._compression,
            producer_id=self.producer.id,
            producer_epoch=self.producer.epoch,
            base_sequence=self._sequence,
            now_ms=now_ms,
            is_transactional=self._is_transactional,
        )
        self.sealed.append(Batch(parts, self._sequence, size, encode))
        self._sequence += sum([len(part.records) for part in parts])

    def _split_waiting(self, max_bytes: int) -> None:
        parts, self._waiting = self._waiting, deque()
        for part in parts:
            part.send.parts_left -= 1
            for records in split_by_size(part.records, max_bytes):
                self.add(Part(part.send, records))

    def _hand_back(self, parts: list[Part], error: KafkaError, offset: int | None) -> None:
        leaving = set(parts)
        self._waiting = deque(part for part in self._waiting if part not in leaving)
        for part in parts:
            part.send.finish_part(Refusal(error, part.records, offset))


def _at_fault(
    error: BrokerError, records: Columns, index: int | None
) -> tuple[BrokerError, int | None]:
    """The error, and the `offset` of the record that the broker named, or of the only one."""
    index = 0 if len(records) == 1 else index
    if index is None or not 0 <= index < len(records):
        return error, None
    if error.code in BAD_RECORDS and records.timestamp_at(index) >= 0:
        error = _with_timestamp(error, records.timestamp_at(index))
    return error, records.source_at(index)


def _with_timestamp(error: BrokerError, timestamp: int) -> BrokerError:
    when = str(timestamp)
    # One that is in nanoseconds by mistake is past any date.
    with suppress(ValueError, OverflowError, OSError):
        when += f" ({datetime.fromtimestamp(timestamp // 1000, UTC):%Y-%m-%dT%H:%M:%SZ})"
    return BrokerError(error.code, f"{error}; the record's timestamp is {when}")
