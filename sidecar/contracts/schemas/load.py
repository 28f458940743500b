"""Telling which language a schema is in, and handing it to that language's loader."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind
from sidecar.contracts.schemas.sources import Sources, room_to_recurse
from sidecar.text.files import UnreadableFile

_KINDS_BY_SUFFIX = {
    ".avsc": SchemaKind.AVRO,
    ".proto": SchemaKind.PROTOBUF,
    ".graphql": SchemaKind.GRAPHQL,
    ".graphqls": SchemaKind.GRAPHQL,
    ".gql": SchemaKind.GRAPHQL,
}
SUFFIXES = (*_KINDS_BY_SUFFIX, ".json", ".yaml", ".yml", ".jsonschema", ".schema")


def load_schema(
    path: Path | str, kind: SchemaKind | None = None, *, root: Path | None = None, message: str = ""
) -> Schema:
    """Read and validate a schema file, and the local files it refers to.

    The kind comes from the file's name and, for JSON and YAML, from its content. With `root`, a
    reference or link that leads outside that folder is refused. `message` says which message of a
    Protobuf file is the record. Raises SchemaError.
    """
    return _load(Sources(Path(path), root, message), kind)


def parse_schema(value: Any, kind: SchemaKind | None = None, source: str = "schema") -> Schema:
    """Validate a JSON Schema, Avro schema or OpenAPI document that is already in memory."""
    try:
        text = json.dumps(value, indent=1)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"{source}: is not JSON: {error}") from None
    return _load(Sources.in_memory(text, source), kind)


def _load(sources: Sources, kind: SchemaKind | None) -> Schema:
    try:
        with room_to_recurse():
            # Each language's library is slow to import, so only the one in use is loaded.
            module = (kind or _kind(sources)).name.lower()
            if sources.message and module != "protobuf":
                raise SchemaError(f"{sources.name(sources.path)}: only Protobuf takes a #message")
            schema: Schema = import_module(f"{__package__}.{module}").load(sources)
            return schema
    except UnreadableFile as error:
        raise SchemaError(str(error)) from None
    except RecursionError:
        raise SchemaError(f"{sources.name(sources.path)}: is nested too deeply") from None


def _kind(sources: Sources) -> SchemaKind:
    suffix = sources.path.suffix.lower()
    if suffix in _KINDS_BY_SUFFIX:
        return _KINDS_BY_SUFFIX[suffix]
    text = sources.text(sources.path)
    if suffix not in (*SUFFIXES, "") and not text.lstrip().startswith(("{", "[")):
        raise SchemaError(
            f"{sources.name(sources.path)}: cannot tell the schema's language; "
            "the name must end in .json, .yaml, .avsc, .proto or .graphql"
        )
    value = sources.document(sources.path).value
    if isinstance(value, dict) and ("openapi" in value or "swagger" in value):
        return SchemaKind.OPENAPI
    if isinstance(value, dict) and value.get("type") in ("record", "enum", "fixed"):
        return SchemaKind.AVRO
    return SchemaKind.JSON_SCHEMA
