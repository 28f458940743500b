"""Avro ports. Their libraries load when one is declared, and the registry is asked on first use."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from sidecar.registry import wire
from sidecar.registry.values import read_avro
from sidecar.sdk import _schemas as schemas
from sidecar.sdk._classes import is_record_class, to_object, to_plain
from sidecar.sdk._ports import Inlet
from sidecar.sdk._record import Record, schema_headers, value_of
from sidecar.sdk._registry_ports import RegistryOutlet, fetch_schema
from sidecar.sdk._schemas import SchemaSource

if TYPE_CHECKING:
    from sidecar.registry.avro import AvroSchema

T = TypeVar("T")


class AvroInlet(Inlet, Generic[T]):
    """Values come in the shape of `schema`, or without one as they were written.

    They are dicts, or instances of `into`, a dataclass or a pydantic model.
    """

    format = "avro"

    @overload
    def __init__(
        self: "AvroInlet[Any]", name: str, *, schema_name: str, schema: SchemaSource | None = None
    ) -> None: ...
    @overload
    def __init__(
        self, name: str, *, schema_name: str, schema: SchemaSource | None = None, into: type[T]
    ) -> None: ...
    def __init__(
        self,
        name: str,
        *,
        schema_name: str,
        schema: SchemaSource | None = None,
        into: type[T] | None = None,
    ) -> None:
        super().__init__(name, schema_name=schema_name)
        if into is not None and not is_record_class(into):
            raise TypeError(f"port {name!r}: into must be a dataclass or a pydantic model")
        self._schema = None if schema is None else schemas.load_avro(schema)
        self._into = into

    def decode(self, record: Record | bytes | None) -> T | None:
        """None for a tombstone. Raises `AvroError` for a bad value, or else `RegistryError`."""
        decoded: T | None = decode(record, self._schema, self._into)
        return decoded

    async def decode_async(self, record: Record | bytes | None) -> T | None:
        """The same, without blocking the event loop while a schema is fetched."""
        if (value := value_of(record)) is not None:
            await fetch_schema(wire.avro_frame(value, schema_headers(record))[0])
        return self.decode(record)

    def _declared_schema(self) -> object:
        return self._schema and self._schema.document


class AvroOutlet(RegistryOutlet):
    """Writes dicts, dataclasses or pydantic models. One that does not fit is an `AvroError`."""

    format = "avro"
    _schema: "AvroSchema"

    def __init__(
        self, name: str, *, schema_name: str, schema: SchemaSource, subject: str | None = None
    ) -> None:
        super().__init__(name, schema_name=schema_name, subject=subject)
        self._schema = schemas.load_avro(schema)

    def _body(self, value: object) -> bytes:
        return self._schema.write(to_plain(self._schema.parsed, self._schema.named, value))

    def _passed_on(self, value: bytes, headers: wire.Headers) -> bytes:
        wire.avro_frame(value, headers)
        return value

    def _declared_schema(self) -> object:
        return self._schema.document


def decode(record: Record | bytes | None, reader: "AvroSchema | None", into: type | None) -> Any:
    if (value := value_of(record)) is None:
        return None
    datum = read_avro(schemas.written, value, schema_headers(record), reader, names=bool(into))
    return datum if into is None else to_object(into, datum)
