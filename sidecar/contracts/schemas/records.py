"""Decoding records, and checking them against a schema."""

import json
from datetime import date, time
from decimal import Decimal
from typing import Any, NoReturn

from sidecar.contracts.schemas.json_validator import json_validator, json_violations
from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind, Violation
from sidecar.registry import wire


class RecordValidator:
    """Made once for a schema, and used for each record. No violation quotes a record's values."""

    def __init__(self, schema: Schema) -> None:
        self._format: Any = None
        if schema.kind is SchemaKind.AVRO:
            from sidecar.contracts.schemas.avro_types import AvroRecords

            self._format = AvroRecords(schema.document)
        elif schema.kind is SchemaKind.PROTOBUF:
            from sidecar.contracts.schemas.protobuf import ProtobufRecords

            self._format = ProtobufRecords(schema)
        elif schema.kind is not SchemaKind.JSON_SCHEMA:
            raise SchemaError(f"{schema.path}: {schema.kind} describes calls, and no records")
        self._validator = json_validator(schema.json_schema)

    def decode(self, value: bytes) -> Any:
        """The record in a Kafka value, with or without the registry's prefix. Raises ValueError."""
        return self._format.decode(value) if self._format else decode_json(value)

    def decode_json(self, value: bytes) -> Any:
        """The record in JSON text, whatever the schema's language. Raises ValueError."""
        return self._format.from_json(decode_json(value)) if self._format else decode_json(value)

    def violations(self, record: Any) -> list[Violation]:
        """Everything that is wrong with a decoded record."""
        try:
            return json_violations(self._validator, as_json(record) if self._format else record)
        except RecursionError:
            return [Violation("", "is nested too deeply to check")]


def as_json(record: Any) -> Any:
    """A decoded record, with its bytes, times and the like as JSON has them."""

    def plain(value: object) -> object:
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, bytes):
            return value.decode("latin-1")
        return float(value) if isinstance(value, Decimal) else str(value)

    return json.loads(json.dumps(record, default=plain))


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"is not JSON: {word} is not a JSON number")


def decode_json(value: bytes) -> Any:
    try:
        # Given bytes, json would also take UTF-16, which readers in other languages do not.
        return json.loads(wire.json_body(value).decode(), parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        if error.doc.startswith("\ufeff"):
            raise ValueError("is not JSON: it starts with a byte order mark") from None
        cause = error.msg.removesuffix(" at").lower()
        raise ValueError(f"is not JSON: {cause} at character {error.pos + 1}") from None
    except UnicodeDecodeError:
        raise ValueError("is not JSON: it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("is nested too deeply to decode") from None
