"""JSON Schema's keywords, sorted by what they hold, and ways to walk a bundled schema."""

from collections.abc import Container, Iterator
from typing import Any
from urllib.parse import unquote

# A schema or subschema: an object of keywords, or true or false.
Node = dict[str, Any] | bool

ONE_SCHEMA = frozenset(
    {"not", "if", "then", "else", "items", "contains", "unevaluatedItems"}
    | {"additionalProperties", "propertyNames", "unevaluatedProperties"}
)
SCHEMA_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
ASSERTIONS = frozenset(
    {"type", "enum", "const", "format", "contentEncoding", "contentMediaType"}
    | {*BOUNDS, "multipleOf", "minLength", "maxLength", "pattern"}
    | {"minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
    | {"minProperties", "maxProperties", "required", "dependentRequired"}
)
ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)
# Those whose subschemas need not hold of a value.
UNCERTAIN = frozenset({"anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})


def target(root: Any, reference: str) -> Any:
    """What a JSON pointer such as `#/$defs/NAME` leads to, or None."""
    for part in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        key = part.replace("~1", "/").replace("~0", "~")
        root = root.get(key) if isinstance(root, dict) else None
    return root


def in_place(root: Node, node: Node) -> Iterator[tuple[str, Node]]:
    """The subschemas that apply to the very value that `node` applies to, with their keywords."""
    if isinstance(node, bool):
        return
    if "$ref" in node and (found := target(root, node["$ref"])) is not None:
        yield "$ref", found
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from ((keyword, branch) for branch in node.get(keyword, ()))
    yield from ((key, node[key]) for key in ("not", "if", "then", "else") if key in node)
    yield from (("dependentSchemas", one) for one in node.get("dependentSchemas", {}).values())


def layers(root: Node, node: Node, skip: Container[str] = ()) -> list[dict[str, Any]]:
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


def listed_values(node: dict[str, Any]) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def comparable(value: Any) -> object:
    """Equal exactly when the JSON values are: 1 is 1.0, and is not true."""
    if isinstance(value, list):
        return "array", *map(comparable, value)
    if isinstance(value, dict):
        return frozenset((name, comparable(item)) for name, item in value.items())
    return isinstance(value, bool), value


def type_of(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {bool: "boolean", int: "integer", str: "string", list: "array"}
    return next((name for kind, name in names.items() if isinstance(value, kind)), "object")
