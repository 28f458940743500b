"""The descriptor as plain values."""

import base64
import hashlib
from dataclasses import dataclass

from sidecar.descriptor.parameter import Parameter

PROTOCOL_VERSION = "1.0"


def fingerprint(schema_name: str) -> str:
    """Two ports may share a topic only if this, and their format, are the same."""
    return base64.b64encode(hashlib.sha256(schema_name.encode()).digest()).decode()


@dataclass(frozen=True)
class Contract:
    format: str
    schema_name: str
    fingerprint: str


@dataclass(frozen=True)
class Port:
    name: str
    contract: Contract


@dataclass(frozen=True)
class Descriptor:
    name: str
    description: str = ""
    inlets: tuple[Port, ...] = ()
    outlets: tuple[Port, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    protocol_version: str = PROTOCOL_VERSION
    sdk_name: str = ""
    sdk_version: str = ""
