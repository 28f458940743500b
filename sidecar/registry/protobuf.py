"""Protobuf schemas as registries hold them, and messages as plain values."""

import base64
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from ctypes import c_float
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError, Message

from sidecar.registry import protoc
from sidecar.registry.errors import BadValue
from sidecar.registry.values import Lookup, schema_of
from sidecar.registry.wire import Place, SchemaId

# The files whose types JSON writes in a form of their own, such as a Timestamp as text.
_OWN_JSON_FORM = {
    f"google/protobuf/{name}.proto"
    for name in ("any", "duration", "field_mask", "struct", "timestamp")
}
_WRAPPERS = "google/protobuf/wrappers.proto"
# A registry keeps no name for a schema's own file.
_MAIN = "flow-registered.proto"


class ProtobufSchema:
    """A compiled file, with all that it imports."""

    kind = "PROTOBUF"

    def __init__(self, file: Any) -> None:
        self.file = file

    @classmethod
    def of_texts(cls, text: str, imports: Mapping[str, str]) -> "ProtobufSchema":
        """Each is `.proto` source, or a descriptor in Base64. Raises ValueError."""
        texts = {**imports, _MAIN: text}
        compiled = {name: file for name in texts if (file := _from_base64(name, texts[name]))}
        sources = {name: texts[name] for name in texts if name not in compiled}
        for name in reversed(sources):
            if name not in compiled:
                image = protoc.compile_files(sources, name, complete(compiled.values()))
                compiled = {file.name: file for file in image.file} | compiled
        try:
            return cls(protoc.build_pool(complete(compiled.values())).FindFileByName(_MAIN))
        except TypeError as error:
            raise ValueError(f"not valid Protobuf: {error}") from None

    def files(self) -> list[FileDescriptorProto]:
        """Its own, and then those it imports that registries do not have built in."""
        found = [self.file]
        for file in found:
            own = (other for other in file.dependencies if not protoc.is_built_in(other.name))
            found += [other for other in own if other not in found]
        return [FileDescriptorProto.FromString(file.serialized_pb) for file in found]

    def texts(self) -> dict[str, tuple[str, Iterable[str]]]:
        """Each file's text and imports. A generated class has no source, so it goes as Base64."""
        return {
            file.name: (base64.b64encode(file.SerializeToString()).decode(), file.dependency)
            for file in self.files()
        }

    def declarations(self) -> list[tuple[str, bytes]]:
        """Equal for a `.proto` file and the code that was generated from it."""
        found = []
        for file in self.files():
            for message in _with_nested(file.message_type):
                # protoc fills these in for a descriptor set, and not for Python.
                for field in (*message.field, *message.extension):
                    field.ClearField("json_name")
            declared = (*file.message_type, *file.enum_type)
            found += [(file.package, one.SerializeToString(deterministic=True)) for one in declared]
        return found

    def message(self, place: Place | None) -> Any:
        """The descriptor of the message that a value says it is. By default, the first."""
        messages = list(_top_messages(self.file))
        if isinstance(place, str):
            # It grows as it is read, so a top-level message is found before a nested namesake.
            for message in messages:
                if place in (message.name, message.full_name):
                    return message
                messages += message.nested_types
        else:
            with contextlib.suppress(IndexError):
                for index in place or (0,):
                    message = messages[index]
                    messages = message.nested_types
                return message
        raise BadValue("names a message that its schema does not have")


def complete(files: Iterable[FileDescriptorProto]) -> FileDescriptorSet:
    """With the built-in files that they import, and each after its imports."""
    given, image, seen = {file.name: file for file in files}, FileDescriptorSet(), set()

    def add(name: str) -> None:
        if name not in seen:
            seen.add(name)
            if name not in given and (built_in := protoc.built_in_file(name)):
                given[name] = FileDescriptorProto.FromString(built_in.serialized_pb)
            if name in given:
                for other in given[name].dependency:
                    add(other)
                image.file.append(given[name])

    for name in list(given):
        add(name)
    return image


def to_document(message: Any) -> dict[str, Any]:
    """A message's descriptor as JSON values, with its file first among those that it needs."""
    files = ProtobufSchema(message.file).files()
    return {"message": message.full_name, "files": list(map(json_format.MessageToDict, files))}


def from_document(document: Any) -> Any:
    """The reverse of `to_document`. Raises ValueError."""
    try:
        files = [
            # The options that a schema defines for itself are unknown here, and mean nothing.
            json_format.ParseDict(file, FileDescriptorProto(), ignore_unknown_fields=True)
            for file in document["files"]
        ]
        return protoc.build_pool(complete(files)).FindMessageTypeByName(document["message"])
    except (json_format.Error, LookupError, TypeError) as error:
        raise ValueError(f"not valid Protobuf: {error}") from None


def indexes_of(message: Any) -> tuple[int, ...]:
    """Where a message's descriptor is in its file."""
    if outer := message.containing_type:
        return (*indexes_of(outer), list(outer.nested_types).index(message))
    return (_top_messages(message.file).index(message),)


def require_same(ours: Any, lookup: Lookup, schema_id: SchemaId, place: Place | None) -> None:
    """Refuses a value that is another message than ours, as which it would probably parse.

    Ours may have been moved or renamed in the writer's file, but not both.
    """
    writer = schema_of(lookup, schema_id, "PROTOBUF")
    if place is not None and (theirs := writer.message(place)).name != ours.name:
        is_elsewhere = ours.name in (each.name for each in _top_messages(theirs.file))
        if is_elsewhere or indexes_of(theirs) != indexes_of(ours):
            raise BadValue(f"is a {theirs.full_name}, not a {ours.full_name}")


def parse(message: Any, body: bytes) -> Any:
    """An instance of the message with that descriptor."""
    try:
        parsed = message_factory.GetMessageClass(message).FromString(body)
    except (DecodeError, UnicodeDecodeError):
        raise BadValue(f"is cut short, or is not the Protobuf of {message.full_name}") from None
    _require_fields(parsed)
    return parsed


def serialize(message: Message) -> bytes:
    _require_fields(message)
    return message.SerializeToString()


def _require_fields(message: Any) -> None:
    if not message.IsInitialized():
        raise BadValue(f"lacks a required field of {message.DESCRIPTOR.full_name}")


@functools.lru_cache(maxsize=256)
def _top_messages(file: Any) -> tuple[Any, ...]:
    # The order of a descriptor's own mapping is not promised.
    declared = FileDescriptorProto.FromString(file.serialized_pb).message_type
    return tuple(file.message_types_by_name[message.name] for message in declared)


def _with_nested(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        yield message
        yield from _with_nested(message.nested_type)


def _from_base64(name: str, text: str) -> FileDescriptorProto | None:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return None
    file.name = name
    return file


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
