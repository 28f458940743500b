"""Protobuf ports, for the message classes that protoc generates."""

from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from sidecar.registry import protobuf, wire
from sidecar.sdk import _schemas as schemas
from sidecar.sdk._ports import Inlet
from sidecar.sdk._record import Record, schema_headers, value_of
from sidecar.sdk._registry_ports import RegistryOutlet, fetch_schema

M = TypeVar("M", bound=Message)


class ProtobufInlet(Inlet, Generic[M]):
    """Values come as instances of `message`, whether or not they name a schema."""

    format = "protobuf"

    def __init__(self, name: str, *, schema_name: str, message: type[M]) -> None:
        super().__init__(name, schema_name=schema_name)
        self._message = own = _descriptor(name, message)
        # A value that says it is one of these is read without asking the registry.
        self._places = {None, protobuf.indexes_of(own), own.name, own.full_name}

    def decode(self, record: Record | bytes | None) -> M | None:
        """None for a tombstone. Raises `ValueError` for a bad value, or else `RegistryError`."""
        if (value := value_of(record)) is None:
            return None
        schema_id, body, place = wire.protobuf_frame(value, schema_headers(record))
        if schema_id is not None and place not in self._places:
            protobuf.require_same(self._message, schemas.written, schema_id, place)
        decoded: M = protobuf.parse(self._message, body)
        return decoded

    async def decode_async(self, record: Record | bytes | None) -> M | None:
        """The same, without blocking the event loop if a schema must be fetched."""
        schema_id, _, place = wire.protobuf_frame(value_of(record) or b"", schema_headers(record))
        if schema_id is not None and place not in self._places:
            await fetch_schema(schema_id)
        return self.decode(record)

    def _declared_schema(self) -> Any:
        return protobuf.to_document(self._message)


class ProtobufOutlet(RegistryOutlet):
    """Writes instances of `message`. Its schema is the message's file, with all that it imports."""

    format = "protobuf"

    def __init__(
        self, name: str, *, schema_name: str, message: type[Message], subject: str | None = None
    ) -> None:
        super().__init__(name, schema_name=schema_name, subject=subject)
        self._message = _descriptor(name, message)
        self._schema = protobuf.ProtobufSchema(self._message.file)
        self._after_id = wire.message_indexes(protobuf.indexes_of(self._message))

    def _body(self, value: object) -> bytes:
        wanted = self._message.full_name
        if not isinstance(value, Message) or value.DESCRIPTOR.full_name != wanted:
            raise TypeError(f"port {self.name!r} writes a {wanted}, not {type(value).__name__}")
        return protobuf.serialize(value)

    def _passed_on(self, value: bytes, headers: wire.Headers) -> bytes:
        if wire.protobuf_frame(value, headers).schema_id is not None:
            return value
        protobuf.parse(self._message, value)
        return self._with_head(value)

    def _declared_schema(self) -> Any:
        return protobuf.to_document(self._message)


def _descriptor(port: str, message: object) -> Any:
    if not schemas.is_message_class(message):
        raise TypeError(f"port {port!r}: message must be a class that protoc generated")
    return message.DESCRIPTOR
