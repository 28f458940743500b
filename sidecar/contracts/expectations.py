"""What each record is expected to hold, and the one evaluator of that.

No message here quotes a record, because the gate's messages end up in headers and logs.
"""

import functools
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from sidecar.contracts.errors import ContractError
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.patterns import python_pattern
from sidecar.text.names import did_you_mean

Scalar = str | int | float | bool

_STEP_END = re.compile(r"\.|\[\]|$")
# Escapes and classes are matched only so that a dollar inside one is passed over.
_DOLLAR = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$")
# Stands for the value of a field whose parent is itself missing or null.
_NO_PARENT = object()


@dataclass(frozen=True)
class Expectation:
    """One rule about one field. `str` gives it as a gate's `rules` parameter spells it."""

    field: str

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
        return f"{self.field}: {self.rule}"


@dataclass(frozen=True)
class Required(Expectation):
    # ODCS's `required: true`, like JSON Schema's, asks nothing when the parent is missing.
    if_parent: bool = False

    @property
    def rule(self) -> str:
        return "required if parent" if self.if_parent else "required"


@dataclass(frozen=True)
class Unique(Expectation):
    @property
    def rule(self) -> str:
        return "unique"


@dataclass(frozen=True)
class Range(Expectation):
    minimum: float | None = None
    maximum: float | None = None
    exclude_minimum: bool = False
    exclude_maximum: bool = False

    def __post_init__(self) -> None:
        if self.minimum is None and self.maximum is None:
            raise ContractError("a range needs a minimum or a maximum")
        if self.minimum is not None and self.maximum is not None:
            is_open = self.exclude_minimum or self.exclude_maximum
            if self.minimum > self.maximum or (self.minimum == self.maximum and is_open):
                raise ContractError(f"no number is in the {self.rule}")

    @property
    def rule(self) -> str:
        low = f">{'' if self.exclude_minimum else '='} {self.minimum}"
        high = f"<{'' if self.exclude_maximum else '='} {self.maximum}"
        if self.minimum is None or self.maximum is None:
            return f"range {high if self.minimum is None else low}"
        if self.exclude_minimum or self.exclude_maximum:
            return f"range {low}, {high}"
        return f"range {self.minimum}..{self.maximum}"

    def fault(self, value: object) -> str | None:
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            return "is not a number"
        # Against a float bound, Decimal("0.1") would be less than 0.1.
        number = float(value) if isinstance(value, Decimal) else value
        low, high = self.minimum, self.maximum
        above = low is None or (number > low if self.exclude_minimum else number >= low)
        below = high is None or (number < high if self.exclude_maximum else number <= high)
        return None if above and below else f"is outside the {self.rule}"

    def suits(self, json_type: str) -> bool:
        return json_type in ("integer", "number")


@dataclass(frozen=True)
class Pattern(Expectation):
    pattern: str

    def __post_init__(self) -> None:
        try:
            _compiled(self.pattern)
        except (ValueError, re.error, RecursionError) as error:
            raise ContractError(f"the pattern is not a regular expression: {error}") from None

    @property
    def rule(self) -> str:
        return f"pattern {self.pattern}"

    def fault(self, value: object) -> str | None:
        if not isinstance(value, str | UUID):
            return "is not text"
        matches = _compiled(self.pattern).search(str(value))
        return None if matches else f"does not match {self.pattern}"

    def suits(self, json_type: str) -> bool:
        return json_type == "string"


@dataclass(frozen=True)
class Allowed(Expectation):
    values: tuple[Scalar, ...]

    def __post_init__(self) -> None:
        if not self.values:
            raise ContractError("the list of allowed values is empty")

    @property
    def rule(self) -> str:
        listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in self.values)
        return f"allowed {listed}"

    def fault(self, value: object) -> str | None:
        if value in self.values and _identity(value) in map(_identity, self.values):
            return None
        return "is not an allowed value"

    def suits(self, json_type: str) -> bool:
        types = {"string": (str,), "boolean": (bool,), "integer": (int,), "number": (int, float)}
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in self.values)
        return all(
            isinstance(value, types.get(json_type, ()))
            and isinstance(value, bool) == (json_type == "boolean")
            for value in whole
        )


class Breach(NamedTuple):
    """One way in which a record is bad. `check` names the rule, and `reason` the place."""

    check: str
    reason: str


class Evaluator:
    """Judges the records of one batch, in order."""

    def __init__(self, expectations: Iterable[Expectation]) -> None:
        self._expectations = tuple(dict.fromkeys(expectations))
        self._taken: set[tuple[str, Hashable]] = set()

    def judge(self, record: object, known: Iterable[Breach] = ()) -> list[Breach]:
        """The record's breaches, after those already `known`."""
        breaches = list(known)
        claimed: set[tuple[str, Hashable]] = set()
        for expectation in self._expectations:
            for place, value in values_at(record, expectation.field):
                if fault := self._fault(expectation, value, claimed):
                    breaches.append(Breach(str(expectation), f"{place}: {fault}"))
                    break
        # A bad record claims nothing, or it would take its corrected repeat down with it.
        if not breaches:
            self._taken |= claimed
        return breaches

    def _fault(
        self, expectation: Expectation, value: object, claimed: set[tuple[str, Hashable]]
    ) -> str | None:
        if value is None or value is _NO_PARENT:
            if isinstance(expectation, Required) and (value is None or not expectation.if_parent):
                return "is required"
            return None
        if isinstance(expectation, Unique):
            claim = (expectation.field, _identity(value))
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
    container = fields.get(path.removesuffix("[]") if path.endswith("[]") else path[:-2])
    if container and path.endswith(("[]", ".*")):
        kind = "array" if path.endswith("[]") else "object"
        if container.json_type in (kind, "any"):
            return None
    return unknown_field(path, schema)


def unknown_field(path: str, schema: Schema) -> str:
    hint = did_you_mean(path, (field.path for field in schema.fields))
    return f"{path!r} is not a field of {schema.path.name}{hint}"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """As in JSON Schema, `\\d` is 0 to 9 and `$` does not excuse a final line break."""
    strict = _DOLLAR.sub(
        lambda token: r"\Z" if token[0] == "$" else token[0], python_pattern(pattern)
    )
    return re.compile(strict, re.ASCII)


def _identity(value: Any) -> Hashable:
    """Equal when JSON says so: 1 is 1.0, but is not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return ("list", *map(_identity, value))
    return (isinstance(value, bool), value)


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
