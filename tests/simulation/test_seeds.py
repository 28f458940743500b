"""A short sweep. `python -m tests.simulation --seed N` shows what happened in one that fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.runs import KERNELS, simulate
from tests.support.kafka import skip_or_fail

_SEEDS_A_TEST = 50


def _long(first):
    return pytest.param(first, marks=pytest.mark.long)


@pytest.mark.parametrize("first", [0, 50, _long(100), _long(150)])
def test_every_promise_is_kept(first):
    found = {seed: simulate(seed).violations for seed in range(first, first + _SEEDS_A_TEST)}
    assert {seed: str(violations[0]) for seed, violations in found.items() if violations} == {}


@pytest.mark.parametrize("first", [0, _long(50)])
def test_every_emit_is_read_once_with_exactly_once(first):
    seeds = range(first, first + _SEEDS_A_TEST)
    found = {seed: simulate(seed, is_exactly_once=True).violations for seed in seeds}
    assert {seed: str(violations[0]) for seed, violations in found.items() if violations} == {}


def test_state_and_emits_are_those_of_a_sequential_model():
    seeds = range(_SEEDS_A_TEST)
    found = {seed: simulate(seed, has_state=True).violations for seed in seeds}
    assert {seed: str(violations[0]) for seed, violations in found.items() if violations} == {}


_RARE_SEEDS = {
    "an overflowed batch ends after an abort": 43929,
    "an overflowed batch ends after its partition has been away": 49410,
    "a rejoin delivers again before the abort has ended": 45257,
}


@pytest.mark.parametrize("seed", _RARE_SEEDS.values(), ids=_RARE_SEEDS)
def test_rare_orders_of_events_with_exactly_once(seed):
    assert simulate(seed, is_exactly_once=True).violations == []


_RARE_SEEDS_WITH_STATE = {
    "markers come in another order than their records": 8789,
    "compaction overtakes the read of a table": 11979,
    "compaction overtakes the read of the changelog": 14977,
}


@pytest.mark.parametrize("seed", _RARE_SEEDS_WITH_STATE.values(), ids=_RARE_SEEDS_WITH_STATE)
def test_rare_orders_of_events_with_state(seed):
    assert simulate(seed, has_state=True).violations == []


def test_the_kernel_and_its_twin_make_the_same_history():
    if "compiled" not in KERNELS:
        skip_or_fail("the kernel is not built: run `python setup.py build_ext --inplace`")
    for seed in range(10):
        twin, kernel = (simulate(seed, kernel=name, is_tracing=True).trace for name in KERNELS)
        assert twin == kernel


@pytest.mark.long
def test_a_seed_replays_exactly_in_another_process():
    program = (
        "from tests.simulation.__main__ import replay\n"
        "for seed in range(15): replay(seed, has_state=seed >= 10)"
    )
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        for hash_seed in ("1", "2")
    )
    assert "Trouble(" in first
    assert first == second
