"""Finding a number, in exact arithmetic."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count, islice

from sidecar.contracts.compatibility.json_schema.formulas import Literals, Op, arguments
from sidecar.contracts.compatibility.json_schema.values import (
    Found,
    Outcome,
    Search,
    Unknown,
    labelled,
    meets,
)
from sidecar.contracts.schemas.json_validator import exact

_TRIES = 2_000
_GAVE_UP = Unknown("no number could be found for these limits")


def solve_integer(search: Search, literals: Literals) -> Outcome:
    return _solve(search, literals, whole=True)


def solve_fraction(search: Search, literals: Literals) -> Outcome:
    return _solve(search, literals, whole=False)


def _solve(search: Search, literals: Literals, whole: bool) -> Outcome:
    low = max((bound for bound, _ in arguments(literals, Op.ABOVE)), default=None)
    high = min((bound for bound, _ in arguments(literals, Op.ABOVE, False)), default=None)
    steps = [step for (step,) in arguments(literals, Op.MULTIPLE)]
    barred = [step for (step,) in arguments(literals, Op.MULTIPLE, False)]
    (steps if whole else barred).append(Fraction(1))
    tries = _TRIES + sum(len(some) for (some,) in arguments(literals, Op.NUMBER_IN, False))

    if listed := arguments(literals, Op.NUMBER_IN):
        return _choose(search, literals, whole, sorted(listed[0][0]))
    if low is not None and high is not None and low >= high:
        return _choose(search, literals, whole, [low])
    if steps:
        step = Fraction(
            math.lcm(*(one.numerator for one in steps)),
            math.gcd(*(one.denominator for one in steps)),
        )
        if any(step % one == 0 for one in barred):
            return None
        multiples = _multiples(step, low, high)
        outcome = _choose(search, literals, whole, islice(multiples, tries))
        return _GAVE_UP if outcome is None and next(multiples, None) is not None else outcome
    # Between two different bounds there is always such a number, so this can only find one.
    for step in (Fraction(1, 2), *(Fraction(1, 10**digits) for digits in range(1, 330))):
        outcome = _choose(search, literals, whole, islice(_multiples(step, low, high), 12))
        if outcome is not None:
            return outcome
    return _GAVE_UP


def _multiples(step: Fraction, low: Fraction | None, high: Fraction | None) -> Iterator[Fraction]:
    """The multiples of `step` from `low` to `high`, starting nearest to zero."""
    first = -math.inf if low is None else math.ceil(low / step)
    last = math.inf if high is None else math.floor(high / step)
    start = int(min(max(first, 0), last))
    for distance in count():
        near = dict.fromkeys((start + distance, start - distance))
        inside = [index for index in near if first <= index <= last]
        if not inside:
            return
        yield from (index * step for index in inside)


def _choose(
    search: Search, literals: Literals, whole: bool, candidates: Iterable[Fraction]
) -> Outcome:
    outcome: Outcome = None
    for number in candidates:
        search.budget.spend()
        if (number.denominator == 1) is not whole:
            continue
        if not whole and (abs(number) > 2**53 or exact(float(number)) != number):
            outcome = outcome or _GAVE_UP
            continue
        value = int(number) if whole else float(number)
        if meets(literals, labelled(value, literals), search.budget):
            found = Found(labelled(value, literals))
            if _floats_agree(value, literals):
                return found
            outcome = outcome if isinstance(outcome, Found) else found
    return outcome


def _floats_agree(value: float, literals: Literals) -> bool:
    """Many validators divide floats for multipleOf. A good example convinces those too."""
    return abs(value) > 2**53 or all(
        (value / float(atom.args[0])).is_integer() is truth
        for atom, truth in literals.items()
        if atom.op is Op.MULTIPLE
    )
