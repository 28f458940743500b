"""Finding an array.

Past the last index that any literal names, all positions are alike. So an item that has to exist
is tried at each named index, at each position already taken, and at one new position.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from sidecar.contracts.compatibility.json_schema.formulas import (
    UNBOUNDED,
    Formula,
    Literals,
    Op,
    all_of,
    any_of,
    arguments,
    negate,
    one_of_values,
    size_range,
)
from sidecar.contracts.compatibility.json_schema.values import (
    Found,
    Outcome,
    Search,
    Sketch,
    Unknown,
    first_found,
    meets,
    plain,
)

_LONGEST_BUILT = 1_001
# Each further unique item is harder to find than the last.
_MOST_UNIQUE = 128

# So many items from `start` to before `stop` have to fit: start, stop, formula, count.
_Demand = tuple[int, int, Formula, int]


def solve_array(search: Search, literals: Literals) -> Outcome:
    broken = arguments(literals, Op.ITEMS, False)
    demands = [(start, stop, negate(one), 1) for start, stop, one in broken]
    demands += [(0, UNBOUNDED, one, count) for count, one in arguments(literals, Op.AT_LEAST)]
    return first_found(_Array(search, literals).place(demands, {}))


class _Array:
    def __init__(self, search: Search, literals: Literals) -> None:
        self._search, self._literals = search, literals
        self._low, self._high = size_range(literals)
        self._rules = arguments(literals, Op.ITEMS)
        self._fewer_than = arguments(literals, Op.AT_LEAST, False)
        self._unique = bool(arguments(literals, Op.UNIQUE))
        self._repeats = bool(arguments(literals, Op.UNIQUE, False))
        edges = [edge for atom in literals if atom.op is Op.ITEMS for edge in atom.args[:2]]
        self._named = max((edge for edge in edges if edge != UNBOUNDED), default=0)

    def _at(self, index: int, taken: dict[int, Formula]) -> Formula:
        self._search.budget.spend(1 + len(self._rules))
        if index in taken:
            return taken[index]
        return all_of(*(one for start, stop, one in self._rules if start <= index < stop))

    def place(self, demands: list[_Demand], taken: dict[int, Formula]) -> Iterator[Outcome]:
        fresh = max(self._named, max(taken, default=-1) + 1)
        if demands:
            (start, stop, wanted, count), *rest = demands
            for index in range(start, min(stop, fresh + 1, self._high - count + 1)):
                item = all_of(self._at(index, taken), wanted)
                if self._search.solve(item) is not None:
                    more = [(index + 1, stop, wanted, count - 1)] if count > 1 else []
                    yield from self.place(more + rest, taken | {index: item})
        elif self._repeats:
            for one, other in combinations(range(min(fresh + 2, self._high)), 2):
                item = all_of(self._at(one, taken), self._at(other, taken))
                yield self._build(taken | {one: item, other: item}, {other: one})
        else:
            yield self._build(taken, {})

    def _build(self, taken: dict[int, Formula], copies: dict[int, int]) -> Outcome:
        length = max(self._low, max(taken, default=-1) + 1)
        if length > self._high:
            return None
        built = min(length, max(_LONGEST_BUILT, self._named + 1, max(taken, default=0) + 2))
        items = [self._at(index, taken) for index in range(built)]
        solve = self._search.solve
        outcomes = [solve(item) for item in dict.fromkeys(items)]
        if None in outcomes or any(
            sum(solve(all_of(item, negate(one))) is None for item in items) >= count
            for count, one in self._fewer_than
        ):
            return None
        if unknown := next((one for one in outcomes if isinstance(one, Unknown)), None):
            return unknown.below("[]")
        values = None if self._unique and length > _MOST_UNIQUE else self._fill(items, copies)
        if values is not None:
            array: Any = values if built == length else Sketch(values, size=length)
            sure = built == length or not self._fewer_than
            if sure and meets(self._literals, array, self._search.budget):
                return Found(array)
        elif self._unique and any(map(self._too_few_values, _groups(items))):
            return None
        return Unknown("uniqueItems or maxContains cannot be weighed against the other limits")

    def _fill(self, items: list[Formula], copies: dict[int, int]) -> list[Any] | None:
        values: list[Any] = []
        for index, item in enumerate(items):
            if self._unique:
                self._search.budget.spend(index)
                item = all_of(item, negate(one_of_values(plain(values))))
            for _, limited in self._fewer_than:
                if isinstance(self._search.solve(all_of(item, negate(limited))), Found):
                    item = all_of(item, negate(limited))
            outcome = self._search.solve(item)
            if not isinstance(outcome, Found):
                return None
            values.append(values[copies[index]] if index in copies else outcome.value)
        return values

    def _too_few_values(self, items: list[Formula]) -> bool:
        """Whether these positions have fewer different values among them than they need."""
        values: list[Any] = []
        for _ in items[: _MOST_UNIQUE // 2]:
            outcome = self._search.solve(all_of(any_of(*items), negate(one_of_values(values))))
            if not isinstance(outcome, Found):
                return outcome is None
            values.append(plain(outcome.value))
        return False


def _groups(items: list[Formula]) -> list[list[Formula]]:
    """The positions that are alike, and then all of them."""
    alike = [[item] * items.count(item) for item in dict.fromkeys(items)]
    return alike if len(alike) == 1 else [*alike, items]
