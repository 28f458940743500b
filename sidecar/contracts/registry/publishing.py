"""Registering a contract's schema and mode. Every step can be done twice."""

import contextlib
from collections.abc import Callable

from sidecar.contracts.compatibility import Mode
from sidecar.contracts.model import Contract
from sidecar.contracts.schemas import Schema, SchemaKind, read_document
from sidecar.contracts.schemas.protobuf import MAIN_FILE, gather_files
from sidecar.contracts.schemas.sources import Sources
from sidecar.contracts.store import Publication, Store
from sidecar.registry import apicurio
from sidecar.registry.client import Registered, Registry, Source, with_imports
from sidecar.registry.errors import Refused
from sidecar.registry.json_schema import in_oldest_draft
from sidecar.text.files import read_text

_APICURIO_ONLY = (SchemaKind.OPENAPI, SchemaKind.GRAPHQL)


def publish(
    store: Store,
    contract: Contract,
    registry: Registry,
    *,
    strict: bool,
    dry_run: bool,
    subject: str | None = None,
) -> tuple[Publication, str]:
    """The store's result, and a line on the registry's. The store changes only if both agree."""
    said: list[str] = []
    name = subject or contract.schema_name

    def in_registry(contract: Contract) -> None:
        # Publishing an old version again must not bring its mode back.
        major = [contract, *(store.history(contract.schema_name) if store.exists() else ())]
        mode = max(major, key=lambda each: each.version).mode
        # The store compares with every version of a major, and so should the registry.
        level = mode.value if mode is Mode.NONE else f"{mode.value}_TRANSITIVE"
        said.append((_rehearse if dry_run else _register)(registry, contract, name, level))

    publication = store.publish(contract, strict=strict, dry_run=dry_run, before_commit=in_registry)
    if dry_run:
        in_registry(contract)
    return publication, said[0]


def _register(registry: Registry, contract: Contract, subject: str, mode: str) -> str:
    if contract.schema.kind in _APICURIO_ONLY:
        source = _source(contract.schema)
        version = apicurio.publish(registry.settings, subject, str(contract.version), source)
        return f"in the registry: the artifact {subject}, version {version}"

    def register_import(name: str, source: Source) -> Registered:
        # It is judged as a part of the main file, which is where a change shows.
        return registry.register_under(name, source, "NONE")

    source = _with_imports(contract, subject, register_import)
    if subject != contract.schema_name and (own := registry.mode_in_force(subject)):
        # A subject that was chosen is guarded by somebody's rule, which is not ours to change.
        found, mode = registry.find(subject, source) or registry.register(subject, source), own
    else:
        found = registry.register_under(subject, source, mode)
    return f"in the registry: {subject} version {found.version}, id {found.id}, mode {mode}"


def _rehearse(registry: Registry, contract: Contract, subject: str, mode: str) -> str:
    if contract.schema.kind in _APICURIO_ONLY:
        apicurio.artifacts_url(registry.settings)
        return f"would register: the artifact {subject}; the registry was not asked"
    if subject != contract.schema_name and (own := registry.mode_in_force(subject)):
        mode = own
    if not registry.versions(subject):
        return f"would register: {subject}, a new subject, with mode {mode}"

    def find_import(name: str, source: Source) -> Registered:
        if found := registry.find(name, source):
            return found
        raise _NewImport

    with contextlib.suppress(_NewImport):
        source = _with_imports(contract, subject, find_import)
        if found := registry.find(subject, source):
            return f"in the registry: {subject} version {found.version}, id {found.id}"
        if registry.mode_in_force(subject) == mode:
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
        return Source.of_json("JSON", in_oldest_draft(schema.document))
    return Source.of_json(schema.kind.name, schema.document)


def _with_imports(
    contract: Contract, subject: str, place: Callable[[str, Source], Registered]
) -> Source:
    schema = contract.schema
    if schema.kind is not SchemaKind.PROTOBUF:
        return _source(schema)
    paths = gather_files(Sources(schema.path, contract.path.parent))
    own = (file for file in schema.document.file if file.name in paths)
    files = {file.name: (read_text(paths[file.name]), file.dependency) for file in own}
    return with_imports(subject, MAIN_FILE, files, place)
