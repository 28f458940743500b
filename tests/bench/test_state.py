"""The benchmark's trials of state still run, and their checks can fail. No figure is judged."""

import sys

import pytest

from tests.bench import report
from tests.bench.check import WrongOutput
from tests.bench.counts import check_counts
from tests.bench.many_keys import measure_many_keys
from tests.bench.targets import Figures, targets
from tests.bench.test_harness import results_of
from tests.support.kafka import TIMEOUT, Record, unique

pytestmark = pytest.mark.xdist_group("bench")

DUE = {b"a": 2, b"b": 1}


def topic_of(kafka, counts):
    """`counts` is like "a1 b1": each a key and its count."""
    topic = kafka.create_topic()
    kafka.produce(topic, [Record(count, key) for key, count in counts.split()])
    return topic


@pytest.mark.parametrize(
    ("counts", "complaint"),
    [
        ("a1 b1", "b'a' ends at 1, and came 2 times"),
        ("a1 a2", "b'b' ends at 0, and came 1 times"),
        ("a1 b1 a2 a3", "b'a' ends at 3, and came 2 times"),
        ("a1 b1 a2 c1", "b'c' ends at 1, and came 0 times"),
        ("a1 b1 a1", "b'a' has b'1' where 2 is due"),
        ("b1 a2", "b'a' has b'2' where 1 is due"),
    ],
    ids=["lost", "key lost", "counted twice", "invented", "state forgotten", "skipped"],
)
def test_wrong_counts_are_refused(kafka, counts, complaint):
    with pytest.raises(WrongOutput, match=complaint):
        check_counts(kafka, topic_of(kafka, counts), DUE)


def test_an_aborted_count_does_not_count(kafka):
    topic = topic_of(kafka, "a1 b1")
    producer = kafka.producer({"transactional.id": unique()})
    producer.init_transactions(TIMEOUT)
    for end in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(topic, b"2", b"a")
        producer.flush(TIMEOUT)
        end(TIMEOUT)
    check_counts(kafka, topic, DUE)


@pytest.mark.parametrize(("step", "are_met"), [(0, True), (1, False)])
def test_each_target_of_state_can_be_met_and_missed(step, are_met):
    counts = [
        {"workload": workload, "contender": contender, "rate": rate, "keys": 8}
        for workload in ("count-small", "count-large")
        for contender, rate in (("sidecar", 300 - step), ("quix-once", 100))
    ]
    store = {"workload": "many-keys", "contender": "sidecar", "keys": 8}
    store |= {f"{phase}_peak_mib": 299 + step for phase in ("build", "restore", "random")}
    store |= {"restore_rate": 200_000 - step, "tail_records": 5, "tail_read": 5 + step}
    assert [each.is_met for each in targets(Figures([*counts, store]))] == [are_met] * 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's clocks and /proc")
@pytest.mark.long
def test_a_store_is_built_restored_and_reported(kafka):
    trial = {"workload": "many-keys", "contender": "sidecar"} | measure_many_keys(kafka, 20_000)
    table = report.sections(results_of([trial]))["many keys"]
    assert "| Changelog records added since the kill | 20 |" in table
