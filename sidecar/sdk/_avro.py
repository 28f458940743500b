"""Avro ports. Their libraries load when one is declared, and the registry is asked on first use."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from sidecar.registry import wire
from sidecar.sdk import _avro_schemas as schemas
from sidecar.sdk._avro_schemas import SchemaSource
from sidecar.sdk._batch import Batch
from sidecar.sdk._classes import is_record_class, to_object, to_plain
from sidecar.sdk._emit import KEEP, Emit, Forward, Keep
from sidecar.sdk._ports import Inlet, Outlet
from sidecar.sdk._record import Record, value_of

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
        self._schema = None if schema is None else schemas.load(schema)
        self._into = into

    def decode(self, record: Record | bytes | None) -> T | None:
        """None for a tombstone. Raises `AvroError` for a bad value, or else `RegistryError`."""
        decoded: T | None = decode(record, self._schema, self._into)
        return decoded

    async def decode_async(self, record: Record | bytes | None) -> T | None:
        """The same, without blocking the event loop while a schema is fetched."""
        value = value_of(record)
        if value is not None and not _is_known(schema_id := wire.schema_id_of(value)):
            await asyncio.to_thread(lambda: schemas.current().avro(schema_id))
        return self.decode(record)


class AvroOutlet(Outlet):
    """Writes with `schema`, which it finds or registers under the subject `schema_name`."""

    format = "avro"

    def __init__(self, name: str, *, schema_name: str, schema: SchemaSource) -> None:
        super().__init__(name, schema_name=schema_name)
        self._schema = schemas.load(schema)

    def encode(self, value: object) -> bytes:
        """Of a dict, a dataclass or a pydantic model. Raises `AvroError` or `RegistryError`."""
        return encode(value, self.schema_name, self._schema)

    async def encode_async(self, value: object) -> bytes:
        """The same, without blocking the event loop while the schema's id is fetched."""
        if not _is_known(key := (self.schema_name, self._schema)):
            await asyncio.to_thread(lambda: schemas.current().id_of(*key))
        return self.encode(value)

    def emit(
        self,
        record: Record | None = None,
        *,
        value: object = None,
        key: bytes | Keep | None = KEEP,
        headers: Iterable[tuple[str, bytes | None]] | None = None,
        timestamp_ms: int | None = None,
        tombstone: bool = False,
    ) -> Emit:
        """As any outlet's, but `value` is encoded. Bytes must be in the wire format already."""
        if value is not None:
            value = self._framed(value)
        elif isinstance(record, Record) and not (tombstone or record.tombstone):
            wire.schema_id_of(record.value)
        return super().emit(
            record,
            value=value,
            key=key,
            headers=headers,
            timestamp_ms=timestamp_ms,
            tombstone=tombstone,
        )

    def forward(
        self,
        batch: Batch,
        indexes: Iterable[int] | None = None,
        *,
        keys: Iterable[bytes | None] | None = None,
        values: Iterable[object] | None = None,
    ) -> Forward:
        """As any outlet's, with `values` taken as `emit` takes one."""
        chosen = None if indexes is None else list(indexes)
        framed = None if values is None else [v if v is None else self._framed(v) for v in values]
        forward = super().forward(batch, chosen, keys=keys, values=framed)
        if framed is None:
            kept = batch.values()
            for value in kept if chosen is None else map(kept.__getitem__, chosen):
                if value is not None:
                    wire.schema_id_of(value)
        return forward

    def _framed(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            wire.schema_id_of(framed := bytes(value))
            return framed
        return self.encode(value)


def encode(value: object, subject: str, schema: "AvroSchema") -> bytes:
    body = schema.write(to_plain(schema.parsed, schema.named, value))
    return wire.head(schemas.current().id_of(subject, schema)) + body


def decode(record: Record | bytes | None, reader: "AvroSchema | None", into: type | None) -> Any:
    if (value := value_of(record)) is None:
        return None
    schema_id = wire.schema_id_of(value)
    writer = schemas.current().avro(schema_id)
    datum = writer.read(value[wire.HEAD_BYTES :], reader, names=into is not None)
    return datum if into is None else to_object(into, datum)


def _is_known(key: "int | tuple[str, AvroSchema]") -> bool:
    found = schemas.at_hand()
    return found is not None and found.knows(key)
