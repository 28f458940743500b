"""Reading a topic's values in the format that their contract declares."""

from typing import Any

from sidecar.contracts.checking import Decode, json_decoder
from sidecar.contracts.model import Contract
from sidecar.contracts.schemas import SchemaKind
from sidecar.registry import wire
from sidecar.registry.avro import AvroSchema
from sidecar.registry.client import Registry
from sidecar.registry.errors import AvroError, NotFound
from sidecar.registry.schemas import Schemas


def topic_decoder(contract: Contract, registry: Registry | None) -> Decode:
    """For `check_sample`. A registry that fails is no fault of a value, so that error gets out."""
    schemas = Schemas(registry) if registry else None
    is_avro = contract.schema.kind is SchemaKind.AVRO
    reader = AvroSchema(contract.schema.document) if is_avro else None
    from_json = json_decoder()
    unknown: set[int] = set()

    def read(value: bytes) -> Any:
        if reader is None and not wire.is_framed(value):
            return from_json(value)
        schema_id, body = wire.schema_id_of(value), value[wire.HEAD_BYTES :]
        if schemas is None:
            return _without_registry(reader, schema_id, body)
        try:
            written = None if schema_id in unknown else schemas.written(schema_id)
        except NotFound:
            written = None
        if written is None:
            unknown.add(schema_id)
            raise ValueError(f"names schema {schema_id}, which the registry does not have")
        if reader is not None:
            return schemas.avro(schema_id).read(body, reader)
        if written.kind != "JSON":
            raise ValueError(f"names schema {schema_id}, which is {written.kind}, not JSON")
        return from_json(body)

    def decode(value: bytes) -> Any:
        try:
            return read(value)
        except AvroError as error:
            raise ValueError(error.problem) from None

    return decode


def _without_registry(reader: AvroSchema | None, schema_id: int, body: bytes) -> Any:
    if reader is None:
        raise ValueError(f"is not plain JSON; give --registry to read it by schema {schema_id}")
    try:
        return reader.read(body)
    except AvroError:
        raise ValueError(
            f"was not written with this schema; give --registry to read it by schema {schema_id}"
        ) from None
