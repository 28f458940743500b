"""How a value names its schema: in a head before the body, or in the record's headers.

The head is the byte 0 and the schema's id in four big-endian bytes. Protobuf also says which of
the schema's messages the body is.
"""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from sidecar.registry.errors import AvroError, BadValue

# A number is an id of Confluent's API. Text is a GUID, or one of Apicurio's ids: "globalId 7".
SchemaId = int | str
Headers = Sequence[tuple[str, bytes | None]]
# A Protobuf message's index at each level of its file, or its name.
Place = tuple[int, ...] | str

_HEAD = struct.Struct(">BI")
HEAD_BYTES = _HEAD.size
# Apicurio 2 writes an id of eight bytes. Its start would be the id 0, which no schema has.
_LONG_HEAD_START, _LONG_HEAD_BYTES = bytes(6), 9

_CONFLUENT_HEADER = "__value_schema_id"
# The names of the headers that describe a value start with one of these.
SCHEMA_HEADERS = (_CONFLUENT_HEADER, "apicurio.value.", "apicurio.protobuf.type")
# Where Confluent has indexes, Apicurio has a length and a small message that holds a name.
_NAME_MESSAGE = re.compile(rb"([\x03-\x7f])\n([\x01-\x7d])[A-Za-z_]")


class Frame(NamedTuple):
    """A value, taken apart. `schema_id` is None if it names no schema."""

    schema_id: SchemaId | None
    body: bytes
    message: Place | None = None


def head(schema_id: int) -> bytes:
    return _HEAD.pack(0, schema_id)


def message_indexes(indexes: tuple[int, ...]) -> bytes:
    """What follows the head of a Protobuf value."""
    written = bytearray()
    for number in (0,) if indexes == (0,) else (len(indexes), *indexes):
        number <<= 1
        while number > 0x7F:
            written.append(number & 0x7F | 0x80)
            number >>= 7
        written.append(number)
    return bytes(written)


def is_framed(value: bytes) -> bool:
    return len(value) >= HEAD_BYTES and value[0] == 0


def frame(value: bytes, headers: Headers = ()) -> Frame:
    """For a value of any format. A header comes first, since an Avro body can start with 0."""
    if headers and (schema_id := _id_in(dict(headers))) is not None:
        return Frame(schema_id, value)
    if not is_framed(value):
        return Frame(None, value)
    if value.startswith(_LONG_HEAD_START) and len(value) >= _LONG_HEAD_BYTES:
        number = int.from_bytes(value[:_LONG_HEAD_BYTES])
        return Frame(f"globalId {number}", value[_LONG_HEAD_BYTES:])
    return Frame(int.from_bytes(value[1:HEAD_BYTES]), value[HEAD_BYTES:])


def avro_frame(value: bytes, headers: Headers = ()) -> tuple[SchemaId, bytes]:
    """Raises AvroError, saying what the value is instead."""
    try:
        schema_id, body, _ = frame(value, headers)
    except BadValue as error:
        raise AvroError(error.problem) from None
    if schema_id is not None:
        return schema_id, body
    if not value:
        raise AvroError("is empty, not Avro")
    if looks_like_json(value):
        raise AvroError("looks like JSON, not Avro")
    raise AvroError(
        "is not in the registry's wire format: the byte 0, a schema id, then Avro; "
        "nor does a header name its schema"
    )


def is_avro_as_json(headers: Headers) -> bool:
    return ("apicurio.value.encoding", b"JSON") in headers


def looks_like_json(body: bytes) -> bool:
    return body[:100].lstrip().startswith((b"{", b"["))


def json_frame(value: bytes, headers: Headers = ()) -> Frame:
    """No JSON starts with the byte 0, so a value that does has a head, whatever a header says."""
    return frame(value, () if is_framed(value) else headers)


def json_body(value: bytes) -> bytes:
    return frame(value).body if is_framed(value) else value


def protobuf_frame(value: bytes, headers: Headers = ()) -> Frame:
    """No field has the number 0, so here too a value that starts with that byte has a head."""
    if is_framed(value):
        schema_id, rest, _ = frame(value)
        named = _NAME_MESSAGE.match(rest)
        if named and (end := named[1][0] + 1) == named[2][0] + 3:
            return Frame(schema_id, rest[end:], rest[3:end].decode(errors="replace"))
        indexes, end = _indexes(rest)
        return Frame(schema_id, rest[end:], indexes)
    schema_id, by_name = frame(value, headers).schema_id, dict(headers)
    if confluent := by_name.get(_CONFLUENT_HEADER):
        return Frame(schema_id, value, _indexes(confluent[_id_bytes(confluent) :])[0])
    name = schema_id and by_name.get("apicurio.protobuf.type")
    return Frame(schema_id, value, name.decode(errors="replace") if name else None)


def protobuf_body(value: bytes) -> tuple[tuple[int, ...] | None, bytes]:
    """The message's indexes, if the value has any, and its bytes."""
    try:
        _, body, place = protobuf_frame(value)
    except BadValue as error:
        raise ValueError(error.problem) from None
    return place if isinstance(place, tuple) else None, body


def _id_in(headers: dict[str, bytes | None]) -> SchemaId | None:
    if confluent := headers.get(_CONFLUENT_HEADER):
        if confluent[0] > 1 or len(confluent) < _id_bytes(confluent):
            raise BadValue(f"has a header {_CONFLUENT_HEADER} that holds no schema id or GUID")
        number = confluent[1 : _id_bytes(confluent)]
        return str(UUID(bytes=number)) if confluent[0] else int.from_bytes(number)
    for kind in ("globalId", "contentId"):
        if apicurio := headers.get(f"apicurio.value.{kind}"):
            if len(apicurio) not in (4, 8):
                raise BadValue(f"has a header apicurio.value.{kind} that holds no schema id")
            return f"{kind} {int.from_bytes(apicurio)}"
    if headers.get("apicurio.value.artifactId"):
        raise BadValue("names an Apicurio artifact in its headers, but no globalId or contentId")
    return None


def _id_bytes(confluent: bytes) -> int:
    """The first byte is 0 before an id, and 1 before a GUID."""
    return 17 if confluent[0] else HEAD_BYTES


def _indexes(data: bytes) -> tuple[tuple[int, ...], int]:
    """Those at the start, and where they end."""
    count, at = _zigzag(data, 0)
    indexes = []
    for _ in range(count):
        index, at = _zigzag(data, at)
        indexes.append(index)
    # The first message is written as no indexes at all.
    return tuple(indexes) or (0,), at


def _zigzag(value: bytes, start: int) -> tuple[int, int]:
    """A varint that is not negative, and where it ends."""
    number = 0
    for place, byte in enumerate(value[start : start + 3]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and not number & 1:
            return number >> 1, start + place + 1
        if byte < 0x80:
            break
    raise BadValue("has no message indexes after its schema id, as Protobuf must")
