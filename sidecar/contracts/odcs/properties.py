"""ODCS's properties, and what they say of a value in JSON Schema's keywords."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sidecar.contracts.odcs.nodes import Node
from sidecar.contracts.schemas import Schema, SchemaKind
from sidecar.contracts.schemas.fields import describe, implied
from sidecar.contracts.schemas.json_validator import FORMATS
from sidecar.contracts.schemas.keywords import BOUNDS, type_of
from sidecar.contracts.schemas.patterns import python_pattern

_DAY = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
TIMES = {"date": rf"^{_DAY}$", "timestamp": f"^{_DAY}[Tt ]{_MINUTE}", "time": f"^{_MINUTE}"}
# The JSON types that a value of each logical type may have. A time may be text or a count.
JSON_TYPES = {
    **{name: [name] for name in ("string", "integer", "number", "boolean", "object", "array")},
    **{name: ["string", "number"] for name in TIMES},
    "map": ["object"],
    "vector": ["array"],
}
_SIZES = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")]

# Given a parent's path and a property, its name in the records.
Naming = Callable[[str, Node], str]


def physical_name(_: str, node: Node) -> str:
    return node["physicalName"].text or node["name"].text


def walk(parent: Node, name_of: Naming, path: str = "") -> Iterator[tuple[Node, str]]:
    """Each property, and the items or values of each, with its path."""
    named = (node for node in parent["properties"] if node["name"].text)
    children = [(node, f"{path}.{name_of(path, node)}".removeprefix(".")) for node in named]
    if path:
        children += [(parent["items"], f"{path}[]"), (parent["map"]["value"], f"{path}.*")]
    for node, child_path in children:
        if node.value is not None:
            yield node, child_path
            yield from walk(node, name_of, child_path)


def read_options(node: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its `enum` and `logicalTypeOptions`: those that are keywords, and those that are not."""
    rest = dict(node["logicalTypeOptions"].mapping)
    logical, keywords = node["logicalType"].text, {}
    for flag, bound in zip(BOUNDS[2:], BOUNDS, strict=False):
        # In ODCS 3.0 these are flags.
        if isinstance(rest.get(flag), bool) and rest.pop(flag) and bound in rest:
            rest[flag] = rest.pop(bound)
    form = str(rest.get("format"))
    if logical == "integer" and form[:1] in "iu" and form[1:] in ("8", "16", "32", "64", "128"):
        size = 2 ** int(rest.pop("format")[1:])
        low = -size // 2 if form[0] == "i" else 0
        keywords = {"minimum": low, "maximum": low + size - 1}
    if "dimensions" in rest:
        rest["minItems"] = rest["maxItems"] = rest.pop("dimensions")
    for key, value in list(rest.items()):
        is_number = type_of(value) in ("integer", "number")
        if (
            (is_number and (key in (*BOUNDS, *_SIZES) or (key == "multipleOf" and value > 0)))
            or (key == "format" and logical == "string" and form in FORMATS.checkers)
            or (key, type(value)) in (("pattern", str), ("uniqueItems", bool), ("required", list))
        ):
            keywords[key] = rest.pop(key)
    try:
        python_pattern(keywords.get("pattern", ""))
    except ValueError as error:
        rest["pattern"] = keywords.pop("pattern")
        node.report(f"the pattern {rest['pattern']} is not a regular expression: {error}")
    if choices := [(x["value"] if x.mapping else x).value for x in node["enum"]]:
        keywords["enum"] = [choice for choice in choices if choice is not None]
    return keywords, rest


def inline_schema(entry: Node, path: Path) -> Schema:
    root = {"title": entry["name"].text, **_json_schema(entry)}
    root |= {"type": "object", "x-type": "object"} if "properties" in root else {}
    return describe(SchemaKind.JSON_SCHEMA, path, (), root, root)


def is_required(node: Node) -> bool:
    return True in (node["required"].value, node["primaryKey"].value)


def _json_schema(node: Node, is_nullable: bool = False) -> dict[str, Any]:
    own, rest = read_options(node)
    logical, required = node["logicalType"].text, list(map(str, own.pop("required", ())))
    if logical in JSON_TYPES:
        own |= {"type": JSON_TYPES[logical] + ["null"] * is_nullable, "x-type": logical}
    elif not is_nullable:
        own |= {"type": ["string", "number", "boolean", "object", "array"], "x-type": "any"}
    if logical in TIMES and "format" not in rest:
        # ODCS 3.0 has no other type for a time.
        pattern = f"^{_DAY}|^{_MINUTE}" if node.is_3_0 else TIMES[logical]
        own["allOf"] = [implied(pattern=pattern)]
    if "enum" in own:
        own["enum"] += [None] * is_nullable
    if "pattern" in own:
        own["pattern"] = python_pattern(own["pattern"])
    for child in node["properties"]:
        name = physical_name("", child)
        required = [name if each == child["name"].text else each for each in required]
        if name in own.setdefault("properties", {}):
            child.report(f"the property {name} is given twice")
        required += [name] * is_required(child)
        own["properties"][name] = _json_schema(child, is_nullable=name not in required)
    inside = {"items": node["items"], "additionalProperties": node["map"]["value"]}
    if node["map"]["key"]["logicalType"].text == "string":
        inside["propertyNames"] = node["map"]["key"]
    own |= {k: _json_schema(x, not is_required(x)) for k, x in inside.items() if x.mapping}
    notes = {"required": list(dict.fromkeys(required)), "description": node["description"].text}
    return own | {key: value for key, value in notes.items() if value}
