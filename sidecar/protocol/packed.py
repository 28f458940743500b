"""The codec of `flow.packed.v1`, for both ends of the conversation.

Give gRPC no serializers, and pass its bytes through these functions. Decoding checks the encoding
only: whether columns add up is for `Columns.validate` and `resolve_emits` to say.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from sidecar.protocol import MalformedMessage
from sidecar.protocol._parts import halves, wire_size
from sidecar.protocol._wire import (
    UnpackedNumbers,
    nested,
    read_columns,
    require_packed,
    view_of,
    write_columns,
)
from sidecar.protocol.generated import packed_pb2
from sidecar.protocol.generated.ankka_pb2 import Start, Stop
from sidecar.records import KERNEL, Columns

try:
    from sidecar.protocol import _short_cuts as short_cuts

    COMPILED = KERNEL == "compiled"
except ImportError:
    COMPILED = False

# The features of an `Offer` and of a `Ready`.
BATCHES = "batches"
DRAIN = "drain"
PARTIAL_ACK = "partial-ack"
RETRY_AFTER = "retry-after"
STATE = "state"

# Upper bounds on the tags, lengths and small fields of an `Answer` and of one `Emits` in it.
_ANSWER_FRAMING = 32
_EMITS_FRAMING = 96

# Reading an entry costs far more than its two bytes, so their number needs a limit of its own.
MAX_EMITS_ENTRIES = 10_000
# No entry that we write is under 6 bytes, so an `Answers` of this size keeps to that limit.
ANSWERS_MAX_BYTES = 6 * MAX_EMITS_ENTRIES
# The tag and the length that `gather` adds, up to 2 MiB.
GATHER_FRAMING = 4

_T = TypeVar("_T")


class Batch(NamedTuple):
    batch_id: int
    inlet: str
    partition: int
    records: Columns
    # The name of each state and table that has any, and the keys and values.
    entries: Sequence[tuple[str, Columns]] = ()
    timer: str = ""


class Offer(NamedTuple):
    features: Sequence[str] = ()
    batch_seconds: float = 0.0


class Drain(NamedTuple):
    inlet: str
    partition: int
    seconds: float


class Ready(NamedTuple):
    features: Sequence[str] = ()


class Emits(NamedTuple):
    """One outlet's records, in the form that `resolve_emits` takes."""

    outlet: str
    sources: bytes
    parts: Columns


class Changes(NamedTuple):
    """To one state or timer."""

    name: str
    sources: bytes
    parts: Columns


class Answer(NamedTuple):
    batch_id: int
    emits: Sequence[Emits]
    ack: bool
    ack_first: int = 0
    changes: Sequence[Changes] = ()


class Fail(NamedTuple):
    batch_id: int
    message: str
    offset: int | None = None
    trace: str = ""
    retry_after: float | None = None


ToProcess = Start | Batch | list[Batch] | Drain | Stop

_ANSWER_FIELDS = {
    Emits: packed_pb2.Answer.EMITS_FIELD_NUMBER,
    Changes: packed_pb2.Answer.CHANGES_FIELD_NUMBER,
}


def encode_start(start: Start, offer: Offer | None = None) -> bytes:
    message = packed_pb2.ToProcess(start=start)
    if offer is not None:
        message.offer.features.extend(offer.features)
        message.offer.batch_time_ms = _milliseconds(offer.batch_seconds)
    return message.SerializeToString()


def encode_drain(inlet: str, partition: int, seconds: float) -> bytes:
    drain = packed_pb2.Drain(inlet=inlet, partition=partition, timeout_ms=_milliseconds(seconds))
    return packed_pb2.ToProcess(drain=drain).SerializeToString()


def _milliseconds(seconds: float) -> int:
    return min(math.ceil(seconds * 1000), 2**32 - 1)


def encode_stop(stop: Stop) -> bytes:
    return packed_pb2.ToProcess(stop=stop).SerializeToString()


def encode_batch(
    batch_id: int,
    inlet: str,
    partition: int,
    records: Columns,
    entries: Sequence[tuple[str, Columns]] = (),
    timer: str = "",
) -> bytes:
    if COMPILED and not (entries or timer):
        return short_cuts.write_batch(batch_id, inlet, partition, records)
    head = packed_pb2.Batch(batch_id=batch_id, inlet=inlet, partition=partition, timer=timer)
    columns = nested(packed_pb2.Batch.RECORDS_FIELD_NUMBER, write_columns(records))
    batch = [head.SerializeToString(), *columns]
    for name, each in entries:
        fields = [packed_pb2.Entries(name=name).SerializeToString()]
        fields += nested(packed_pb2.Entries.ENTRIES_FIELD_NUMBER, write_columns(each))
        batch += nested(packed_pb2.Batch.ENTRIES_FIELD_NUMBER, fields)
    return b"".join(nested(packed_pb2.ToProcess.BATCH_FIELD_NUMBER, batch))


def encode_ready(features: Sequence[str] = ()) -> bytes:
    return packed_pb2.FromProcess(ready=packed_pb2.Ready(features=features)).SerializeToString()


def gather(messages: Sequence[bytes]) -> bytes:
    """Batches as one `Batches`, or answers and failures as one `Answers`. One stays as it is."""
    if len(messages) == 1:
        return messages[0]
    return b"".join(nested(packed_pb2.ToProcess.BATCHES_FIELD_NUMBER, messages))


def encode_answers(
    batch_id: int, emits: Iterable[Emits | Changes], max_bytes: int, ack_first: int = 0
) -> Iterator[bytes]:
    """The fewest messages, or nearly, that hold `emits` and then acknowledge the batch, or a part.

    Only a message with a single emit can be larger than `max_bytes`.
    """
    room = max_bytes - _ANSWER_FRAMING
    waiting: list[Emits | Changes] = []
    used = 0
    for whole in emits:
        for piece, size in _cut(whole, room):
            if waiting and (used + size > room or len(waiting) == MAX_EMITS_ENTRIES):
                yield encode_answer(batch_id, waiting, ack=False)
                waiting, used = [], 0
            waiting.append(piece)
            used += size
    yield encode_answer(batch_id, waiting, ack=not ack_first, ack_first=ack_first)


def encode_answer(
    batch_id: int, emits: Sequence[Emits | Changes], *, ack: bool, ack_first: int = 0
) -> bytes:
    if COMPILED and not ack_first and Changes not in map(type, emits):
        return short_cuts.write_answer(batch_id, emits, ack)
    head = packed_pb2.Answer(batch_id=batch_id, ack=ack, ack_first=ack_first)
    answer = [head.SerializeToString()]
    for entry in emits:
        # The two are laid out alike.
        name, sources, parts = entry
        fields = [packed_pb2.Emits(outlet=name).SerializeToString()]
        if sources:
            fields += nested(packed_pb2.Emits.SOURCES_FIELD_NUMBER, [sources])
        fields += nested(packed_pb2.Emits.PARTS_FIELD_NUMBER, write_columns(parts))
        answer += nested(_ANSWER_FIELDS[type(entry)], fields)
    return b"".join(nested(packed_pb2.FromProcess.ANSWER_FIELD_NUMBER, answer))


def encode_fail(
    batch_id: int,
    message: str,
    offset: int | None = None,
    trace: str = "",
    retry_after: float | None = None,
) -> bytes:
    # An exception's text can hold lone surrogates, which a protobuf string cannot.
    message, trace = (text.encode(errors="backslashreplace").decode() for text in (message, trace))
    fail = packed_pb2.Fail(batch_id=batch_id, message=message, offset=offset, trace=trace)
    if retry_after is not None:
        fail.retry_after_ms = _milliseconds(retry_after)
    return packed_pb2.FromProcess(fail=fail).SerializeToString()


def decode_offer(start: bytes) -> Offer:
    """Of a message that `decode_to_process` has found to be a `Start`."""
    offer = packed_pb2.ToProcess.FromString(start).offer
    return Offer(tuple(offer.features), offer.batch_time_ms / 1000)


def decode_to_process(data: bytes) -> ToProcess:
    if COMPILED and (usual := short_cuts.read(data, Batch, None, len(data))):
        return usual
    return _decode(data, packed_pb2.ToProcess, _read_to_process)


def decode_from_process(data: bytes) -> Ready | Answer | Fail | list[Answer] | list[Answer | Fail]:
    if COMPILED and (usual := short_cuts.read(data, Answer, Emits, MAX_EMITS_ENTRIES)):
        return usual
    return _decode(data, packed_pb2.FromProcess, _read_from_process)


def _cut(emits: Emits | Changes, room: int) -> Iterator[tuple[Emits | Changes, int]]:
    """`emits` in pieces that fit `room`, each with a bound on its size."""
    outlet, sources, parts = emits
    size = _EMITS_FRAMING + len(outlet.encode()) + len(sources) + wire_size(parts)
    if size <= room or parts.count <= 1:
        yield emits, size
        return
    first, second = halves(parts)
    middle = 4 * first.count
    yield from _cut(type(emits)(outlet, sources[:middle], first), room)
    yield from _cut(type(emits)(outlet, sources[middle:], second), room)


_ToProcessView = view_of(packed_pb2.ToProcess)
_FromProcessView = view_of(packed_pb2.FromProcess)


def _decode(data: bytes, kind: type[Message], read: Callable[[bytes], _T]) -> _T:
    try:
        try:
            return read(data)
        except UnpackedNumbers:
            # The real class reads every valid encoding, and writes the packed one.
            message = kind.FromString(data)
            message.DiscardUnknownFields()
            return read(message.SerializeToString())
    except DecodeError:
        raise MalformedMessage("a message that cannot be parsed") from None


def _read_to_process(data: bytes) -> ToProcess:
    view = _ToProcessView.FromString(data)
    match view.WhichOneof("message"):
        case "batch":
            return _read_batch(view.batch)
        case "batches" if view.batches.batches:
            return list(map(_read_batch, view.batches.batches))
        case "drain":
            return Drain(view.drain.inlet, view.drain.partition, view.drain.timeout_ms / 1000)
        case "start":
            return packed_pb2.ToProcess.FromString(data).start
        case "stop":
            return packed_pb2.ToProcess.FromString(data).stop
    raise MalformedMessage("an empty message")


def _read_batch(view: Any) -> Batch:
    records = read_columns(view.records)
    entries = tuple((each.name, read_columns(each.entries)) for each in view.entries)
    return Batch(view.batch_id, view.inlet, view.partition, records, entries, view.timer)


def _read_from_process(data: bytes) -> Ready | Answer | Fail | list[Answer | Fail]:
    view = _FromProcessView.FromString(data)
    match view.WhichOneof("message"):
        case "answer":
            return _read_answers([view.answer])[0]
        case "answers" if view.answers.answers or view.answers.fails:
            answers, fails = view.answers.answers, view.answers.fails
            if max(len(answers), len(fails)) > MAX_EMITS_ENTRIES:
                raise MalformedMessage(f"a message with over {MAX_EMITS_ENTRIES} answers")
            return [*_read_answers(answers), *map(_read_fail, fails)]
        case "fail":
            return _read_fail(view.fail)
        case "ready":
            return Ready(tuple(view.ready.features))
    raise MalformedMessage("an empty message")


def _read_answers(views: Sequence[Any]) -> list[Answer]:
    if sum(len(view.emits) + len(view.changes) for view in views) > MAX_EMITS_ENTRIES:
        raise MalformedMessage(f"an answer with over {MAX_EMITS_ENTRIES} `emits` entries")
    return list(map(_read_answer, views))


def _read_answer(view: Any) -> Answer:
    emits = [Emits(each.outlet, *_read_parts(each)) for each in view.emits]
    changes = tuple(Changes(each.name, *_read_parts(each)) for each in view.changes)
    return Answer(view.batch_id, emits, view.ack, view.ack_first, changes)


def _read_fail(view: Any) -> Fail:
    offset = view.offset if view.HasField("offset") else None
    retry_after = view.retry_after_ms / 1000 if view.HasField("retry_after_ms") else None
    return Fail(view.batch_id, view.message, offset, view.trace, retry_after)


def _read_parts(view: Any) -> tuple[bytes, Columns]:
    require_packed(view)
    return b"".join(view.sources), read_columns(view.parts)
