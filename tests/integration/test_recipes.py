"""The modules in docs/recipes.md that keep state, served as they are, behind a real sidecar."""

import json

import pytest

from tests.support.kafka import Record
from tests.support.recipes import serve_recipe
from tests.support.stateful import COMPACT, StatefulStage
from tests.support.wait import wait_until

pytestmark = pytest.mark.long


@pytest.fixture
def stage(kafka, processes, tmp_path):
    return StatefulStage(kafka, processes, tmp_path, 2)


def run(stage, name, records, count, **env):
    """Each key's values, once there are so many in all."""
    stage.send([Record(json.dumps(value), key, timestamp=at) for key, value, at in records])
    serve_recipe(stage, name)
    stage.start_sidecar(**env)
    stage.wait_until_committed()
    return {key: list(map(json.loads, each)) for key, each in stage.outputs(count).items()}


def test_a_running_total(stage):
    orders = [(key, {"cents": cents}, None) for key, cents in [("a", 5), ("b", 1), ("a", 7)]]
    assert run(stage, "totals", orders, 3) == {
        "a": [{"cents": 5}, {"cents": 12}],
        "b": [{"cents": 1}],
    }


def test_deduplication(stage):
    payments = [(key, number, None) for number, key in enumerate("abab")]
    assert run(stage, "deduplicate", payments, 2) == {"a": [0], "b": [1]}
    expires, _ = stage.kept()[b"state/seen/a"]
    assert expires - stage.read()[0].timestamp == pytest.approx(86_400_000, abs=120_000)


def test_enrichment(stage, kafka):
    table = kafka.create_topic("customers", 2, COMPACT)
    kafka.produce(table, [Record('"Ada"', "a"), Record('"Bo"', "b"), Record(None, "b")])
    orders = [("a", {"id": 1}, None), ("b", {"id": 2}, None)]
    assert run(stage, "enrich", orders, 2, FLOW_TABLE_CUSTOMERS_TOPIC=table) == {
        "a": [{"id": 1, "customer": "Ada"}],
        "b": [{"id": 2, "customer": None}],
    }


def test_a_session_that_times_out(stage):
    clicks = [("a", {}, 1000), ("a", {}, 2000), ("b", {}, 3000)]
    assert run(stage, "sessions", clicks, 2, FLOW_PARAM_GAP="2s") == {
        "a": [{"started_ms": 1000, "clicks": 2}],
        "b": [{"started_ms": 3000, "clicks": 1}],
    }
    wait_until(lambda: stage.kept() == {}, "the sessions to be forgotten")
