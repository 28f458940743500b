"""Reading schemas in five languages, and checking records against them."""

from sidecar.contracts.schemas.documents import (
    Document,
    SpelledFloat,
    parse_json,
    parse_yaml,
    read_document,
)
from sidecar.contracts.schemas.load import load_schema, parse_schema
from sidecar.contracts.schemas.model import Field, Schema, SchemaError, SchemaKind, Violation
from sidecar.contracts.schemas.records import RecordValidator

__all__ = [
    "Document",
    "Field",
    "RecordValidator",
    "Schema",
    "SchemaError",
    "SchemaKind",
    "SpelledFloat",
    "Violation",
    "load_schema",
    "parse_json",
    "parse_schema",
    "parse_yaml",
    "read_document",
]
