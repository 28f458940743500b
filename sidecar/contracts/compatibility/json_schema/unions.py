"""What tells the branches of a union apart at a glance: their types and their tags."""

from dataclasses import dataclass
from typing import Any

from sidecar.contracts.schemas import keywords
from sidecar.contracts.schemas.keywords import Node, comparable, listed_values, type_names, type_of

TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")


@dataclass(frozen=True)
class Outline:
    """Some of what every value of a schema has. A tag is a property limited to listed values."""

    types: frozenset[str]
    names: frozenset[str]
    required: frozenset[str]
    tags: dict[str, frozenset[object]]

    def excludes(self, other: "Outline") -> bool:
        """True only if no value fits both."""
        shared = self.types & other.types
        return not shared or (
            shared == {"object"}
            and any(
                (name in self.required or name in other.required)
                and values.isdisjoint(other.tags[name])
                for name, values in self.tags.items()
                if name in other.tags
            )
        )

    def wrong_tags(self, value: Any) -> list[str]:
        present = [name for name in self.tags if isinstance(value, dict) and name in value]
        return [name for name in present if comparable(value[name]) not in self.tags[name]]


def possible_types(
    root: Node, node: Node, known: dict[int, frozenset[str]] | None = None
) -> frozenset[str]:
    """Every type that a value of `node` may have. Here "number" means one with a fraction."""
    if isinstance(node, bool):
        return frozenset(TYPES if node else ())
    known = {} if known is None else known
    if id(node) not in known:
        names = type_names(node) or TYPES
        types = frozenset([*names, *(["integer"] if "number" in names else [])])
        if (values := listed_values(node)) is not None:
            types &= set(map(type_of, values))
        for keyword, part in keywords.in_place(root, node):
            if keyword in ("$ref", "allOf"):
                types &= possible_types(root, part, known)
        for keyword in node.keys() & {"anyOf", "oneOf"}:
            types &= {name for part in node[keyword] for name in possible_types(root, part, known)}
        known[id(node)] = types
    return known[id(node)]


def outline(root: Node, node: Node) -> Outline:
    parts = keywords.layers(root, node, keywords.UNCERTAIN)
    tags = {}
    for part in parts:
        for name, child in part.get("properties", {}).items():
            for inner in keywords.layers(root, child, keywords.UNCERTAIN):
                if (values := listed_values(inner)) is not None:
                    tags[name] = frozenset(map(comparable, values))
    declared, required = (
        frozenset(name for part in parts for name in part.get(keyword, ()))
        for keyword in ("properties", "required")
    )
    return Outline(possible_types(root, node), declared, required, tags)
