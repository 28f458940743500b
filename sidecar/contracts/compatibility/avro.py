"""Comparing Avro schemas.

The walk follows the specification's rules of resolution, and adds what they ignore: logical types,
and bytes that are read as text. Apache Avro's checker gives no paths, and misses aliases in unions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

from sidecar.contracts.compatibility import avro_examples as examples
from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.compatibility.wording import listing
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.avro import LOGICAL_TYPES
from sidecar.contracts.schemas.avro_types import (
    NAMED,
    AvroType,
    AvroTypes,
    branches,
    connect_name,
    short_name,
)

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
_SHAPE = {"type", "name", "fields", "items", "values", "symbols", "size", "default", "aliases"}
_SHAPE |= {
    "logicalType",
    "precision",
    "scale",
    "connect.name",
    "connect.type",
    "connect.parameters",
}


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    before, after = AvroTypes(old.document), AvroTypes(new.document)
    walks = _Walk(Direction.BACKWARD, before, after), _Walk(Direction.FORWARD, after, before)
    findings = tuple(one for walk in walks for one in islice(walk.findings(), MAX_FINDINGS))
    return Comparison(findings, shape_changed=_shape(before.parsed) != _shape(after.parsed))


def _shape(schema: Any) -> Any:
    """Unlike the canonical form, this keeps defaults, aliases and logical types."""
    if isinstance(schema, list):
        return [_shape(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    shape = {
        k: v if k in ("default", "connect.parameters") else _shape(v)
        for k, v in schema.items()
        if k in _SHAPE
    }
    return shape["type"] if len(shape) == 1 else shape


@dataclass(frozen=True)
class _Place:
    """A place in a record, and how to build a whole record around a value there."""

    path: str = "$"
    around: Callable[[Any], Any] = lambda value: value

    def inside(self, step: str, wrap: Callable[[Any], Any]) -> "_Place":
        return _Place(self.path + step, lambda value: self.around(wrap(value)))


class _Walk:
    def __init__(self, direction: Direction, writer: AvroTypes, reader: AvroTypes) -> None:
        self._direction, self._writer, self._reader = direction, writer, reader
        self._written, self._read = f"the {direction.writer}", f"the {direction.reader}"
        self._records_seen: set[tuple[str, str]] = set()

    def findings(self) -> Iterator[Finding]:
        return self._resolve(self._writer.root, self._reader.root, _Place())

    def _finding(
        self,
        at: _Place,
        reason: str,
        writer: AvroType,
        value: Any = None,
        misread_as: AvroType | None = None,
    ) -> Finding:
        """`value`, or any value of `writer`, is the example if a real decode confirms it."""
        try:
            value = examples.sample(self._writer, writer) if value is None else value
            record = at.around(value)
            confirmed = examples.cannot_be_read(self._writer, self._reader, record) or (
                misread_as is not None and examples.is_misread(writer, misread_as, value)
            )
        except (examples.NoExample, ValueError, TypeError, OverflowError):
            confirmed = False
        return Finding(
            self._direction, at.path, reason, examples.to_json(record) if confirmed else None
        )

    def _resolve(self, writer: AvroType, reader: AvroType, at: _Place) -> Iterator[Finding]:
        if writer["type"] == "union":
            for branch in writer["branches"]:
                tagged = at.inside("", partial(examples.Branch.of, branch))
                yield from self._resolve(branch, reader, tagged)
            return
        match = _matching_branch(writer, reader)
        if match is None:
            written, read = self._writer.describe(writer), self._reader.describe(reader)
            reason = (
                f"{self._written} schema writes {written}, "
                f"which {self._read} one cannot read as {read}"
            )
            if writer["type"] == reader["type"]:
                reason += f" (an alias {short_name(writer)} would allow the new name)"
            yield self._finding(at, reason, writer, _too_large(writer, reader))
        elif writer["type"] == "record":
            yield from self._resolve_record(writer, match, at)
        elif writer["type"] in ("array", "map"):
            inside = at.inside(".*", lambda value: {"key": value})
            if writer["type"] == "array":
                inside = at.inside("[]", lambda value: [value])
            yield from self._resolve(self._writer.inner(writer), self._reader.inner(match), inside)
        elif writer["type"] == "enum":
            lost = [symbol for symbol in writer["symbols"] if symbol not in match["symbols"]]
            if lost and "default" not in match:
                reason = (
                    f"{self._written} schema has {listing(lost, 'and')}, which {self._read} one "
                    "lacks, and its enum has no default"
                )
                yield self._finding(at, reason, writer, lost[0])
        elif found := self._resolve_value(writer, match, at):
            yield found

    def _resolve_record(self, writer: AvroType, reader: AvroType, at: _Place) -> Iterator[Finding]:
        if (pair := (writer["name"], reader["name"])) in self._records_seen:
            return
        self._records_seen.add(pair)
        written = {field["name"]: field for field in writer["fields"]}

        def record_with(name: str, value: Any) -> Any:
            return examples.sample(self._writer, writer) | {name: value}

        for field in reader["fields"]:
            names = (field["name"], *field.get("aliases", ()))
            if name := next((name for name in names if name in written), None):
                yield from self._resolve(
                    self._writer.resolve(written[name]["type"]),
                    self._reader.resolve(field["type"]),
                    at.inside(f".{name}", partial(record_with, name)),
                )
            elif "default" not in field:
                reason = (
                    f"{self._read} schema has this field without a default, "
                    f"and {self._written} one does not write it"
                )
                yield self._finding(_Place(f"{at.path}.{names[0]}", at.around), reason, writer)

    def _resolve_value(self, writer: AvroType, reader: AvroType, at: _Place) -> Finding | None:
        written, read = self._writer.describe(writer), self._reader.describe(reader)
        change = f"{self._written} schema writes {written} and {self._read} one reads {read}"
        meant, taken = _logical_type(writer, reader), _logical_type(reader, writer)
        if writer["type"] == "fixed" and writer["size"] != reader["size"]:
            reason = f"{change}, of {reader['size']} bytes instead of {writer['size']}"
            return self._finding(at, reason, writer)
        if meant == taken == "decimal" and writer.get("scale", 0) == reader.get("scale", 0):
            if writer["precision"] <= reader["precision"]:
                return None
            value = Decimal(f"{'9' * min(writer['precision'], 1000)}e-{writer.get('scale', 0)}")
            return self._finding(at, f"{change}, which has too few digits", writer, value, reader)
        # A UUID is text like any other to a reader that asks for no more.
        if meant == "decimal" or (meant != taken and (meant, taken) != ("uuid", None)):
            return self._finding(at, f"{change}, which changes its meaning", writer, None, reader)
        if (writer["type"], reader["type"]) == ("bytes", "string"):
            return self._finding(at, f"{change}, which must be UTF-8", writer, b"\xff", reader)
        return None


def _too_large(writer: AvroType, reader: AvroType) -> int | None:
    """No long can be read as an int, but only a large one shows a person why."""
    narrowed = writer["type"] == "long" and any(one["type"] == "int" for one in branches(reader))
    return 2**31 if narrowed else None


def _logical_type(one: AvroType, other: AvroType) -> Any:
    """An unknown logical type is to be ignored, but one that replaces another is a change."""
    known = str(one.get("logicalType")) in LOGICAL_TYPES
    logical = one.get("logicalType") if known or "logicalType" in other else None
    return logical or connect_name(one)


def _matching_branch(writer: AvroType, reader: AvroType) -> AvroType | None:
    """The type that the reader reads this value as: the same one, or else a promotion."""
    same = [one for one in branches(reader) if one["type"] == writer["type"]]
    if writer["type"] in NAMED:
        same = [one for one in same if one["name"] == writer["name"]] or [
            one for one in same if short_name(writer) in _short_names(one)
        ]
    wider = [one for one in branches(reader) if one["type"] in _PROMOTIONS.get(writer["type"], ())]
    return next(iter(same + wider), None)


def _short_names(named: AvroType) -> list[str]:
    return [name.rpartition(".")[2] for name in (named["name"], *named.get("aliases", ()))]
