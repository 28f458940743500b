"""Registering a contract's schema and mode. Every step can be done twice."""

import contextlib
from collections.abc import Callable
from typing import Any

from sidecar.contracts.compatibility import Mode
from sidecar.contracts.model import Contract
from sidecar.contracts.schemas import Schema, SchemaKind, read_document
from sidecar.contracts.schemas.protobuf import MAIN_FILE, gather_files
from sidecar.contracts.schemas.sources import Sources
from sidecar.contracts.store import Publication, Store
from sidecar.registry import apicurio
from sidecar.registry.client import Reference, Registered, Registry, Source
from sidecar.registry.errors import Refused, RegistryError
from sidecar.text.files import read_text

_APICURIO_ONLY = (SchemaKind.OPENAPI, SchemaKind.GRAPHQL)
_DRAFT_07 = "http://json-schema.org/draft-07/schema#"
_AFTER_DRAFT_07 = frozenset(
    {"prefixItems", "unevaluatedItems", "unevaluatedProperties", "minContains", "maxContains"}
    | {"dependentRequired", "dependentSchemas", "$anchor", "$dynamicAnchor", "$dynamicRef"}
)
# Draft-07 ignores whatever stands beside a `$ref`, which changes nothing only for these.
_BESIDE_A_REFERENCE = frozenset({"$ref", "title", "description", "$comment", "examples"})


def publish(
    store: Store, contract: Contract, registry: Registry, *, strict: bool, dry_run: bool
) -> tuple[Publication, str]:
    """The store's result, and a line on the registry's. The store changes only if both agree."""
    said: list[str] = []

    def in_registry(contract: Contract) -> None:
        # Publishing an old version again must not bring its mode back.
        major = [contract, *(store.history(contract.schema_name) if store.exists() else ())]
        mode = _level(max(major, key=lambda each: each.version).mode)
        said.append((_rehearse if dry_run else _register)(registry, contract, mode))

    publication = store.publish(contract, strict=strict, dry_run=dry_run, before_commit=in_registry)
    if dry_run:
        in_registry(contract)
    return publication, said[0]


def _level(mode: Mode) -> str:
    """The store compares with every version of a major, and so should the registry."""
    return mode.value if mode is Mode.NONE else f"{mode.value}_TRANSITIVE"


def _register(registry: Registry, contract: Contract, mode: str) -> str:
    subject = contract.schema_name
    if contract.schema.kind in _APICURIO_ONLY:
        source = _source(contract.schema)
        version = apicurio.publish(registry.settings, subject, str(contract.version), source)
        return f"in the registry: the artifact {subject}, version {version}"

    def register_import(name: str, source: Source) -> Registered:
        # It is judged as a part of the main file, which is where a change shows.
        return _register_under(registry, name, source, "NONE")

    found = _register_under(registry, subject, _with_imports(contract, register_import), mode)
    return f"in the registry: {subject} version {found.version}, id {found.id}, mode {mode}"


def _register_under(registry: Registry, subject: str, source: Source, mode: str) -> Registered:
    if not registry.versions(subject):
        # Apicurio keeps no mode for a subject that it does not have yet.
        found = registry.register(subject, source)
        if registry.mode(subject) != mode:
            registry.set_mode(subject, mode)
        return found
    known, before = registry.find(subject, source), registry.mode(subject)
    if before == mode:
        return known or registry.register(subject, source)
    registry.set_mode(subject, mode)
    try:
        return known or registry.register(subject, source)
    except Refused as refusal:
        try:
            registry.set_mode(subject, before)
        except RegistryError:
            raise Refused(f"{refusal}; its mode stays {mode}, and was {before}") from None
        raise


def _rehearse(registry: Registry, contract: Contract, mode: str) -> str:
    subject = contract.schema_name
    if contract.schema.kind in _APICURIO_ONLY:
        apicurio.artifacts_url(registry.settings)
        return f"would register: the artifact {subject}; the registry was not asked"
    if not registry.versions(subject):
        return f"would register: {subject}, a new subject, with mode {mode}"

    def find_import(name: str, source: Source) -> Registered:
        if found := registry.find(name, source):
            return found
        raise _NewImport

    with contextlib.suppress(_NewImport):
        source = _with_imports(contract, find_import)
        if found := registry.find(subject, source):
            return f"in the registry: {subject} version {found.version}, id {found.id}"
        if registry.mode(subject) == mode:
            if not registry.accepts(subject, source):
                raise Refused(f"the registry finds it incompatible with {subject}, under {mode}")
            return f"would register: a new version of {subject}, which fits the latest"
    return f"would register: {subject}; the registry cannot judge a new mode or import beforehand"


class _NewImport(Exception):
    pass


def _source(schema: Schema) -> Source:
    """One text. A JSON Schema or an OpenAPI document that spans files is sent as its bundle."""
    if schema.kind is SchemaKind.GRAPHQL:
        return Source("GRAPHQL", read_text(schema.path))
    if schema.kind is SchemaKind.JSON_SCHEMA:
        if len(schema.files) == 1:
            return Source.of_json("JSON", read_document(schema.path).value)
        # Older registries cannot compare schemas of a later draft.
        draft = {"$schema": _DRAFT_07} if _fits_draft_07(schema.document) else {}
        return Source.of_json("JSON", schema.document | draft)
    return Source.of_json(schema.kind.name, schema.document)


def _fits_draft_07(value: Any) -> bool:
    """Whether this part of a 2020-12 bundle means the same there. It errs towards no."""
    if isinstance(value, list):
        return all(map(_fits_draft_07, value))
    if not isinstance(value, dict):
        return True
    if value.keys() & _AFTER_DRAFT_07 or ("$ref" in value and value.keys() - _BESIDE_A_REFERENCE):
        return False
    return all(map(_fits_draft_07, value.values()))


def _with_imports(contract: Contract, place: Callable[[str, Source], Registered]) -> Source:
    """Each file that a Protobuf schema imports is a subject of its own, which `place` provides."""
    schema = contract.schema
    if schema.kind is not SchemaKind.PROTOBUF:
        return _source(schema)
    paths = gather_files(Sources(schema.path, contract.path.parent))
    imports = {file.name: file.dependency for file in schema.document.file}
    placed: dict[str, Reference] = {}

    def source_of(name: str) -> Source:
        # Registries know the google/protobuf files already.
        own = [other for other in imports[name] if other in paths]
        for other in own:
            if other not in placed:
                subject = f"{contract.schema_name}-{other.replace('/', '.')}"
                placed[other] = Reference(other, subject, place(subject, source_of(other)).version)
        return Source("PROTOBUF", read_text(paths[name]), tuple(placed[other] for other in own))

    return source_of(MAIN_FILE)
