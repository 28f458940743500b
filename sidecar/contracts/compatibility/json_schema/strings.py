"""Finding a string."""

import re
from collections.abc import Iterable
from itertools import islice

from sidecar.contracts.compatibility.json_schema.formats import KNOWN
from sidecar.contracts.compatibility.json_schema.formulas import Literals, Op, arguments, size_range
from sidecar.contracts.compatibility.json_schema.regex import automaton, matching_strings
from sidecar.contracts.compatibility.json_schema.values import (
    Found,
    Outcome,
    Search,
    Unknown,
    labelled,
    meets,
)

_LONGEST_BUILT = 10_000
_TRIES = 50


def solve_string(search: Search, literals: Literals) -> Outcome:
    low, high = size_range(literals)

    def first_fit(candidates: Iterable[str]) -> Found | None:
        values = (labelled(text, literals) for text in candidates)
        return next((Found(one) for one in values if meets(literals, one, search.budget)), None)

    if low > high:
        return None
    if listed := arguments(literals, Op.STRING_IN):
        return first_fit(sorted(listed[0][0]))

    names = [args[-1] for op in (Op.FORMAT, Op.LABEL) for args in arguments(literals, op)]
    formats = [KNOWN[name] for name in names if name in KNOWN]
    patterns = [(atom.args[0], truth) for atom, truth in literals.items() if atom.op is Op.PATTERN]
    if found := first_fit(one.example for one in formats if one.example):
        return found
    if not patterns and not formats:
        if low > _LONGEST_BUILT:
            return Found(labelled("a" * _LONGEST_BUILT, literals, size=low))
        filled = (letter * min(max(low, 1), high) for letter in "abcdefgh")
        if found := first_fit(["text", *filled]):
            return found

    if barred := sorted(
        text for (some,) in arguments(literals, Op.STRING_IN, False) for text in some
    ):
        patterns.append((rf"^(?:{'|'.join(map(re.escape, barred))})\Z", False))
    # A pattern that cannot be followed is left out. That only adds strings, so a proof that there
    # are none still stands, and each string found is tested against everything.
    usable = [(pattern, truth) for pattern, truth in patterns if automaton(pattern)]
    if next(matching_strings(usable, low, high, search.budget), None) is None:
        return None
    for hint in (*([(one.samples, True)] for one in formats if one.samples), []):
        strings = matching_strings([*usable, *hint], low, high, search.budget)
        if found := first_fit(islice(strings, _TRIES)):
            return found
    if len(usable) < len(patterns):
        hard = next(pattern for pattern, _ in patterns if not automaton(pattern))
        return Unknown(f"the pattern {hard[:100]} uses features that cannot be compared")
    return Unknown("the format cannot be compared with the other limits on this string")
