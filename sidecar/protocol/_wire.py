"""Columns to and from protobuf, with no Python object for each record.

On the wire, a packed list of fixed-width integers is a length and then the little-endian numbers:
the very bytes that `Columns` holds. So we read through a *view* of packed.proto in which those
lists are declared as bytes, and write by putting a tag and a length before each column.
"""

from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from sidecar.protocol.generated import ankka_pb2, packed_pb2
from sidecar.records import Columns

_FIXED_WIDTH = (FieldDescriptorProto.TYPE_SFIXED32, FieldDescriptorProto.TYPE_SFIXED64)
_LENGTH_DELIMITED = 2
_COLUMN_FIELDS = [
    (field.name, field.number)
    for field in packed_pb2.Columns.DESCRIPTOR.fields
    if field.name != "count"
]


class UnpackedNumbers(Exception):
    """A message may list its numbers one by one, which is valid but invisible to the view."""


def _view_pool() -> DescriptorPool:
    packed = FileDescriptorProto.FromString(packed_pb2.DESCRIPTOR.serialized_pb)
    for message in packed.message_type:
        for field in message.field:
            if field.type in _FIXED_WIDTH:
                # It stays repeated, because a writer may send one list in several runs.
                field.type = FieldDescriptorProto.TYPE_BYTES
    pool = DescriptorPool()
    pool.AddSerializedFile(ankka_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(packed.SerializeToString())
    return pool


_VIEWS = _view_pool()


def view_of(message: type[Message]) -> Any:
    return GetMessageClass(_VIEWS.FindMessageTypeByName(message.DESCRIPTOR.full_name))


def require_packed(view: Any) -> None:
    # Numbers sent one by one have another wire type, so the view files them as unknown fields.
    if len(UnknownFieldSet(view)):
        raise UnpackedNumbers


def read_columns(view: Any) -> Columns:
    require_packed(view)
    join = b"".join
    return Columns(
        count=view.count,
        offsets=join(view.offsets),
        timestamps=join(view.timestamps),
        key_lengths=join(view.key_lengths),
        value_lengths=join(view.value_lengths),
        header_counts=join(view.header_counts),
        header_key_lengths=join(view.header_key_lengths),
        header_value_lengths=join(view.header_value_lengths),
        keys=view.keys,
        values=view.values,
        header_keys=view.header_keys,
        header_values=view.header_values,
    )


def write_columns(columns: Columns) -> list[bytes]:
    pieces = [packed_pb2.Columns(count=columns.count).SerializeToString()]
    for name, number in _COLUMN_FIELDS:
        if column := getattr(columns, name):
            pieces += (_prefix(number, len(column)), column)
    return pieces


def nested(number: int, pieces: Sequence[bytes]) -> list[bytes]:
    """Wrap `pieces` as one field. The caller joins them last, so each column is copied once."""
    return [_prefix(number, sum(map(len, pieces))), *pieces]


def _prefix(number: int, length: int) -> bytes:
    # Our field numbers are below 16, so a tag is one byte.
    prefix = [number << 3 | _LENGTH_DELIMITED]
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)
