"""The values that the search finds, its other outcomes, and the test of a value on a formula."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from sidecar.contracts.compatibility.json_schema.budget import Budget
from sidecar.contracts.compatibility.json_schema.formulas import (
    Formula,
    Literals,
    Op,
    arguments,
    kind_of,
    subjects,
)
from sidecar.contracts.compatibility.json_schema.regex import matches
from sidecar.contracts.schemas.json_validator import FORMATS, exact
from sidecar.contracts.schemas.keywords import comparable


@dataclass(frozen=True)
class Sketch:
    """A value with something that cannot be written down.

    It has `labels`, which no validator can see, or a `size` too large to build, which repeating
    its last character or item would reach.
    """

    value: Any
    labels: frozenset[str] = frozenset()
    size: int | None = None


@dataclass(frozen=True)
class Found:
    value: Any


@dataclass(frozen=True)
class Unknown:
    """Neither a value nor a proof that there is none. `path` leads to the difficulty."""

    reason: str
    path: tuple[str, ...] = ()

    def below(self, step: str) -> "Unknown":
        return Unknown(self.reason, (step, *self.path))


# None is a proof that no value fits.
Outcome = Found | Unknown | None


class Search(Protocol):
    budget: Budget

    def solve(self, formula: Formula) -> Outcome: ...


def first_found(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome of a choice. It is a proof only if every alternative is."""
    unknown = None
    for outcome in outcomes:
        if isinstance(outcome, Found):
            return outcome
        unknown = unknown or outcome
    return unknown


def bare(value: Any) -> Any:
    return value.value if isinstance(value, Sketch) else value


def plain(value: Any) -> Any:
    value = bare(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {bare(name): plain(item) for name, item in value.items()}
    return value


def labelled(value: Any, literals: Literals, size: int | None = None) -> Any:
    labels = frozenset(name for _, name in arguments(literals, Op.LABEL))
    return Sketch(value, labels, size) if labels or size else value


def meets(literals: Literals, value: Any, budget: Budget) -> bool:
    return all(holds(atom, value, budget) is truth for atom, truth in literals.items())


def holds(formula: Formula, value: Any, budget: Budget) -> bool:
    budget.spend()
    op, args = formula.op, formula.args
    if op is Op.ALL or op is Op.ANY:
        decisive = op is Op.ANY
        for part in args:
            if holds(part, value, budget) is decisive:
                return decisive
        return not decisive
    if op is Op.NOT or op is Op.RECURSE:
        return holds(args[0], value, budget) is (op is Op.RECURSE)
    own = kind_of(bare(value))
    if op is Op.KIND:
        return own in args
    return own not in subjects(formula) or _atom_holds(formula, value, budget)


def _atom_holds(atom: Formula, sketch: Any, budget: Budget) -> bool:
    value, args = bare(sketch), atom.args
    match atom.op:
        case Op.HAS:
            return args[0] in value
        case Op.PROPERTY:
            return args[0] not in value or holds(args[1], value[args[0]], budget)
        case Op.PROPERTIES:
            return all(
                not holds(args[0], name, budget) or holds(args[1], item, budget)
                for name, item in value.items()
            )
        case Op.LABEL:
            return args[1] in getattr(sketch, "labels", ())
        case Op.MIN_SIZE:
            return bool((getattr(sketch, "size", None) or len(value)) >= args[1])
        case Op.NUMBER_IN:
            return exact(value) in args[0]
        case Op.ABOVE:
            return bool(exact(value) >= args[0] if args[1] else exact(value) > args[0])
        case Op.MULTIPLE:
            return not exact(value) % args[0]
        case Op.STRING_IN:
            return value in args[0]
        case Op.PATTERN:
            return matches(args[0], value, budget)
        case Op.FORMAT:
            return FORMATS.conforms(value, args[0])
        case Op.ITEMS:
            items = value[args[0] : min(args[1], len(value))]
            return all(holds(args[2], item, budget) for item in items)
        case Op.AT_LEAST:
            return bool(sum(holds(args[1], item, budget) for item in value) >= args[0])
    return len({comparable(item) for item in plain(value)}) == len(value)
