"""A parsed Avro schema: its named types, and the records that fit it."""

import io
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import fastavro
from fastavro.validation import validate

from sidecar.contracts.schemas.documents import Location
from sidecar.contracts.schemas.model import Violation, join_path

# With references resolved, a type is an object with a "type"; a union's has its "branches".
AvroType = dict[str, Any]

NAMED = ("record", "enum", "fixed")
_FRAME_BYTES = 5


class AvroTypes:
    def __init__(self, document: Any) -> None:
        self.named: dict[str, Any] = {}
        self.parsed = fastavro.parse_schema(document, self.named)
        self.root = self.resolve(self.parsed)

    def resolve(self, schema: Any) -> AvroType:
        if isinstance(schema, list):
            return {"type": "union", "branches": [self.resolve(branch) for branch in schema]}
        resolved: AvroType = (
            self.named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        )
        return resolved | {"type": "record"} if resolved["type"] == "error" else resolved

    def describe(self, one: AvroType) -> str:
        kind = one["type"]
        if kind == "union":
            return " | ".join(map(self.describe, one["branches"]))
        if kind in ("array", "map"):
            inner = self.resolve(one["items" if kind == "array" else "values"])
            return f"{kind}<{self.describe(inner)}>"
        if one.get("logicalType") == "decimal":
            return f"decimal({one.get('precision')}, {one.get('scale', 0)})"
        if "logicalType" in one:
            return f"{kind} ({one['logicalType']})"
        return f"{kind} {short_name(one)}" if kind in NAMED else str(kind)

    def decode(self, value: bytes) -> Any:
        bodies = [value[_FRAME_BYTES:]] if value[:1] == b"\0" and len(value) >= _FRAME_BYTES else []
        for body in (*bodies, value):
            stream = io.BytesIO(body)
            try:
                record = fastavro.schemaless_reader(stream, self.parsed, None)
            except Exception:  # On bad bytes fastavro raises whatever its reading code ran into.
                continue
            if stream.tell() == len(body):
                return record
        raise ValueError("is not Avro written with this schema")

    def violations(self, record: Any) -> list[Violation]:
        return list(self._violations(self.root, record, ()))

    def _violations(self, one: AvroType, value: Any, at: Location) -> Iterator[Violation]:
        """Walks down only to name the path. Whether a single value fits is fastavro's to say."""
        kind = one["type"]
        if kind == "record" and isinstance(value, dict):
            for field in one["fields"]:
                name, inner = field["name"], self.resolve(field["type"])
                if name in value:
                    yield from self._violations(inner, value[name], (*at, name))
                elif "default" not in field and not allows_null(inner):
                    yield Violation(join_path((*at, name)), "is required")
        elif kind == "array" and isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._violations(self.resolve(one["items"]), item, (*at, index))
        elif kind == "map" and isinstance(value, dict):
            for key, item in value.items():
                yield from self._violations(self.resolve(one["values"]), item, (*at, key))
        elif kind == "union":
            tries = [
                (branch, list(self._violations(branch, value, at))) for branch in one["branches"]
            ]
            if all(found for _, found in tries):
                likely = [found for branch, found in tries if branch["type"] != "null"]
                wrong = Violation(join_path(at), f"must be {self.describe(one)}")
                yield from likely[0] if len(likely) == 1 else [wrong]
        elif kind in ("record", "array", "map") or not _fits(one, value):
            wanted = f"one of {', '.join(one['symbols'])}" if kind == "enum" else self.describe(one)
            yield Violation(join_path(at), f"must be {wanted}")


def short_name(named: AvroType) -> str:
    return str(named["name"]).rpartition(".")[2]


def branches(one: AvroType) -> list[AvroType]:
    return list(one.get("branches", ())) if one["type"] == "union" else [one]


def allows_null(one: AvroType) -> bool:
    return any(branch["type"] == "null" for branch in branches(one))


def _fits(one: AvroType, value: Any) -> bool:
    try:
        if one["type"] in ("bytes", "fixed"):
            value = from_json(one, value)
        return validate(value, one, raise_errors=False)
    except (ValueError, TypeError, ArithmeticError):
        return False


def from_json(one: AvroType, value: Any) -> Any:
    """Bytes or a decimal from the text or number that stands for it in a JSON record."""
    if one.get("logicalType") == "decimal" and type(value) in (str, int, float):
        return Decimal(str(value))
    return value.encode("latin-1") if isinstance(value, str) else value
