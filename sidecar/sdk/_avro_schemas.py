"""Where Avro ports get schemas and ids: from the registry, or in a harness from memory."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sidecar.registry.errors import RegistryError
from sidecar.registry.settings import RegistrySettings
from sidecar.text.files import UnreadableFile, read_text

if TYPE_CHECKING:
    from sidecar.registry.avro import AvroSchema
    from sidecar.registry.schemas import Schemas

SchemaSource = str | os.PathLike[str] | dict[str, Any] | list[Any]

# Far above a real registry's ids, so that a replayed record is never read by the wrong schema.
_FIRST_MADE_UP_ID = 2_000_000_000

_lock = threading.Lock()
_real: "Schemas | None" = None
_stand_ins: list["StandIn"] = []


def load(source: SchemaSource) -> "AvroSchema":
    """From a file's path, JSON text or its parsed form. Raises ValueError."""
    try:
        from sidecar.registry.avro import AvroSchema
    except ImportError as error:
        raise _needs_extra() from error
    where = "the schema"
    try:
        if isinstance(source, dict | list):
            text = json.dumps(source)
        elif isinstance(source, str) and source.lstrip().startswith(("{", "[", '"')):
            text = source
        else:
            where, text = os.fspath(source), read_text(source)
        return AvroSchema(json.loads(text))
    except UnreadableFile as error:
        raise ValueError(str(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{where}: not valid JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where}: {error}") from None


class StandIn:
    """A registry in memory, which accepts every schema. `given` holds ids from a real one."""

    # Shared, so that what one harness wrote another can read.
    _made_up: "list[AvroSchema]" = []  # noqa: RUF012

    def __init__(self, given: Mapping[int, SchemaSource]) -> None:
        self._given = {schema_id: load(source) for schema_id, source in given.items()}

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

    def avro(self, schema_id: int) -> "AvroSchema":
        if schema_id in self._given:
            return self._given[schema_id]
        if 0 <= schema_id - _FIRST_MADE_UP_ID < len(self._made_up):
            return self._made_up[schema_id - _FIRST_MADE_UP_ID]
        raise RegistryError(
            f"a harness asks no registry, and has no schema {schema_id}; "
            f'give it, as in Harness(..., schemas={{{schema_id}: "orders.avsc"}})'
        )

    def id_of(self, subject: str, schema: "AvroSchema") -> int:
        with _lock:
            documents = [each.document for each in self._made_up]
            if schema.document not in documents:
                self._made_up.append(schema)
                documents.append(schema.document)
            return _FIRST_MADE_UP_ID + documents.index(schema.document)


def at_hand() -> "Schemas | StandIn | None":
    """What `current` would give, if that needs no work."""
    return next(reversed(_stand_ins), _real)


def current() -> "Schemas | StandIn":
    global _real
    if found := at_hand():
        return found
    try:
        from sidecar.registry.client import Registry
        from sidecar.registry.schemas import Schemas
    except ImportError as error:
        raise _needs_extra() from error
    with _lock:
        _real = _real or Schemas(Registry(RegistrySettings.load()))
        return _real


def _needs_extra() -> ImportError:
    return ImportError("Avro ports need the avro extra: in the checkout, run pip install '.[avro]'")
