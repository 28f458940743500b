"""The descriptor as a JSON file: one canonical spelling out, and any faithful spelling in."""

import json
import re
from collections.abc import Collection
from os import PathLike
from pathlib import Path

from sidecar.descriptor.checks import DEFAULT_FORMATS, refusal_of_builtin, validate
from sidecar.descriptor.model import Contract, Descriptor, Port, State, Timer
from sidecar.descriptor.parameter import Parameter, ParameterType
from sidecar.text.files import UnreadableFile, read_text
from sidecar.text.json_text import parse_json
from sidecar.text.names import nearest


class DescriptorError(Exception):
    """A descriptor cannot be used. Each of `problems` names where it came from."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def to_json(descriptor: Descriptor) -> str:
    """The canonical text, which is the same byte for byte from every SDK."""

    def ports(unsorted: tuple[Port, ...]) -> list[dict[str, object]]:
        return [
            _present(name=port.name, contract=_present(**vars(port.contract)))
            for port in sorted(unsorted, key=lambda port: port.name)
        ]

    parameters = [
        _present(
            key=parameter.key,
            description=parameter.description,
            type="" if parameter.type is ParameterType.STRING else parameter.type.name,
            default_value=parameter.default,
        )
        for parameter in sorted(descriptor.parameters, key=lambda parameter: parameter.key)
    ]
    states = [
        # Protobuf's JSON has a 64-bit number as text.
        _present(name=state.name, ttl_ms=str(state.ttl_ms or ""))
        for state in sorted(descriptor.states, key=lambda state: state.name)
    ]
    document = _present(
        protocol_version=descriptor.protocol_version,
        sdk=_present(name=descriptor.sdk_name, version=descriptor.sdk_version),
        streamlet=_present(
            name=descriptor.name,
            description=descriptor.description,
            inlets=ports(descriptor.inlets),
            outlets=ports(descriptor.outlets),
            config_parameters=parameters,
            states=states,
            timers=[{"name": name} for name in sorted(timer.name for timer in descriptor.timers)],
            tables=ports(descriptor.tables),
        ),
    )
    return json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def _present(**fields: object) -> dict[str, object]:
    """Leave out the fields that are at their proto3 default."""
    return {name: value for name, value in fields.items() if value}


def read_descriptor(
    path: str | PathLike[str], formats: Collection[str] = DEFAULT_FORMATS
) -> Descriptor:
    """Read and validate a descriptor file, or raise `DescriptorError` with every problem."""
    path = Path(path)
    if path.as_posix().startswith("builtin/") and not path.exists():
        raise DescriptorError([refusal_of_builtin(path.as_posix())])
    try:
        document = parse_json(read_text(path), str(path)).value
    except UnreadableFile as error:
        raise DescriptorError([str(error)]) from None
    if not isinstance(document, dict) or "streamlet" not in document:
        expected = "expected a JSON object with a 'streamlet' field"
        raise DescriptorError([f"{path}: not a descriptor: {expected}"])
    reader = _Reader()
    descriptor = reader.descriptor(document)
    if problems := reader.problems or validate(descriptor, formats):
        raise DescriptorError([f"{path}: {problem}" for problem in problems])
    return descriptor


class _Reader:
    """Turns parsed JSON into a descriptor, noting each thing that has the wrong shape."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def descriptor(self, document: object) -> Descriptor:
        top = self._object(document, "", "protocol_version", "sdk", "streamlet", "$schema")
        sdk = self._object(top.get("sdk"), "sdk.", "name", "version")
        at = "streamlet."
        sections = "inlets", "outlets", "config_parameters", "states", "timers", "tables"
        body = self._object(top["streamlet"], at, "name", "description", *sections)
        return Descriptor(
            name=self._text(body, at, "name"),
            description=self._text(body, at, "description"),
            inlets=tuple(self._port(*item) for item in self._items(body, at, "inlets")),
            outlets=tuple(self._port(*item) for item in self._items(body, at, "outlets")),
            parameters=tuple(
                self._parameter(*item) for item in self._items(body, at, "config_parameters")
            ),
            protocol_version=self._text(top, "", "protocol_version"),
            sdk_name=self._text(sdk, "sdk.", "name"),
            sdk_version=self._text(sdk, "sdk.", "version"),
            states=tuple(self._state(*item) for item in self._items(body, at, "states")),
            timers=tuple(self._timer(*item) for item in self._items(body, at, "timers")),
            tables=tuple(self._port(*item) for item in self._items(body, at, "tables")),
        )

    def _state(self, value: object, at: str) -> State:
        fields = self._object(value, at, "name", "ttl_ms")
        ttl = fields.get("ttl_ms")
        if ttl is not None and not re.fullmatch(r"[0-9]{1,20}", str(ttl)):
            self.problems.append(f"{at}ttl_ms must be a whole number of milliseconds, not {ttl!r}")
            ttl = None
        return State(self._text(fields, at, "name"), int(str(ttl or 0)))

    def _timer(self, value: object, at: str) -> Timer:
        return Timer(self._text(self._object(value, at, "name"), at, "name"))

    def _port(self, value: object, at: str) -> Port:
        port = self._object(value, at, "name", "contract")
        names, inner = ("format", "schema_name", "fingerprint"), f"{at}contract."
        contract = self._object(port.get("contract"), inner, *names)
        return Port(
            self._text(port, at, "name"),
            Contract(*(self._text(contract, inner, name) for name in names)),
        )

    def _parameter(self, value: object, at: str) -> Parameter:
        fields = self._object(value, at, "key", "description", "type", "default_value")
        return Parameter(
            key=self._text(fields, at, "key"),
            type=self._type(fields.get("type"), at),
            default=self._text(fields, at, "default_value"),
            description=self._text(fields, at, "description"),
        )

    def _type(self, value: object, at: str) -> ParameterType:
        for member in ParameterType:
            if value == member.name or (type(value) is int and value == member.value):
                return member
        if value is not None:
            names = ", ".join(ParameterType.__members__)
            self.problems.append(f"{at}type must be one of {names}, not {value!r}")
        return ParameterType.STRING

    def _object(self, value: object, at: str, *names: str) -> dict[str, object]:
        if not isinstance(value, dict):
            if value is not None:
                self.problems.append(f"{at.rstrip('.')} must be an object, not {_kind(value)}")
            return {}
        # Protobuf's own JSON printers write lowerCamelCase unless told otherwise.
        spellings = {_camel_case(name): name for name in names} | {name: name for name in names}
        fields: dict[str, object] = {}
        for spelling, field in value.items():
            name = spellings.get(spelling)
            if name is None:
                close = nearest(spelling, names)
                hint = f" (did you mean {close!r}?)" if close else ""
                self.problems.append(f"unknown field {at + spelling!r}{hint}")
            elif name in fields:
                self.problems.append(f"{at}{name} is given twice, in two spellings")
            else:
                fields[name] = field
        return fields

    def _items(self, fields: dict[str, object], at: str, name: str) -> list[tuple[object, str]]:
        value = fields.get(name)
        if isinstance(value, list):
            return [(item, f"{at}{name}[{index}].") for index, item in enumerate(value)]
        if value is not None:
            self.problems.append(f"{at}{name} must be a list, not {_kind(value)}")
        return []

    def _text(self, fields: dict[str, object], at: str, name: str) -> str:
        value = fields.get(name)
        if isinstance(value, str):
            if not any("\ud800" <= character <= "\udfff" for character in value):
                return value
            self.problems.append(f"{at}{name} holds half of a surrogate pair, which is not text")
        elif value is not None:
            self.problems.append(f"{at}{name} must be text in double quotes, not {_kind(value)}")
        return ""


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(other.capitalize() for other in others)


def _kind(value: object) -> str:
    kinds: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
    return kinds.get(type(value)) or json.dumps(value)
