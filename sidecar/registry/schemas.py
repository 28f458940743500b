"""Schemas by id and ids by schema, each asked of the registry once."""

import contextlib
import importlib.util
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from sidecar.registry import apicurio
from sidecar.registry.client import Registered, Registry, Source, with_imports
from sidecar.registry.errors import RegistryError, needs_extra
from sidecar.registry.protobuf import ProtobufSchema
from sidecar.registry.settings import PREFIX
from sidecar.registry.values import Written
from sidecar.registry.wire import SchemaId

if TYPE_CHECKING:
    from sidecar.registry.values import WriterSchema

_Answer = TypeVar("_Answer")

_LIBRARIES = {"AVRO": "fastavro", "PROTOBUF": "grpc_tools"}


class Schemas:
    """Safe for threads. A registry never changes what an id means, so nothing expires."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._known: dict[Hashable, Any] = {}
        self._asked: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def knows(self, key: "SchemaId | tuple[str, WriterSchema]") -> bool:
        """Whether `written(key)` or `id_of(*key)` would answer without waiting."""
        return key in self._known

    def written(self, schema_id: SchemaId) -> Written:
        return self._once(schema_id, lambda: self._fetch(schema_id))

    def id_of(self, subject: str, schema: "WriterSchema") -> int:
        return self._once((subject, schema), lambda: self._identify(subject, schema).id)

    def _fetch(self, schema_id: SchemaId) -> Written:
        referenced = None
        if isinstance(schema_id, str) and " " in schema_id:
            source, referenced = apicurio.fetch(self._registry.settings, schema_id)
        else:
            source = self._registry.by_id(schema_id)
        try:
            return Written(source.kind, self._parse(source, referenced))
        except (ValueError, RecursionError) as error:
            raise RegistryError(f"the registry's schema {schema_id} is unusable: {error}") from None

    def _parse(self, source: Source, referenced: dict[str, Source] | None = None) -> Any:
        """None for JSON, which is read without its schema."""
        if source.kind not in _LIBRARIES:
            return None
        if importlib.util.find_spec(_LIBRARIES[source.kind]) is None:
            raise RegistryError(needs_extra(f"reading {source.kind}", source.kind.lower()))
        if referenced is None:
            found = self._registry.referenced(source)
            referenced = {reference.name: other for reference, other in found.items()}
        texts = {name: other.text for name, other in referenced.items()}
        if source.kind == "PROTOBUF":
            return ProtobufSchema.of_texts(source.text, texts)
        from sidecar.registry.avro import AvroSchema, standing_alone

        return AvroSchema(standing_alone(source.text, texts.values()))

    def _identify(self, subject: str, schema: "WriterSchema") -> Registered:
        if not isinstance(schema, ProtobufSchema):
            return self._place(subject, Source.of_json(schema.kind, schema.document))
        if found := self._find_by_meaning(subject, schema):
            return found
        source = with_imports(subject, schema.file.name, schema.texts(), self._place)
        return self._place(subject, source)

    def _find_by_meaning(self, subject: str, schema: ProtobufSchema) -> Registered | None:
        """To a registry, a published `.proto` file and its descriptor can be two schemas."""
        wanted = schema.declarations()
        for version in reversed(self._registry.versions(subject)):
            source = self._registry.by_version(subject, version)
            with contextlib.suppress(ValueError, RecursionError):
                if source.kind == schema.kind and self._parse(source).declarations() == wanted:
                    return Registered(self._registry.id_of(subject, version), version)
        return None

    def _place(self, subject: str, source: Source) -> Registered:
        # Looking first lets a streamlet run with credentials that can only read.
        if found := self._registry.find(subject, source):
            return found
        if not self._registry.settings.auto_register:
            raise RegistryError(
                f"the outlet's schema is not a version of {subject}, and {PREFIX}AUTO_REGISTER is "
                "false; run flow contract publish --registry"
            )
        return self._registry.register(subject, source)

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
