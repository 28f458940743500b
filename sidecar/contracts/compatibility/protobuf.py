"""Comparing Protobuf schemas: `buf breaking` with the wire rules, and what those let through.

Buf has no notion of direction, so what it reports counts against both.
"""

import json
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError

from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.compatibility.wording import listing
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.buf import run_buf
from sidecar.contracts.schemas.protobuf import (
    MAIN_FILE,
    build_pool,
    declarations,
    describe,
    is_map,
    record_messages,
    scalar_name,
)

_WIRE_RULES = '{"version":"v2","breaking":{"use":["WIRE"]}}'
_RANGES = {
    "bool": (0, 1),
    **dict.fromkeys(("int32", "sint32", "sfixed32"), (-(2**31), 2**31 - 1)),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), (-(2**63), 2**63 - 1)),
    **dict.fromkeys(("uint32", "fixed32"), (0, 2**32 - 1)),
    **dict.fromkeys(("uint64", "fixed64"), (0, 2**64 - 1)),
}
# Types in one group share an encoding, so whether one reads another depends on the value.
_ENCODINGS = (
    {"bool", "int32", "int64", "uint32", "uint64"},
    {"sint32", "sint64"},
    {"fixed32", "sfixed32"},
    {"fixed64", "sfixed64"},
    {"string", "bytes"},
)
_SAMPLES = {"string": "text", "bytes": b"\xff", "float": 1.5, "double": 1.5, "bool": True}

# The fields that lead from a record to one of its messages.
_Trail = tuple[Any, ...]


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    if _shape(old.document) == _shape(new.document):
        return Comparison((), shape_changed=False)
    pools = build_pool(old.document), build_pool(new.document)
    walks = _Walk(Direction.BACKWARD, *pools), _Walk(Direction.FORWARD, *reversed(pools))
    own = [list(walk.findings()) for walk in walks]
    paths = walks[1].paths | walks[0].paths
    reported = [("$", reason) for reason in _other_record(*pools)] + [
        (paths.get(name, name or "$"), note["message"][0].lower() + note["message"][1:].rstrip("."))
        for name, note in _buf_notes(old, new)
        if not (name in walks[0].retyped and note["type"] == "FIELD_WIRE_COMPATIBLE_TYPE")
    ]
    findings = [
        [*found, *(Finding(direction, path, reason) for path, reason in reported)][:MAX_FINDINGS]
        for direction, found in zip(Direction, own, strict=True)
    ]
    return Comparison((*findings[0], *findings[1]), shape_changed=True)


def _shape(image: Any) -> list[bytes]:
    """The declarations, without comments, layout, or the options that only name generated code."""
    return [
        f"{file.package} {file.syntax} {file.edition} {file.options.features}".encode()
        + declared.SerializeToString(deterministic=True)
        for file in image.file
        for declared in (*file.message_type, *file.enum_type, *file.service, *file.extension)
    ]


def _other_record(old: Any, new: Any) -> Iterator[str]:
    """A file does not name its record, so adding or moving a message can choose another."""
    before, after = (
        [message.full_name for message in record_messages(pool)] for pool in (old, new)
    )
    if before and after and before[0] != after[0]:
        yield (
            f"the record was {before[0]} and is now {after[0]}: "
            "it is the file's first message that no other one holds"
        )


def _buf_notes(old: Schema, new: Schema) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each of buf's complaints, with the full name of the declaration that it is about."""
    with tempfile.TemporaryDirectory(prefix="flow-buf-") as temporary:
        folder = Path(temporary)
        (folder / "old.binpb").write_bytes(old.document.SerializeToString())
        (folder / "new.binpb").write_bytes(new.document.SerializeToString())
        arguments = ("new.binpb", "--against", "old.binpb", "--config", _WIRE_RULES)
        notes = run_buf(folder, "breaking", *arguments)
    spans = {
        file.name: [(name, list(place.span)) for name, place in declarations(file)]
        for file in new.document.file
    }
    for note in notes:
        point = [note.get("start_line", 1) - 1, note.get("start_column", 1) - 1]
        holding = [
            name
            for name, span in spans.get(note.get("path", ""), ())
            if span[:2] <= point < [span[2] if len(span) == 4 else span[0], span[-1]]
        ]
        note["message"] = note["message"].replace(f' "{MAIN_FILE}"', "").split(" See https:")[0]
        yield max(holding, key=len, default=""), note


class _Walk:
    """Pairs up the fields of two versions by number, from each record down."""

    def __init__(self, direction: Direction, writer: Any, reader: Any) -> None:
        self._direction, self._writer, self._reader = direction, writer, reader
        self._written, self._read = f"the {direction.writer}", f"the {direction.reader}"
        # By the reader's full names: each declaration's path, and the fields judged here.
        self.paths: dict[str, str] = {}
        self.retyped: set[str] = set()

    def findings(self) -> Iterator[Finding]:
        waiting: deque[tuple[Any, Any, str, _Trail, _Trail]] = deque()
        records = record_messages(self._writer)
        for record in records:
            try:
                counterpart = self._reader.FindMessageTypeByName(record.full_name)
            except KeyError:
                if self._direction is Direction.BACKWARD:  # A new message harms no old reader.
                    reason = f"{self._read} schema has no message {record.full_name}"
                    yield Finding(self._direction, "$", reason)
                continue
            waiting.append((record, counterpart, "$" if len(records) == 1 else record.name, (), ()))
        seen = set()
        while waiting:
            writer, reader, path, trail, read_trail = waiting.popleft()
            if (writer.full_name, reader.full_name) in seen:
                continue
            seen.add((writer.full_name, reader.full_name))
            self.paths.setdefault(reader.full_name, path)
            for field in writer.fields:
                in_map = writer.GetOptions().map_entry
                here = f"{path}.{'*' if in_map and field.number == 2 else field.name}"
                other = reader.fields_by_number.get(field.number)
                namesake = reader.fields_by_name.get(field.name)
                if namesake and namesake.number != field.number:
                    reason = (
                        f"this field has number {field.number} in {self._written} schema and "
                        f"{namesake.number} in {self._read} one"
                    )
                    yield self._finding(here, reason, (*trail, field), (*read_trail, namesake))
                elif other:
                    self.paths.setdefault(other.full_name, here)
                    trails = (*trail, field), (*read_trail, other)
                    yield from self._compare_values(here, *trails)
                    if field.message_type and other.message_type:
                        step = "[]" if field.is_repeated and not is_map(field) else ""
                        waiting.append(
                            (field.message_type, other.message_type, here + step, *trails)
                        )

    def _compare_values(self, path: str, trail: _Trail, read_trail: _Trail) -> Iterator[Finding]:
        writer, reader = trail[-1], read_trail[-1]
        written, read = scalar_name(writer), scalar_name(reader)
        change = (
            f"{self._written} schema writes {describe(writer)} and "
            f"{self._read} one reads {describe(reader)}"
        )
        if writer.enum_type and reader.enum_type:
            yield from self._compare_enums(path, trail, read_trail)
        if written == read or {written, read} & {"enum", "message", "group"}:
            return  # A change to or from a named type is buf's to judge.
        self.retyped.add(reader.full_name)
        if not any({written, read} <= group for group in _ENCODINGS):
            yield self._finding(path, f"{change}, which is encoded differently", trail, read_trail)
        elif written == "bytes":
            yield self._finding(path, f"{change}, which must be UTF-8", trail, read_trail)
        elif written != "string":
            low, high = _RANGES[read]
            if lost := [n for n in reversed(_RANGES[written]) if not low <= n <= high]:
                reason = f"{change}, which cannot hold every value"
                yield self._finding(path, reason, trail, read_trail, lost[0])

    def _compare_enums(self, path: str, trail: _Trail, read_trail: _Trail) -> Iterator[Finding]:
        writer, reader = trail[-1].enum_type, read_trail[-1].enum_type
        for value in writer.values:
            namesake = reader.values_by_name.get(value.name)
            if namesake and namesake.number != value.number:
                reason = (
                    f"{value.name} is {value.number} in {self._written} schema and "
                    f"{namesake.number} in {self._read} one"
                )
                yield self._finding(path, reason, trail, read_trail, value.number)
        lost = [value for value in writer.values if value.number not in reader.values_by_number]
        if lost and reader.is_closed:
            names = listing([value.name for value in lost], "and")
            reason = (
                f"{self._written} schema has {names}, which {self._read} one's closed enum drops"
            )
            yield self._finding(path, reason, trail, read_trail, lost[0].number)

    def _finding(
        self, path: str, reason: str, trail: _Trail, read_trail: _Trail, value: Any = None
    ) -> Finding:
        """With an example, if a real decode fails or gives the field another value."""
        field = trail[-1]
        if field.message_type or any(map(is_map, (*trail, *read_trail))):
            return Finding(self._direction, path, reason)
        if value is None:
            value = field.enum_type.values[-1].number if field.enum_type else 1
            value = _SAMPLES.get(scalar_name(field), value)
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
            confirmed = _value_at(decoded, read_trail) != _value_at(record, trail)
        except (DecodeError, UnicodeDecodeError):
            confirmed = True
        if not confirmed or not record.IsInitialized():
            return Finding(self._direction, path, reason)
        shown = json_format.MessageToDict(record, preserving_proto_field_name=True)
        return Finding(self._direction, path, reason, json.dumps(shown))


def _value_at(message: Any, trail: _Trail) -> Any:
    value = message
    for field in trail:
        value = getattr(value, field.name)
        if field.is_repeated:
            if not value:
                return None
            value = value[0]
    names = trail[-1].enum_type.values_by_number if trail[-1].enum_type else {}
    return names[value].name if names and value in names else value
