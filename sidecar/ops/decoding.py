"""Showing values that are in a schema registry's wire format."""

import base64
import datetime
import json
import math
import time
from collections.abc import Callable
from typing import Any

from sidecar.ops.message import Decoded, Message
from sidecar.registry import wire
from sidecar.registry.client import Registry
from sidecar.registry.errors import AvroError, NotFound, RegistryError
from sidecar.registry.schemas import Schemas

_ASK_AGAIN_AFTER = 30.0


class Decoder:
    """A value that cannot be decoded is left as it is: it may be the one that is looked for."""

    def __init__(self, registry: Registry, warn: Callable[[str], None]) -> None:
        self._schemas = Schemas(registry)
        self._warn = warn
        self._warned: set[str] = set()
        # When asking last failed, for an id, or under None for the registry as a whole.
        self._failed: dict[int | None, float] = {}

    def decode(self, message: Message) -> Message:
        if message.value is None or not wire.is_framed(message.value):
            return message
        schema_id = wire.schema_id_of(message.value)
        failed = max(self._failed.get(key, -math.inf) for key in (schema_id, None))
        if time.monotonic() < failed + _ASK_AGAIN_AFTER and not self._schemas.knows(schema_id):
            return message
        try:
            value = _as_json(self._read(schema_id, message.value[wire.HEAD_BYTES :]))
            return message._replace(decoded=Decoded(schema_id, value))
        except RegistryError as error:
            self._failed[schema_id if isinstance(error, NotFound) else None] = time.monotonic()
            problem = str(error)
        except AvroError as error:
            problem = f"a value of schema {schema_id} {error.problem}"
        except (ValueError, RecursionError):
            problem = f"a value of schema {schema_id} is not JSON that can be shown"
        if problem not in self._warned:
            self._warned.add(problem)
            self._warn(f"not decoded: {problem}")
        return message

    def _read(self, schema_id: int, body: bytes) -> Any:
        if self._schemas.written(schema_id).kind == "JSON":
            return json.loads(body)
        return self._schemas.avro(schema_id).read(body)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    # What is left to turn into text is a decimal or a UUID.
    return value if value is None or isinstance(value, str | int) else str(value)
