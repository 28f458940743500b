"""Finding an object.

A property that has to exist, but whose name is open, is tried under each name that the literals
mention, together with each unnamed property already placed, and as a new one.
"""

from collections.abc import Iterator
from typing import Any

from sidecar.contracts.compatibility.json_schema.formulas import (
    Formula,
    Literals,
    Op,
    all_of,
    arguments,
    kind,
    negate,
    size_range,
    string_in,
)
from sidecar.contracts.compatibility.json_schema.values import (
    Found,
    Outcome,
    Search,
    Unknown,
    bare,
    first_found,
    holds,
)

# What a property's name has to fit, and what its value has to fit.
_Entry = tuple[Formula, Formula]


def solve_object(search: Search, literals: Literals) -> Outcome:
    return _Object(search, literals).solve()


class _Object:
    def __init__(self, search: Search, literals: Literals) -> None:
        self._search = search
        self._low, self._high = size_range(literals)
        self._named: dict[str, list[Formula]] = {}
        self._present: set[str] = set()
        self._absent: set[str] = set()
        for atom, truth in literals.items():
            if atom.op is Op.HAS:
                self._named.setdefault(atom.args[0], [])
                (self._present if truth else self._absent).add(atom.args[0])
            elif atom.op is Op.PROPERTY:
                name, value = atom.args
                self._named.setdefault(name, []).append(value if truth else negate(value))
                if not truth:
                    self._present.add(name)
        self._rules = arguments(literals, Op.PROPERTIES)
        self._demands = [(k, negate(v)) for k, v in arguments(literals, Op.PROPERTIES, False)]

    def solve(self) -> Outcome:
        if self._low > self._high or self._present & self._absent:
            return None
        # The most constrained first: that is where a contradiction usually is.
        for name in sorted(self._present, key=lambda name: (-len(self._named[name]), name)):
            if self._search.solve(self._value_of(name)) is None:
                return None
        taken = {name: self._value_of(name) for name in self._named if name in self._present}
        return first_found(self._place(self._demands, taken, []))

    def _value_of(self, name: str) -> Formula:
        rules = (value for key, value in self._rules if holds(key, name, self._search.budget))
        return all_of(*self._named[name], *rules)

    def _place(
        self, demands: list[_Entry], taken: dict[str, Formula], unnamed: list[_Entry]
    ) -> Iterator[Outcome]:
        if len(taken) + len(unnamed) > self._high:
            return
        if not demands:
            yield self._build(taken, unnamed)
            return
        (key, value), *rest = demands
        for name in self._named:
            if name not in self._absent and holds(key, name, self._search.budget):
                merged = all_of(taken.get(name) or self._value_of(name), value)
                if self._search.solve(merged) is not None:
                    yield from self._place(rest, taken | {name: merged}, unnamed)
        for index, (other_key, other_value) in enumerate([*unnamed, (all_of(), all_of())]):
            entry = (all_of(other_key, key), all_of(other_value, value))
            if self._unnamed(entry, {}) is not None:
                yield from self._place(
                    rest, taken, [*unnamed[:index], entry, *unnamed[index + 1 :]]
                )

    def _unnamed(self, entry: _Entry, used: dict[Any, Any]) -> Outcome:
        """A one-property object whose name is neither mentioned nor used."""
        self._search.budget.spend(len(used))
        free = all_of(kind("string"), negate(string_in([*self._named, *map(bare, used)])))
        return first_found(self._under_rules(all_of(free, entry[0]), entry[1], self._rules))

    def _under_rules(
        self, key: Formula, value: Formula, rules: list[tuple[Any, ...]]
    ) -> Iterator[Outcome]:
        """Each rule either does not cover the name, or does and then limits the value."""
        item = self._search.solve(value)
        name = item and self._search.solve(key)
        if name is None or item is None:
            return
        if rules:
            (covered, limit), *rest = rules
            yield from self._under_rules(all_of(key, negate(covered)), value, rest)
            yield from self._under_rules(all_of(key, covered), all_of(value, limit), rest)
        elif isinstance(name, Unknown):
            yield name
        else:
            yield item.below("*") if isinstance(item, Unknown) else Found({name.value: item.value})

    def _build(self, taken: dict[str, Formula], unnamed: list[_Entry]) -> Outcome:
        result: dict[Any, Any] = {}
        for name, value in taken.items():
            outcome = self._search.solve(value)
            if not isinstance(outcome, Found):
                return outcome and outcome.below(name)
            result[name] = outcome.value
        for entry in unnamed:
            outcome = self._unnamed(entry, result)
            if not isinstance(outcome, Found):
                return outcome or Unknown("too few property names are allowed to tell")
            result |= outcome.value
        return self._pad(result)

    def _pad(self, result: dict[Any, Any]) -> Outcome:
        """Add properties up to minProperties. Running out of possible ones is a proof."""
        unknown = None
        for name in self._named:
            if len(result) < self._low and name not in result and name not in self._absent:
                outcome = self._search.solve(self._value_of(name))
                if isinstance(outcome, Found):
                    result[name] = outcome.value
                elif outcome:
                    unknown = outcome.below(name)
        while len(result) < self._low:
            outcome = self._unnamed((all_of(), all_of()), result)
            if not isinstance(outcome, Found):
                return outcome or unknown
            result |= outcome.value
        return Found(result)
