"""Checking records against a JSON Schema or an Avro schema."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind, Violation


class RecordValidator:
    """Made once for a schema, and used for each record. No message quotes a record's values."""

    _check: Callable[[Any], list[Violation]]
    _decode: Callable[[bytes], Any]

    def __init__(self, schema: Schema) -> None:
        if schema.kind is SchemaKind.JSON_SCHEMA:
            from sidecar.contracts.schemas.json_validator import json_validator, json_violations

            self._check = partial(json_violations, json_validator(schema.document))
            self._decode = _decode_json
        elif schema.kind is SchemaKind.AVRO:
            from sidecar.contracts.schemas.avro_types import AvroTypes

            types = AvroTypes(schema.document)
            self._check, self._decode = types.violations, types.decode
        else:
            raise SchemaError(
                f"{schema.path}: records can be checked against JSON Schema and Avro, "
                f"and this is {schema.kind}"
            )

    def decode(self, value: bytes) -> Any:
        """The record in a Kafka value: JSON text, or Avro with or without the registry's frame.

        Raises ValueError.
        """
        return self._decode(value)

    def violations(self, record: Any) -> list[Violation]:
        """Everything that is wrong with a decoded record."""
        try:
            return self._check(record)
        except RecursionError:
            return [Violation("", "is nested too deeply to check")]


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"is not JSON: {word} is not a JSON number")


def _decode_json(value: bytes) -> Any:
    try:
        # Given bytes, json would also take UTF-16, which readers in other languages do not.
        return json.loads(value.decode(), parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        if error.doc.startswith("\ufeff"):
            raise ValueError("is not JSON: it starts with a byte order mark") from None
        cause = error.msg.removesuffix(" at").lower()
        raise ValueError(f"is not JSON: {cause} at character {error.pos + 1}") from None
    except UnicodeDecodeError:
        raise ValueError("is not JSON: it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("is nested too deeply to decode") from None
