"""Finds a value that fits a formula, or proves that there is none.

For each kind of value the formula reduces to literals and choices. The module for that kind builds
a value from the literals alone, and the search then branches only on a choice that this value
fails. So the many alternatives of a union that have no bearing are never entered.

Recursion ends because values are finite: if a formula has a value, its smallest one does not hold
another. So while a formula is being solved, meeting it again further down counts as a dead end.
"""

from collections.abc import Callable, Iterator

from sidecar.contracts.compatibility.json_schema.arrays import solve_array
from sidecar.contracts.compatibility.json_schema.budget import Budget
from sidecar.contracts.compatibility.json_schema.formulas import (
    FALSE,
    KINDS,
    TRUE,
    Formula,
    Literals,
    Op,
    all_of,
    any_of,
    negate,
    subjects,
)
from sidecar.contracts.compatibility.json_schema.numbers import solve_fraction, solve_integer
from sidecar.contracts.compatibility.json_schema.objects import solve_object
from sidecar.contracts.compatibility.json_schema.strings import solve_string
from sidecar.contracts.compatibility.json_schema.values import (
    Found,
    Outcome,
    Search,
    first_found,
    holds,
)

_BUILDERS: dict[str, Callable[[Search, Literals], Outcome]] = {
    "string": solve_string,
    "integer": solve_integer,
    "fraction": solve_fraction,
    "array": solve_array,
    "object": solve_object,
    "true": lambda search, literals: Found(True),
    "false": lambda search, literals: Found(False),
    "null": lambda search, literals: Found(None),
}

# The parts of a conjunction, in no order.
_Goal = frozenset[Formula]


class Solver:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._reduced: dict[tuple[Formula, str, bool], Formula] = {}
        self._outcomes: dict[_Goal, Outcome] = {}
        # The goals being solved, and whether anything has relied on each having no value.
        self._relied_on: dict[_Goal, bool] = {}
        self._unsolved: list[_Goal] = []

    def solve(self, formula: Formula) -> Outcome:
        self.budget.spend()
        goal = frozenset(formula.args if formula.op is Op.ALL else [formula])
        if goal in self._outcomes:
            return self._outcomes[goal]
        if goal in self._relied_on:
            self._relied_on[goal] = True
            return None
        if any(part.op is Op.NOT and part.args[0] in goal for part in goal):
            return None
        self._relied_on[goal], mark = False, len(self._unsolved)
        outcome = first_found(
            outcome for own in KINDS for outcome in self._search(own, self.reduce(formula, own))
        )
        if self._relied_on.pop(goal) and outcome is not None:
            # It was no dead end after all, so the proofs made since then do not stand.
            for doubtful in self._unsolved[mark:]:
                del self._outcomes[doubtful]
            del self._unsolved[mark:]
        self._outcomes[goal] = outcome
        if not isinstance(outcome, Found):
            self._unsolved.append(goal)
        return outcome

    def reduce(self, formula: Formula, own: str, wanted: bool = True) -> Formula:
        """What a formula, or its opposite, says of one kind of value, with NOT only on atoms."""
        key = (formula, own, wanted)
        if key in self._reduced:
            return self._reduced[key]
        op, args = formula.op, formula.args
        self.budget.spend()
        if op is Op.ALL or op is Op.ANY:
            join, decisive = (all_of, FALSE) if (op is Op.ALL) is wanted else (any_of, TRUE)
            parts = []
            for part in args:
                parts.append(self.reduce(part, own, wanted))
                if parts[-1] is decisive:
                    break
            result = join(*parts)
        elif op is Op.NOT or op is Op.RECURSE:
            result = self.reduce(args[0], own, wanted is (op is Op.RECURSE))
        else:
            if op is Op.KIND:
                result = TRUE if own in args else FALSE
            else:
                result = formula if own in subjects(formula) else TRUE
            result = result if wanted else negate(result)
        self._reduced[key] = result
        return result

    def _search(self, own: str, formula: Formula) -> Iterator[Outcome]:
        """The outcome of each branch, depth first."""
        branches: list[tuple[Literals, list[Formula], Formula]] = [({}, [], formula)]
        while branches:
            inherited, choices, added = branches.pop()
            literals, choices = dict(inherited), list(choices)
            if not self._add(added, literals, choices):
                continue
            self.budget.spend(5 + len(literals))
            outcome = _BUILDERS[own](self, literals)
            if outcome is None:
                continue
            failed = self._failed(choices, outcome, literals)
            if not failed:
                yield outcome
                continue
            # What has only one way left is taken at once. Otherwise the narrowest choice is tried.
            taken = [one for one in failed if failed[one].op is not Op.ANY]
            options = [all_of(*(failed[one] for one in taken))]
            if not taken:
                taken = [min(failed, key=lambda one: len(failed[one].args))]
                # Exceeding a size comes last, because it makes for long examples.
                options = sorted(failed[taken[0]].args, key=lambda one: one.op is Op.MIN_SIZE)
            rest = [one for one in choices if one not in taken]
            branches += ((literals, rest, option) for option in reversed(options))

    def _add(self, formula: Formula, literals: Literals, choices: list[Formula]) -> bool:
        """Sort the parts of `formula` into literals and choices. False on a contradiction."""
        for part in formula.args if formula.op is Op.ALL else [formula]:
            self.budget.spend()
            if part.op is Op.ANY:
                choices.append(part)
            else:
                truth = part.op is not Op.NOT
                if literals.setdefault(part if truth else part.args[0], truth) is not truth:
                    return False
        return formula is not FALSE

    def _failed(
        self, choices: list[Formula], outcome: Outcome, literals: Literals
    ) -> dict[Formula, Formula]:
        """The choices that the value does not meet, each with the options that it has left."""
        failed = {}
        for choice in choices:
            if not (isinstance(outcome, Found) and holds(choice, outcome.value, self.budget)):
                failed[choice] = self._simplify(choice, literals)
                if failed[choice] is FALSE:
                    return {choice: FALSE}
        return failed

    def _simplify(self, formula: Formula, literals: Literals) -> Formula:
        self.budget.spend()
        op = formula.op
        if op is not Op.ALL and op is not Op.ANY:
            truth = literals.get(formula.args[0] if op is Op.NOT else formula)
            return formula if truth is None else TRUE if truth is (op is not Op.NOT) else FALSE
        join, decisive = (all_of, FALSE) if op is Op.ALL else (any_of, TRUE)
        parts = []
        for part in formula.args:
            parts.append(self._simplify(part, literals))
            if parts[-1] is decisive:
                return decisive
        return formula if tuple(parts) == formula.args else join(*parts)
