"""Expectations as text, one a line: the form of a gate's `rules` parameter."""

import json
import math
import re

from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Expectation, Required, Unique, in_range, matching, one_of
from sidecar.text.names import did_you_mean

_NAMES = ("required", "unique", "range", "pattern", "allowed")
_RULE = re.compile(r"(?P<field>\S.*?)\s*:\s*(?P<name>[A-Za-z]+)\b\s*(?P<argument>.*)")
_FIELD = re.compile(r"[^.\[\]\s](?:[^.\[\],]*)(\[\])*(\.[^.\[\],]+(\[\])*)*")
# A semicolon ends a rule only when another follows, so a pattern can hold one.
_SEMICOLON = re.compile(r";\s*(?=[^\s:;\"]+\s*:\s*[A-Za-z])")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_COMMENT = re.compile(r"\s(#|//)(\s|$)")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,29})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_BOUNDS = {">=": "minimum", ">": "exclusiveMinimum", "<=": "maximum", "<": "exclusiveMaximum"}
_COMPARISON = re.compile(r"([<>]=?)\s*(\S+)")
_LISTED = re.compile(rf'\s*({_QUOTED.pattern}|[^",]*?)\s*(,|$)')


def parse_rules(text: str) -> tuple[Expectation, ...]:
    """Read lines such as `total: range 0..100`. Raises `ContractError` with every problem."""
    expectations, problems = [], []
    for line in map(str.strip, text.lstrip("\ufeff").replace("\r", "\n").split("\n")):
        if line.startswith("#"):
            continue
        for rule in filter(None, map(str.strip, _SEMICOLON.split(line))):
            try:
                expectations.append(_expectation(rule))
            except ContractError as error:
                problems.append(f"the rule '{rule}': {error}")
    if problems:
        raise ContractError(problems)
    return tuple(dict.fromkeys(expectations))


def _expectation(rule: str) -> Expectation:
    match = _RULE.fullmatch(rule)
    if match is None:
        raise ContractError("write it as FIELD: RULE, such as 'id: required'")
    field, name, argument = match["field"], match["name"].lower(), match["argument"]
    if not _FIELD.fullmatch(field) or field[0] in "\"'“‘":
        raise ContractError("name one field, without quotes, as in customer.id or items[].sku")
    if name not in _NAMES:
        hint = did_you_mean(name, _NAMES)
        raise ContractError(f"{name!r} is not one of {', '.join(_NAMES)}{hint}")
    # It would otherwise become part of a pattern or a value, and reject every record.
    if _COMMENT.search(_QUOTED.sub("", rule)):
        raise ContractError("a comment needs a line of its own; in a pattern, write [#]")
    if name == "pattern":
        return _pattern(field, argument)
    argument = argument.removesuffix(";").rstrip()
    if name == "range":
        return _range(field, argument)
    if name == "allowed":
        return one_of(field, _listed(argument))
    if name == "required" and argument in ("", "if parent"):
        return Required(field, if_parent=bool(argument))
    if argument:
        raise ContractError(f"nothing follows {name}; give each rule a line of its own")
    return Unique(field)


def _pattern(field: str, text: str) -> Expectation:
    if not text:
        raise ContractError("give a regular expression, as in 'pattern ^[A-Z]{3}$'")
    if text.endswith(";") or (text[0] in "\"'/" and text[0] == text[-1]):
        raise ContractError(
            "write the pattern with no quotes, slashes or semicolon around it; "
            f"if the last character is meant, write it as [{text[-1]}]"
        )
    return matching(field, text)


def _range(field: str, text: str) -> Expectation:
    if ".." in text:
        ends = zip(("minimum", "maximum"), map(str.strip, text.split("..", 1)), strict=True)
        return in_range(field, {key: _bound(end) for key, end in ends if end})
    parts = [_COMPARISON.fullmatch(part.strip()) for part in text.split(",")]
    if len({part[1][0] for part in parts if part}) != len(parts):
        raise ContractError("write a range as 0..100, 0.., ..100 or > 0, <= 100")
    return in_range(field, {_BOUNDS[part[1]]: _bound(part[2]) for part in parts if part})


def _bound(text: str) -> float:
    number = _number(text)
    if number is None:
        raise ContractError(f"{text!r} is not a number such as 1000 or -0.5")
    return number


def _number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    number: float = json.loads(text)
    return number if math.isfinite(number) else None


def _listed(text: str) -> list[object]:
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    values, position = [], 0
    while position < len(text):
        match = _LISTED.match(text, position)
        if match is None or not match[1] or match[1][0] in "'“‘":
            raise ContractError('separate the values with commas; quotes are straight ones (")')
        values.append(_scalar(match[1]))
        position = match.end()
    return values


def _scalar(text: str) -> object:
    if text.startswith('"'):
        try:
            return str(json.loads(text))
        except ValueError:
            raise ContractError(f"{text} is not a JSON string") from None
    if text in ("true", "false"):
        return text == "true"
    number = _number(text)
    return text if number is None else number
