"""What every schema language has in common."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

MAX_FILES = 200
# Listing stops here, because shared definitions can multiply into millions of paths.
MAX_FIELDS = 5_000

_Type = TypeVar("_Type")


class SchemaError(ValueError):
    """A schema cannot be used. `problems` holds every reason found, each naming its file."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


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
    field's parent is present.
    """

    path: str
    type: str
    required: bool
    description: str = ""
    json_type: str = "any"


@dataclass(frozen=True)
class Schema:
    """A schema that has been read and found valid.

    `files` is `path` followed by every local file it refers to. `document` stands alone: one
    2020-12 schema for JSON Schema, the JSON for Avro and OpenAPI, a FileDescriptorSet for Protobuf
    and a GraphQLSchema for GraphQL.
    """

    kind: SchemaKind
    path: Path
    files: tuple[Path, ...]
    fields: tuple[Field, ...] = field(repr=False)
    document: Any = field(repr=False, compare=False)
    title: str = ""
    description: str = ""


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


@dataclass(frozen=True)
class Step(Generic[_Type]):
    """A way into a type: a field, or without one the items `[]` or the map values `*`."""

    name: str
    type: _Type
    field: Field | None = None


def list_fields(
    start: _Type,
    children: Callable[[_Type], Iterable[Step[_Type]]],
    identity: Callable[[_Type], object],
) -> tuple[Field, ...]:
    """Every field below `start`, each after its parent. A type is not entered within itself."""
    found: list[tuple[tuple[int, ...], Field]] = []
    waiting: deque[tuple[_Type, str, tuple[int, ...], tuple[object, ...]]]
    waiting = deque([(start, "", (), ())])
    # Level by level, so that it is the deepest fields that a full list leaves out.
    for _ in range(4 * MAX_FIELDS):
        if not waiting or len(found) >= MAX_FIELDS:
            break
        parent, path, order, above = waiting.popleft()
        if (own := identity(parent)) in above:
            continue
        for index, step in enumerate(children(parent)):
            joined = path + step.name if not path or step.name == "[]" else f"{path}.{step.name}"
            if step.field:
                found.append(((*order, index), replace(step.field, path=joined)))
            waiting.append((step.type, joined, (*order, index), (*above, own)))
    return tuple(one for _, one in sorted(found, key=lambda entry: entry[0]))
