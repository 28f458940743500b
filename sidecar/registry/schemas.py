"""Schemas by id and ids by schema, each asked of the registry once."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from sidecar.registry.avro import AvroSchema, standing_alone
from sidecar.registry.client import Registry, Source
from sidecar.registry.errors import AvroError, RegistryError
from sidecar.registry.settings import PREFIX

_Answer = TypeVar("_Answer")


class Written(NamedTuple):
    """What an id stands for. `avro` is set if that is its kind."""

    kind: str
    avro: AvroSchema | None = None


class Schemas:
    """Safe for threads. A registry never changes what an id means, so nothing expires."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._known: dict[Hashable, Any] = {}
        self._asked: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def knows(self, key: int | tuple[str, AvroSchema]) -> bool:
        """Whether `written(key)` or `id_of(*key)` would answer without waiting."""
        return key in self._known

    def written(self, schema_id: int) -> Written:
        return self._once(schema_id, lambda: self._fetch(schema_id))

    def avro(self, schema_id: int) -> AvroSchema:
        kind, schema = self.written(schema_id)
        if schema is None:
            raise AvroError(f"names schema {schema_id}, which is {kind}, not Avro")
        return schema

    def id_of(self, subject: str, schema: AvroSchema) -> int:
        return self._once((subject, schema), lambda: self._register(subject, schema))

    def _fetch(self, schema_id: int) -> Written:
        source = self._registry.by_id(schema_id)
        if source.kind != "AVRO":
            return Written(source.kind)
        referenced = [other.text for other in self._registry.referenced(source).values()]
        try:
            return Written(source.kind, AvroSchema(standing_alone(source.text, referenced)))
        except (ValueError, RecursionError) as error:
            raise RegistryError(f"the registry's schema {schema_id} is unusable: {error}") from None

    def _register(self, subject: str, schema: AvroSchema) -> int:
        source = Source.of_json("AVRO", schema.document)
        # Looking first lets a streamlet run with credentials that can only read.
        if found := self._registry.find(subject, source):
            return found.id
        if not self._registry.settings.auto_register:
            raise RegistryError(
                f"the outlet's schema is not a version of {subject}, and {PREFIX}AUTO_REGISTER is "
                "false; run flow contract publish --registry"
            )
        return self._registry.register(subject, source).id

    def _once(self, key: Hashable, ask: Callable[[], _Answer]) -> _Answer:
        """Threads that want the same thing share one request, and so one wait if it fails."""
        answer: _Answer
        with self._lock:
            if key in self._known:
                answer = self._known[key]
                return answer
            theirs = self._asked.get(key)
            if theirs is None:
                ours = self._asked[key] = Future()
        if theirs is not None:
            if failure := theirs.exception():
                # A new one, as a shared exception would gather every thread's traceback.
                kind = type(failure) if isinstance(failure, RegistryError) else RegistryError
                raise kind(str(failure))
            answer = theirs.result()
            return answer
        try:
            answer = self._known[key] = ask()
            ours.set_result(answer)
            return answer
        except BaseException as error:
            ours.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._asked[key]
