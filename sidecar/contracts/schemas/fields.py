"""One model for every language: each loader describes its records in JSON Schema.

Fields are listed, and records checked, by that description alone. It may use these extensions:

    x-type      the type, in the language's own words
    x-number    a Protobuf field's number, as x-aliases has an Avro field's aliases
    x-chosen    whether the Protobuf message that is the record was named, and not just the first
    x-filled    the properties that a decoder fills in, so that every record has them
    x-implied   marks a subschema that follows from the type, and is checked but not shown
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sidecar.contracts.schemas.keywords import (
    ASSERTIONS,
    UNCERTAIN,
    Node,
    in_place,
    layers,
    listed_values,
    type_names,
    type_of,
)
from sidecar.contracts.schemas.model import Field, Schema, SchemaKind

# Listing stops here, because shared definitions can multiply into millions of paths.
MAX_FIELDS = 5_000

_HOLDERS = {"properties", "required", "items", "additionalProperties"}
_LIMITS = ASSERTIONS - {"type", "required"} | {"default", "x-number", "x-aliases"}
_INSIDE = (("[]", "items", "each item"), (".*", "additionalProperties", "each value"))


def describe(
    kind: SchemaKind,
    path: Path,
    files: tuple[Path, ...],
    document: Any,
    root: Node,
    calls: Iterable[Field] = (),
) -> Schema:
    top = layers(root, root, UNCERTAIN | {"allOf"})
    title, description = _first(top, "title"), str(_first(top, "description") or "")
    fields = list_fields(root, root)
    return Schema(kind, path, files, fields, document, title, description, root, tuple(calls))


def implied(**keywords: Any) -> dict[str, Any]:
    return {**keywords, "x-implied": True}


def list_fields(root: Node, start: Node, depth: int = MAX_FIELDS) -> tuple[Field, ...]:
    """Every field below `start`, each after its parent. A type is not entered within itself."""
    found: list[tuple[tuple[int, ...], Field]] = []
    waiting: deque[tuple[list[Node], str, tuple[int, ...], tuple[object, ...]]]
    waiting = deque([([start], "", (), ())])
    # Level by level, so that it is the deepest fields that a full list leaves out.
    for _ in range(4 * MAX_FIELDS):
        if not waiting or len(found) >= MAX_FIELDS:
            break
        nodes, path, order, above = waiting.popleft()
        parts = _shown_layers(root, nodes)
        own = [id(part) for part in parts if part.keys() & _HOLDERS]
        if own in above or len(order) >= depth:
            continue
        required = _always_required(root, nodes[0], {}) if len(nodes) == 1 else set()
        for index, (step, inner, is_field) in enumerate(_children(parts)):
            joined = path + step if path else step.removeprefix(".")
            if is_field:
                found.append(((*order, index), field_of(root, joined, inner, step[1:] in required)))
            waiting.append((inner, joined, (*order, index), (*above, own)))
    return tuple(one for _, one in sorted(found, key=lambda entry: entry[0]))


def field_of(root: Node, path: str, schemas: list[Node], is_required: bool) -> Field:
    parts = _shown_layers(root, schemas)
    names = (map(type_of, listed_values(part) or ()) for part in parts)
    found = ([*own] or type_names(part) for own, part in zip(names, parts, strict=True))
    types = list(dict.fromkeys(name for own in found for name in own))
    present = set(types) - {"null"} - ({"integer"} if "number" in types else set())
    limits, shown = _limits(parts), _first(parts, "x-type")
    formats = {part["format"] for part in parts if "format" in part}
    if not shown and len(formats) == 1:
        shown = f"{' | '.join(types) or 'any'} ({formats.pop()})"
        limits = [limit for limit in limits if not limit.startswith("format ")]
    for _, keyword, each in _INSIDE:
        inner = _shown_layers(root, [part.get(keyword, True) for part in parts])
        limits += (f"{each} {limit}" for limit in _limits(inner))
    is_nullable = "null" in types or _first(parts, "nullable")
    return Field(
        path=path,
        type=shown or " | ".join(types) or "any",
        required=is_required and bool(types or shown) and not is_nullable,
        description=str(_first(parts, "description") or ""),
        json_type=present.pop() if len(present) == 1 else "any",
        limits=tuple(dict.fromkeys(limits)),
    )


def _children(parts: list[dict[str, Any]]) -> Iterator[tuple[str, list[Node], bool]]:
    named: dict[str, list[Node]] = {}
    for part in parts:
        for name, child in part.get("properties", {}).items():
            if child is not False:
                named.setdefault(name, []).append(child)
        for name in part.get("required", ()):
            named.setdefault(name, [])
    yield from ((f".{name}", schemas, True) for name, schemas in named.items())
    for step, keyword, _ in _INSIDE:
        if inner := [part[keyword] for part in parts if isinstance(part.get(keyword), dict)]:
            yield step, inner, False


def _limits(parts: list[dict[str, Any]]) -> list[str]:
    def shown(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    limits = []
    for key, value in (item for part in parts for item in part.items()):
        if key == "enum":
            limits.append(f"one of {', '.join(shown(one) for one in value if one is not None)}")
        elif key in ("pattern", "format"):
            limits.append(f"{key} {getattr(value, 'written', value)}")
        elif key in _LIMITS or (key == "additionalProperties" and isinstance(value, bool)):
            limits.append(f"{key.removeprefix('x-')} {shown(value)}")
    return limits


def _first(parts: list[dict[str, Any]], key: str) -> Any:
    return next((part[key] for part in parts if key in part), "")


def _shown_layers(root: Node, nodes: list[Node]) -> list[dict[str, Any]]:
    every = (one for node in nodes for one in layers(root, node, ("not", "if")))
    return list({id(one): one for one in every if "x-implied" not in one}.values())


def _always_required(root: Node, node: Node, known: dict[int, set[str]]) -> set[str]:
    """The names that every object which fits `node` has."""
    if isinstance(node, bool):
        return set()
    if id(node) not in known:
        names = known[id(node)] = {*node.get("required", ()), *node.get("x-filled", ())}
        choices: dict[str, list[set[str]]] = {}
        for keyword, part in in_place(root, node):
            if keyword in ("$ref", "allOf"):
                names |= _always_required(root, part, known)
            elif keyword in ("anyOf", "oneOf") and _may_be_object(part):
                choices.setdefault(keyword, []).append(_always_required(root, part, known))
        names.update(*(set.intersection(*sets) for sets in choices.values()))
    return known[id(node)]


def _may_be_object(node: Node) -> bool:
    return node if isinstance(node, bool) else "object" in (type_names(node) or ["object"])
