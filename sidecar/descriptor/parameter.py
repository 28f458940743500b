"""A streamlet's parameters, and the one place that says which values each type takes."""

import enum
import math
import re
from dataclasses import dataclass

from sidecar.text.units import parse_duration, parse_size

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_DOUBLE = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ParameterType(enum.Enum):
    """The names and numbers are those of the protocol's `ConfigType`."""

    STRING = 0
    INTEGER = 1
    DOUBLE = 2
    BOOLEAN = 3
    DURATION = 4
    MEMORY_SIZE = 5


@dataclass(frozen=True)
class Parameter:
    key: str
    type: ParameterType = ParameterType.STRING
    default: str = ""
    description: str = ""

    @property
    def required(self) -> bool:
        # On the wire an empty default and no default are the same thing.
        return not self.default

    def parse(self, value: object) -> str | int | float | bool:
        """Give `value`, which is text or a JSON scalar, in the form that `config_json` has.

        Raises `ValueError`, with a message that reads well after the parameter's name.
        """
        text = _scalar_text(value)
        if self.type is ParameterType.STRING:
            return text
        text = text.strip()
        match self.type:
            case ParameterType.INTEGER:
                # JSON has one kind of number, and some writers spell 3 as 3.0.
                whole = isinstance(value, float) and value.is_integer()
                return _integer(f"{value:.0f}" if whole else text)
            case ParameterType.DOUBLE:
                return _double(text)
            case ParameterType.BOOLEAN:
                return _boolean(text)
            case ParameterType.DURATION:
                signed_duration(text)
            case ParameterType.MEMORY_SIZE:
                parse_size(text)
        return text


def signed_duration(text: str) -> float:
    """Seconds. Unlike a setting, a streamlet's parameter may be negative, as a clock skew is."""
    negative = re.match(r"-[0-9.]", text)
    return -parse_duration(text[1:]) if negative else parse_duration(text)


def _scalar_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | float):
        return str(value)
    kinds = {type(None): "null", dict: "an object", list: "a list"}
    found = kinds.get(type(value), f"a {type(value).__name__}")
    raise ValueError(f"expected a single value, not {found}")


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"{text!r} is not an integer")
    if not -(2**63) <= int(text) < 2**63:
        raise ValueError(f"{text} does not fit in a 64-bit integer")
    return int(text)


def _double(text: str) -> float:
    if not _DOUBLE.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError(f"{text!r} is not a finite number such as 0.5")
    return float(text)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{text!r} is not true or false")
    return _BOOLEANS[text.lower()]
