"""Loading Protobuf: `buf` compiles the file and its imports into descriptors."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FieldDescriptor

from sidecar.contracts.schemas.buf import run_buf
from sidecar.contracts.schemas.documents import MAX_DEPTH
from sidecar.contracts.schemas.model import (
    Field,
    Schema,
    SchemaError,
    SchemaKind,
    Step,
    list_fields,
)
from sidecar.contracts.schemas.sources import Sources

# Every version of a schema gets this one name, because buf pairs files up by their names.
MAIN_FILE = "flow-schema.proto"

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bimport\s*(?:public|weak|option)?\s*["']([^"'\n]*)["']"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|[{}]""",
    re.DOTALL,
)
_JSON_TYPES = {"string": "string", "bytes": "string", "enum": "string", "bool": "boolean"} | {
    "float": "number",
    "double": "number",
    "message": "object",
    "group": "object",
}


def load(sources: Sources) -> Schema:
    files = gather_files(sources)
    with tempfile.TemporaryDirectory(prefix="flow-buf-") as temporary:
        folder = Path(temporary)
        for name, path in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(sources.text(path), encoding="utf-8")
        notes = run_buf(folder, "build", "--config", '{"version":"v2"}', "-o", "image.binpb")
        if notes:
            raise SchemaError(
                f"{sources.name(files.get(note.get('path', ''), sources.path))}, "
                f"line {note.get('start_line', 1)}: {note['message']}"
                for note in notes
            )
        image = descriptor_pb2.FileDescriptorSet.FromString((folder / "image.binpb").read_bytes())
    try:
        records = record_messages(build_pool(image))
    except TypeError as error:
        raise SchemaError(f"{sources.name(sources.path)}: {error}") from None
    if not records and not _TOKEN.sub("", sources.text(sources.path)).strip():
        raise SchemaError(f"{sources.name(sources.path)}: the file is empty")
    comments = {
        name: (place.leading_comments or place.trailing_comments).strip()
        for file in image.file
        for name, place in declarations(file)
    }
    return Schema(
        SchemaKind.PROTOBUF,
        sources.path,
        sources.files,
        _fields(records[0], comments) if records else (),
        image,
        title=records[0].name if records else "",
        description=comments.get(records[0].full_name, "") if records else "",
    )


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
            elif name.startswith("/") or ".." in PurePosixPath(name).parts or ":" in name:
                problem = f"cannot import {name!r}: an import is a relative path without '..'"
            else:
                places = (folder / name for folder in (*path.parents, *sources.path.parents))
                found = next((p for p in places if os.path.isfile(p) and sources.allows(p)), None)
                if found and found.suffix == ".proto":
                    files[name] = found
                    waiting.append(found)
                else:
                    problem = f"cannot import {name!r}: no such .proto file in its folder or above"
            if problem:
                line = text.count("\n", 0, token.start()) + 1
                raise SchemaError(f"{sources.name(path)}, line {line}: {problem}")
    return files


def build_pool(image: descriptor_pb2.FileDescriptorSet) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in image.file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def record_messages(pool: Any) -> list[Any]:
    """The main file's messages that no other one holds. The first of them is the record."""
    messages = list(pool.FindFileByName(MAIN_FILE).message_types_by_name.values())
    held = {
        field.message_type.full_name
        for top in messages
        for message in with_nested(top)
        for field in message.fields
        if field.message_type and field.message_type.full_name != top.full_name
    }
    return [message for message in messages if message.full_name not in held] or messages[:1]


def with_nested(message: Any) -> Iterator[Any]:
    yield message
    for nested in message.nested_types:
        yield from with_nested(nested)


def declarations(file: descriptor_pb2.FileDescriptorProto) -> Iterator[tuple[str, Any]]:
    """The full name and source location of each message, field, enum and service."""
    members = {
        "FileDescriptorProto": {4: "message_type", 5: "enum_type", 6: "service"},
        "DescriptorProto": {2: "field", 3: "nested_type", 4: "enum_type"},
    }
    for place in file.source_code_info.location:
        owner: Any = file
        names, path = [file.package], list(place.path)
        while len(path) >= 2 and (member := members.get(type(owner).__name__, {}).get(path[0])):
            owner, path = getattr(owner, member)[path[1]], path[2:]
            names.append(owner.name)
        if not path and len(names) > 1:
            yield ".".join(filter(None, names)), place


def scalar_name(field: Any) -> str:
    return descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def describe(field: Any) -> str:
    if is_map(field):
        return f"map<{', '.join(map(describe, field.message_type.fields))}>"
    named = field.message_type or field.enum_type
    return ("repeated " if field.is_repeated else "") + (
        named.name if named else scalar_name(field)
    )


def _is_built_in(message: Any) -> bool:
    return bool(message and message.full_name.startswith("google.protobuf."))


def _fields(record: Any, comments: dict[str, str]) -> tuple[Field, ...]:
    """A step's type is a message, or a repeated field whose items have yet to be entered."""

    def children(parent: Any) -> Iterator[Step[Any]]:
        if isinstance(parent, FieldDescriptor):
            items: Any = parent.message_type
            yield (Step("*", items.fields[1].message_type) if is_map(parent) else Step("[]", items))
        elif parent and not _is_built_in(parent):
            for field in parent.fields:
                json_type = _JSON_TYPES.get(scalar_name(field), "integer")
                if field.is_repeated and not is_map(field):
                    json_type = "array"
                elif _is_built_in(field.message_type):
                    json_type = "any"  # A Timestamp or a StringValue stands for a plain value.
                comment = comments.get(field.full_name, "")
                shown = Field(field.name, describe(field), field.is_required, comment, json_type)
                yield Step(field.name, field if field.is_repeated else field.message_type, shown)

    return list_fields(record, children, lambda one: one and one.full_name)
