"""Finding the strings that match some patterns and not others.

Each pattern becomes an automaton, built as it is explored. A state says what the rest of the string
must be like: a set of alternatives, each a set of demands. A demand is a thread, which is the
elements still to be matched, or `_Not` of a state. That is enough for lookahead, which simply adds
a demand. Python's own parser reads the pattern, so it means here what it means to the validator.
"""

import re
import string
import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from sidecar.contracts.compatibility.json_schema.budget import Budget, TooHard

_Thread = tuple[tuple[Any, ...], ...]
_State = frozenset[frozenset[Any]]

_ALWAYS: _State = frozenset([frozenset()])
_NEVER: _State = frozenset()
_END: _Thread = (("end",),)
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_READABLE = string.ascii_lowercase + string.digits + string.ascii_uppercase + string.punctuation
_REPEATED_GROUP = re.compile(r"\)(?:[*+]|\{(?![0-9]\}))")
_ALL_CHARACTERS = sys.maxunicode + 1


class _Unsupported(Exception):
    pass


@dataclass(frozen=True)
class _Not:
    state: _State


@dataclass(frozen=True, eq=False)
class _Characters:
    """A set of characters, as ranges and named classes."""

    ranges: tuple[tuple[int, int], ...]
    classes: tuple[str, ...] = ()
    negated: bool = False

    def __contains__(self, code: int) -> bool:
        inside = any(low <= code <= high for low, high in self.ranges) or any(
            bisect_right(_edges(name.lower()), code) % 2 == name.islower() for name in self.classes
        )
        return inside != self.negated

    def edges(self) -> Iterator[int]:
        yield from (edge for low, high in self.ranges for edge in (low, high + 1))
        yield from (edge for name in self.classes for edge in _edges(name.lower()))


_characters = lru_cache(4096)(_Characters)
_ANYTHING = _characters((), (), True)
_NEWLINE = _characters(((10, 10),))


@cache
def _edges(named_class: str) -> list[int]:
    """Where each run of characters in a class such as `\\d` starts and stops."""
    runs = re.finditer(f"{named_class}+", "".join(map(chr, range(_ALL_CHARACTERS))))
    return [edge for run in runs for edge in run.span()]


class Automaton:
    def __init__(self, pattern: str) -> None:
        self.sets = {_NEWLINE}
        parsed = _parser.parse(pattern)
        self._class = "(?a:{})" if parsed.state.flags == re.ASCII else "{}"
        if parsed.state.flags not in (re.UNICODE, re.ASCII):
            raise _Unsupported
        # A pattern may match anywhere in the string.
        self.thread = (("repeat", 0, None, (("one", _ANYTHING),)), *self._elements(parsed))

    def _elements(self, parsed: Any) -> _Thread:
        return tuple(element for op, value in parsed for element in self._element(op.name, value))

    def _element(self, op: str, value: Any) -> _Thread:
        if op in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            self.sets.add(characters := _character_set(op, value, self._class))
            return (("one", characters),)
        if op == "BRANCH":
            return (("either", tuple(map(self._elements, value[1]))),)
        if op == "SUBPATTERN" and not value[1] and not value[2]:
            return self._elements(value[3])
        if op in ("MAX_REPEAT", "MIN_REPEAT"):
            most = None if value[1] == _parser.MAXREPEAT else value[1]
            return (("repeat", value[0], most, self._elements(value[2])),)
        if op in ("ASSERT", "ASSERT_NOT") and value[0] > 0:
            return (("ahead", op == "ASSERT", self._elements(value[1])),)
        if op == "AT" and value.name in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            return (("start",),)
        if op == "AT" and value.name == "AT_END_STRING":
            return (("ahead", True, _END),)
        if op == "AT" and value.name == "AT_END":  # Python's `$` also matches before a last "\n".
            return (("ahead", True, (("either", (_END, (("one", _NEWLINE), *_END))),)),)
        raise _Unsupported


def _character_set(op: str, value: Any, spelling: str) -> _Characters:
    if op != "IN":
        code = 10 if op == "ANY" else value
        return _characters(((code, code),), (), op != "LITERAL")
    ranges, classes, negated = [], [], False
    for part, argument in value:
        if part.name == "NEGATE":
            negated = True
        elif part.name == "CATEGORY":
            name = _CLASSES[argument.name.rpartition("_")[2]]
            classes.append(spelling.format(name.upper() if "_NOT_" in argument.name else name))
        else:
            ranges.append(argument if part.name == "RANGE" else (argument, argument))
    return _characters(tuple(ranges), tuple(classes), negated)


@lru_cache(1024)
def automaton(pattern: str) -> Automaton | None:
    """None for a pattern with back references, lookbehind, word boundaries or flags."""
    try:
        return Automaton(pattern)
    except _Unsupported:
        return None


def _either(*states: _State) -> _State:
    merged = _NEVER.union(*states)
    return _ALWAYS if frozenset() in merged else merged


def _opposite(state: _State) -> _State:
    if state in (_ALWAYS, _NEVER):
        return _NEVER if state else _ALWAYS
    return frozenset([frozenset([_Not(state)])])


def _accepts(state: _State) -> bool:
    return any(
        all(not _accepts(one.state) if isinstance(one, _Not) else one == _END for one in demands)
        for demands in state
    )


class _Stepper:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._steps: dict[tuple[_State, int], _State] = {}
        self._after: dict[_Thread, _State] = {}

    def unfold(self, thread: _Thread, at_start: bool, seen: tuple[_Thread, ...] = ()) -> _State:
        """The state in which every thread waits for a character or for the end."""
        self._budget.spend()
        if not thread:
            return _ALWAYS
        first, rest = thread[0], thread[1:]
        match first:
            case ("start",):
                return self.unfold(rest, at_start, seen) if at_start else _NEVER
            case ("either", options):
                return _either(*(self.unfold(one + rest, at_start, seen) for one in options))
            case ("ahead", wanted, inner):
                ahead = self.unfold(inner, at_start)
                ahead = ahead if wanted else _opposite(ahead)
                return self._both(ahead, self.unfold(rest, at_start, seen))
            case ("repeat", least, most, inner):
                if thread in seen:  # It came round without reading anything.
                    return _NEVER
                again = ("repeat", max(least - 1, 0), most and most - 1, inner)
                seen = (*seen, thread)
                return _either(
                    _NEVER if least else self.unfold(rest, at_start, seen),
                    _NEVER if most == 0 else self.unfold((*inner, again, *rest), at_start, seen),
                )
        return frozenset([frozenset([thread])])

    def _both(self, one: _State, other: _State) -> _State:
        self._budget.spend(len(one) * len(other))
        return _either(frozenset(these | those for these in one for those in other))

    def step(self, state: _State, code: int) -> _State:
        if (state, code) not in self._steps:
            options = []
            for demands in state:
                self._budget.spend(len(demands))
                option = _ALWAYS
                for demand in demands:
                    option = self._both(option, self._step_demand(demand, code))
                options.append(option)
            self._steps[state, code] = _either(*options)
        return self._steps[state, code]

    def _step_demand(self, demand: Any, code: int) -> _State:
        if isinstance(demand, _Not):
            return _opposite(self.step(demand.state, code))
        if demand == _END or code not in demand[0][1]:
            return _NEVER
        if demand not in self._after:
            self._after[demand] = self.unfold(demand[1:], False)
        return self._after[demand]


@lru_cache(256)
def _alphabet(sets: frozenset[_Characters]) -> list[int]:
    """One character, as readable as possible, from each group that these sets treat alike."""
    edges = sorted({0, *(edge for one in sets for edge in one.edges())} - {_ALL_CHARACTERS})
    groups: dict[tuple[bool, ...], int] = {}
    for code in (*map(ord, _READABLE + " é"), *edges):
        groups.setdefault(tuple(code in one for one in sets), code)
    return list(groups.values())


def may_take_for_ever(pattern: str, text: object) -> bool:
    """`re` can backtrack exponentially on a repeated group, as in `^(a+)+$`."""
    return isinstance(text, str) and len(text) > 20 and bool(_REPEATED_GROUP.search(pattern))


def matches(pattern: str, text: str, budget: Budget) -> bool:
    if not may_take_for_ever(pattern, text):
        return re.search(pattern, text) is not None
    if not (machine := automaton(pattern)):
        raise TooHard(f"the pattern {pattern[:100]} uses features that cannot be compared")
    stepper = _Stepper(budget)
    state = stepper.unfold(machine.thread, True)
    for character in text:
        state = stepper.step(state, ord(character))
    return _accepts(state)


def matching_strings(
    patterns: list[tuple[str, bool]], low: int, high: int, budget: Budget
) -> Iterator[str]:
    """Strings of `low` to `high` characters that match, or not, as asked. Shortest first.

    It gives one string for each different way of matching, and none only if there is none.
    """
    machines = [(machine, wanted) for text, wanted in patterns if (machine := automaton(text))]
    alphabet = _alphabet(frozenset(one for machine, _ in machines for one in machine.sets))
    dead_ends = [_NEVER if wanted else _ALWAYS for _, wanted in machines]
    stepper = _Stepper(budget)
    start = tuple(stepper.unfold(machine.thread, True) for machine, _ in machines)
    moves: dict[tuple[_State, ...], dict[tuple[_State, ...], str]] = {}
    waiting, seen = deque([(start, "")]), {(start, 0)}
    while waiting:
        states, text = waiting.popleft()
        if len(text) >= low and all(
            _accepts(state) is wanted for state, (_, wanted) in zip(states, machines, strict=True)
        ):
            yield text
        if len(text) >= high:
            continue
        if states not in moves:
            moves[states] = {}
            budget.spend(len(alphabet))
            for code in alphabet:
                after = tuple(stepper.step(state, code) for state in states)
                if all(state != dead for state, dead in zip(after, dead_ends, strict=True)):
                    moves[states].setdefault(after, chr(code))
        budget.spend(1 + len(moves[states]) + len(text) // 5_000)
        for after, character in moves[states].items():
            if (key := (after, min(len(text) + 1, low))) not in seen:
                seen.add(key)
                waiting.append((after, text + character))
