"""Loading Protobuf: protoc compiles the file and its imports into descriptors."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import DecodeError

from sidecar.contracts.schemas.fields import describe
from sidecar.contracts.schemas.model import Field, Schema, SchemaError, SchemaKind
from sidecar.contracts.schemas.sources import Sources
from sidecar.registry import protoc, wire
from sidecar.registry.protobuf import to_record
from sidecar.text.json_text import MAX_DEPTH
from sidecar.text.names import did_you_mean

MAIN_FILE = "flow-schema.proto"

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bimport\s*(?:public|weak|option)?\s*["']([^"'\n]*)["']"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|[{}]""",
    re.DOTALL,
)
_JSON_TYPES = {"bool": "boolean", "float": "number", "double": "number"}
_JSON_TYPES |= {"string": "string", "bytes": "string"}
# How a source location's path leads to a declaration: the numbers of descriptor.proto's fields.
_MEMBERS = {
    "FileDescriptorProto": {4: "message_type", 6: "service"},
    "DescriptorProto": {2: "field", 3: "nested_type"},
    "ServiceDescriptorProto": {2: "method"},
}


def load(sources: Sources) -> Schema:
    files, name = gather_files(sources), sources.name(sources.path)
    if not _TOKEN.sub("", sources.text(sources.path)).strip():
        raise SchemaError(f"{name}: the file is empty")
    try:
        image = protoc.compile_files({x: sources.text(files[x]) for x in files}, MAIN_FILE)
        pool = protoc.build_pool(image)
    except protoc.ProtoError as error:
        raise SchemaError(
            f"{sources.name(files.get(file, sources.path))}, line {line}: {message}"
            for file, line, message in error.complaints
        ) from None
    except TypeError as error:
        raise SchemaError(f"{name}: {error}") from None
    notes = dict(comment for file in image.file for comment in _comments(file))
    own = [x for file in image.file for x in messages_of(pool, file.name) if not _is_plain_value(x)]
    root: dict[str, Any] = {"$defs": {x.full_name: _json_schema(x, notes) for x in own}}
    records = record_messages(pool)
    if wanted := sources.message:
        records = [x for x in messages_of(pool) if wanted in (x.name, x.full_name)]
        if not records:
            hint = did_you_mean(wanted, (each.name for each in messages_of(pool)))
            raise SchemaError(f"{name}: has no message {wanted}{hint}")
    if records:
        root |= {"$ref": f"#/$defs/{records[0].full_name}", "x-chosen": bool(wanted)}
    calls = (
        Field(call_name(call), _signature(call), False, notes.get(call.full_name, ""))
        for call in calls_of(pool)
    )
    return describe(SchemaKind.PROTOBUF, sources.path, sources.files, image, root, calls)


def gather_files(sources: Sources) -> dict[str, Path]:
    """Each file by the name it is imported under, looked for beside its importer and above."""
    files = {MAIN_FILE: sources.path}
    waiting = [sources.path]
    while waiting:
        path = waiting.pop()
        text, depth = sources.text(path), 0
        for token in _TOKEN.finditer(text):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            name, problem = token[1], None
            if depth > MAX_DEPTH:
                problem = f"nested more than {MAX_DEPTH} levels deep"
            elif name is None or name in files or name.startswith("google/protobuf/"):
                continue
            elif not protoc.is_importable(name):
                problem = f"cannot import {name!r}: an import is a relative path without '..'"
            else:
                places = (folder / name for folder in (*path.parents, *sources.path.parents))
                found = next((p for p in places if os.path.isfile(p) and sources.allows(p)), None)
                if found and found.suffix == ".proto":
                    files[name] = found
                    waiting.append(found)
                elif not protoc.built_in_file(name):
                    problem = f"cannot import {name!r}: no such .proto file in its folder or above"
            if problem:
                line = text.count("\n", 0, token.start()) + 1
                raise SchemaError(f"{sources.name(path)}, line {line}: {problem}")
    return files


def messages_of(pool: Any, file: str = MAIN_FILE) -> list[Any]:
    found = list(pool.FindFileByName(file).message_types_by_name.values())
    for message in found:
        found += message.nested_types
    return found


def record_messages(pool: Any) -> list[Any]:
    """The main file's messages that no other one holds. The first of them is the record."""
    every = messages_of(pool)
    uses = ((x.full_name, field.message_type) for x in every for field in x.fields)
    held = {used for by, used in uses if used and not f"{by}.".startswith(f"{used.full_name}.")}
    return [one for one in every if not one.containing_type and one not in held] or every[:1]


def record_of(schema: Schema, pool: Any) -> Any:
    if "$ref" not in schema.json_schema:
        raise SchemaError(f"{schema.path}: has no message, so it describes no record")
    return pool.FindMessageTypeByName(schema.json_schema["$ref"].rpartition("/")[2])


def calls_of(pool: Any) -> list[Any]:
    services = pool.FindFileByName(MAIN_FILE).services_by_name.values()
    return [call for service in services for call in service.methods]


def call_name(call: Any) -> str:
    return f"{call.containing_service.name}.{call.name}"


def scalar_name(field: Any) -> str:
    return descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def type_name(field: Any) -> str:
    if is_map(field):
        return f"map<{', '.join(map(type_name, field.message_type.fields))}>"
    named = field.message_type or field.enum_type
    return f"{'repeated ' * field.is_repeated}{named.name if named else scalar_name(field)}"


class ProtobufRecords:
    def __init__(self, schema: Schema) -> None:
        self._pool = protoc.build_pool(schema.document)
        self._new = message_factory.GetMessageClass(record_of(schema, self._pool))
        self._name = schema.title

    def decode(self, value: bytes) -> Any:
        try:
            return to_record(self._new.FromString(wire.protobuf_body(value)[1]))
        except (DecodeError, UnicodeDecodeError):
            raise ValueError(f"is not the Protobuf message {self._name}") from None

    def from_json(self, value: Any) -> Any:
        try:
            return to_record(json_format.ParseDict(value, self._new(), descriptor_pool=self._pool))
        except (json_format.ParseError, TypeError) as error:
            cause = str(error).partition("\n")[0][:300]
            raise ValueError(f"is not {self._name} in Protobuf's JSON: {cause}") from None


def _comments(file: descriptor_pb2.FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """By the full name of each message, field and call that has one."""
    for place in file.source_code_info.location:
        owner: Any = file
        names, path = [file.package], list(place.path)
        while len(path) >= 2 and (member := _MEMBERS.get(type(owner).__name__, {}).get(path[0])):
            owner, path = getattr(owner, member)[path[1]], path[2:]
            names.append(owner.name)
        if not path and (text := (place.leading_comments or place.trailing_comments).strip()):
            yield ".".join(filter(None, names)), text


def _signature(call: Any) -> str:
    takes = "stream " * call.client_streaming + call.input_type.name
    return f"({takes}) returns ({'stream ' * call.server_streaming}{call.output_type.name})"


def _is_plain_value(message: Any) -> bool:
    """A Timestamp or a StringValue stands for one, and a map's entry is no message to its user."""
    return bool(message.full_name.startswith("google.protobuf.") or message.GetOptions().map_entry)


def _json_schema(message: Any, notes: dict[str, str]) -> dict[str, Any]:
    def value_of(field: Any) -> dict[str, Any]:
        if inner := field.message_type:
            return {} if _is_plain_value(inner) else {"$ref": f"#/$defs/{inner.full_name}"}
        if field.enum_type:
            return {"enum": [value.name for value in field.enum_type.values]}
        return {"type": _JSON_TYPES.get(scalar_name(field), "integer")}

    def noted(one: Any) -> dict[str, Any]:
        return {"description": notes[one.full_name]} if one.full_name in notes else {}

    properties = {}
    for field in message.fields:
        own = {"type": "array", "items": value_of(field)} if field.is_repeated else value_of(field)
        if is_map(field):
            own = {"type": "object", "additionalProperties": value_of(field.message_type.fields[1])}
        properties[field.name] = own | noted(field)
        properties[field.name] |= {"x-type": type_name(field), "x-number": field.number}
    required = [field.name for field in message.fields if field.is_required]
    described = {"type": "object", "title": message.name, **noted(message)}
    return described | {"properties": properties, "required": required}
