"""JSON ports. Values stay bytes unless the streamlet decodes one, or emits an object."""

import dataclasses
import json as standard
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload
from uuid import UUID

from sidecar.registry import wire
from sidecar.registry.errors import AvroError
from sidecar.registry.values import read_json
from sidecar.sdk import _schemas as schemas
from sidecar.sdk import json
from sidecar.sdk._classes import is_model, is_record_class, to_object
from sidecar.sdk._ports import Inlet, Outlet
from sidecar.sdk._record import Record, value_of
from sidecar.sdk._registry_ports import RegistryOutlet

if TYPE_CHECKING:
    from sidecar.registry.json_schema import JsonSchema

T = TypeVar("T")


class JsonInlet(Inlet, Generic[T]):
    """`decode` gives what `json.loads` does, or an `into`: a dataclass or a pydantic model."""

    format = "json"

    @overload
    def __init__(self: "JsonInlet[Any]", name: str, *, schema_name: str) -> None: ...
    @overload
    def __init__(self, name: str, *, schema_name: str, into: type[T]) -> None: ...
    def __init__(self, name: str, *, schema_name: str, into: type[T] | None = None) -> None:
        super().__init__(name, schema_name=schema_name)
        if into is not None and not is_record_class(into):
            raise TypeError(f"port {name!r}: into must be a dataclass or a pydantic model")
        self._into: Any = into

    def decode(self, record: Record | bytes | None) -> T | None:
        """None for a tombstone. Raises `ValueError` for a value that does not fit."""
        value = value_of(record)
        decoded: T | None = None if value is None else from_json(value, self._into)
        return decoded


class JsonOutlet(Outlet):
    """A value can also be a dict, a list, a dataclass or a pydantic model."""

    format = "json"

    def _encoded(self, value: object) -> object:
        # Not a str, which is as likely to be JSON already as to be meant for a JSON string.
        if isinstance(value, dict | list) or _is_instance(value):
            return to_json(value)
        return value


class JsonSchemaOutlet(RegistryOutlet):
    """A JSON outlet that checks each value against `schema`, and puts the schema's id before it."""

    format = "json"
    _schema: "JsonSchema"

    def __init__(
        self,
        name: str,
        *,
        schema_name: str,
        schema: schemas.SchemaSource,
        subject: str | None = None,
    ) -> None:
        super().__init__(name, schema_name=schema_name, subject=subject)
        self._schema = schemas.load_json_schema(schema)

    def _body(self, value: object) -> bytes:
        if not (isinstance(value, dict | list) or _is_instance(value)):
            kinds = "a dict, a list, a dataclass or a pydantic model"
            raise TypeError(f"port {self.name!r} writes {kinds}, not {type(value).__name__}")
        self._schema.check(read_json(body := to_json(value)))
        return body

    def _passed_on(self, value: bytes, headers: wire.Headers) -> bytes:
        record = read_json(value)
        if wire.json_frame(value, headers).schema_id is not None:
            return value
        self._schema.check(record)
        return self._with_head(value)

    def _declared_schema(self) -> object:
        return self._schema.document


def from_json(value: bytes, into: Any) -> Any:
    if into is None:
        return json.loads(value)
    if is_model(into):
        return into.model_validate_json(wire.json_body(value))
    if not isinstance(fields := json.loads(value), dict):
        raise ValueError(f"the value is not a JSON object, which {into.__name__} needs")
    try:
        return to_object(into, fields)
    except (AvroError, TypeError) as error:
        raise ValueError(f"the value does not fit {into.__name__}: {error}") from None


def to_json(value: object) -> bytes:
    # JSON can hold a lone surrogate, though only as an escape.
    return _encode(value).encode(errors="backslashreplace")


def _is_instance(value: object) -> bool:
    # A `Record` is a dataclass too, but as a value it is a slip.
    return is_record_class(type(value)) and not isinstance(value, Record)


def _plain(value: Any) -> object:
    if is_model(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    if _is_instance(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, set | frozenset):
        return list(value)
    raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")


_encode = standard.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode
