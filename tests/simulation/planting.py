"""Patching a bug into the real code, and looking for a seed that catches it."""

import pytest

from tests.simulation.runs import simulate


def plant(bugs, rule, owner, name, first_seed=0):
    """The decorated function takes the place of `owner.name`, and is given the real one first.

    `first_seed` only saves time: the search goes on from there.
    """

    def register(bug):
        real = getattr(owner, name)

        def planted(*arguments, **keywords):
            return bug(real, *arguments, **keywords)

        bugs[bug.__name__] = rule, first_seed, owner, name, planted

    return register


def find(rule, first_seed, owner, name, planted, *, seeds=1000, **mode):
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(owner, name, planted)
        for seed in range(first_seed, first_seed + seeds):
            violations = simulate(seed, **mode).violations
            if any(each.rule == rule for each in violations):
                return seed
    return None
