"""Loading Avro, with the checks of defaults and logical types that its libraries leave out."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import avro.errors
import avro.schema
from fastavro.schema import SchemaParseException, UnknownType

from sidecar.contracts.schemas.avro_types import (
    NAMED,
    AvroType,
    AvroTypes,
    allows_null,
    branches,
    short_name,
)
from sidecar.contracts.schemas.documents import Location
from sidecar.contracts.schemas.model import (
    Field,
    Schema,
    SchemaError,
    SchemaKind,
    Step,
    list_fields,
)
from sidecar.contracts.schemas.sources import Sources

# Each logical type, and the types that it may annotate.
LOGICAL_TYPES = {
    "decimal": ("bytes", "fixed"),
    "big-decimal": ("bytes",),
    "uuid": ("string", "fixed"),
    "date": ("int",),
    "time-millis": ("int",),
    "time-micros": ("long",),
    "duration": ("fixed",),
    **{
        f"{local}timestamp-{unit}": ("long",)
        for local in ("", "local-")
        for unit in ("millis", "micros", "nanos")
    },
}
_HIDDEN_DEFAULT = "hidden default"
_JSON_TYPES = {
    **dict.fromkeys(("string", "bytes", "enum", "fixed"), "string"),
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("record", "map"), "object"),
    "array": "array",
    "boolean": "boolean",
}


def load(sources: Sources) -> Schema:
    document = sources.document(sources.path)
    try:
        parse_with_apache_avro(document.value)
        # Defaults are left to our own check, which finds them all and names their lines.
        types = AvroTypes(_hide_defaults(document.value))
        problems = [
            f"{document.source}, line {document.line(*location)}: {problem}"
            for location, problem in _problems(types, document.value, types.parsed, ())
        ]
        if problems:
            raise SchemaError(problems)
        types = AvroTypes(document.value)
    except SchemaError:
        raise
    except (avro.errors.AvroException, SchemaParseException, UnknownType) as error:
        raise SchemaError(f"{document.source}: not valid Avro: {str(error)[:300]}") from None
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        cause = f"a part is missing or has the wrong form ({error})"
        raise SchemaError(f"{document.source}: not valid Avro: {cause}") from None
    root = types.root
    return Schema(
        SchemaKind.AVRO,
        sources.path,
        sources.files,
        _fields(types),
        document.value,
        title=short_name(root) if root["type"] in NAMED else "",
        description=str(root.get("doc") or ""),
    )


def parse_with_apache_avro(document: Any) -> avro.schema.Schema:
    with warnings.catch_warnings(action="ignore"):  # About logical types, which we check.
        return avro.schema.parse(json.dumps(document))


def _hide_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [_hide_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {} if value.get("type") == "enum" else {"default": _HIDDEN_DEFAULT}
    return {renamed.get(key, key): _hide_defaults(item) for key, item in value.items()}


def _problems(
    types: AvroTypes, written: Any, parsed: Any, at: Location
) -> Iterator[tuple[Location, str]]:
    """Walks the schema as written, for its lines, beside the parsed one, for its full names."""
    if isinstance(written, list):
        for index, branch in enumerate(written):
            yield from _problems(types, branch, parsed[index], (*at, index))
    if not isinstance(written, dict):
        return
    if problem := _logical_problem(written):
        yield (*at, "logicalType"), problem
    if key := {"array": "items", "map": "values"}.get(written["type"]):
        yield from _problems(types, written[key], parsed[key], (*at, key))
    if written["type"] not in ("record", "error"):
        return
    for index, field in enumerate(written["fields"]):
        here, inner = (*at, "fields", index), parsed["fields"][index]["type"]
        if "default" in field and not _is_default(types, types.resolve(inner), field["default"]):
            shown, wanted = json.dumps(field["default"])[:60], types.describe(types.resolve(inner))
            yield (*here, "default"), f"the default of {field['name']}, {shown}, is not {wanted}"
        yield from _problems(types, field["type"], inner, (*here, "type"))


def _logical_problem(one: AvroType) -> str | None:
    logical = str(one.get("logicalType"))
    if logical not in LOGICAL_TYPES:
        return None
    if one["type"] not in LOGICAL_TYPES[logical]:
        return f"{logical} must be on {' or '.join(LOGICAL_TYPES[logical])}, not {one['type']}"
    if logical == "decimal":
        precision, scale = one.get("precision"), one.get("scale", 0)
        if type(precision) is not int or type(scale) is not int or not 0 <= scale <= precision > 0:
            return "a decimal needs a precision above 0, and a scale from 0 to that precision"
    return None


def _is_default(types: AvroTypes, one: AvroType, value: Any) -> bool:
    """Whether `value` is the JSON form of a value of this type, as a default has to be."""
    match one["type"]:
        case "union":
            return any(_is_default(types, branch, value) for branch in one["branches"])
        case "null":
            return value is None
        case "boolean":
            return isinstance(value, bool)
        case "int" | "long":
            limit = 2**31 if one["type"] == "int" else 2**63
            return type(value) is int and -limit <= value < limit
        case "float" | "double":
            special = value in ("NaN", "Infinity", "-Infinity")
            return special or (isinstance(value, int | float) and not isinstance(value, bool))
        case "string":
            return isinstance(value, str)
        case "bytes" | "fixed":
            fits = isinstance(value, str) and len(value) == one.get("size", len(value))
            return fits and all(ord(character) < 256 for character in value)
        case "enum":
            return value in one["symbols"]
        case "array":
            items = types.resolve(one["items"])
            return isinstance(value, list) and all(_is_default(types, items, v) for v in value)
        case "map":
            values = types.resolve(one["values"])
            return isinstance(value, dict) and all(
                _is_default(types, values, item) for item in value.values()
            )
    return isinstance(value, dict) and all(
        _is_default(types, types.resolve(field["type"]), value[field["name"]])
        if field["name"] in value
        else _HIDDEN_DEFAULT in field
        for field in one["fields"]
    )


def _fields(types: AvroTypes) -> tuple[Field, ...]:
    def children(parent: AvroType) -> Iterator[Step[AvroType]]:
        choices = [one for one in branches(parent) if one["type"] != "null"]
        seen = set()
        for one in choices:
            if one["type"] == "array":
                yield Step("[]", types.resolve(one["items"]))
            elif one["type"] == "map":
                yield Step("*", types.resolve(one["values"]))
            for field in one["fields"] if one["type"] == "record" else ():
                name, inner = field["name"], types.resolve(field["type"])
                if name not in seen:
                    seen.add(name)
                    required = len(choices) == 1 and not allows_null(inner)
                    shown, doc = types.describe(inner), str(field.get("doc") or "")
                    yield Step(name, inner, Field(name, shown, required, doc, _json_type(inner)))

    def identity(one: AvroType) -> object:
        return [b.get("name", id(b)) for b in branches(one) if b["type"] != "null"]

    return list_fields(types.root, children, identity)


def _json_type(one: AvroType) -> str:
    found = {
        "number" if branch.get("logicalType") == "decimal" else _JSON_TYPES[branch["type"]]
        for branch in branches(one)
        if branch["type"] != "null"
    }
    return found.pop() if len(found) == 1 else "any"
