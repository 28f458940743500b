"""Comparing Protobuf schemas by what is on the wire: numbers and encodings, and names of calls."""

import json
from collections import deque
from collections.abc import Iterator
from itertools import chain, combinations, islice
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import DecodeError

from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.compatibility.wording import listing
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas import protobuf as proto
from sidecar.registry.protoc import build_pool, is_built_in

_RANGES = {
    "bool": (0, 1),
    **dict.fromkeys(("int32", "sint32", "sfixed32", "enum"), (-(2**31), 2**31 - 1)),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), (-(2**63), 2**63 - 1)),
    **dict.fromkeys(("uint32", "fixed32"), (0, 2**32 - 1)),
    **dict.fromkeys(("uint64", "fixed64"), (0, 2**64 - 1)),
}
# Types in one group share an encoding, so whether one reads another depends on the value.
_ENCODINGS = (
    {"bool", "enum", "int32", "int64", "uint32", "uint64"},
    {"sint32", "sint64"},
    {"fixed32", "sfixed32"},
    {"fixed64", "sfixed64"},
)
_SAMPLES = {"string": "text", "bytes": b"\xff", "float": 1.5, "double": 1.5, "bool": True}

# The fields that lead from a record to one of its messages.
_Trail = tuple[Any, ...]
_streams = attrgetter("client_streaming", "server_streaming")


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    if _shape(old) == _shape(new):
        return Comparison((), shape_changed=False)
    gone, pairs = _pair_up(old, new)
    findings: list[Finding] = []
    for way, starts in zip(Direction, (pairs, [(x, b, a) for x, a, b in pairs]), strict=True):
        lost = (Finding(way, path, reason) for path, reason in gone)
        findings += islice(chain(lost, _Walk(way).findings(starts)), MAX_FINDINGS)
    return Comparison(tuple(findings), shape_changed=True)


def misreadings(writer: Any, reader: Any) -> list[Finding]:
    """Of one message alone, with the reader's as the old one."""
    return list(_Walk(Direction.FORWARD).findings([("$", writer, reader)]))


def _shape(schema: Schema) -> list[object]:
    """The declarations, without comments, layout, or the options that only name generated code."""
    return [schema.json_schema.get("$ref")] + [
        f"{file.package} {file.syntax} {file.edition} {file.options.features}".encode()
        + declared.SerializeToString(deterministic=True)
        for file in schema.document.file
        for declared in (*file.message_type, *file.enum_type, *file.service, *file.extension)
    ]


def _pair_up(old: Schema, new: Schema) -> tuple[list[tuple[str, str]], list[tuple[str, Any, Any]]]:
    """What the new schema lacks, and the messages that must read each other, with their paths."""
    before, after = build_pool(old.document), build_pool(new.document)
    gone, pairs = [], []
    # A message's name is not on the wire, but it is all that says which one it has become.
    files = (file.name for file in new.document.file if not is_built_in(file.name))
    every = [message for file in files for message in proto.messages_of(after, file)]
    named = {x.name: x for x in every if not x.containing_type} | {x.full_name: x for x in every}
    in_calls = {x for call in proto.calls_of(before) for x in (call.input_type, call.output_type)}
    if old.title and new.title and (old.json_schema["x-chosen"] or new.json_schema["x-chosen"]):
        pairs.append(("$", proto.record_of(old, before), proto.record_of(new, after)))
    for record in proto.record_messages(before):
        if other := named.get(record.full_name) or named.get(record.name):
            pairs.append(("$" if record.name == old.title else record.name, record, other))
        elif record not in in_calls:
            gone.append((record.name, f"the new schema has no message {record.name}"))
    calls = {call.full_name: call for call in proto.calls_of(after)}
    for call in proto.calls_of(before):
        path, other = proto.call_name(call), calls.get(call.full_name)
        if other is None:
            gone.append((path, f"the new schema has no call {call.full_name}"))
        elif _streams(call) != _streams(other):
            gone.append((path, "one schema has a stream where the other has a single message"))
        else:
            pairs.append((f"{path} request", call.input_type, other.input_type))
            pairs.append((f"{path} response", call.output_type, other.output_type))
    return gone, pairs


class _Walk:
    """Pairs up the fields of two versions by number, from each record down."""

    def __init__(self, direction: Direction) -> None:
        self._direction = direction
        self._written, self._read = f"the {direction.writer}", f"the {direction.reader}"

    def findings(self, starts: list[tuple[str, Any, Any]]) -> Iterator[Finding]:
        waiting: deque[tuple[str, Any, Any, _Trail, _Trail]] = deque((*x, (), ()) for x in starts)
        seen = set()
        while waiting:
            path, writer, reader, trail, read_trail = waiting.popleft()
            if (writer, reader) in seen:
                continue
            seen.add((writer, reader))
            written, read = _fields(writer), _fields(reader)
            for field, reason in self._compare_messages(writer, written, read):
                yield Finding(self._direction, f"{path}.{field.name}", reason)
            for number, field in written.items():
                is_value = writer.GetOptions().map_entry and number == 2
                here = f"{path}.{'*' if is_value else field.name}"
                namesake = reader.fields_by_name.get(field.name)
                if namesake and namesake.number != number:
                    own = f"this field has number {number} in {self._written} schema"
                    reason = f"{own} and {namesake.number} in {self._read} one"
                    yield self._finding(here, reason, (*trail, field), (*read_trail, namesake))
                elif other := read.get(number):
                    trails = (*trail, field), (*read_trail, other)
                    yield from self._compare_values(here, *trails)
                    if field.message_type and other.message_type:
                        here += "[]" if field.is_repeated and not proto.is_map(field) else ""
                        waiting.append((here, field.message_type, other.message_type, *trails))

    def _compare_messages(
        self, writer: Any, written: dict[int, Any], read: dict[int, Any]
    ) -> Iterator[tuple[Any, str]]:
        declared = descriptor_pb2.DescriptorProto()
        writer.CopyToProto(declared)
        for number, field in read.items():
            if field.is_required and not (number in written and written[number].is_required):
                yield field, f"{self._read} schema requires it, and {self._written} one does not"
            is_reserved = any(x.start <= number < x.end for x in declared.reserved_range)
            if is_reserved and self._direction is Direction.BACKWARD:
                yield field, f"the old schema reserves its number, {number}: older data may use it"
        shared = [(written[x], read[x]) for x in read if x in written and read[x].containing_oneof]
        for (one, read_one), (other, read_other) in combinations(shared, 2):
            can_be_both = not one.containing_oneof or one.containing_oneof != other.containing_oneof
            if can_be_both and read_one.containing_oneof == read_other.containing_oneof:
                both = f"{self._written} schema can set both this and {other.name}"
                yield one, f"{both}, and a oneof of {self._read} one keeps only the last"

    def _compare_values(self, path: str, trail: _Trail, read_trail: _Trail) -> Iterator[Finding]:
        writer, reader = trail[-1], read_trail[-1]
        written, read = proto.scalar_name(writer), proto.scalar_name(reader)
        types = {writer.message_type, reader.message_type} - {None}
        low, high = _RANGES.get(read, (0, 0))
        lost = [number for number in _RANGES.get(written, ()) if not low <= number <= high]
        why, value = "", None
        if writer.is_repeated and not reader.is_repeated:
            why = "which holds only one"
        elif proto.is_map(reader) and not proto.is_map(writer):
            why = "which keeps only one entry for a key"
        elif len({x.full_name for x in types}) > 1 and any(is_built_in(x.file.name) for x in types):
            why = "which means something else"
        elif written == read == "enum":
            yield from self._compare_enums(path, trail, read_trail)
        elif written == read or (written, read) in (("string", "bytes"), ("message", "bytes")):
            pass
        elif (written, read) == ("bytes", "string"):
            why = "which must be UTF-8"
        elif not any({written, read} <= group for group in _ENCODINGS):
            why = "which is encoded differently"
        elif lost or (reader.enum_type and reader.enum_type.is_closed):
            why, value = "which cannot hold every value", lost[-1] if lost else None
        if why:
            writes = f"{self._written} schema writes {proto.type_name(writer)}"
            reason = f"{writes} and {self._read} one reads {proto.type_name(reader)}, {why}"
            yield self._finding(path, reason, trail, read_trail, value)
        elif not (reader.is_repeated or types) and _default(writer) != _default(reader):
            reason = f"{self._read} schema has another default, so an unset field changes its value"
            yield Finding(self._direction, path, reason)

    def _compare_enums(self, path: str, trail: _Trail, read_trail: _Trail) -> Iterator[Finding]:
        writer, reader = trail[-1].enum_type, read_trail[-1].enum_type
        for value in writer.values:
            namesake = reader.values_by_name.get(value.name)
            if namesake and namesake.number != value.number:
                own = f"{value.name} is {value.number} in {self._written} schema"
                reason = f"{own} and {namesake.number} in {self._read} one"
                yield self._finding(path, reason, trail, read_trail, value.number)
        lost = [value for value in writer.values if value.number not in reader.values_by_number]
        if lost and reader.is_closed:
            own = f"{self._written} schema has {listing([value.name for value in lost], 'and')}"
            reason = f"{own}, which {self._read} one's closed enum drops"
            yield self._finding(path, reason, trail, read_trail, lost[0].number)

    def _finding(
        self, path: str, reason: str, trail: _Trail, read_trail: _Trail, value: Any = None
    ) -> Finding:
        """With an example, if a real decode fails or gives the field another value."""
        field = trail[-1]
        if field.message_type or any(proto.is_map(x) or x.is_extension for x in trail + read_trail):
            return Finding(self._direction, path, reason)
        if value is None or (field.enum_type and value not in field.enum_type.values_by_number):
            value = field.enum_type.values[-1].number if field.enum_type else 1
            value = _SAMPLES.get(proto.scalar_name(field), value)
        record = holder = message_factory.GetMessageClass(trail[0].containing_type)()
        for step in trail[:-1]:
            holder = getattr(holder, step.name)
            holder = holder.add() if step.is_repeated else holder
        if field.is_repeated:
            getattr(holder, field.name).append(value)
        else:
            setattr(holder, field.name, value)
        decoded = message_factory.GetMessageClass(read_trail[0].containing_type)()
        try:
            decoded.MergeFromString(record.SerializePartialToString())
            by_name = bool(field.enum_type and read_trail[-1].enum_type)
            confirmed = _value_at(decoded, read_trail, by_name) != _value_at(record, trail, by_name)
        except (DecodeError, UnicodeDecodeError):
            confirmed = True
        if not confirmed or not record.IsInitialized():
            return Finding(self._direction, path, reason)
        shown = json_format.MessageToDict(record, preserving_proto_field_name=True)
        return Finding(self._direction, path, reason, json.dumps(shown))


def _value_at(message: Any, trail: _Trail, by_name: bool) -> Any:
    value = message
    for field in trail:
        value = getattr(value, field.name)
        if field.is_repeated:
            if not value:
                return None
            value = value[0]
    names = trail[-1].enum_type.values_by_number if by_name else {}
    return names[value].name if by_name and value in names else value


def _fields(message: Any) -> dict[int, Any]:
    extensions = message.file.pool.FindAllExtensions(message) if message.is_extendable else ()
    return {field.number: field for field in (*message.fields, *extensions)}


def _default(field: Any) -> object:
    value = field.default_value
    return value.encode() if isinstance(value, str) else value if value == value else "NaN"
