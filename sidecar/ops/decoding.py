"""Showing values that name a schema in a registry."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from sidecar.ops.message import Decoded, Message
from sidecar.registry import values, wire
from sidecar.registry.errors import BadValue, NotFound, RegistryError

if TYPE_CHECKING:
    from sidecar.registry.schemas import Schemas

_ASK_AGAIN_AFTER = 30.0


class Decoder:
    """A value that cannot be decoded is left as it is: it may be the one that is looked for."""

    def __init__(self, schemas: "Schemas | None", warn: Callable[[str], None]) -> None:
        self._schemas = schemas
        self._warn = warn
        self._warned: set[str] = set()
        # When asking last failed, for an id, or under None for the registry as a whole.
        self._failed: dict[wire.SchemaId | None, float] = {}

    def decode(self, message: Message) -> Message:
        if message.value is None:
            return message
        decoded = _without_registry(message.value, message.headers)
        if decoded is None and self._schemas:
            decoded = self._by_schema(self._schemas, message.value, message.headers)
        return message._replace(decoded=decoded) if decoded else message

    def _by_schema(self, schemas: "Schemas", value: bytes, headers: wire.Headers) -> Decoded | None:
        schema_id = None
        try:
            if (schema_id := wire.frame(value, headers).schema_id) is None:
                return None
            failed = max(self._failed.get(key, -math.inf) for key in (schema_id, None))
            if time.monotonic() < failed + _ASK_AGAIN_AFTER and not schemas.knows(schema_id):
                return None
            named, record = values.read_any(schemas.written, value, headers)
            return Decoded(named or schema_id, values.as_json(record))
        except RegistryError as error:
            self._failed[schema_id if isinstance(error, NotFound) else None] = time.monotonic()
            problem = str(error)
        except (BadValue, RecursionError) as error:
            subject = "a value" if schema_id is None else f"a value of schema {schema_id}"
            problem = f"{subject} {getattr(error, 'problem', 'is nested too deeply to show')}"
        if problem not in self._warned:
            self._warned.add(problem)
            self._warn(f"not decoded: {problem}")
        return None


def _without_registry(value: bytes, headers: wire.Headers) -> Decoded | None:
    """Only a JSON object or array, since a byte of Avro can pass for a JSON number."""
    with contextlib.suppress(BadValue, RecursionError):
        schema_id, body, _ = wire.json_frame(value, headers)
        if (
            schema_id is not None
            and wire.looks_like_json(body)
            and not wire.is_avro_as_json(headers)
        ):
            return Decoded(schema_id, values.as_json(values.read_json(body)))
    return None
