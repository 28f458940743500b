"""JSON Schema's keywords, sorted by what they hold, and ways to walk a bundled schema."""

from collections.abc import Iterator
from typing import Any

# A schema or subschema: an object of keywords, or true or false.
Node = dict[str, Any] | bool

ONE_SCHEMA = frozenset(
    {"not", "if", "then", "else", "items", "contains", "unevaluatedItems"}
    | {"additionalProperties", "propertyNames", "unevaluatedProperties"}
)
SCHEMA_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})
ASSERTIONS = frozenset(
    {"type", "enum", "const", "format", "contentEncoding", "contentMediaType"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "pattern"}
    | {"minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
    | {"minProperties", "maxProperties", "required", "dependentRequired"}
)
ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)


def target(root: Node, reference: str) -> Node:
    """What a `$ref` of a bundled schema points at: `#`, or `#/$defs/NAME`."""
    if reference == "#" or isinstance(root, bool):
        return root
    found: Node = root["$defs"][reference.removeprefix("#/$defs/")]
    return found


def in_place(root: Node, node: Node) -> Iterator[tuple[str, Node]]:
    """The subschemas that apply to the very value that `node` applies to, with their keywords."""
    if isinstance(node, bool):
        return
    if "$ref" in node:
        yield "$ref", target(root, node["$ref"])
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from ((keyword, branch) for branch in node.get(keyword, ()))
    yield from ((key, node[key]) for key in ("not", "if", "then", "else") if key in node)
    yield from (("dependentSchemas", one) for one in node.get("dependentSchemas", {}).values())


def layers(root: Node, node: Node, skip: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """`node` and everything that applies in its place, apart from what is under `skip`."""
    found: dict[int, dict[str, Any]] = {}
    waiting = [node]
    while waiting:
        layer = waiting.pop()
        if isinstance(layer, dict) and id(layer) not in found:
            found[id(layer)] = layer
            waiting += reversed([sub for key, sub in in_place(root, layer) if key not in skip])
    return list(found.values())


def type_names(node: dict[str, Any]) -> list[str]:
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def type_of(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {bool: "boolean", int: "integer", str: "string", list: "array"}
    return next((name for kind, name in names.items() if isinstance(value, kind)), "object")
