"""The batches that are with the streamlet, and their answers as they come in.

Breaking the protocol ends the conversation. Anything else that is wrong with an answer *dooms*
its own batch only: what it emitted is dropped, as is all that it emits later, and it fails when
the streamlet has finished with it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field

from sidecar.config.settings import Settings
from sidecar.delivery.types import Failure, Reason
from sidecar.process.untrusted import NAME_MAX_CHARACTERS, TRACE_MAX_CHARACTERS, clipped
from sidecar.protocol import ankka, packed
from sidecar.protocol.generated.ankka_pb2 import Record
from sidecar.records import (
    HEADER_OVERHEAD,
    RECORD_OVERHEAD,
    Columns,
    EmitsTooLarge,
    MalformedColumns,
    Row,
    resolve_emits,
)
from sidecar.runtime.streamlet import ConversationLost, StreamletListener
from sidecar.text.units import format_size

# Small objects take more memory than the limits count for them, so this many are merged into one.
_MERGE_EVERY = 512

_NO_RECORDS = Columns()


def violation(what: str, *, culprit: int | None = None) -> ConversationLost:
    return ConversationLost(f"the streamlet broke the protocol: {what}", culprit=culprit)


class _Output:
    """One batch's emits to one outlet. They come as rows or as columns, depending on protocol."""

    def __init__(self) -> None:
        self._merged: list[Columns] = []
        self._rows: list[Row] = []
        self._pieces: list[Columns] = []

    def add_row(self, row: Row) -> None:
        self._rows.append(row)
        if len(self._rows) == _MERGE_EVERY:
            self._merged.append(Columns.from_rows(self._rows))
            self._rows = []

    def add_columns(self, records: Columns) -> None:
        self._pieces.append(records)
        if len(self._pieces) == _MERGE_EVERY:
            self._merged.append(Columns.concat(self._pieces))
            self._pieces = []

    def whole(self) -> Columns:
        rest = [Columns.from_rows(self._rows)] if self._rows else self._pieces
        return Columns.concat(self._merged + rest)


@dataclass(slots=True)
class Flight:
    # The runtime's id, and the one that the streamlet sees, which starts at 1 in a conversation.
    batch_id: int
    wire_id: int
    # The input, if an answer can refer to it.
    records: Columns = _NO_RECORDS
    outputs: defaultdict[str, _Output] = field(default_factory=lambda: defaultdict(_Output))
    held_bytes: int = 0
    doom: Failure | None = None
    overflow_reported: bool = False


class Flights:
    def __init__(self, settings: Settings, outlets: Set[str], listener: StreamletListener) -> None:
        self._settings = settings
        self._outlets = outlets
        self._listener = listener
        self._sent: dict[int, Flight] = {}
        self._last_wire_id = 0
        self._held_bytes = 0
        # Batches that were booked and have had no final word, whether or not they were sent.
        self.unanswered = 0

    def book(self, batch_id: int) -> Flight:
        self._last_wire_id += 1
        self.unanswered += 1
        return Flight(batch_id, self._last_wire_id)

    def take_off(self, flight: Flight, message_bytes: int, records: Columns) -> bool:
        """Whether the batch may be sent. If not, it has failed."""
        limit = self._settings.message_max_bytes
        if message_bytes <= limit:
            self._sent[flight.wire_id] = flight
            return True
        # Sent anyway, it could end the stream for every partition.
        failure = Failure(
            Reason.LIMIT_EXCEEDED,
            f"the batch needs a message of {message_bytes} bytes, "
            f"and FLOW_MESSAGE_MAX_BYTES is {format_size(limit)}",
            records.offset_at(0) if records.count == 1 else None,
        )
        self.unanswered -= 1
        self._listener.failed(flight.batch_id, failure)
        return False

    def find(self, wire_id: int) -> Flight:
        if flight := self._sent.get(wire_id):
            return flight
        if 0 < wire_id <= self._last_wire_id:
            raise violation(f"it answered batch {wire_id}, which is not in flight any more")
        raise violation(f"it answered batch {wire_id}, which was never sent")

    def check_outlet(self, flight: Flight, outlet: str) -> None:
        if outlet not in self._outlets:
            name = clipped(outlet, NAME_MAX_CHARACTERS)
            what = f"it emitted to the outlet {name!r}, which it does not declare"
            raise violation(what, culprit=flight.batch_id)

    def check_message_size(self, flight: Flight, size: int) -> None:
        limit = self._settings.message_max_bytes
        if size > limit:
            self._doom(
                flight,
                Reason.LIMIT_EXCEEDED,
                f"the streamlet sent a message of {size} bytes, "
                f"and FLOW_MESSAGE_MAX_BYTES is {format_size(limit)}",
            )

    def add_record(self, flight: Flight, outlet: str, record: Record) -> None:
        if flight.doom:
            return
        row = ankka.emitted_row(record)
        size = RECORD_OVERHEAD + len(row.key or b"") + len(row.value or b"")
        for name, value in row.headers:
            size += HEADER_OVERHEAD + len(name.encode()) + len(value or b"")
        if flight.held_bytes + size > self._settings.emits_max_bytes:
            self._doom_for_emits(flight)
            return
        flight.outputs[outlet].add_row(row)
        self._hold(flight, size)

    def add_packed(self, flight: Flight, emits: packed.Emits) -> None:
        if flight.doom:
            return
        room = self._settings.emits_max_bytes - flight.held_bytes
        try:
            records = resolve_emits(flight.records, emits.sources, emits.parts, room)
        except EmitsTooLarge:
            self._doom_for_emits(flight)
        except MalformedColumns as error:
            problem = f"the emits to outlet {emits.outlet!r} are malformed: {error}"
            self._doom(flight, Reason.BATCH_FAILED, problem)
        else:
            if records.count:
                flight.outputs[emits.outlet].add_columns(records)
                self._hold(flight, records.nbytes)

    def keep_waiting(self, flight: Flight) -> None:
        """Call this after each message that does not end its batch."""
        self._report_overflow(flight)
        limit = self._settings.buffer_max_bytes
        while self._held_bytes > limit:
            largest = max(self._sent.values(), key=lambda other: other.held_bytes)
            self._doom(
                largest,
                Reason.LIMIT_EXCEEDED,
                "the emits of unfinished batches take more than FLOW_BUFFER_MAX_BYTES "
                f"({format_size(limit)}), and this batch has the most",
            )
            self._report_overflow(largest)

    def acknowledge(self, flight: Flight) -> None:
        emits = {outlet: output.whole() for outlet, output in flight.outputs.items()}
        self._land(flight)
        if flight.doom:
            self._listener.failed(flight.batch_id, flight.doom)
        else:
            self._listener.acknowledged(flight.batch_id, emits)

    def fail(
        self, flight: Flight, message: str, offset: int | None = None, trace: str = ""
    ) -> None:
        failure = flight.doom or Failure(
            Reason.BATCH_FAILED,
            clipped(message) or "the streamlet failed the batch and gave no reason",
            offset if offset is not None and _has_offset(flight.records, offset) else None,
            clipped(trace, TRACE_MAX_CHARACTERS),
        )
        self._land(flight)
        self._listener.failed(flight.batch_id, failure)

    def _hold(self, flight: Flight, size: int) -> None:
        flight.held_bytes += size
        self._held_bytes += size

    def _release(self, flight: Flight) -> None:
        self._hold(flight, -flight.held_bytes)
        flight.outputs.clear()
        flight.records = _NO_RECORDS

    def _land(self, flight: Flight) -> None:
        self._release(flight)
        del self._sent[flight.wire_id]
        self.unanswered -= 1

    def _doom(self, flight: Flight, reason: Reason, message: str) -> None:
        self._release(flight)
        flight.doom = flight.doom or Failure(reason, message)

    def _doom_for_emits(self, flight: Flight) -> None:
        limit = format_size(self._settings.emits_max_bytes)
        message = (
            f"the emits of one batch take more than FLOW_EMITS_MAX_BYTES ({limit}). "
            "Raise it, or lower FLOW_BATCH_MAX_RECORDS"
        )
        self._doom(flight, Reason.LIMIT_EXCEEDED, message)

    def _report_overflow(self, flight: Flight) -> None:
        if (
            flight.doom
            and flight.doom.reason is Reason.LIMIT_EXCEEDED
            and not flight.overflow_reported
        ):
            flight.overflow_reported = True
            self._listener.overflowed(flight.batch_id, flight.doom)


def _has_offset(records: Columns, offset: int) -> bool:
    index = bisect_left(range(records.count), offset, key=records.offset_at)
    return index < records.count and records.offset_at(index) == offset
