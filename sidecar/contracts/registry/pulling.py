"""Importing a subject's versions into a store."""

import copy
import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.contracts.compatibility import Mode, compare
from sidecar.contracts.errors import ContractError
from sidecar.contracts.model import Contract
from sidecar.contracts.naming import Reference, Version
from sidecar.contracts.odcs.dataset import Dataset
from sidecar.contracts.odcs.nodes import Node
from sidecar.contracts.odcs.reading import MODE_PROPERTY, load_contract
from sidecar.contracts.odcs.writing import new_document
from sidecar.contracts.schemas import Schema, SchemaKind, load_schema, read_document
from sidecar.contracts.store import Store
from sidecar.registry.avro import standing_alone
from sidecar.registry.client import Registry, Source
from sidecar.text.yaml_text import to_yaml

_SUFFIXES = {"AVRO": ".avsc", "JSON": ".json", "PROTOBUF": ".proto"}
_DRAFT = "_draft.odcs.yaml"


class _Fetched(NamedTuple):
    number: int
    schema: Schema


def pull(
    store: Store,
    registry: Registry,
    subject: str,
    *,
    name: str | None = None,
    owner: str | None = None,
    mode: Mode | None = None,
) -> Iterator[str]:
    """A line for each version. All are fetched and read before the first is stored."""
    target = _target(name, subject)
    history = store.history(str(target)) if store.exists() else []
    numbers = registry.versions(subject)
    if not numbers:
        raise ContractError(f"the registry at {registry.settings.url} has no subject {subject}")
    if not history and not owner:
        raise ContractError(f"a registry does not say who owns {target}: give --owner")
    mode = mode or (history[-1].mode if history else _mode_of(registry, subject))
    with tempfile.TemporaryDirectory(prefix="flow-pull-") as temporary:
        fetched, skipped = [], []
        try:
            for number in numbers:
                try:
                    fetched.append(_fetch(registry, subject, number, target.dataset, temporary))
                except ContractError as error:
                    # A registry keeps what it once accepted, and that must not block what followed.
                    if number == numbers[-1]:
                        raise
                    skipped.append(f"skipped: version {number} is unusable: {error.problems[0]}")
            yield from (line.replace(f"{temporary}/", "") for line in skipped)
            yield from _store_new(store, target, fetched, history, owner, mode)
        except ContractError as error:
            problems = [problem.replace(f"{temporary}/", "") for problem in error.problems]
            raise ContractError([f"cannot pull {subject}:", *problems]) from None


def _target(name: str | None, subject: str) -> Reference:
    try:
        target = Reference.parse(name or subject.removesuffix("-value"))
    except ContractError as error:
        raise ContractError([*error.problems, "choose another name with --as"]) from None
    if target.version is not None:
        raise ContractError("--as takes a dataset or a schema name, such as orders or orders.v1")
    return target


def _mode_of(registry: Registry, subject: str) -> Mode:
    level = registry.mode(subject) or registry.mode(None) or Mode.BACKWARD
    return Mode.__members__.get(level.removesuffix("_TRANSITIVE"), Mode.FULL)


def _fetch(registry: Registry, subject: str, number: int, dataset: str, root: str) -> _Fetched:
    source = registry.by_version(subject, number)
    if source.kind not in _SUFFIXES:
        raise ContractError(f"version {number} is {source.kind}, not Avro, JSON or Protobuf")
    folder, main = Path(root, f"version {number}"), dataset + _SUFFIXES[source.kind]
    try:
        for name, text in _files(registry, main, source).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except (ValueError, OSError, RecursionError) as error:
        raise ContractError(f"version {number}: {error}") from None
    return _Fetched(number, load_schema(folder / main, root=folder))


def _files(registry: Registry, main: str, source: Source) -> dict[str, str]:
    referenced = registry.referenced(source)
    if source.kind == "AVRO":
        document = standing_alone(source.text, [other.text for other in referenced.values()])
        return {main: json.dumps(document, indent=2) + "\n"}
    files: dict[str, str] = {}
    waiting = [(main, source)]
    for name, each in waiting:
        text = each.text
        if each.kind == "JSON":
            text = json.dumps(json.loads(text), indent=2) + "\n"
        elif re.fullmatch(r"[A-Za-z0-9+/]+=*", text):
            raise ValueError("it is compiled, not .proto text; publish its source instead")
        if name in files:
            if files[name] != text:
                raise ValueError(f"it refers to two different schemas as {name}")
            continue
        files[name] = text
        # An import starts at the root, and a `$ref` beside its own file.
        base = "" if each.kind == "PROTOBUF" else posixpath.dirname(name)
        for reference in each.references:
            path = posixpath.normpath(posixpath.join(base, reference.name))
            if ":" in path or path.startswith(("/", "..")):
                raise ValueError(f"it refers to {reference.name}, which is not a path within it")
            waiting.append((path, referenced[reference]))
    return files


def _store_new(
    store: Store,
    target: Reference,
    fetched: list[_Fetched],
    history: list[Contract],
    owner: str | None,
    mode: Mode,
) -> Iterator[str]:
    stored = {
        number: next((old for old in history if _is_same(old.schema, schema)), None)
        for number, schema in fetched
    }
    reached = max((number for number, old in stored.items() if old), default=0)
    latest = history[-1] if history else None
    for number, schema in fetched:
        if old := stored[number]:
            yield f"unchanged: version {number} is {old}"
        elif number < reached:
            # Stored now, it would become the current version.
            yield f"skipped: version {number} is older than what the store has"
        else:
            version = store.next_version(str(target), schema, mode)
            if not target.covers(version):
                binding = mode | latest.mode if latest else mode
                raise ContractError(
                    f"version {number} needs a new major under the mode {binding}, so it cannot "
                    f"be {target}; give --as {target.dataset} to allow new majors"
                )
            draft = schema.path.with_name(_DRAFT)
            document = _document(target.dataset, version, schema, latest, owner, mode)
            draft.write_text(to_yaml(document), encoding="utf-8")
            latest = store.publish(load_contract(draft)).contract
            yield f"pulled: version {number} as {latest}"


def _is_same(old: Schema, new: Schema) -> bool:
    if old.kind is not new.kind:
        return False
    if old.kind is SchemaKind.PROTOBUF:
        # A registry lays it out in its own way, and may drop its comments.
        return not compare(old, new).shape_changed
    return bool(old.document == new.document) or (
        # A bundle is bundled again when it is read, which may rename its definitions.
        len(old.files) > 1 and not compare(old, new).shape_changed
    )


def _document(
    dataset: str,
    version: Version,
    schema: Schema,
    latest: Contract | None,
    owner: str | None,
    mode: Mode,
) -> dict[str, Any]:
    """A registry has only the schema, so the rest carries over from the version before."""
    fresh = new_document(
        dataset, version, schema, folder=schema.path.parent, owner=owner or "", mode=mode
    )
    if latest is None:
        return fresh
    document = copy.deepcopy(dict(latest.document))
    document |= {"version": fresh["version"], "status": fresh["status"]}
    if owner and owner != latest.owner:
        document["team"] = fresh["team"]
    custom = document.get("customProperties", ())
    others = [each for each in custom if each.get("property") != MODE_PROPERTY]
    document["customProperties"] = [*fresh["customProperties"], *others]
    entry = (document.setdefault("schema", []) or fresh["schema"])[0]
    kept = [x for x in entry.get("authoritativeDefinitions", ()) if x["type"] != "implementation"]
    url = schema.path.name + f"#{latest.message}" * bool(latest.message)
    entry["authoritativeDefinitions"] = [{"type": "implementation", "url": url}, *kept]
    document["schema"] = [entry]
    carried = Node(read_document(latest.path), [], entry)
    for node, field in Dataset(carried, schema.path.with_name(_DRAFT)).mistyped(schema):
        node.value["logicalType"] = field.json_type
    return document
