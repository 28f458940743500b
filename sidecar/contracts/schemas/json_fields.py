"""The fields that a bundled JSON Schema declares."""

from typing import Any

from sidecar.contracts.schemas.keywords import Node, in_place, layers, type_names, type_of
from sidecar.contracts.schemas.model import Field, Step, list_fields

_CONDITIONS = ("not", "if")


def json_fields(root: Node, start: Node) -> tuple[Field, ...]:
    def children(nodes: list[Node]) -> list[Step[list[Node]]]:
        parts = _layers(root, nodes)
        named: dict[str, list[Node]] = {}
        for part in parts:
            for name, child in part.get("properties", {}).items():
                if child is not False:
                    named.setdefault(name, []).append(child)
            for name in part.get("required", ()):
                named.setdefault(name, [])
        required = _always_required(root, nodes[0], {}) if len(nodes) == 1 else set()
        steps = [
            Step(name, schemas, _field(root, name, schemas, name in required))
            for name, schemas in named.items()
        ]
        for name, keyword in (("[]", "items"), ("*", "additionalProperties")):
            if inner := [part[keyword] for part in parts if isinstance(part.get(keyword), dict)]:
                steps.append(Step(name, inner))
        return steps

    def identity(nodes: list[Node]) -> object:
        parts = _layers(root, nodes)
        return tuple(id(part) for part in parts if part.keys() & _HOLDERS)

    return list_fields([start], children, identity)


_HOLDERS = {"properties", "required", "items", "additionalProperties"}


def _layers(root: Node, nodes: list[Node]) -> list[dict[str, Any]]:
    return list(
        {id(one): one for node in nodes for one in layers(root, node, _CONDITIONS)}.values()
    )


def _field(root: Node, name: str, schemas: list[Node], required: bool) -> Field:
    parts = _layers(root, schemas)
    types: list[str] = []
    for part in parts:
        values = [part["const"]] if "const" in part else part.get("enum", ())
        types += [type_of(value) for value in values] or type_names(part)
    types = list(dict.fromkeys(types))
    present = set(types) - {"null"} - ({"integer"} if "number" in types else set())
    formats = {part["format"] for part in parts if "format" in part}
    shown = " | ".join(types) or "any"
    return Field(
        path=name,
        type=f"{shown} ({formats.pop()})" if len(formats) == 1 else shown,
        required=required and bool(types) and "null" not in types,
        description=next((part["description"] for part in parts if "description" in part), ""),
        json_type=present.pop() if len(present) == 1 else "any",
    )


def _always_required(root: Node, node: Node, known: dict[int, set[str]]) -> set[str]:
    """The names that every object which fits `node` has."""
    if isinstance(node, bool):
        return set()
    if id(node) not in known:
        names = set(node.get("required", ()))
        choices: dict[str, list[set[str]]] = {}
        for keyword, part in in_place(root, node):
            if keyword in ("$ref", "allOf"):
                names |= _always_required(root, part, known)
            elif keyword in ("anyOf", "oneOf") and _may_be_object(part):
                choices.setdefault(keyword, []).append(_always_required(root, part, known))
        known[id(node)] = names.union(*(set.intersection(*sets) for sets in choices.values()))
    return known[id(node)]


def _may_be_object(node: Node) -> bool:
    return node if isinstance(node, bool) else "object" in (type_names(node) or ["object"])
