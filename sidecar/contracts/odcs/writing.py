"""Writing ODCS files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sidecar.contracts.compatibility import Mode
from sidecar.contracts.expectations import Expectation, Limit, Required, Unique
from sidecar.contracts.naming import Version, checked_dataset
from sidecar.contracts.odcs.quality import ENGINE
from sidecar.contracts.odcs.reading import MODE_PROPERTY
from sidecar.contracts.schemas import Schema, SchemaKind

API_VERSION = "v3.1.0"
_FORMATS = {SchemaKind.AVRO: "avro", SchemaKind.PROTOBUF: "protobuf"}


def new_document(
    dataset: str,
    version: Version,
    schema: Schema,
    *,
    folder: Path,
    owner: str,
    mode: Mode = Mode.FULL,
    topic: str | None = None,
    server: tuple[str, str] | None = None,
    expectations: Iterable[Expectation] = (),
    sla: Sequence[Mapping[str, Any]] = (),
    custom: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A draft, for a file in `folder`. `server` is a name and its brokers."""
    url = Path(os.path.relpath(os.path.realpath(schema.path), os.path.realpath(folder))).as_posix()
    described = {
        "name": dataset,
        "physicalName": topic,
        "physicalType": "topic",
        "logicalType": "object",
        "authoritativeDefinitions": [{"type": "implementation", "url": url}],
        "properties": _properties(expectations, schema),
    }
    kafka = {"type": "kafka", "format": _FORMATS.get(schema.kind, "json")}
    properties = {MODE_PROPERTY: mode.value, **(custom or {})}
    document = {
        "apiVersion": API_VERSION,
        "kind": "DataContract",
        "id": checked_dataset(dataset),
        "name": dataset,
        "version": str(version),
        "status": "draft",
        "description": schema.description and {"purpose": schema.description},
        "team": {"members": [{"username": owner, "role": "owner"}]},
        "servers": server and [{"server": server[0], "host": server[1], **kafka}],
        "schema": [_without_empty(described)],
        "slaProperties": list(sla),
        "customProperties": [
            {"property": name, "value": value} for name, value in _without_empty(properties).items()
        ],
    }
    return _without_empty(document)


def _properties(expectations: Iterable[Expectation], schema: Schema) -> list[dict[str, Any]]:
    """The `properties` of the fields that have expectations. The schema file lists the rest."""
    fields = {found.path: found for found in schema.fields}
    top: dict[str, Any] = {"properties": []}
    written = {"": top}

    def entry_for(path: str) -> dict[str, Any]:
        if path not in written:
            json_type = fields[path].json_type if path in fields else "any"
            entry = written[path] = {"logicalType": "string" if json_type == "any" else json_type}
            parent_path = _parent(path, fields)
            parent = entry_for(parent_path)
            if path.endswith("[]"):
                parent.update(logicalType="array", items=entry)
            else:
                written[path] = {"name": path[len(parent_path) :].removeprefix("."), **entry}
                parent["logicalType"] = "object"
                parent.setdefault("properties", []).append(written[path])
        return written[path]

    for expectation in expectations:
        entry = entry_for(expectation.field)
        if isinstance(expectation, Required) and expectation.if_parent:
            entry["required"] = True
        elif isinstance(expectation, Limit) and not expectation.complaint:
            entry.setdefault("logicalTypeOptions", {}).update(expectation.given)
        elif isinstance(expectation, Unique) and expectation.together_with:
            for path in (expectation.field, *expectation.together_with):
                entry_for(path)["primaryKey"] = True
        else:
            entry.setdefault("quality", []).append(_entry(expectation))
        if expectation.rule.startswith("range") and entry["logicalType"] == "string":
            is_of_times = isinstance(expectation, Limit) and expectation.is_of_times
            entry["logicalType"] = "timestamp" if is_of_times else "number"
    properties: list[dict[str, Any]] = top["properties"]
    return properties


def _parent(path: str, fields: Iterable[str]) -> str:
    if path.endswith("[]"):
        return path[:-2]
    # A name may hold dots, so only a dot that follows a real field starts a new level.
    parent = path
    while parent := parent.rpartition(".")[0]:
        if parent in fields or parent.endswith(("[]", "*")):
            break
    return parent


def _entry(expectation: Expectation) -> dict[str, Any]:
    if isinstance(expectation, Unique):
        return {"metric": "duplicateValues", "mustBe": 0, "description": "Within a batch."}
    if not isinstance(expectation, Limit):
        return {"metric": "nullValues", "mustBe": 0}
    if expectation.rule.startswith("range"):
        return {"type": "custom", "engine": ENGINE, "implementation": expectation.given}
    arguments = {key.replace("enum", "validValues"): x for key, x in expectation.given.items()}
    return {"metric": "invalidValues", "arguments": arguments, "mustBe": 0}


def _without_empty(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}
