"""What every schema language has in common."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from sidecar.contracts.errors import ContractError


class SchemaError(ContractError):
    """A schema cannot be used. `problems` holds every reason found, each naming its file."""


class SchemaKind(StrEnum):
    JSON_SCHEMA = "json-schema"
    AVRO = "avro"
    PROTOBUF = "protobuf"
    GRAPHQL = "graphql"
    OPENAPI = "openapi"


@dataclass(frozen=True)
class Field:
    """One field of a record.

    `path` reads `customer.name`, with `items[].sku` inside an array and `prices.*.amount` inside
    a map. `type` is for people, in the schema's own words. `json_type` is string, integer,
    number, boolean, object, array, or any. `required` means present and never null whenever the
    field's parent is present. `limits` is all else that the schema says of it, as `maximum 10`.
    """

    path: str
    type: str
    required: bool
    description: str = ""
    json_type: str = "any"
    limits: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """A schema that has been read and found valid.

    `files` is `path` followed by every local file it refers to. `document` stands alone: one
    2020-12 schema for JSON Schema, the JSON for Avro and OpenAPI, a FileDescriptorSet for Protobuf
    and a GraphQLSchema for GraphQL. `json_schema` describes a record in JSON Schema, whatever the
    language. `calls` are a Protobuf service's, or OpenAPI's operations.
    """

    kind: SchemaKind
    path: Path
    files: tuple[Path, ...]
    fields: tuple[Field, ...] = field(repr=False)
    document: Any = field(repr=False, compare=False)
    title: str = ""
    description: str = ""
    json_schema: Any = field(default=True, repr=False, compare=False)
    calls: tuple[Field, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Violation:
    """Why a record does not fit its schema. `path` reads `items[2].sku`; the whole record is ""."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def join_path(steps: Iterable[str | int]) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return "".join(parts).removeprefix(".")
