"""The default assumption: a writer writes only the properties that it declares.

It narrows a writer's schema, so it is applied only where all that the schema says about a value is
in view. Elsewhere, as under `allOf`, the schema is taken as it stands.
"""

import re
from dataclasses import dataclass
from typing import Any

from sidecar.contracts.schemas.keywords import ANNOTATIONS, BOUNDS, Node, in_place, layers

_HARMLESS = ANNOTATIONS | {"type", "$schema", "$defs"}
_SCALAR_KEYWORDS = {"format", "pattern", "minLength", "maxLength", "multipleOf", *BOUNDS}
_ARRAY_KEYWORDS = {"items", "prefixItems", "contains", "unevaluatedItems"}
_CONTAINER_SIZES = {"minItems", "maxItems", "uniqueItems", "maxProperties"}


@dataclass(frozen=True)
class Assumption:
    """Where the assumption applies at one schema.

    `names` and `patterns` are the only keys written, unless `names` is None. `inside` holds the
    ids of the subschemas to which it extends.
    """

    names: frozenset[str] | None = None
    patterns: tuple[str, ...] = ()
    inside: frozenset[int] = frozenset()


def assume(root: Node, node: dict[str, Any]) -> Assumption:
    others = list(in_place(root, node))
    keywords = node.keys() - _HARMLESS - _SCALAR_KEYWORDS - _CONTAINER_SIZES
    if len(keywords) == 1 and (
        keywords <= {"$ref", "anyOf", "oneOf"} or len(node.get("allOf", ())) == 1
    ):
        return Assumption(inside=frozenset(id(other) for _, other in others))
    parts = layers(root, node)
    if any(part.keys() & {"allOf", "const", "enum"} for part in parts):
        return Assumption()
    inside = frozenset(map(id, _described_once(node, parts[1:])))
    names = frozenset(name for part in parts for name in _mentioned(part))
    if not any("properties" in part for part in parts) or any(
        _expects_other_keys(part, len(names)) for part in parts
    ):
        return Assumption(inside=inside)
    patterns = tuple(pattern for part in parts for pattern in part.get("patternProperties", ()))
    return Assumption(names, patterns, inside)


def _mentioned(part: dict[str, Any]) -> list[str]:
    dependent = part.get("dependentRequired", {})
    return [
        *part.get("properties", ()),
        *part.get("required", ()),
        *part.get("dependentSchemas", ()),
        *dependent,
        *(name for names in dependent.values() for name in names),
    ]


def _says_something(node: Node | None) -> bool:
    return isinstance(node, dict) and bool(node.keys() - ANNOTATIONS)


def _expects_other_keys(part: dict[str, Any], declared: int) -> bool:
    """An author who writes `additionalProperties: true` has said so."""
    return (
        part.get("additionalProperties", False) is not False
        or part.get("unevaluatedProperties", False) is not False
        or _says_something(part.get("propertyNames"))
        or part.get("minProperties", 0) > declared
    )


def _described_once(node: dict[str, Any], others: list[dict[str, Any]]) -> list[Node]:
    """The subschemas of `node` that are alone in describing a property or an item."""
    alone: list[Node] = []
    if not any(part.keys() & _ARRAY_KEYWORDS for part in others) and "contains" not in node:
        alone += [*node.get("prefixItems", ()), node.get("items", True)]
    if any(
        "patternProperties" in part or _says_something(part.get("additionalProperties"))
        for part in others
    ):
        return alone
    shared = {name for part in others for name in part.get("properties", ())}
    properties, patterns = node.get("properties", {}), node.get("patternProperties", {})
    matched = {n for n in (*properties, *shared) if any(re.search(p, n) for p in patterns)}
    alone += [child for name, child in properties.items() if name not in shared | matched]
    if len(patterns) == 1 and not matched:
        alone += patterns.values()
    if shared <= properties.keys():
        alone.append(node.get("additionalProperties", True))
    return alone
