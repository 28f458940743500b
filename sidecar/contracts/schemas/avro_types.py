"""A parsed Avro schema: its named types, and its records as JSON."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import fastavro

from sidecar.contracts.schemas.fields import implied
from sidecar.registry import wire
from sidecar.registry.avro import AvroSchema

# With references resolved, a type is an object with a "type"; a union's has its "branches".
AvroType = dict[str, Any]

NAMED = ("record", "enum", "fixed")
HIDDEN_DEFAULT = "hidden default"
_DEFAULTS = {"default", HIDDEN_DEFAULT}
_REAL = {"anyOf": [{"type": "number"}, implied(enum=["NaN", "Infinity", "-Infinity"])]}
_PLAIN: dict[str, dict[str, Any]] = {
    **{name: {"type": name} for name in ("null", "boolean", "string")},
    **{
        name: {"type": "integer", "allOf": [implied(minimum=-(2**bits), maximum=2**bits - 1)]}
        for name, bits in (("int", 31), ("long", 63))
    },
    "float": _REAL,
    "double": _REAL,
    "bytes": {"type": "string", "allOf": [implied(pattern=r"^[\x00-\xff]*$")]},
}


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

    def inner(self, container: AvroType) -> AvroType:
        return self.resolve(container["items" if container["type"] == "array" else "values"])

    def describe(self, one: AvroType) -> str:
        kind = one["type"]
        if kind == "union":
            return " | ".join(map(self.describe, one["branches"]))
        if kind in ("array", "map"):
            return f"{kind}<{self.describe(self.inner(one))}>"
        if one.get("logicalType") == "decimal":
            return f"decimal({one.get('precision')}, {one.get('scale', 0)})"
        if meaning := one.get("logicalType") or connect_name(one):
            return f"{kind} ({meaning})"
        return f"{kind} {short_name(one)}" if kind in NAMED else str(kind)

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        named = {name: self._json_schema_of(self.resolve(name)) for name in self.named}
        return {**self.reference(self.root), "$defs": named}

    def reference(self, one: AvroType) -> dict[str, Any]:
        """A part of `json_schema`."""
        is_named = one["type"] in NAMED
        return {"$ref": f"#/$defs/{one['name']}"} if is_named else self._json_schema_of(one)

    def _json_schema_of(self, one: AvroType) -> dict[str, Any]:
        kind, logical = one["type"], str(one.get("logicalType"))
        own = dict(_PLAIN.get(kind, _PLAIN["bytes"]))
        if kind == "union":
            own = {"anyOf": list(map(self.reference, one["branches"]))}
        elif kind == "array":
            own = {"type": "array", "items": self.reference(self.inner(one))}
        elif kind == "map":
            own = {"type": "object", "additionalProperties": self.reference(self.inner(one))}
        elif kind == "enum":
            own = {"enum": one["symbols"]}
        elif kind == "record":
            own = self._record(one)
        elif logical == "decimal":
            own = {"anyOf": [{"type": "number"}, implied(type="string")]}
        elif kind in ("int", "long") and logical.startswith(("date", "time", "local-time")):
            # A decoder gives a time, which is ISO 8601 text in JSON.
            own = {"anyOf": [own, implied(type="string", pattern=r"^\d+[-:]\d\d")]}
        elif kind == "fixed" and logical != "uuid":
            own["allOf"] = [*own["allOf"], implied(minLength=one["size"], maxLength=one["size"])]
        title = {"title": short_name(one)} if kind in NAMED else {}
        return own | title | _notes(one) | {"x-type": self.describe(one)}

    def _record(self, one: AvroType) -> dict[str, Any]:
        fields = [(field, self.resolve(field["type"])) for field in one["fields"]]
        filled = [field for field, inner in fields if {"type": "null"} not in branches(inner)]
        return {
            "type": "object",
            "properties": {f["name"]: self.reference(inner) | _notes(f) for f, inner in fields},
            "required": [field["name"] for field in filled if not field.keys() & _DEFAULTS],
            "x-filled": [field["name"] for field in filled],
        }


class AvroRecords:
    def __init__(self, document: Any) -> None:
        self._schema, self._types = AvroSchema(document), AvroTypes(document)

    def decode(self, value: bytes) -> Any:
        for body in (value[wire.HEAD_BYTES :], value) if wire.is_framed(value) else (value,):
            with suppress(ValueError):
                return self._schema.read(body)
        raise ValueError("is not Avro written with this schema")

    def from_json(self, value: Any, one: AvroType | None = None) -> Any:
        """Avro's own JSON encoding wraps a union's value in its type's name. That is undone."""
        types = self._types
        options = branches(one := one or types.root)
        if one["type"] == "union" and isinstance(value, dict) and len(value) == 1:
            [(tag, inside)] = value.items()
            for branch in options:
                names = (branch["name"], short_name(branch)) if branch["type"] in NAMED else ()
                if tag in (names or (branch["type"],)):
                    return self.from_json(inside, branch)
        for branch in options:
            if branch["type"] == "array" and isinstance(value, list):
                return [self.from_json(item, types.inner(branch)) for item in value]
            if branch["type"] == "map" and isinstance(value, dict):
                return {key: self.from_json(value[key], types.inner(branch)) for key in value}
            if branch["type"] == "record" and isinstance(value, dict):
                given = {f["name"]: f["type"] for f in branch["fields"] if f["name"] in value}
                return value | {k: self.from_json(value[k], types.resolve(given[k])) for k in given}
        return value


def short_name(named: AvroType) -> str:
    return str(named["name"]).rpartition(".")[2]


def branches(one: AvroType) -> list[AvroType]:
    return list(one.get("branches", ())) if one["type"] == "union" else [one]


def connect_name(one: AvroType) -> str | None:
    """What Kafka Connect, and so Debezium, writes in the place of a logical type."""
    if one["type"] in NAMED or "connect.name" not in one:
        return None
    parameters = one.get("connect.parameters")
    scale = parameters.get("scale") if isinstance(parameters, dict) else None
    return f"{one['connect.name']}{f', scale {scale}' if scale else ''}"


def _notes(one: AvroType) -> dict[str, Any]:
    keywords = {"doc": "description", "default": "default", "aliases": "x-aliases"}
    return {keywords[key]: one[key] for key in keywords if key in one}
