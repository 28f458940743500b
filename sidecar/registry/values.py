"""Reading a value by the schema that it names, alike for the SDK and the commands."""

import base64
import datetime
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sidecar.registry import wire
from sidecar.registry.errors import AvroError, BadValue
from sidecar.registry.wire import Headers, SchemaId

if TYPE_CHECKING:
    from sidecar.registry.avro import AvroSchema
    from sidecar.registry.json_schema import JsonSchema
    from sidecar.registry.protobuf import ProtobufSchema

    WriterSchema = AvroSchema | JsonSchema | ProtobufSchema


class Written(NamedTuple):
    """What an id stands for. `schema` is an AvroSchema or a ProtobufSchema, for those kinds."""

    kind: str
    schema: Any = None


Lookup = Callable[[SchemaId], Written]

_NAMES = {"AVRO": "Avro", "JSON": "JSON", "PROTOBUF": "Protobuf"}


def schema_of(lookup: Lookup, schema_id: SchemaId, kind: str) -> Any:
    """It must be of that kind."""
    written = lookup(schema_id)
    if written.kind != kind:
        error = AvroError if kind == "AVRO" else BadValue
        raise error(f"names schema {schema_id}, which is {written.kind}, not {_NAMES[kind]}")
    return written.schema


def read_avro(
    lookup: Lookup,
    value: bytes,
    headers: Headers,
    reader: "AvroSchema | None" = None,
    *,
    names: bool = False,
) -> Any:
    schema_id, body = wire.avro_frame(value, headers)
    writer: AvroSchema = schema_of(lookup, schema_id, "AVRO")
    if headers and wire.is_avro_as_json(headers):
        body = writer.binary_of(body)
    return writer.read(body, reader, names=names)


def read_protobuf(lookup: Lookup, value: bytes, headers: Headers) -> Any:
    """An instance of the writer's message."""
    from sidecar.registry.protobuf import parse

    schema_id, body, place = wire.protobuf_frame(value, headers)
    if schema_id is None:
        raise BadValue("names no schema")
    return parse(schema_of(lookup, schema_id, "PROTOBUF").message(place), body)


def identify(lookup: Lookup, value: bytes, headers: Headers) -> tuple[SchemaId | None, str]:
    """The schema that a value names, and its kind. One that names none is taken for JSON."""
    schema_id = wire.frame(value, headers).schema_id
    if schema_id is not None and lookup(schema_id).kind != "AVRO":
        schema_id = wire.json_frame(value, headers).schema_id
    return schema_id, "JSON" if schema_id is None else lookup(schema_id).kind


def read_any(lookup: Lookup, value: bytes, headers: Headers) -> tuple[SchemaId | None, Any]:
    """The id of the writer's schema, and the record as that has it."""
    schema_id, kind = identify(lookup, value, headers)
    if kind == "PROTOBUF":
        from sidecar.registry.protobuf import to_record

        return schema_id, to_record(read_protobuf(lookup, value, headers))
    if kind == "JSON":
        return schema_id, read_json(value)
    return schema_id, read_avro(lookup, value, headers)


def read_json(value: bytes) -> Any:
    try:
        return json.loads(wire.json_body(value).decode())
    except (ValueError, RecursionError):
        raise BadValue("is not JSON") from None


def as_json(value: Any) -> Any:
    """A record in the types that JSON has. Bytes become Base64."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    # What is left to turn into text is a decimal or a UUID.
    return value if value is None or isinstance(value, str | int) else str(value)
