"""Write a streamlet in Python. `sidecar.sdk.testing` runs one without Kafka or a network."""

from typing import TYPE_CHECKING

from sidecar.descriptor import PROTOCOL_VERSION
from sidecar.registry.errors import AvroError, RegistryError
from sidecar.sdk import json
from sidecar.sdk._avro import AvroInlet, AvroOutlet
from sidecar.sdk._batch import Batch
from sidecar.sdk._emit import Emit, Forward
from sidecar.sdk._json_ports import JsonInlet, JsonOutlet, JsonSchemaOutlet
from sidecar.sdk._parameters import (
    BooleanParameter,
    Config,
    DoubleParameter,
    DurationParameter,
    IntegerParameter,
    MemorySizeParameter,
    Parameter,
    StringParameter,
)
from sidecar.sdk._ports import BytesInlet, BytesOutlet, Inlet, Outlet
from sidecar.sdk._raised import Retry
from sidecar.sdk._record import NULL, Record
from sidecar.sdk._server import Server, serve
from sidecar.sdk._state import JsonTable, State, Timer
from sidecar.sdk._streamlet import Streamlet, describe, quick

if TYPE_CHECKING:
    from sidecar.sdk._protobuf import ProtobufInlet, ProtobufOutlet
else:

    def __getattr__(name: str) -> type:
        # Their libraries would slow the start of every other streamlet.
        if name not in ("ProtobufInlet", "ProtobufOutlet"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from sidecar.sdk import _protobuf

        return getattr(_protobuf, name)


__all__ = [
    "NULL",
    "PROTOCOL_VERSION",
    "AvroError",
    "AvroInlet",
    "AvroOutlet",
    "Batch",
    "BooleanParameter",
    "BytesInlet",
    "BytesOutlet",
    "Config",
    "DoubleParameter",
    "DurationParameter",
    "Emit",
    "Forward",
    "Inlet",
    "IntegerParameter",
    "JsonInlet",
    "JsonOutlet",
    "JsonSchemaOutlet",
    "JsonTable",
    "MemorySizeParameter",
    "Outlet",
    "Parameter",
    "ProtobufInlet",
    "ProtobufOutlet",
    "Record",
    "RegistryError",
    "Retry",
    "Server",
    "State",
    "Streamlet",
    "StringParameter",
    "Timer",
    "describe",
    "json",
    "quick",
    "serve",
]
