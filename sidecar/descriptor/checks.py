"""Is a descriptor legal, and is it the one that was deployed? Each problem is one sentence."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from sidecar.descriptor.model import PROTOCOL_VERSION, Descriptor, Port, State, Timer, fingerprint
from sidecar.descriptor.parameter import Parameter
from sidecar.text.units import format_duration

DEFAULT_FORMATS = ("json",)

_STREAMLET_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_PORT_NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")
_STATE_NAME = re.compile(r"[a-z][a-z0-9_-]{0,62}")
# A century. With it, every time of expiry fits the changelog's format.
_LONGEST_TTL_MS = 36_525 * 86_400_000
_PARAMETER_KEY = re.compile(r"[a-z][a-z0-9-]*")
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")

_Part = TypeVar("_Part")
_Named = TypeVar("_Named", Port, State, Timer)


def validate(descriptor: Descriptor, formats: Collection[str] = DEFAULT_FORMATS) -> list[str]:
    """Everything that is wrong with `descriptor`, whose ports may use only `formats`."""
    if descriptor.name.startswith("builtin/"):
        return [refusal_of_builtin(descriptor.name)]
    problems = list(_version_problems(descriptor.protocol_version))
    if not _STREAMLET_NAME.fullmatch(descriptor.name):
        problems.append(
            f"streamlet name {descriptor.name!r} must be 1 to 63 of a-z, 0-9 and '-', "
            "with no '-' at either end"
        )
    for kind, ports in (("inlet", descriptor.inlets), ("outlet", descriptor.outlets)):
        for port in ports:
            problems += _port_problems(kind, port, formats)
    for name in _repeated([port.name for port in (*descriptor.inlets, *descriptor.outlets)]):
        problems.append(f"port name {name!r} is used more than once among the inlets and outlets")
    problems += _state_problems(descriptor, formats)
    for parameter in descriptor.parameters:
        problems += _parameter_problems(parameter)
    for key in _repeated([parameter.key for parameter in descriptor.parameters]):
        problems.append(f"parameter {key!r} is declared more than once")
    return problems


def refusal_of_builtin(name: str) -> str:
    return (
        f"{name!r} is a stage built into the JVM sidecar, and this sidecar has none: "
        "run it as a streamlet of your own"
    )


def _version_problems(version: str) -> Iterator[str]:
    our_major, our_minor = map(int, PROTOCOL_VERSION.split("."))
    parts = _VERSION.fullmatch(version)
    if not parts:
        yield f"protocol_version must be written like {PROTOCOL_VERSION!r}, not {version!r}"
    elif int(parts[1]) != our_major or int(parts[2]) > our_minor:
        yield f"protocol version {version} is not supported: this sidecar speaks {PROTOCOL_VERSION}"


def _port_problems(kind: str, port: Port, formats: Collection[str]) -> Iterator[str]:
    where, contract = f"{kind} {port.name!r}", port.contract
    if not _PORT_NAME.fullmatch(port.name):
        yield f"{where}: a port name is a letter a-z, then up to 62 of a-z, 0-9 and '-'"
    if contract.format not in formats:
        accepted = ", ".join(sorted(formats))
        yield f"{where}: format {contract.format!r} is not accepted (accepted: {accepted})"
    if not contract.schema_name:
        yield f"{where}: the contract has no schema name"
    elif contract.fingerprint != (expected := fingerprint(contract.schema_name)):
        yield (
            f"{where}: fingerprint {contract.fingerprint!r} is not that of the schema name "
            f"{contract.schema_name!r}, which is {expected!r}"
        )


def _state_problems(descriptor: Descriptor, formats: Collection[str]) -> Iterator[str]:
    kept = [("state", state.name) for state in descriptor.states]
    kept += [("timer", timer.name) for timer in descriptor.timers]
    for kind, name in kept:
        if not _STATE_NAME.fullmatch(name):
            yield f"{kind} {name!r}: a name is a letter a-z, then up to 62 of a-z, 0-9, '_' and '-'"
    for state in descriptor.states:
        if not 0 <= state.ttl_ms <= _LONGEST_TTL_MS:
            yield f"state {state.name!r}: ttl_ms must be from 0, which is for ever, to 100 years"
    ports = {port.name for port in (*descriptor.inlets, *descriptor.outlets)}
    for table in descriptor.tables:
        yield from _port_problems("table", table, formats)
        if table.name in ports:
            yield f"table {table.name!r} has the name of an inlet or an outlet"
    for name in _repeated([name for _, name in kept] + [each.name for each in descriptor.tables]):
        yield f"the name {name!r} is used more than once among the states, timers and tables"
    if descriptor.needs_store and not descriptor.inlets:
        yield "states, timers and tables go by the keys of an inlet's records, and it has no inlet"


def _parameter_problems(parameter: Parameter) -> Iterator[str]:
    where = f"parameter {parameter.key!r}"
    if not _PARAMETER_KEY.fullmatch(parameter.key):
        yield f"{where}: a key is a letter a-z, then any of a-z, 0-9 and '-'"
    if not parameter.required:
        try:
            parameter.parse(parameter.default)
        except ValueError as error:
            yield f"{where}: bad default: {error}"


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def differences(deployed: Descriptor, answered: Descriptor) -> list[str]:
    """How the running streamlet differs. Order, descriptions and the SDK do not count."""
    problems = []
    if deployed.name != answered.name:
        problems.append(
            f"the streamlet is named {answered.name!r}, but the descriptor has {deployed.name!r}"
        )
    problems += _compare(
        "inlet", _by_name(deployed.inlets), _by_name(answered.inlets), _port_aspects
    )
    problems += _compare(
        "outlet", _by_name(deployed.outlets), _by_name(answered.outlets), _port_aspects
    )
    problems += state_differences(deployed, answered)
    problems += _compare(
        "parameter",
        {p.key: p for p in deployed.parameters},
        {p.key: p for p in answered.parameters},
        _parameter_aspects,
    )
    return problems


def state_differences(deployed: Descriptor, answered: Descriptor) -> list[str]:
    """Those of `differences` that are in the states, timers and tables."""
    return [
        *_compare("state", _by_name(deployed.states), _by_name(answered.states), _state_aspects),
        *_compare("timer", _by_name(deployed.timers), _by_name(answered.timers), lambda _: {}),
        *_compare("table", _by_name(deployed.tables), _by_name(answered.tables), _port_aspects),
    ]


def _by_name(parts: tuple[_Named, ...]) -> dict[str, _Named]:
    return {part.name: part for part in parts}


def _state_aspects(state: State) -> dict[str, str]:
    return {"time to live": format_duration(state.ttl_ms / 1000) if state.ttl_ms else "for ever"}


def _port_aspects(port: Port) -> dict[str, str]:
    contract = port.contract
    aspects = {"format": contract.format, "schema name": contract.schema_name}
    # A right fingerprint follows from the name, and would only say the same thing twice.
    derived = contract.fingerprint == fingerprint(contract.schema_name)
    return aspects | {"fingerprint": "that of its schema name" if derived else contract.fingerprint}


def _parameter_aspects(parameter: Parameter) -> dict[str, str]:
    return {"type": parameter.type.name, "default": parameter.default}


def _compare(
    kind: str,
    deployed: Mapping[str, _Part],
    answered: Mapping[str, _Part],
    aspects: Callable[[_Part], dict[str, str]],
) -> Iterator[str]:
    for name in sorted(deployed.keys() | answered.keys()):
        if name not in answered:
            yield f"{kind} {name!r} is in the descriptor, but the streamlet does not have it"
        elif name not in deployed:
            yield f"{kind} {name!r} is in the streamlet, but the descriptor does not have it"
        else:
            expected = aspects(deployed[name])
            for aspect, found in aspects(answered[name]).items():
                if found != expected[aspect]:
                    yield (
                        f"{kind} {name!r}: the {aspect} is {found!r} in the streamlet, "
                        f"but {expected[aspect]!r} in the descriptor"
                    )
