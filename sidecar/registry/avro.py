"""An Avro schema that is ready to write and read bodies with."""

import contextlib
import copy
import io
import json
from collections.abc import Iterable
from typing import Any

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.validation import ValidationError, validate

from sidecar.registry.errors import AvroError

_NAMED = ("record", "error", "enum", "fixed")
_FIELDS_SHOWN = 5


class AvroSchema:
    """It does not change once made, so threads can share one. A bad schema is a ValueError."""

    kind = "AVRO"

    def __init__(self, document: Any) -> None:
        self.document = document
        self.named: dict[str, Any] = {}
        self.parsed = _parse(document, self.named)
        # Confluent's serializers write such a value as it is, without Avro's length.
        self._is_raw = document in ("bytes", {"type": "bytes"})
        named: dict[str, Any] = {}
        self._as_reader = _parse(document, named)
        fields = [field for one in named.values() for field in one.get("fields", ())]
        self._shares_defaults = any(isinstance(f.get("default"), list | dict) for f in fields)
        # fastavro parses any other top level again at each read, and would refuse these defaults.
        if isinstance(self._as_reader, dict) and "fields" in self._as_reader:
            for field in fields:
                _decode_default(field, named)

    def write(self, datum: Any) -> bytes:
        body = io.BytesIO()
        try:
            # The writer alone would take any object for a boolean, and any size for an int.
            validate(datum, self.parsed)
            fastavro.schemaless_writer(body, self.parsed, datum, strict_allow_default=True)
        except ValidationError as error:
            raise AvroError(f"does not fit the schema: {_misfits(error)}") from None
        except (ValueError, TypeError, ArithmeticError) as error:
            said = str(error)
            # The library's other messages quote the data.
            cause = said if said.startswith(("record contains more", "Field ")) else None
            cause = cause or "a date, time, decimal or UUID is malformed or out of range"
            raise AvroError(f"does not fit the schema: {cause}") from None
        return bytes(datum) if self._is_raw else body.getvalue()

    def read(self, body: bytes, reader: "AvroSchema | None" = None, *, names: bool = False) -> Any:
        """A body that was written with this schema, in the shape of `reader`.

        With `names`, a record that is a union's branch comes as (its name, its fields).
        """
        if self._is_raw:
            # With its length put back, it is resolved to the reader as any other value is.
            whole = io.BytesIO()
            fastavro.schemaless_writer(whole, self.parsed, body)
            body = whole.getvalue()
        if reader is not None and reader.document == self.document:
            reader = None
        stream, wanted = io.BytesIO(body), reader._as_reader if reader else None
        try:
            datum = fastavro.schemaless_reader(
                stream, self.parsed, wanted, return_record_name=names
            )
        except SchemaResolutionError as error:
            cause = str(error)[:300]
            raise AvroError(f"has a schema that the reader's cannot take: {cause}") from None
        except Exception:  # On bad bytes fastavro raises whatever its reading code ran into.
            raise AvroError("is cut short, or was not written with the schema it names") from None
        if stream.tell() != len(body):
            raise AvroError("has bytes after the end of the schema that it names")
        # fastavro gives every record the very list or dict that is the default.
        return copy.deepcopy(datum) if reader and reader._shares_defaults else datum

    def binary_of(self, text: bytes) -> bytes:
        """The body for one in Avro's JSON encoding."""
        try:
            return self.write(_from_json(json.loads(text), self.parsed, self.named))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise AvroError("is not in Avro's JSON encoding of the schema it names") from None


def _from_json(value: Any, kind: Any, named: dict[str, Any]) -> Any:
    """fastavro's JSON reader forgets which branch of a union was written."""
    if isinstance(kind, list):
        if value is None:
            return None
        [(name, inner)] = value.items()
        branches = {
            one if isinstance(one, str) else one.get("name", one["type"]): one for one in kind
        }
        datum = _from_json(inner, branches[name], named)
        return (name, datum) if name in named else datum
    kind = named.get(kind, {"type": kind}) if isinstance(kind, str) else kind
    if "fields" in kind:
        return {f["name"]: _from_json(value[f["name"]], f["type"], named) for f in kind["fields"]}
    if "items" in kind:
        return [_from_json(item, kind["items"], named) for item in value]
    if "values" in kind:
        return {key: _from_json(item, kind["values"], named) for key, item in value.items()}
    return value.encode("latin-1") if kind["type"] in ("bytes", "fixed") else value


def standing_alone(text: str, referenced: Iterable[str]) -> Any:
    """The schema's JSON, with each type that `referenced` defines written out at its first use."""
    named: dict[str, Any] = {}
    for other in referenced:
        _parse(json.loads(other), named)
    if not named:
        return json.loads(text)
    written: set[str] = set()

    def inline(one: Any) -> Any:
        if isinstance(one, list):
            return [inline(branch) for branch in one]
        if isinstance(one, str):
            return inline(named[one]) if one in named and one not in written else one
        if one["type"] in _NAMED:
            written.add(one["name"])
        whole = {key: part for key, part in one.items() if not key.startswith("__")}
        if "fields" in whole:
            whole["fields"] = [{**field, "type": inline(field["type"])} for field in one["fields"]]
        return whole | {key: inline(one[key]) for key in ("items", "values") if key in one}

    return inline(_parse(json.loads(text), named))


def _parse(document: Any, named: dict[str, Any]) -> Any:
    try:
        return fastavro.parse_schema(document, named)
    except Exception as error:  # It has no one kind of error for a malformed schema.
        raise ValueError(f"not valid Avro: {type(error).__name__}: {str(error)[:300]}") from None


def _decode_default(field: dict[str, Any], named: dict[str, Any]) -> None:
    """fastavro would hand out a default as JSON: a number for a date, and text for bytes."""
    default, kind = field.get("default"), field["type"]
    if not isinstance(default, str | int | float):
        return
    kind = kind[0] if isinstance(kind, list) else kind
    kind = named.get(kind, {"type": kind}) if isinstance(kind, str) else kind
    if kind["type"] in ("bytes", "fixed") or "logicalType" in kind:
        with contextlib.suppress(ValueError, TypeError, AttributeError, ArithmeticError):
            if kind["type"] in ("bytes", "fixed"):
                default = default.encode("latin-1")  # type: ignore[union-attr]
            body = io.BytesIO()
            fastavro.schemaless_writer(body, kind, default)
            field["default"] = fastavro.schemaless_reader(io.BytesIO(body.getvalue()), kind, None)


def _misfits(error: ValidationError) -> str:
    wanted: dict[str, list[str]] = {}
    for each in error.errors:
        kind: Any = each.schema
        if isinstance(kind, dict):
            kind = kind.get("logicalType") or kind.get("name") or kind["type"]
        wanted.setdefault(each.field or "it", []).append(str(kind))
    absent = {each.field for each in error.errors if each.datum is None}
    misfits = [
        f"{field} {'is missing, and must' if field in absent else 'must'} be {' or '.join(kinds)}"
        for field, kinds in wanted.items()
    ]
    return "; ".join(misfits[:_FIELDS_SHOWN])
