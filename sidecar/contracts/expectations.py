"""What each record is expected to hold, and the one evaluator of that.

No message here quotes a record, because the gate's messages end up in headers and logs.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sidecar.contracts.errors import ContractError
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.json_validator import json_validator, json_violations
from sidecar.contracts.schemas.keywords import BOUNDS, comparable, type_of
from sidecar.contracts.schemas.patterns import python_pattern
from sidecar.contracts.schemas.records import as_json
from sidecar.text.names import did_you_mean

_STEP_END = re.compile(r"\.|\[\]|$")
# Escapes and classes are matched only so that a dollar inside one is passed over.
_DOLLAR = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$")
# Stands for the value of a field whose parent is itself missing or null.
_NO_PARENT = object()
# As seconds this is the year 5138, and as milliseconds 1973.
_SMALLEST_MILLISECONDS = 1e11


@dataclass(frozen=True)
class Expectation:
    """One rule about one field. `str` gives it as a gate's `rules` parameter spells it.

    A record that breaks an advisory one is reported, and is not bad.
    """

    field: str
    _: KW_ONLY
    is_advisory: bool = False

    @property
    def rule(self) -> str:
        raise NotImplementedError

    def fault(self, value: object) -> str | None:
        """What is wrong with a value that is there and is not null."""
        return None

    def suits(self, json_type: str) -> bool:
        """Whether any value of this type can pass."""
        return True

    def __str__(self) -> str:
        return f"{self.field}: {self.rule}{' (advisory)' * self.is_advisory}"


@dataclass(frozen=True)
class Required(Expectation):
    # ODCS's `required: true`, like JSON Schema's, asks nothing when the parent is missing.
    if_parent: bool = False

    @property
    def rule(self) -> str:
        return "required if parent" if self.if_parent else "required"


@dataclass(frozen=True)
class Unique(Expectation):
    # The other fields of a key that has several.
    together_with: tuple[str, ...] = ()

    @property
    def rule(self) -> str:
        return f"unique with {', '.join(self.together_with)}" if self.together_with else "unique"


@dataclass(frozen=True)
class Limit(Expectation):
    """What a value must be, in JSON Schema's keywords. A bound that is text is a time."""

    text: str = dataclasses.field(compare=False)
    given: dict[str, Any] = dataclasses.field(hash=False)
    complaint: str = dataclasses.field(default="", compare=False)

    @property
    def rule(self) -> str:
        return self.text

    @functools.cached_property
    def is_of_times(self) -> bool:
        return any(isinstance(self.given.get(key), str) for key in BOUNDS)

    @functools.cached_property
    def keywords(self) -> dict[str, Any]:
        if "pattern" in self.given:
            # As in JSON Schema, `\d` is 0 to 9, and `$` does not excuse a final line break.
            pattern = python_pattern(self.given["pattern"])
            pattern = _DOLLAR.sub(lambda token: r"\Z" if token[0] == "$" else token[0], pattern)
            return {"type": "string", "pattern": f"(?a){pattern}"}
        if self.given.keys() & BOUNDS:
            bounds = {k: as_time(v) if self.is_of_times else v for k, v in self.given.items()}
            return {"type": "number", **bounds}
        return self.given

    @functools.cached_property
    def _validator(self) -> Any:
        return json_validator(self.keywords)

    def fault(self, value: object) -> str | None:
        value = value if type(value) in (str, int, bool) else as_json(value)
        if self.is_of_times and not isinstance(value, str):
            return None  # A count, of days or of anything down to nanoseconds.
        # NaN is not below a minimum, and so would pass.
        value = as_time(value) if self.is_of_times else value if value == value else None
        for found in json_violations(self._validator, value):
            if found.message.startswith(("must be number", "must be string")):
                wanted = "text" if "pattern" in self.given else "a number"
                return f"is not {'a time' if self.is_of_times else wanted}"
            return self.complaint or found.message
        return None

    def suits(self, json_type: str) -> bool:
        types = {json_type, "integer"} if json_type == "number" else {json_type}
        if "enum" in self.given:
            return {*map(type_of, self.given["enum"])} <= types
        wanted = self.keywords.get("type", json_type).replace("number", "integer")
        return wanted in types or (self.is_of_times and json_type == "string")


def in_range(field: str, bounds: dict[str, Any]) -> Limit:
    """`bounds` are by JSON Schema's keywords."""
    signs = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
    given = {key: bounds[key] for key in signs if bounds.get(key) is not None}
    text = ", ".join(f"{signs[key]} {bound}" for key, bound in given.items())
    if given.keys() == {"minimum", "maximum"}:
        text = f"{given['minimum']}..{given['maximum']}"
    limit = Limit(field, f"range {text}", given, f"is outside the range {text}")
    if not given:
        raise ContractError("a range needs a minimum or a maximum")
    first, last = next(iter(given)), next(reversed(given))
    low, high, is_open = limit.keywords[first], limit.keywords[last], "exclusive" in first + last
    if signs[first][0] != signs[last][0] and (low > high or (low == high and is_open)):
        raise ContractError(f"no number is in the range {text}")
    return limit


def matching(field: str, pattern: str) -> Limit:
    limit = Limit(field, f"pattern {pattern}", {"pattern": pattern}, f"does not match {pattern}")
    try:
        limit.fault("")
    except (ValueError, re.error, RecursionError) as error:
        raise ContractError(f"the pattern is not a regular expression: {error}") from None
    return limit


def one_of(field: str, values: Iterable[object]) -> Limit:
    if not (values := [value for value in values if value is not None]):
        raise ContractError("the list of allowed values is empty")
    if not all(isinstance(value, str | int | float) for value in values):
        raise ContractError("an allowed value is text, a number, true or false")
    listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    return Limit(field, f"allowed {listed}", {"enum": values}, "is not an allowed value")


class Breach(NamedTuple):
    """One way in which a record is bad. `check` names the rule, and `reason` the place."""

    check: str
    reason: str
    is_advisory: bool = False


class Evaluator:
    """Judges the records of one batch, in order."""

    def __init__(self, expectations: Iterable[Expectation]) -> None:
        self._expectations = tuple(dict.fromkeys(expectations))
        self._taken: set[Hashable] = set()

    def judge(self, record: object, known: Iterable[Breach] = ()) -> list[Breach]:
        """The record's breaches, after those already `known`."""
        breaches = list(known)
        claimed: set[Hashable] = set()
        for expectation in self._expectations:
            for place, value in values_at(record, expectation.field):
                if fault := self._fault(expectation, value, record, claimed):
                    reason = f"{place}: {fault}"
                    breaches.append(Breach(str(expectation), reason, expectation.is_advisory))
                    break
        # A bad record claims nothing, or it would take its corrected repeat down with it.
        if all(breach.is_advisory for breach in breaches):
            self._taken |= claimed
        return breaches

    def _fault(
        self, expectation: Expectation, value: object, record: object, claimed: set[Hashable]
    ) -> str | None:
        if value is None or value is _NO_PARENT:
            if isinstance(expectation, Required) and (value is None or not expectation.if_parent):
                return "is required"
            return None
        if isinstance(expectation, Unique):
            others = (x for path in expectation.together_with for _, x in values_at(record, path))
            claim = (expectation, comparable([value, *others]))
            if claim in self._taken or claim in claimed:
                return "repeats an earlier value in the batch"
            claimed.add(claim)
        return expectation.fault(value)


def misfit(expectation: Expectation, schema: Schema) -> str | None:
    """Why the expectation makes no sense for this schema."""
    fields = {field.path: field for field in schema.fields}
    path = expectation.field
    if path in fields:
        json_type = fields[path].json_type
        if json_type == "any" or expectation.suits(json_type):
            return None
        return f"'{expectation}' does not suit a field of type {fields[path].type}"
    # The items of an array of plain values are not listed as fields.
    container, kind = fields.get(path[:-2]), {"[]": "array", ".*": "object"}.get(path[-2:])
    if container and kind and container.json_type in (kind, "any"):
        return None
    return unknown_field(path, schema)


def unknown_field(path: str, schema: Schema) -> str:
    hint = did_you_mean(path, (field.path for field in schema.fields))
    return f"{path!r} is not a field of {schema.path.name}{hint}"


def as_time(value: object) -> float | None:
    """Seconds since 1970, from ISO 8601 text (UTC if it names no zone) or from a number."""
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    elif isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e14:
        return value / 1000 if value >= _SMALLEST_MILLISECONDS else value
    return None


def values_at(node: Any, path: str, place: str = "") -> Iterator[tuple[str, object]]:
    """Each value that `path` names below `node`, with its place. A missing one is None."""
    if not path:
        yield place.removeprefix("."), node
    elif path.startswith("[]"):
        for index, item in enumerate(node if isinstance(node, list) else ()):
            yield from values_at(item, path[2:], f"{place}[{index}]")
    else:
        yield from _members(node, path.removeprefix("."), place)


def _members(node: Any, path: str, place: str) -> Iterator[tuple[str, object]]:
    members = node if isinstance(node, dict) else {}
    # A name may itself hold dots, so each place where one could end is tried.
    splits = [(path[: end.start()], path[end.start() :]) for end in _STEP_END.finditer(path)]
    if splits[0][0] == "*":
        for item in members.values():
            yield from values_at(item, splits[0][1], f"{place}.*")
        return
    name, rest = next((split for split in splits if split[0] in members), splits[0])
    absent = None if isinstance(node, dict) else _NO_PARENT
    yield from values_at(members.get(name, absent), rest, f"{place}.{name}")
