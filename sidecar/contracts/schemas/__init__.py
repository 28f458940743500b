"""Reading schemas in five languages, and checking records against them."""

from sidecar.contracts.schemas.load import load_schema, parse_schema
from sidecar.contracts.schemas.model import Field, Schema, SchemaError, SchemaKind, Violation
from sidecar.contracts.schemas.records import RecordValidator
from sidecar.contracts.schemas.sources import read_document
from sidecar.text.json_text import Document, parse_json
from sidecar.text.yaml_text import SpelledFloat, parse_yaml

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
