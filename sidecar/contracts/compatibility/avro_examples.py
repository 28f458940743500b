"""Building Avro records, and trying them on a real encoder and decoder."""

import io
import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import fastavro

from sidecar.contracts.schemas.avro_types import AvroType, AvroTypes

_SIMPLE: dict[str, Any] = {"null": None, "boolean": True, "string": "text", "bytes": b"text"}
_SIMPLE |= {"int": 1, "long": 1, "float": 1.5, "double": 1.5}
_UUID = "123e4567-e89b-42d3-a456-426614174000"
_MAX_PARTS = 10_000


class NoExample(Exception):
    """The type has no value of a sensible size."""


class Branch(tuple[str, Any]):
    """A value with the branch of its union named, which is how fastavro is told."""

    @staticmethod
    def of(one: AvroType, value: Any) -> "Branch":
        name = one.get("name") if one["type"] in ("record", "enum", "fixed") else one["type"]
        return Branch((str(name), value))


def sample(types: AvroTypes, one: AvroType) -> Any:
    """A small value of this type. Raises NoExample."""
    parts = 0

    def build(one: AvroType, within: tuple[str, ...]) -> Any:
        nonlocal parts
        parts += 1 + one.get("size", 0) // 100 if one["type"] == "fixed" else 1
        if parts > _MAX_PARTS or (one["type"] == "record" and one["name"] in within):
            raise NoExample
        match one["type"], one.get("logicalType"):
            case "union", _:
                for branch in sorted(one["branches"], key=lambda b: b["type"] == "record"):
                    with suppress(NoExample):
                        return Branch.of(branch, build(branch, within))
                raise NoExample
            case "record", _:
                inside = (*within, one["name"])
                return {f["name"]: build(types.resolve(f["type"]), inside) for f in one["fields"]}
            case "bytes" | "fixed", "decimal":
                digits = ("1234567890" * 4)[: min(one["precision"], one.get("scale", 0) + 2)]
                return Decimal(f"{digits}e-{one.get('scale', 0)}")
            case "string", "uuid":
                return _UUID
            case "fixed", _:
                return b"a" * one["size"]
            case "enum", _:
                if not one["symbols"]:
                    raise NoExample
                return one["symbols"][0]
            case "array" | "map", _:
                return [] if one["type"] == "array" else {}
        return _SIMPLE[one["type"]]

    return build(one, ())


def encode(schema: Any, value: Any) -> bytes:
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def cannot_be_read(writer: AvroTypes, reader: AvroTypes, record: Any) -> bool:
    data = encode(writer.parsed, record)
    try:
        fastavro.schemaless_reader(io.BytesIO(data), writer.parsed, reader.parsed)
    except Exception:  # fastavro has no one exception for this.
        return True
    return False


def is_misread(writer: AvroType, reader: AvroType, value: Any) -> bool:
    """Whether a single value comes back as another, or not at all, under the reader's type.

    fastavro applies the writer's logical type when given both, where other libraries apply the
    reader's, so the bytes are read under the reader's type alone.
    """
    data = encode(writer, value)
    meant = fastavro.schemaless_reader(io.BytesIO(data), writer, None)
    try:
        return bool(fastavro.schemaless_reader(io.BytesIO(data), reader, None) != meant)
    except Exception:
        return True


def to_json(record: Any) -> str:
    """Plain JSON: unions are not tagged, and bytes and decimals are text."""

    def plain(value: Any) -> Any:
        if isinstance(value, Branch):
            return plain(value[1])
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, Decimal):
            return f"{value:f}"
        return value.decode("latin-1") if isinstance(value, bytes) else value

    return json.dumps(plain(record))
