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
class State:
    name: str
    # 0 is for ever.
    ttl_ms: int = 0


@dataclass(frozen=True)
class Timer:
    name: str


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
    states: tuple[State, ...] = ()
    timers: tuple[Timer, ...] = ()
    tables: tuple[Port, ...] = ()

    @property
    def needs_changelog(self) -> bool:
        """If so, it runs exactly once."""
        return bool(self.states or self.timers)

    @property
    def needs_store(self) -> bool:
        """If so, its inlets are assigned together, by partition number."""
        return bool(self.states or self.timers or self.tables)
