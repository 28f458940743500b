"""Before a conversation: is this the streamlet that was deployed, and what does it speak?"""

from collections.abc import Iterator
from dataclasses import dataclass

import grpc
import structlog
from google.protobuf.message import DecodeError

from sidecar import __version__
from sidecar.config import ConfigError
from sidecar.config.parameters import resolve_parameters
from sidecar.config.settings import Settings
from sidecar.config.variables import port_variable
from sidecar.descriptor import PROTOCOL_VERSION, Descriptor, differences, validate
from sidecar.descriptor.checks import state_differences
from sidecar.process.channel import explain
from sidecar.process.untrusted import clipped
from sidecar.protocol import DISCOVER, PACKED, PACKED_PROBE, REPORT_ERROR, MalformedMessage
from sidecar.protocol.generated.ankka_pb2 import Problem, Problems, SidecarInfo, Spec
from sidecar.protocol.spec import from_spec
from sidecar.runtime.streamlet import ConversationLost, StateDeclared, StreamletRefused
from sidecar.text.names import did_you_mean
from sidecar.text.units import format_duration

# The report is a courtesy, and must not hold up our exit.
_REPORT_TIMEOUT = 2.0
_STATELESS = Descriptor("")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Discovered:
    descriptor: Descriptor
    parameters: dict[str, object]
    packed: bool


async def discover(channel: grpc.aio.Channel, settings: Settings) -> Discovered:
    """Raises `ConversationLost` if there is no answer, and `StreamletRefused` for a wrong one."""
    spec = await ask_for_spec(channel, settings)
    try:
        descriptor = from_spec(spec)
    except MalformedMessage as error:
        raise await _refusal(channel, [str(error)]) from None

    problems = validate(descriptor, settings.contract_formats)
    if settings.descriptor:
        problems += differences(settings.descriptor, descriptor)
    else:
        problems += _port_problems(descriptor, settings)

    parameters: dict[str, object] = {}
    try:
        parameters |= resolve_parameters(settings.descriptor or descriptor, settings.parameters)
    except ConfigError as error:
        problems += error.problems

    packed = settings.protocol != "ankka" and await serves_packed(channel, settings)
    if settings.protocol == "packed" and not packed:
        problems.append(f"FLOW_PROTOCOL is packed, but the streamlet does not serve {PACKED}")
    elif descriptor.needs_store and not packed:
        cause = "FLOW_PROTOCOL is ankka" if settings.protocol == "ankka" else "it is not served"
        problems.append(f"states, timers and tables need {PACKED}, and {cause}")

    if problems:
        raise await _refusal(channel, problems)
    if state_differences(settings.store.declared if settings.store else _STATELESS, descriptor):
        raise StateDeclared(descriptor)
    return Discovered(descriptor, parameters, packed)


async def ask_for_spec(channel: grpc.aio.Channel, settings: Settings) -> Spec:
    info = SidecarInfo(protocol_version=PROTOCOL_VERSION, sidecar_version=__version__)
    where = settings.process_address
    try:
        answer = await _method(channel, DISCOVER)(
            info.SerializeToString(), timeout=settings.discovery_timeout, wait_for_ready=True
        )
        return Spec.FromString(answer)
    except DecodeError:
        raise ConversationLost(f"the discovery answer from {where} cannot be parsed") from None
    except grpc.aio.AioRpcError as error:
        match error.code():
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                waited = format_duration(settings.discovery_timeout)
                reason = f"no streamlet answered at {where} (FLOW_PROCESS_ADDRESS) in {waited}"
            case grpc.StatusCode.UNIMPLEMENTED:
                reason = f"the gRPC server at {where} is not a streamlet: it lacks {DISCOVER}"
            case _:
                reason = f"discovery at {where} failed: {explain(error)}"
        raise ConversationLost(reason) from None


async def serves_packed(channel: grpc.aio.Channel, settings: Settings) -> bool:
    try:
        await _method(channel, PACKED_PROBE)(b"", timeout=settings.discovery_timeout)
    except grpc.aio.AioRpcError as error:
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return False
        # Falling back on a passing error would turn tombstones into empty values.
        raise ConversationLost(f"asking for {PACKED} failed: {explain(error)}") from None
    return True


def _port_problems(descriptor: Descriptor, settings: Settings) -> Iterator[str]:
    inlets = [inlet.name for inlet in settings.inlets]
    outlets = [outlet.name for outlet in settings.outlets]
    for kind, configured, ports in (
        ("inlet", inlets, descriptor.inlets),
        ("outlet", outlets, descriptor.outlets),
    ):
        declared = [port.name for port in ports]
        for name in configured:
            if name not in declared:
                yield (
                    f"{kind} {name!r} has a topic, but the streamlet declares no such {kind}"
                    f"{did_you_mean(name, declared)}"
                )
    for port in descriptor.inlets:
        if port.name not in inlets:
            variable = port_variable("inlet", port.name, "topic")
            yield f"inlet {port.name!r} has no topic: set {variable}"


async def _refusal(channel: grpc.aio.Channel, problems: list[str]) -> StreamletRefused:
    """Tell the streamlet, whose log is where its author looks."""
    problems = [clipped(problem) for problem in problems]
    try:
        await report_error(channel, problems, _REPORT_TIMEOUT)
    except grpc.aio.AioRpcError as error:
        log.warning("could not tell the streamlet why it is refused", error=explain(error))
    return StreamletRefused(problems)


async def report_error(channel: grpc.aio.Channel, problems: list[str], timeout: float) -> None:
    report = Problems(problems=[Problem(message=problem) for problem in problems])
    await _method(channel, REPORT_ERROR)(report.SerializeToString(), timeout=timeout)


def _method(
    channel: grpc.aio.Channel, path: str
) -> "grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]":
    """Bytes in and out, because gRPC would turn an answer that does not parse into None."""
    return channel.unary_unary(path)
