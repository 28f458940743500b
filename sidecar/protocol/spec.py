"""A descriptor as discovery carries it."""

from sidecar.descriptor import Contract, Descriptor, Parameter, ParameterType, Port, State, Timer
from sidecar.protocol import MalformedMessage
from sidecar.protocol.generated import ankka_pb2


def to_spec(descriptor: Descriptor) -> ankka_pb2.Spec:
    spec = ankka_pb2.Spec(
        protocol_version=descriptor.protocol_version,
        streamlet=ankka_pb2.StreamletDescriptor(
            name=descriptor.name,
            description=descriptor.description,
            inlets=[_to_port(port) for port in descriptor.inlets],
            outlets=[_to_port(port) for port in descriptor.outlets],
            config_parameters=[_to_parameter(parameter) for parameter in descriptor.parameters],
            states=[ankka_pb2.State(**vars(state)) for state in descriptor.states],
            timers=[ankka_pb2.Timer(name=timer.name) for timer in descriptor.timers],
            tables=[_to_port(port) for port in descriptor.tables],
        ),
    )
    if descriptor.sdk_name or descriptor.sdk_version:
        spec.sdk.name = descriptor.sdk_name
        spec.sdk.version = descriptor.sdk_version
    return spec


def from_spec(spec: ankka_pb2.Spec) -> Descriptor:
    """The result is not validated. A parameter of an unknown type raises `MalformedMessage`."""
    streamlet = spec.streamlet
    return Descriptor(
        name=streamlet.name,
        description=streamlet.description,
        inlets=tuple(_from_port(port) for port in streamlet.inlets),
        outlets=tuple(_from_port(port) for port in streamlet.outlets),
        parameters=tuple(_from_parameter(parameter) for parameter in streamlet.config_parameters),
        protocol_version=spec.protocol_version,
        sdk_name=spec.sdk.name,
        sdk_version=spec.sdk.version,
        states=tuple(State(state.name, state.ttl_ms) for state in streamlet.states),
        timers=tuple(Timer(timer.name) for timer in streamlet.timers),
        tables=tuple(_from_port(port) for port in streamlet.tables),
    )


def _to_port(port: Port) -> ankka_pb2.Port:
    contract = ankka_pb2.Contract(
        format=port.contract.format,
        schema_name=port.contract.schema_name,
        fingerprint=port.contract.fingerprint,
    )
    return ankka_pb2.Port(name=port.name, contract=contract)


def _from_port(port: ankka_pb2.Port) -> Port:
    contract = port.contract
    return Port(port.name, Contract(contract.format, contract.schema_name, contract.fingerprint))


def _to_parameter(parameter: Parameter) -> ankka_pb2.ConfigParameter:
    return ankka_pb2.ConfigParameter(
        key=parameter.key,
        description=parameter.description,
        type=parameter.type.name,
        default_value=parameter.default,
    )


def _from_parameter(parameter: ankka_pb2.ConfigParameter) -> Parameter:
    if parameter.type not in ankka_pb2.ConfigType.values():
        raise MalformedMessage(f"parameter {parameter.key!r} has the unknown type {parameter.type}")
    return Parameter(
        key=parameter.key,
        type=ParameterType[ankka_pb2.ConfigType.Name(parameter.type)],
        default=parameter.default_value,
        description=parameter.description,
    )
