"""The registry's wire format: the byte 0, a schema's id in four big-endian bytes, and the body."""

import struct

from sidecar.registry.errors import AvroError

_HEAD = struct.Struct(">BI")
HEAD_BYTES = _HEAD.size


def head(schema_id: int) -> bytes:
    return _HEAD.pack(0, schema_id)


def is_framed(value: bytes) -> bool:
    return len(value) >= HEAD_BYTES and value[0] == 0


def schema_id_of(value: bytes) -> int:
    """Raises AvroError, saying what the value is instead."""
    if is_framed(value):
        return int.from_bytes(value[1:HEAD_BYTES])
    if not value:
        raise AvroError("is empty, not Avro")
    if value[:100].lstrip().startswith((b"{", b"[")):
        raise AvroError("looks like JSON, not Avro")
    raise AvroError("is not in the registry's wire format: the byte 0, a schema id, then Avro")
