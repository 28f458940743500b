"""The schemas that a streamlet's ports declare, in a file beside its descriptor.

Only `flow verify --contracts` reads it. The sidecar and the protocol know nothing of schemas.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.descriptor.model import Port
from sidecar.text.files import UnreadableFile, read_text

# Not .json, since every such file in the folder is a descriptor.
SUFFIX = ".schemas"
# A port of these formats has an entry, so that a missing file is not taken for "no schema".
FORMATS_WITH_SCHEMAS = ("avro", "protobuf")


class PortSchema(NamedTuple):
    format: str
    schema_name: str
    # None for an Avro inlet that takes records as they were written.
    schema: Any


def schemas_path(descriptor: Path) -> Path:
    return descriptor.with_suffix(SUFFIX)


def schemas_text(schemas: Mapping[str, PortSchema]) -> str:
    ports = {name: schemas[name]._asdict() for name in sorted(schemas)}
    return json.dumps(ports, indent=2) + "\n"


def read_schemas(descriptor: Path) -> dict[str, PortSchema]:
    """By port name, and empty if there is no such file. Raises UnreadableFile."""
    if not (path := schemas_path(descriptor)).exists():
        return {}
    text = read_text(path)
    try:
        return {name: PortSchema(**entry) for name, entry in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UnreadableFile(f"{path}: is not as flow descriptor writes it") from None


def saved_schema(descriptor: Path | None, port: Port) -> PortSchema | None:
    """None unless it was saved for what the port carries now. Raises UnreadableFile."""
    saved = read_schemas(descriptor).get(port.name) if descriptor else None
    carried = port.contract.format, port.contract.schema_name
    return saved if saved and (saved.format, saved.schema_name) == carried else None
