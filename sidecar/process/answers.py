"""The streamlet's answers to the batches that it has, as they come in.

Breaking the protocol ends the conversation. Anything else that is wrong with an answer fails its
own batch only: what it emitted is dropped, as is all that it emits later, and the failure is
reported when the streamlet has finished with it.
"""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field, replace

from sidecar.config.settings import Settings
from sidecar.delivery.types import Emits, Failure, Reason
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
from sidecar.records.layout import pack_int64s, read_int64s
from sidecar.runtime.stores import OF_A_STATE, OF_A_TIMER
from sidecar.runtime.streamlet import ConversationLost, StreamletListener
from sidecar.text.units import format_size

# Small objects take more memory than the limits count for them, so this many are merged into one.
_MERGE_EVERY = 512

_NO_RECORDS = Columns()


class Violation(ConversationLost):
    def __init__(self, what: str, *, culprit: int | None = None) -> None:
        super().__init__(f"the streamlet broke the protocol: {what}", culprit=culprit)
        self.what = what


class _OutletEmits:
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
class Answer:
    # The runtime's id, and the one that the streamlet sees, which starts at 1 in a conversation.
    batch_id: int
    wire_id: int
    # The input, if an answer can refer to it.
    records: Columns = _NO_RECORDS
    timer: str = ""
    outlets: defaultdict[str, _OutletEmits] = field(
        default_factory=lambda: defaultdict(_OutletEmits)
    )
    emitted_bytes: int = 0
    failure: Failure | None = None
    overflow_reported: bool = False

    def release(self) -> None:
        self.outlets.clear()
        self.records = _NO_RECORDS

    def fail(self, reason: Reason, message: str, offset: int | None = None) -> None:
        self.release()
        self.failure = self.failure or Failure(reason, message, offset)


class Answers:
    def __init__(self, settings: Settings, outlets: Set[str], listener: StreamletListener) -> None:
        self._settings = settings
        self._outlets = outlets
        self._listener = listener
        # For each state and timer, the name under which its changes go among the emits.
        self._changeable: dict[str, str] = {}
        if settings.store is not None:
            declared = settings.store.declared
            self._changeable |= {each.name: OF_A_STATE + each.name for each in declared.states}
            self._changeable |= {each.name: OF_A_TIMER + each.name for each in declared.timers}
        self._sent: dict[int, Answer] = {}
        self._last_wire_id = 0
        # Batches that were registered and have had no final word, whether or not they were sent.
        self.unanswered = 0

    def register(self, batch_id: int, timer: str = "") -> Answer:
        self._last_wire_id += 1
        self.unanswered += 1
        answer = Answer(batch_id, self._last_wire_id)
        answer.timer = timer
        return answer

    def start(self, answer: Answer, message_bytes: int, records: Columns) -> bool:
        """Whether the batch may be sent. If not, it has failed."""
        limit = self._settings.message_max_bytes
        if message_bytes <= limit:
            self._sent[answer.wire_id] = answer
            return True
        # Sent anyway, it could end the stream for every partition.
        failure = Failure(
            Reason.LIMIT_EXCEEDED,
            f"the batch needs a message of {message_bytes} bytes, "
            f"and FLOW_MESSAGE_MAX_BYTES is {format_size(limit)}",
            records.offset_at(0) if records.count == 1 else None,
        )
        self.unanswered -= 1
        self._listener.failed(answer.batch_id, failure)
        return False

    def find(self, wire_id: int) -> Answer:
        if answer := self._sent.get(wire_id):
            return answer
        if 0 < wire_id <= self._last_wire_id:
            raise Violation(f"it answered batch {wire_id}, which is not in flight any more")
        raise Violation(f"it answered batch {wire_id}, which was never sent")

    def drop(self, batch_id: int) -> None:
        for answer in self._sent.values():
            if answer.batch_id == batch_id:
                answer.fail(Reason.REBALANCING, "its answer is no longer wanted")

    def check_outlet(self, answer: Answer, outlet: str) -> None:
        if outlet not in self._outlets:
            name = clipped(outlet, NAME_MAX_CHARACTERS)
            what = f"it emitted to the outlet {name!r}, which it does not declare"
            raise Violation(what, culprit=answer.batch_id)

    def check_message_size(self, answer: Answer, size: int) -> None:
        limit = self._settings.message_max_bytes
        if size > limit:
            answer.fail(
                Reason.LIMIT_EXCEEDED,
                f"the streamlet sent a message of {size} bytes, "
                f"and FLOW_MESSAGE_MAX_BYTES is {format_size(limit)}",
            )

    def add_record(self, answer: Answer, outlet: str, record: Record) -> None:
        if answer.failure:
            return
        row = ankka.emitted_row(record)
        size = RECORD_OVERHEAD + len(row.key or b"") + len(row.value or b"")
        for name, value in row.headers:
            size += HEADER_OVERHEAD + len(name.encode()) + len(value or b"")
        if answer.emitted_bytes + size > self._settings.emits_max_bytes:
            self._fail_for_emits(answer)
            return
        answer.outlets[outlet].add_row(row)
        answer.emitted_bytes += size

    def add_packed(self, answer: Answer, emits: packed.Emits) -> None:
        if answer.failure:
            return
        room = self._settings.emits_max_bytes - answer.emitted_bytes
        try:
            records = resolve_emits(answer.records, emits.sources, emits.parts, room)
        except EmitsTooLarge:
            self._fail_for_emits(answer)
        except MalformedColumns as error:
            problem = f"the {_described(emits.outlet, 'emits')} are malformed: {error}"
            answer.fail(Reason.BATCH_FAILED, problem)
        else:
            if emits.outlet not in self._outlets and records.has_null_key():
                problem = f"the {_described(emits.outlet, '')} are for a record that has no key"
                offset = records.source_at(records.first_null_key())
                answer.fail(Reason.BATCH_FAILED, problem, offset)
            elif records.count:
                answer.outlets[emits.outlet].add_columns(records)
                answer.emitted_bytes += records.nbytes

    def add_changes(self, answer: Answer, changes: packed.Changes) -> None:
        """They are resolved as emits are, with their records' keys and without headers."""
        name, sources, parts = changes
        if (outlet := self._changeable.get(name)) is None:
            name = clipped(name, NAME_MAX_CHARACTERS)
            what = f"it changed the state or timer {name!r}, which it does not declare"
            raise Violation(what, culprit=answer.batch_id)
        zeros = bytes(len(sources))
        if outlet.startswith(OF_A_TIMER):
            given, kept = (
                parts.timestamps,
                Columns(timestamps=parts.timestamps, value_lengths=zeros),
            )
        else:
            given = parts.value_lengths
            kept = Columns(value_lengths=given, values=parts.values)
        if parts.count and not (sources and given):
            problem = f"the {_described(outlet, '')} lack their sources, or their values or times"
            answer.fail(Reason.BATCH_FAILED, problem)
        kept = replace(kept, count=parts.count, header_counts=zeros)
        self.add_packed(answer, packed.Emits(outlet, sources, kept))

    async def make_room(self, answer: Answer) -> None:
        """Call this after each message with emits, before it may end its batch."""
        if answer.failure is None and not await self._listener.make_room(
            answer.batch_id, answer.emitted_bytes
        ):
            answer.outlets.clear()

    def keep_waiting(self, answer: Answer) -> None:
        """Call this after each message that does not end its batch."""
        failure = answer.failure
        if failure and failure.reason is Reason.LIMIT_EXCEEDED and not answer.overflow_reported:
            answer.overflow_reported = True
            self._listener.overflowed(answer.batch_id, failure)

    def acknowledge(self, answer: Answer, first: int = 0) -> None:
        """The whole batch, or only so many of its first records."""
        emits = {outlet: each.whole() for outlet, each in answer.outlets.items()}
        rest = _rest(answer, emits, first) if first and not answer.failure else None
        if answer.timer and not answer.failure:
            # The streamlet's own changes follow, since it may have set them again.
            fired, outlet = answer.records.slice(0, first or len(answer.records)), OF_A_TIMER
            fired = replace(fired, timestamps=pack_int64s([-1]) * fired.count)
            outlet += answer.timer
            emits[outlet] = Columns.concat([fired, emits.get(outlet, _NO_RECORDS)])
        self._finish(answer)
        if answer.failure:
            self._listener.failed(answer.batch_id, answer.failure)
        else:
            self._listener.acknowledged(answer.batch_id, emits, rest)

    def fail(
        self,
        answer: Answer,
        message: str,
        offset: int | None = None,
        trace: str = "",
        retry_after: float | None = None,
    ) -> None:
        message = clipped(message) or "the streamlet failed the batch and gave no reason"
        failure = answer.failure or Failure(
            Reason.BATCH_FAILED,
            f"timer {answer.timer!r}: {message}" if answer.timer else message,
            offset if offset is not None and _has_offset(answer.records, offset) else None,
            clipped(trace, TRACE_MAX_CHARACTERS),
            retry_after=retry_after,
        )
        self._finish(answer)
        self._listener.failed(answer.batch_id, failure)

    def _finish(self, answer: Answer) -> None:
        answer.release()
        del self._sent[answer.wire_id]
        self.unanswered -= 1

    def _fail_for_emits(self, answer: Answer) -> None:
        limit = format_size(self._settings.emits_max_bytes)
        message = (
            f"the emits of one batch take more than FLOW_EMITS_MAX_BYTES ({limit}). "
            "Raise it, or lower FLOW_BATCH_MAX_RECORDS"
        )
        answer.fail(Reason.LIMIT_EXCEEDED, message)


def _rest(answer: Answer, emits: Emits, first: int) -> Columns | None:
    """The records after the `first`. It fails the batch if they cannot be told from the others."""
    count = answer.records.count
    if first > count:
        answer.fail(Reason.BATCH_FAILED, f"ack_first is {first}, in a batch of {count} records")
    if first >= count:
        return None
    rest = answer.records.slice(first, count)
    for outlet, records in emits.items():
        if (source := max(read_int64s(records.offsets))) >= rest.offset_at(0):
            answer.fail(
                Reason.BATCH_FAILED,
                f"{_described(outlet, 'an emit', 'a change')} comes from the record at offset "
                f"{source}, which ack_first = {first} does not acknowledge",
            )
    return rest


def _described(outlet: str, emits: str, changes: str = "changes") -> str:
    kind, _, name = outlet.rpartition("/")
    return f"{changes} to {kind} {name!r}" if kind else f"{emits} to outlet {name!r}"


def _has_offset(records: Columns, offset: int) -> bool:
    index = records.count_before(offset)
    return index < records.count and records.offset_at(index) == offset
