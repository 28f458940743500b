"""The calls that we make on Confluent's REST API. Each raises only RegistryError."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient

from sidecar.registry.connection import connect
from sidecar.registry.errors import NotFound, Refused, RegistryError
from sidecar.registry.settings import RegistrySettings

REFERENCES_MAX = 200


class Reference(NamedTuple):
    name: str
    subject: str
    version: int


@dataclass(frozen=True)
class Source:
    """A schema as a registry holds it. `kind` is AVRO, JSON or PROTOBUF, or one of Apicurio's."""

    kind: str
    text: str
    references: tuple[Reference, ...] = ()

    @classmethod
    def of_json(cls, kind: str, document: Any) -> "Source":
        """In one spelling, since some registries find a schema only by its very text."""
        return cls(kind, json.dumps(document, separators=(",", ":")))


class Registered(NamedTuple):
    id: int
    version: int


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self.settings = settings

    def by_id(self, schema_id: int | str) -> Source:
        """Text is a GUID."""
        with connect(self.settings, f"fetch schema {schema_id}") as client:
            if isinstance(schema_id, str):
                return _source(client.get_schema_by_guid(schema_id))
            return _source(client.get_schema(schema_id))

    def by_version(self, subject: str, version: int) -> Source:
        """Even if it is soft-deleted, since other schemas may still refer to it."""
        with connect(self.settings, f"fetch version {version} of {subject}") as client:
            return _source(client.get_version(subject, version, deleted=True).schema)

    def id_of(self, subject: str, version: int) -> int:
        with connect(self.settings, f"fetch version {version} of {subject}") as client:
            found: Any = client.get_version(subject, version)
            return int(found.schema_id)

    def referenced(self, source: Source) -> dict[Reference, Source]:
        """All that it refers to, directly or not, each after what it refers to itself."""
        found: dict[Reference, Source] = {}
        seen: set[Reference] = set()

        def visit(referrer: Source) -> None:
            for reference in referrer.references:
                if reference not in seen:
                    seen.add(reference)
                    if len(seen) > REFERENCES_MAX:
                        raise RegistryError(f"a schema refers to over {REFERENCES_MAX} others")
                    other = self.by_version(reference.subject, reference.version)
                    visit(other)
                    found[reference] = other

        visit(source)
        return found

    def versions(self, subject: str) -> list[int]:
        """Empty if there is no such subject."""
        with contextlib.suppress(NotFound), connect(self.settings, f"list {subject}") as client:
            return sorted(map(int, client.get_versions(subject)))
        return []

    def find(self, subject: str, source: Source) -> Registered | None:
        with contextlib.suppress(NotFound), connect(self.settings, f"look up {subject}") as client:
            return _find(client, subject, source)
        return None

    def register(self, subject: str, source: Source) -> Registered:
        with connect(self.settings, f"register {subject}") as client:
            client.register_schema(subject, _schema(source))
            # Not every registry's answer gives the version.
            return _find(client, subject, source)

    def register_under(self, subject: str, source: Source, mode: str) -> Registered:
        """It leaves the subject in that mode, unless the schema is refused."""
        if not self.versions(subject):
            # Apicurio keeps no mode for a subject that it does not have yet.
            found = self.register(subject, source)
            if self.mode(subject) != mode:
                self.set_mode(subject, mode)
            return found
        known, before = self.find(subject, source), self.mode(subject)
        if before == mode:
            return known or self.register(subject, source)
        self.set_mode(subject, mode)
        try:
            return known or self.register(subject, source)
        except Refused as refusal:
            try:
                self.set_mode(subject, before)
            except RegistryError:
                raise Refused(f"{refusal}; its mode stays {mode}, and was {before}") from None
            raise

    def accepts(self, subject: str, source: Source) -> bool:
        """Whether it fits the subject's latest version, under the subject's present mode."""
        with connect(self.settings, f"check {subject}") as client:
            return bool(client.test_compatibility(subject, _schema(source)))

    def mode(self, subject: str | None) -> str | None:
        """The subject's own, if it has one. For None, the registry's."""
        purpose = f"read the mode of {subject or 'all subjects'}"
        with contextlib.suppress(NotFound), connect(self.settings, purpose) as client:
            return str(client.get_compatibility(subject))
        return None

    def mode_in_force(self, subject: str) -> str | None:
        """Its own, or else the registry's. None for a subject with no mode and no version yet."""
        return self.mode(subject) or (self.mode(None) if self.versions(subject) else None)

    def set_mode(self, subject: str, mode: str | None) -> None:
        """None puts the subject back under the registry's own mode."""
        with connect(self.settings, f"set the mode of {subject}") as client:
            if mode is None:
                # Registries answer this in different shapes, after doing it.
                with contextlib.suppress(AttributeError, ValueError):
                    client.delete_config(subject)
            else:
                client.set_compatibility(subject, mode)


def with_imports(
    subject: str,
    main: str,
    files: Mapping[str, tuple[str, Iterable[str]]],
    place: Callable[[str, Source], Registered],
) -> Source:
    """The Protobuf file `main`. Each that it imports is a subject, which `place` provides.

    `files` has the text and the imports of each, but not of those that registries have built in.
    """
    placed: dict[str, Reference] = {}

    def source_of(name: str) -> Source:
        text, imports = files[name]
        own = [other for other in imports if other in files]
        for other in own:
            if other not in placed:
                its = f"{subject}-{other.replace('/', '.')}"
                placed[other] = Reference(other, its, place(its, source_of(other)).version)
        return Source("PROTOBUF", text, tuple(placed[other] for other in own))

    return source_of(main)


def _find(client: SchemaRegistryClient, subject: str, source: Source) -> Registered:
    found: Any = client.lookup_schema(subject, _schema(source))
    return Registered(int(found.schema_id), int(found.version))


def _schema(source: Source) -> Schema:
    return Schema(source.text, source.kind, [SchemaReference(*each) for each in source.references])


def _source(schema: Any) -> Source:
    references = (
        Reference(str(each.name), str(each.subject), int(each.version))
        for each in schema.references or ()
    )
    if not isinstance(schema.schema_str, str):
        raise TypeError("the answer holds no schema")
    return Source(str(schema.schema_type or "AVRO"), schema.schema_str, tuple(references))
