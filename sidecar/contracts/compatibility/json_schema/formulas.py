"""The logic that JSON Schema is translated into.

A formula describes a set of JSON values. Equal formulas are one object, so that what two versions
of a schema share cancels out at once. As in JSON Schema itself, an atom that is about one kind of
value is true of every other kind.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

from sidecar.contracts.schemas.json_validator import exact

# The kinds of value, in the order in which they make good examples. A fraction is any number
# that is not an integer.
KINDS = ("string", "integer", "fraction", "true", "false", "null", "object", "array")
NUMBERS = ("integer", "fraction")
UNBOUNDED: Any = math.inf


class Op(Enum):
    """Each comment gives the arguments, and then the meaning."""

    ALL = auto()  # formulas
    ANY = auto()  # formulas
    NOT = auto()  # formula
    RECURSE = auto()  # formula: one that holds this one, filled in once it is known
    KIND = auto()  # kinds
    LABEL = auto()  # kinds, name: a constraint that no validator checks, such as an own format
    NUMBER_IN = auto()  # numbers
    ABOVE = auto()  # bound, inclusive
    MULTIPLE = auto()  # step
    STRING_IN = auto()  # strings
    PATTERN = auto()  # pattern
    FORMAT = auto()  # name
    MIN_SIZE = auto()  # kind, size: of a string, array or object
    ITEMS = auto()  # start, stop, formula: every item in that range fits
    AT_LEAST = auto()  # count, formula: so many items fit
    UNIQUE = auto()
    HAS = auto()  # name
    PROPERTY = auto()  # name, formula: if it is there, it fits
    PROPERTIES = auto()  # key formula, formula: the value of every such key fits


@dataclass(eq=False, slots=True, weakref_slot=True)
class Formula:
    op: Op
    args: tuple[Any, ...]


# The atoms that are to be true or false.
Literals = dict[Formula, bool]

_SUBJECTS = {
    **dict.fromkeys((Op.NUMBER_IN, Op.ABOVE, Op.MULTIPLE), NUMBERS),
    **dict.fromkeys((Op.STRING_IN, Op.PATTERN, Op.FORMAT), ("string",)),
    **dict.fromkeys((Op.ITEMS, Op.AT_LEAST, Op.UNIQUE), ("array",)),
    **dict.fromkeys((Op.HAS, Op.PROPERTY, Op.PROPERTIES), ("object",)),
}
_made: WeakValueDictionary[tuple[Op, tuple[Any, ...]], Formula] = WeakValueDictionary()


def make(op: Op, *args: Any) -> Formula:
    formula = _made.get((op, args))
    if formula is None:
        formula = _made[op, args] = Formula(op, args)
    return formula


TRUE = make(Op.ALL)
FALSE = make(Op.ANY)


def subjects(atom: Formula) -> tuple[str, ...]:
    """The kinds of value that an atom says something about."""
    if atom.op is Op.MIN_SIZE:
        return atom.args[:1]
    kinds: tuple[str, ...] = atom.args[0] if atom.op is Op.LABEL else _SUBJECTS[atom.op]
    return kinds


def _join(op: Op, parts: Iterable[Formula], absorbing: Formula) -> Formula:
    flat: dict[Formula, None] = {}
    for part in parts:
        if part is absorbing:
            return absorbing
        if part.op is op:
            flat.update(dict.fromkeys(part.args))
        else:
            flat[part] = None
    return next(iter(flat)) if len(flat) == 1 else make(op, *flat)


def all_of(*parts: Formula) -> Formula:
    return _join(Op.ALL, parts, FALSE)


def any_of(*parts: Formula) -> Formula:
    return _join(Op.ANY, parts, TRUE)


def negate(formula: Formula) -> Formula:
    if formula is TRUE or formula is FALSE:
        return FALSE if formula is TRUE else TRUE
    negated: Formula = formula.args[0] if formula.op is Op.NOT else make(Op.NOT, formula)
    return negated


def kind(*kinds: str) -> Formula:
    return make(Op.KIND, *(one for one in KINDS if one in kinds))


def never(atom: Formula) -> Formula:
    """The opposite of an atom among the values it is about. Of other values it stays true."""
    return any_of(negate(kind(*subjects(atom))), negate(atom))


def every(op: Op, *args: Any) -> Formula:
    """An ITEMS, PROPERTY or PROPERTIES atom, unless it asks for nothing."""
    return TRUE if args[-1] is TRUE else make(op, *args)


def string_in(names: Iterable[str]) -> Formula:
    return make(Op.STRING_IN, frozenset(names))


def one_of_values(values: Iterable[Any]) -> Formula:
    values = list(values)
    strings = [value for value in values if isinstance(value, str)]
    numbers = frozenset(exact(value) for value in values if kind_of(value) in NUMBERS)
    return any_of(
        all_of(kind("string"), string_in(strings)) if strings else FALSE,
        all_of(kind(*NUMBERS), make(Op.NUMBER_IN, numbers)) if numbers else FALSE,
        *(_exactly(value) for value in values if kind_of(value) not in ("string", *NUMBERS)),
    )


def _exactly(value: Any) -> Formula:
    own = kind_of(value)
    parts = [kind(own)]
    if own in ("array", "object"):
        parts.append(never(make(Op.MIN_SIZE, own, len(value) + 1)))
    if own == "array":
        parts.append(make(Op.MIN_SIZE, own, len(value)))
        parts += (make(Op.ITEMS, i, i + 1, one_of_values([item])) for i, item in enumerate(value))
    elif own == "object":
        for name, item in value.items():
            parts += (make(Op.HAS, name), make(Op.PROPERTY, name, one_of_values([item])))
    return all_of(*parts)


def kind_of(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float):
        return "fraction" if isinstance(value, float) and not value.is_integer() else "integer"
    return "string" if isinstance(value, str) else "array" if isinstance(value, list) else "object"


def arguments(literals: Literals, op: Op, wanted: bool = True) -> list[tuple[Any, ...]]:
    """The arguments of the atoms of one sort that are to be true, or to be false."""
    return [atom.args for atom, truth in literals.items() if atom.op is op and truth is wanted]


def size_range(literals: Literals) -> tuple[int, int]:
    low = max((size for _, size in arguments(literals, Op.MIN_SIZE)), default=0)
    high = min((size - 1 for _, size in arguments(literals, Op.MIN_SIZE, False)), default=UNBOUNDED)
    return low, high
