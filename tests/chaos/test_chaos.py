"""Short forms of the runs with real faults."""

import itertools
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.chaos import faults
from tests.chaos.__main__ import KINDS, rounds
from tests.chaos.evidence import gather
from tests.chaos.report import recovery
from tests.chaos.rig import Rig
from tests.chaos.soak import Usage, leaks
from tests.support.history import Commit, History, Rule
from tests.support.kafka import require_real_kafka
from tests.support.proxy import Api
from tests.support.wait import wait_until


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_the_quick_faults_on_three_brokers(processes):
    require_real_kafka()
    quick = ["kill_streamlet", "fail_batches", "kill_broker", "move_leaders", "move_coordinator"]
    options = ["--rate", 500, "--only", *quick, "cut_connections", "lose_answers", "kill_sidecar"]
    command = [sys.executable, "-m", "tests.chaos", *options]
    run = processes.run(command, name="chaos", cwd=Path(__file__).parents[2], timeout=840)
    assert run.returncode == 0
    assert "Every promise was kept." in run.output


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("plant", [[], ["--plant", "commit-outside-the-transaction"]])
def test_exactly_once_through_restarts_and_that_a_real_run_can_fail(processes, plant):
    require_real_kafka()
    options = ["--exactly-once", "--rate", 300, "--restarts", 2, *plant]
    command = [sys.executable, "-m", "tests.chaos", *options]
    run = processes.run(command, name="chaos", cwd=Path(__file__).parents[2], timeout=840)
    assert (f"FAILED: {Rule.TORN}" if plant else "Every promise was kept.") in run.output


def test_the_first_round_has_every_kind_and_200_faults_have_each_several_times():
    plan = rounds(random.Random(1), is_exactly_once=True)
    planned = (fault for steps in plan for step in steps for fault in step if fault)
    first = list(itertools.islice(planned, 200))
    assert set(KINDS.values()) <= set(first[: len(KINDS) + 2])
    assert min(Counter(first).values()) >= 3


def test_a_recovery_lasts_until_the_slowest_partition_commits_a_new_record():
    history = History(
        inputs={"slow": [0, 1], "quick": [0, 1], "added later": [0]},
        arrivals={"slow": [5, 12], "quick": [5, 11], "added later": [90]},
        commits=[Commit("quick", 2, 11.5), Commit("slow", 1, 13), Commit("slow", 2, 30)],
    )
    assert recovery(history, moved=10) == [3, 20, 2]


def test_rolling_restarts_under_load_repeat_nothing(kafka, tmp_path):
    with Rig(kafka, tmp_path, seed=1, rate=500) as rig:
        for _ in range(3):
            faults.inject(rig, faults.restart_pod)
        rig.finish()
        evidence = gather(rig)
    assert evidence.violations == []
    assert evidence.repeated_emits == 0
    assert evidence.records == rig.load.sent
    assert len(+evidence.emits_written) == 4


def test_a_real_sidecar_that_commits_before_it_writes_is_caught(kafka, tmp_path):
    with Rig(kafka, tmp_path, seed=1, rate=500, plant="commit-before-write") as rig:
        rig.proxy.intercept(Api.PRODUCE, lambda exchange: None)
        commits = rig.proxy.requests[Api.OFFSET_COMMIT]
        wait_until(lambda: rig.proxy.requests[Api.OFFSET_COMMIT] > commits + 5, "early commits")
        rig.finish()
        evidence = gather(rig)
    assert {Rule.LOST, Rule.COMMIT_BEFORE_WRITE} <= {each.rule for each in evidence.violations}


@pytest.mark.parametrize("name", Usage._fields)
def test_the_soak_tells_a_leak_from_warming_up_and_a_spike(name):
    steady = Usage(memory_mib=80, tasks=30, threads=12, sockets=15)

    def samples(added):
        return [steady._replace(**{name: getattr(steady, name) + each}) for each in added]

    assert leaks(samples([0, 10, 20, *[30] * 7, 90, 30])) == []
    [leak] = leaks(samples(range(12)))
    assert leak.startswith(f"{name} grew")
