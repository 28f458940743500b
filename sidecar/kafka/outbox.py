"""What waits to be written to one partition, and the sequence that makes a retry harmless."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from sidecar.delivery.terms import Failure
from sidecar.records import Columns, encode_batch, split_by_size
from sidecar.runtime.log import WriteRefused

_MAX_SEQUENCE = 2**31 - 1


class PendingWrite:
    """One batch's emits, on their way as pieces to any number of outlets and partitions."""

    def __init__(self, delayed: Callable[[Failure], None]) -> None:
        self.delayed = delayed
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.pieces_left = 0
        self._refusal: Failure | None = None
        self._unconfirmed: dict[str, list[Columns]] = defaultdict(list)

    def confirm(self) -> None:
        self._finish_piece()

    def refuse(self, outlet: str, records: Columns, failure: Failure) -> None:
        self._refusal = failure
        self._unconfirmed[outlet].append(records)
        self._finish_piece()

    def _finish_piece(self) -> None:
        self.pieces_left -= 1
        if self.pieces_left or self.done.done():
            return
        if self._refusal is None:
            self.done.set_result(None)
        else:
            emits = {outlet: Columns.concat(parts) for outlet, parts in self._unconfirmed.items()}
            self.done.set_exception(WriteRefused(self._refusal, emits))


@dataclass(slots=True, eq=False)
class Piece:
    write: PendingWrite
    records: Columns
    # Set once a batch that it shared was refused, to find whose piece was the cause.
    goes_alone: bool = False


class Outbox:
    """One batch is out at a time, and is sent again byte for byte until the broker has decided.

    The broker knows a repeat by its producer id and sequence. If a batch is given up, it may have
    landed all the same, and the next one with its sequence would be dropped as a repeat. So
    giving up always means a new producer id.
    """

    def __init__(self, outlet: str, compression: str) -> None:
        self._outlet = outlet
        self._compression = compression
        self._waiting: deque[Piece] = deque()
        self._sealed: list[Piece] = []
        self._batch = b""
        self._sequence = 0
        self.producer: tuple[int, int] | None = None
        # The last id that this partition used up.
        self.spent_producer: tuple[int, int] | None = None
        self.is_sending = False
        # After an error, until the cluster's next refresh.
        self.is_resting = False

    def __bool__(self) -> bool:
        return bool(self._sealed or self._waiting)

    @property
    def sealed_bytes(self) -> int:
        return sum(piece.records.nbytes for piece in self._sealed)

    def add(self, piece: Piece) -> None:
        piece.write.pieces_left += 1
        self._waiting.append(piece)

    def withdraw_cancelled(self) -> None:
        if not self.is_sending and self._sealed and all(p.write.done.done() for p in self._sealed):
            self.give_up()
        self._waiting = deque(piece for piece in self._waiting if not piece.write.done.done())

    def seal(self, max_bytes: int) -> bytes:
        """The batch to send: the undecided one, or a new one of as many pieces as fit."""
        if self._sealed:
            return self._batch
        assert self.producer is not None
        self._sealed.append(first := self._waiting.popleft())
        size = first.records.nbytes
        while self._waiting and not (first.goes_alone or self._waiting[0].goes_alone):
            size += self._waiting[0].records.nbytes
            if size > max_bytes:
                break
            self._sealed.append(self._waiting.popleft())
        self._batch = encode_batch(
            [piece.records for piece in self._sealed],
            compression=self._compression,
            producer_id=self.producer[0],
            producer_epoch=self.producer[1],
            base_sequence=self._sequence,
            now_ms=int(time.time() * 1000),
        )
        return self._batch

    def confirm(self) -> None:
        sealed, self._sealed, self._batch = self._sealed, [], b""
        for piece in sealed:
            self._sequence += len(piece.records)
            piece.write.confirm()
        # Well before the wrap, which not every broker handles.
        if self._sequence > _MAX_SEQUENCE // 2:
            self.give_up()

    def delay(self, failure: Failure) -> None:
        self.is_resting = True
        for write in {piece.write: None for piece in (*self._sealed, *self._waiting)}:
            if not write.done.done():
                write.delayed(failure)

    def give_up(self) -> None:
        """Put the sealed pieces back, to go out under a new producer id."""
        self._waiting.extendleft(reversed(self._sealed))
        self._sealed, self._batch, self._sequence = [], b"", 0
        self.spent_producer, self.producer = self.producer or self.spent_producer, None

    def refuse(self, failure: Failure, *, split_to: int | None) -> None:
        """Narrow a refused batch down, and hand back only the write that is to blame.

        `split_to` is for a batch that was too large: the size that may fit.
        """
        sealed = self._sealed
        self.give_up()
        if len(sealed) > 1:
            for piece in sealed:
                piece.goes_alone = True
            return
        write, records = sealed[0].write, sealed[0].records
        if split_to is not None and len(records) > 1:
            self._split_waiting(split_to)
            return
        if len(records) == 1 and records.offset_at(0) >= 0:
            failure = replace(failure, offset=records.offset_at(0))
        # Its later pieces go back with it, or they would overtake.
        self._hand_back([piece for piece in self._waiting if piece.write is write], failure)

    def refuse_all(self, failure: Failure) -> None:
        self.give_up()
        self._hand_back(list(self._waiting), failure)

    def _split_waiting(self, max_bytes: int) -> None:
        pieces, self._waiting = self._waiting, deque()
        for piece in pieces:
            piece.write.pieces_left -= 1
            for part in split_by_size(piece.records, max_bytes):
                self.add(Piece(piece.write, part))

    def _hand_back(self, pieces: list[Piece], failure: Failure) -> None:
        leaving = set(pieces)
        self._waiting = deque(piece for piece in self._waiting if piece not in leaving)
        for piece in pieces:
            piece.write.refuse(self._outlet, piece.records, failure)
