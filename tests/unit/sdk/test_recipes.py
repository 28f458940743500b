"""The code in docs/recipes.md does what the page says."""

from datetime import timedelta

from sidecar.sdk import Record, json
from sidecar.sdk.testing import Harness
from tests.support.recipes import SOURCES, recipe


def record(key, **fields):
    return Record(json.dumps(fields), key, timestamp_ms=fields.get("time", 0))


def tombstone(key):
    return Record(key=key, tombstone=True)


def out(written):
    return [(x.key, None if x.tombstone else json.loads(x.value)) for x in written["out"]]


def test_each_recipe_has_a_test():
    assert [name for name in SOURCES if f"test_{name}" not in globals()] == []


def test_totals():
    with Harness(recipe("totals")()) as harness:
        harness.run([record(b"a", cents=5), record(b"b", cents=1), record(None, cents=9)])
        written = harness.run([record(b"a", cents=2), tombstone(b"b"), record(b"b", cents=3)])
    assert out(written) == [(b"a", {"cents": 7}), (b"b", None), (b"b", {"cents": 3})]


def test_deduplicate():
    with Harness(recipe("deduplicate")()) as harness:
        records = [record(b"a", n=1), record(b"a", n=2), tombstone(b"a"), *[record(None)] * 2]
        assert out(harness.run(records)) == [(b"a", {"n": 1}), (b"a", None), *[(None, {})] * 2]
        harness.advance(timedelta(hours=23))
        assert out(harness.run([record(b"a"), record(b"b")])) == [(b"b", {})]
        harness.advance(timedelta(hours=1))
        assert out(harness.run([record(b"a"), record(b"b")])) == [(b"a", {})]


def test_enrich():
    with Harness(recipe("enrich")()) as harness:
        harness.set("customers", b"a", {"name": "Ada"})
        written = harness.run([record(b"a", n=1), record(b"b"), record(None), tombstone(b"a")])
    assert out(written) == [
        (b"a", {"n": 1, "customer": {"name": "Ada"}}),
        (b"b", {"customer": None}),
        (None, {"customer": None}),
        (b"a", None),
    ]


def test_sessions():
    with Harness(recipe("sessions")()) as harness:
        harness.run([record(b"a", time=1), record(b"b", time=2), record(b"c"), record(None)])
        assert out(harness.advance(timedelta(minutes=29))) == []
        harness.run([record(b"a", time=3), tombstone(b"c")])
        assert out(harness.advance(60)) == [(b"b", {"started_ms": 2, "clicks": 1})]
        harness.run([record(b"b", time=4)])
        assert out(harness.advance(timedelta(days=1))) == [
            (b"a", {"started_ms": 1, "clicks": 2}),
            (b"b", {"started_ms": 4, "clicks": 1}),
        ]
