"""Protobuf messages as plain values."""

import contextlib
from ctypes import c_float
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

# The files whose types JSON writes in a form of their own, such as a Timestamp as text.
_OWN_JSON_FORM = {
    f"google/protobuf/{name}.proto"
    for name in ("any", "duration", "field_mask", "struct", "timestamp")
}
_WRAPPERS = "google/protobuf/wrappers.proto"


def to_record(message: Message) -> dict[str, Any]:
    """By the fields' own names. A field that can be unset, and is, is left out.

    Enums are names, and well-known types have their JSON form. Integers and bytes, which JSON
    would turn into text, stay as they are.
    """
    return {
        field.name: _field(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _field(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        item = field.message_type.fields_by_name["value"]
        return {_key(key): _single(item, value[key]) for key in sorted(value)}
    return [_single(field, each) for each in value] if field.is_repeated else _single(field, value)


def _key(key: str | int) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _single(field: Any, value: Any) -> Any:
    if field.enum_type:
        if field.enum_type.full_name == "google.protobuf.NullValue":
            return None
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if not field.message_type:
        # 0.1 in 32 bits would otherwise read 0.10000000149011612, and be over a maximum of 0.1.
        return _shortest(value) if field.type == field.TYPE_FLOAT else value
    file = field.message_type.file
    if file.name == _WRAPPERS:
        return _single(field.message_type.fields[0], value.value)
    if file.name in _OWN_JSON_FORM:
        # Not an Any of an unknown type, or a time that is out of range: those keep their fields.
        with contextlib.suppress(TypeError, ValueError, json_format.Error, DecodeError):
            return json_format.MessageToDict(
                value, preserving_proto_field_name=True, descriptor_pool=file.pool
            )
    return to_record(value)


def _shortest(number: float) -> float:
    spellings = (float(f"{number:.{digits}g}") for digits in range(6, 10))
    return next((each for each in spellings if c_float(each).value == number), number)
