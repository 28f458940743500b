"""What a streamlet declares about itself: its name, ports, contracts, parameters and state."""

from sidecar.descriptor.checks import DEFAULT_FORMATS, differences, validate
from sidecar.descriptor.document import DescriptorError, read_descriptor, to_json
from sidecar.descriptor.model import (
    PROTOCOL_VERSION,
    Contract,
    Descriptor,
    Port,
    State,
    Timer,
    fingerprint,
)
from sidecar.descriptor.parameter import Parameter, ParameterType

__all__ = [
    "DEFAULT_FORMATS",
    "PROTOCOL_VERSION",
    "Contract",
    "Descriptor",
    "DescriptorError",
    "Parameter",
    "ParameterType",
    "Port",
    "State",
    "Timer",
    "differences",
    "fingerprint",
    "read_descriptor",
    "to_json",
    "validate",
]
