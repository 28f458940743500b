"""Writing ODCS files."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sidecar.contracts.compatibility import Mode
from sidecar.contracts.expectations import Expectation
from sidecar.contracts.naming import Version, checked_dataset
from sidecar.contracts.odcs.quality import write_quality
from sidecar.contracts.odcs.reading import MODE_PROPERTY
from sidecar.contracts.schemas import Schema, SchemaKind

API_VERSION = "v3.1.0"
_FORMATS = {SchemaKind.AVRO: "avro", SchemaKind.PROTOBUF: "protobuf"}
_FLOAT = "tag:yaml.org,2002:float"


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
        "properties": write_quality(expectations, schema),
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


def to_yaml(document: Mapping[str, Any]) -> str:
    """Text that reads back the same under YAML 1.1, under 1.2, and in our own reader."""
    return yaml.dump(
        dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf
    )


def _without_empty(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Only double quotes keep the line breaks other than \n from being folded away.
    style = "|" if "\n" in text else None
    if not text.replace("\n", "").isprintable():
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
# The reader's floats remember how they were spelled, and `1.10` must stay that.
_Dumper.add_multi_representer(float, lambda dumper, n: dumper.represent_scalar(_FLOAT, str(n)))
# PyYAML takes 1e3 and 09 for text, and would leave such text unquoted for others to misread.
_Dumper.add_implicit_resolver(
    _FLOAT, re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"), list("-+.0123456789")
)
