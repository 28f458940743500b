"""Where ports get schemas and ids: from the registry, or in a harness from memory."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from google.protobuf.message import Message

from sidecar.registry.errors import RegistryError, needs_extra
from sidecar.registry.settings import RegistrySettings
from sidecar.registry.values import Written
from sidecar.registry.wire import SchemaId
from sidecar.text.files import UnreadableFile, read_text

if TYPE_CHECKING:
    from sidecar.registry.avro import AvroSchema
    from sidecar.registry.json_schema import JsonSchema
    from sidecar.registry.schemas import Schemas
    from sidecar.registry.values import WriterSchema

SchemaSource = str | os.PathLike[str] | dict[str, Any] | list[Any]
_Schema = TypeVar("_Schema")

# Far above a real registry's ids, so that a replayed record is never read by the wrong schema.
_FIRST_MADE_UP_ID = 2_000_000_000

_lock = threading.Lock()
_real: "Schemas | None" = None
_stand_ins: list["StandIn"] = []


def is_message_class(cls: object) -> TypeGuard[type[Message]]:
    return isinstance(cls, type) and issubclass(cls, Message) and cls is not Message


def load_avro(source: SchemaSource) -> "AvroSchema":
    try:
        from sidecar.registry.avro import AvroSchema
    except ImportError as error:
        raise ImportError(needs_extra("an Avro port", "avro")) from error
    return _load(source, AvroSchema)


def load_json_schema(source: SchemaSource) -> "JsonSchema":
    try:
        from sidecar.registry.json_schema import JsonSchema
    except ImportError as error:
        raise ImportError(needs_extra("a JsonSchemaOutlet", "json-schema")) from error
    return _load(source, JsonSchema)


def _load(source: SchemaSource, kind: Callable[[Any], _Schema]) -> _Schema:
    """From a file's path, JSON text or its parsed form. Raises ValueError."""
    where = "the schema"
    try:
        if isinstance(source, dict | list):
            text = json.dumps(source)
        elif isinstance(source, str) and source.lstrip().startswith(("{", "[", '"')):
            text = source
        else:
            where, text = os.fspath(source), read_text(source)
        return kind(json.loads(text))
    except UnreadableFile as error:
        raise ValueError(str(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{where}: not valid JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where}: {error}") from None


class StandIn:
    """A registry in memory, which accepts every schema. `given` holds ids from a real one."""

    # Shared, so that what one harness wrote another can read.
    _made_up: "list[WriterSchema]" = []  # noqa: RUF012

    def __init__(self, given: Mapping[Any, SchemaSource | type[Message]]) -> None:
        self._given = {schema_id: _given(source) for schema_id, source in given.items()}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the whole process, since a streamlet may hand its work to threads of its own."""
        _stand_ins.append(self)
        try:
            yield
        finally:
            _stand_ins.remove(self)

    def knows(self, key: object) -> bool:
        return True

    def written(self, schema_id: SchemaId) -> Written:
        schema = self._given.get(schema_id)
        if isinstance(schema_id, int) and 0 <= schema_id - _FIRST_MADE_UP_ID < len(self._made_up):
            schema = schema or self._made_up[schema_id - _FIRST_MADE_UP_ID]
        if schema is None:
            raise RegistryError(
                f"a harness asks no registry, and has no schema {schema_id}; "
                f'give it, as in Harness(..., schemas={{{json.dumps(schema_id)}: "orders.avsc"}})'
            )
        return Written(schema.kind, schema)

    def id_of(self, subject: str, schema: "WriterSchema") -> int:
        with _lock:
            known = list(map(_content, self._made_up))
            if _content(schema) not in known:
                self._made_up.append(schema)
                known.append(_content(schema))
            return _FIRST_MADE_UP_ID + known.index(_content(schema))


def _given(source: Any) -> "WriterSchema":
    from sidecar.registry.protobuf import ProtobufSchema

    return ProtobufSchema(source.DESCRIPTOR.file) if is_message_class(source) else load_avro(source)


def _content(schema: Any) -> object:
    return schema.file if schema.kind == "PROTOBUF" else (schema.kind, schema.document)


def is_known(key: "SchemaId | tuple[str, WriterSchema]") -> bool:
    """Whether `current` would answer for it without any waiting."""
    found = _at_hand()
    return found is not None and found.knows(key)


def written(schema_id: SchemaId) -> Written:
    return current().written(schema_id)


def current() -> "Schemas | StandIn":
    global _real
    if found := _at_hand():
        return found
    try:
        from sidecar.registry.client import Registry
        from sidecar.registry.schemas import Schemas
    except ImportError as error:
        raise ImportError(needs_extra("a port that asks a registry", "registry")) from error
    with _lock:
        _real = _real or Schemas(Registry(RegistrySettings.load()))
        return _real


def _at_hand() -> "Schemas | StandIn | None":
    return next(reversed(_stand_ins), _real)
