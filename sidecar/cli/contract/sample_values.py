"""For `flow contract test`: reading a topic's values in the format that their contract declares."""

from collections.abc import Callable
from typing import Any

from sidecar.contracts.model import Contract
from sidecar.contracts.sampling import Sample
from sidecar.contracts.schemas import RecordValidator, SchemaKind
from sidecar.contracts.schemas import protobuf as proto
from sidecar.registry import protobuf, protoc, values, wire
from sidecar.registry.avro import AvroSchema
from sidecar.registry.client import Registry
from sidecar.registry.errors import BadValue, NotFound
from sidecar.registry.schemas import Schemas


def topic_reader(contract: Contract, registry: Registry | None) -> Callable[[Sample], Any]:
    """A registry that fails is no fault of a value, so that error gets out."""
    schema, decode = contract.schema, RecordValidator(contract.schema).decode
    schemas = Schemas(registry) if registry else None
    avro = AvroSchema(schema.document) if schema.kind is SchemaKind.AVRO else None
    is_protobuf, unknown = schema.kind is SchemaKind.PROTOBUF, set[wire.SchemaId]()
    message = is_protobuf and proto.record_of(schema, protoc.build_pool(schema.document))

    def lookup(schema_id: wire.SchemaId) -> values.Written:
        if schemas is None:
            return values.Written("AVRO", avro)
        try:
            if schema_id not in unknown:
                return schemas.written(schema_id)
        except NotFound:
            unknown.add(schema_id)
        raise BadValue(f"names schema {schema_id}, which the registry does not have")

    def read(value: bytes, headers: wire.Headers) -> Any:
        if avro:
            return values.read_avro(lookup, value, headers, avro)
        frame = (wire.protobuf_frame if is_protobuf else wire.json_frame)(value, headers)
        if schemas and frame.schema_id is not None:
            if is_protobuf:
                protobuf.require_same(message, lookup, frame.schema_id, frame.message)
            elif not schema.files and values.identify(lookup, value, headers)[1] != "JSON":
                # Inline properties say nothing of the format.
                return values.read_any(lookup, value, headers)[1]
            else:
                values.schema_of(lookup, frame.schema_id, "JSON")
        return decode(value)

    def reader(sample: Sample) -> Any:
        value, schema_id = sample.value or b"", None
        try:
            schema_id = wire.frame(value, sample.headers).schema_id
            return read(value, sample.headers)
        except ValueError as error:
            why = getattr(error, "problem", str(error))
        if schemas is None and schema_id is not None and (avro or not schema.files):
            why = "was not written with this schema" if avro else why
            why += f"; give --registry to read it by schema {schema_id}"
        raise ValueError(why)

    return reader
