"""Loading Avro, with the checks of defaults and logical types that its libraries leave out."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import avro.constants
import avro.errors
import avro.schema
from fastavro.schema import SchemaParseException, UnknownType

from sidecar.contracts.schemas.avro_types import HIDDEN_DEFAULT, AvroType, AvroTypes
from sidecar.contracts.schemas.fields import describe
from sidecar.contracts.schemas.json_validator import json_validator
from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind
from sidecar.contracts.schemas.sources import Sources
from sidecar.text.json_text import Location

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


def load(sources: Sources) -> Schema:
    document = sources.document(sources.path)
    try:
        whole = _with_siblings(sources, document.value, "", set())
        with warnings.catch_warnings(action="ignore"):  # About logical types, which we check.
            avro.schema.parse(json.dumps(whole))
        # Defaults are left to our own check, which finds them all and names their lines.
        types = AvroTypes(_hide_defaults(whole))
        problems = [
            f"{document.source}, line {document.line(*location)}: {problem}"
            for location, problem in _problems(types, whole, types.parsed, ())
        ]
        if problems:
            raise SchemaError(problems)
        types = AvroTypes(whole)
    except SchemaError:
        raise
    except (avro.errors.AvroException, SchemaParseException, UnknownType) as error:
        raise SchemaError(f"{document.source}: not valid Avro: {str(error)[:300]}") from None
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        cause = f"a part is missing or has the wrong form ({error})"
        raise SchemaError(f"{document.source}: not valid Avro: {cause}") from None
    return describe(SchemaKind.AVRO, sources.path, sources.files, whole, types.json_schema)


def _with_siblings(sources: Sources, one: Any, namespace: str, defined: set[str]) -> Any:
    """A type that is not defined is taken from the file of its name, in the same folder."""

    def full(name: str) -> str:
        return name if "." in name or not namespace else f"{namespace}.{name}"

    def inside(part: Any) -> Any:
        return _with_siblings(sources, part, namespace, defined)

    if isinstance(one, list):
        return list(map(inside, one))
    if isinstance(one, str) and not {one, full(one)} & defined and sources.files:
        wanted = {_folded(full(one)), _folded(one.rpartition(".")[2])}
        files = (x for x in sorted(sources.path.parent.glob("*.avsc")) if _folded(x.stem) in wanted)
        if one not in avro.constants.PRIMITIVE_TYPES and (file := next(files, None)):
            own = sources.document(file).value
            return inside({"namespace": full(one).rpartition(".")[0], **own})
    if not isinstance(one, dict):
        return one
    if "name" in one:
        namespace = one.get("namespace", namespace) or ""
        defined.add(name := full(one["name"]))
        namespace = name.rpartition(".")[0]
    whole = one | {key: inside(one[key]) for key in ("items", "values") if key in one}
    if "fields" in one:
        whole["fields"] = [field | {"type": inside(field["type"])} for field in one["fields"]]
    return whole


def _folded(name: str) -> str:
    return re.sub("[-_]", "", name).casefold()


def _hide_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [_hide_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {} if value.get("type") == "enum" else {"default": HIDDEN_DEFAULT}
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
    for index, field in enumerate(written["fields"] if "fields" in parsed else ()):
        here, inner = (*at, "fields", index), parsed["fields"][index]["type"]
        wanted = types.resolve(inner)
        if "default" in field and not _fits(types, wanted, field["default"]):
            shown = json.dumps(field["default"])[:60]
            problem = f"the default of {field['name']}, {shown}, is not {types.describe(wanted)}"
            yield (*here, "default"), problem
        yield from _problems(types, field["type"], inner, (*here, "type"))


def _fits(types: AvroTypes, one: AvroType, value: Any) -> bool:
    schema = {**types.reference(one), "$defs": types.json_schema["$defs"]}
    return bool(json_validator(schema).is_valid(value))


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
