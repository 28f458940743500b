"""The benchmark still runs, and its output check can fail. No figure is judged here."""

import shutil
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tests.bench import report
from tests.bench.calls import Call, check_calls, measure_calls
from tests.bench.check import WrongOutput, check_output
from tests.bench.contenders import CONFLUENT, RECORDS, SIDECAR
from tests.bench.echo import ECHOES, measure_echo
from tests.bench.latency import measure_load
from tests.bench.many_ports import measure_many_ports
from tests.bench.restarts import Passage, Period, longest_waits, measure_restarts
from tests.bench.targets import Figures, against_the_loop, targets
from tests.bench.throughput import measure_throughput
from tests.bench.workloads import LINGERS, LOADS, PASS_THROUGH, Shape, Workload, cycles, fill
from tests.support.kafka import Record, unique

pytestmark = pytest.mark.xdist_group("bench")

ROUTER = Workload("router", "JSON router", Shape(value_bytes=2000, partitions=2), "route")
WITH_HEADERS = Workload(
    "headers", "Headers", Shape(value_bytes=100_000, partitions=1, headers=True)
)

MACHINE = {"cores": 2, "processor": "Z80", "memory_gib": 1, "kafka_data": "on disk"}
MACHINE |= {"kernel": "compiled", "versions": {}}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's clocks and /proc")


def results_of(trials):
    return {"trials": trials, "machine": MACHINE, "seconds": 1}


@pytest.mark.long
def test_two_contenders_are_measured_checked_and_published(kafka, tmp_path):
    backlog = fill(kafka, ROUTER.shape, 1)
    # From the very start, since so small a backlog can pass between two looks.
    trials = [
        {"workload": "router", "contender": contender.name}
        | measure_throughput(kafka, contender, ROUTER, backlog, None, check_in_full=True, untimed=0)
        for contender in (SIDECAR, CONFLUENT)
    ]
    results = results_of(trials)

    page = tmp_path / "performance.md"
    shutil.copy(report.PAGE, page)
    report.publish(results, page)

    text = page.read_text("utf-8")
    assert all(section in text for section in report.sections(results).values())
    assert "| JSON router, against the confluent-kafka loop | at least 0.9× |" in text
    labels = [each.text for each in ElementTree.parse(page.with_suffix(".svg")).iter()]
    assert {SIDECAR.title, CONFLUENT.title} <= set(labels)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda a, b, c: [a, c], "has 2 records, and 3 are committed"),
        (lambda a, b, c: [a, b, b, c], "has 4 records, and 3 are committed"),
        (lambda a, b, c: [a, c, b], "offset 1 .* wrong key"),
        (lambda a, b, c: [a, b, c._replace(value=b"{}")], "offset 2 .* wrong value"),
        (lambda a, b, c: [a._replace(headers=()), b, c], "offset 0 .* wrong headers"),
    ],
    ids=["lost", "repeated", "reordered", "changed", "stripped"],
)
@pytest.mark.parametrize("transaction_seconds", [None, 0.1])
def test_wrong_output_is_refused(kafka, spoil, complaint, transaction_seconds):
    rows = cycles(WITH_HEADERS.shape)[0][:3]
    topic = kafka.create_topic()
    kafka.produce(topic, spoil(*(Record(row.value, row.key, row.headers) for row in rows)))
    job = SimpleNamespace(group=unique(), input=topic, outputs={"out": topic})
    job.transaction_seconds = transaction_seconds
    kafka.commit(job.group, topic, {0: len(rows)})

    if transaction_seconds and complaint.startswith("has"):
        # These are counted by reading them, which meets the wrong record first.
        complaint = "offset [12] .* wrong key"
    with pytest.raises(WrongOutput, match=complaint):
        check_output(kafka, WITH_HEADERS, job, in_full=True)


def test_a_target_is_judged_by_medians_and_can_be_missed():
    rates = {"sidecar": [1, 95, 900], "confluent": [100], "release": [100]}
    figures = Figures(
        [
            {"workload": workload, "contender": contender, "rate": rate, "p50_ms": rate}
            for workload in ("pass-through", "router", "200/s")
            for contender in rates
            for rate in rates[contender]
        ]
    )
    judged = [
        *targets(figures),
        against_the_loop(figures, PASS_THROUGH, "rate"),
        against_the_loop(figures, LOADS[0], "p50_ms"),
    ]
    assert [(each.value, each.is_met) for each in judged] == [(0.95, False), (0.95, True)] * 2


@on_linux
def test_a_steady_load_and_an_echo_are_measured(kafka):
    load = measure_load(kafka, SIDECAR, LINGERS[-1], seconds=0.2)
    assert 0 < load["p50_ms"] <= load["p99_ms"]
    assert 0 < load["sidecar_cpu_percent"] < load["cpu_percent"]
    assert min(measure_echo(ECHOES[0], seconds=0.1).values()) > 0


def test_slow_calls_are_counted(kafka):
    assert measure_calls(kafka, RECORDS, count=200)["calls"] == 208


@pytest.mark.parametrize(
    "calls",
    [
        [Call(0, 0, 2, True), Call(1, 1, 3, True)],
        [Call(1, 0, 1, True), Call(0, 1, 2, True)],
        [Call(0, 0, 1, False), Call(1, 1, 2, True), Call(0, 2, 3, True)],
        [Call(0, 0, 1, True), Call(1, 1, 2, False)],
    ],
    ids=["overlapping", "reversed", "past a failure", "never made"],
)
def test_calls_out_of_key_order_are_refused(calls):
    records = [Record(b"0", b"key"), Record(b"1", b"key")]
    check_calls(records, [Call(0, 0, 1, True), Call(1, 1, 2, True)], records)
    with pytest.raises(WrongOutput):
        check_calls(records, calls, records)


def test_a_wait_counts_for_the_change_in_which_it_ends():
    periods = [Period(10, None), Period(20, {0}), Period(30, {1})]
    passages = [
        Passage(0, came=0, left=9),
        Passage(0, came=11, left=12),
        Passage(0, came=19, left=24),
        Passage(1, came=29, left=35),
        Passage(0, came=31, left=33),
    ]
    expected = {"calm_seconds": 1, "stayed_seconds": 2, "moved_seconds": 6}
    assert longest_waits(passages, periods) == expected


@on_linux
@pytest.mark.long
def test_restarts_and_many_ports_are_measured(kafka):
    restarts = measure_restarts(kafka, SIDECAR, calm_seconds=1, partitions=12)
    # At least a replica's share moves each time one comes or goes.
    assert restarts["moves"] >= 6 * 4
    assert {"calm_seconds", "stayed_seconds", "moved_seconds"} <= restarts.keys()

    ports = measure_many_ports(kafka, SIDECAR, seconds=3, count=2)
    assert ports["connections"] > 0
    assert ports["HEARTBEAT"] > 0


def test_a_partial_run_changes_only_its_own_rows(tmp_path):
    def race(workload, ours):
        rates = {"sidecar": ours, "confluent": 1000}
        return [{"workload": workload, "contender": name, "rate": rates[name]} for name in rates]

    page = tmp_path / "performance.md"
    shutil.copy(report.PAGE, page)
    idle = {"workload": "idle", "contender": "sidecar", "sidecar_peak_mib": 60}
    report.publish(results_of([*race("pass-through", 2000), *race("zstd", 3000), idle]), page)
    before = page.read_text("utf-8").splitlines()
    report.publish_rows(results_of(race("pass-through", 500)), page)
    after = page.read_text("utf-8").splitlines()

    assert [new for old, new in zip(before, after, strict=True) if new != old] == [
        "| 256 B values | 0.500 | 1.00 | 0.50× | at least 1.4×, **missed** |",
    ]
