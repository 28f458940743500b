"""The code in docs/recipes.md does what the page says."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from email.utils import formatdate
from pathlib import Path

import pytest

from sidecar.sdk import NULL, Record, Retry, json
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.http_service import HttpService, Reply
from tests.support.recipes import SOURCES, recipe

TESTS = Path(__file__).parents[2]


def record(key, **fields):
    return Record(json.dumps(fields), key, timestamp_ms=fields.get("time", 0))


def tombstone(key):
    return Record(key=key, tombstone=True)


def out(written):
    return [(x.key, None if x.tombstone else json.loads(x.value)) for x in written["out"]]


def failure(harness, records, **options):
    with pytest.raises(BatchFailed) as failed:
        harness.run(records, **options)
    return failed.value


@pytest.fixture
def service(monkeypatch):
    with HttpService(lambda call: Reply(200, b'{"score": 7}')) as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started


def test_each_recipe_has_a_test():
    files = Path(__file__), TESTS / "integration" / "test_recipe_postgres.py"
    tests = "".join(file.read_text(encoding="utf-8") for file in files)
    assert [name for name in SOURCES if f"def test_{name}(" not in tests] == []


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


def test_score(service):
    order = Record(b'{"n": 1}', b"a", offset=5, timestamp_ms=9)
    with Harness(recipe("score")(), {"calls-per-second": 1000}) as harness:
        written = harness.run([order, tombstone(b"a")])
        for partition in 0, 1:
            harness.run([order], partition=partition)
    assert out(written) == [(b"a", {"n": 1, "score": 7}), (b"a", None)]
    first, repeat, another = (call.idempotency_key for call in service.calls)
    assert first == repeat != another


def test_all_partitions_share_the_rate(service):
    with Harness(recipe("score")(), {"calls-per-second": 40}) as harness:
        start = time.monotonic()
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda n: harness.run([b"{}"] * 5, partition=n), range(4)))
    # A busy machine only makes calls later.
    times = sorted(call.time - start for call in service.calls)
    assert len(times) == 20
    assert [n for n, seconds in enumerate(times) if seconds < n / 40] == []


def test_calls_overlap(service):
    all_are_here = threading.Barrier(4, timeout=8)
    service.answer = lambda call: Reply(200, b'{"score": %d}' % all_are_here.wait())
    with Harness(recipe("score")(), {"calls-per-second": 1000}) as harness:
        assert len(harness.run([b"{}"] * 4)["out"]) == 4


def test_a_429_pauses_the_other_partitions_too(service):
    service.answer = lambda call: Reply(429, retry_after="600")
    with Harness(recipe("score")()) as harness:
        first, other = (failure(harness, [b"{}"], partition=n).__cause__ for n in (0, 1))
    assert 400 < other.after < first.after == 600
    assert len(service.calls) == 1


def test_the_forms_of_retry_after(service):
    def wait(status, text):
        service.answer = lambda call: Reply(status, retry_after=text)
        with Harness(recipe("score")()) as harness:
            return failure(harness, [b"{}"]).__cause__.after

    assert 400 < wait(503, formatdate(time.time() + 600, usegmt=True)) <= 600
    waits = {None: 5, "soon": 5, "2.5": 2.5, "9999999": 3600, formatdate(0, usegmt=True): 1}
    assert {text: wait(429, text) for text in waits} == waits


def test_another_status_stalls_with_the_usual_backoff(service):
    service.answer = lambda call: Reply(400, b'{"score": 0}')
    with Harness(recipe("score")()) as harness:
        assert not isinstance(failure(harness, [b"{}"]).__cause__, Retry)


def test_invoice(service):
    service.answer = lambda call: Reply(200, b'{"due": 1}') if call.body else Reply(422, b"no")
    own = [("trace", b"\xff"), ("trace", NULL)]
    headers = [*own, ("dead-letter.reason", b"an earlier one")]
    hopeless = [b"{}", b"\xff{", b"", b"[" * 100_000, b'"\\ud800"']
    records = [Record(value, b"a", headers, timestamp_ms=9) for value in [*hopeless, b'{"n": 1}']]
    with Harness(recipe("invoice")()) as harness:
        written = harness.run([*records, tombstone(b"a")], partition=2)
    assert out(written) == [(b"a", {"due": 1}), (b"a", None)]
    assert written["out"][0].headers == own
    dead = written["dead"]
    assert [(x.key, x.value, x.timestamp_ms) for x in dead] == [(b"a", x, 0) for x in hopeless]
    assert dead[0].headers == [
        *own,
        ("dead-letter.source", b"invoice.in"),
        ("dead-letter.partition", b"2"),
        ("dead-letter.offset", b"0"),
        ("dead-letter.timestamp-ms", b"9"),
        ("dead-letter.reason", b"refused: no"),
    ]
    assert all(x.headers[-1][1].startswith(b"not JSON: ") for x in dead[1:])


@pytest.mark.parametrize(
    "reply", [Reply(500, b"{}"), Reply(401, b"{}"), Reply(429, b"{}"), Reply(200, b"<html>")]
)
def test_an_error_that_can_pass_is_no_dead_letter(service, reply):
    service.answer = lambda call: reply
    with Harness(recipe("invoice")()) as harness:
        assert failure(harness, [b"{}"]).written == {"out": [], "dead": []}


@pytest.fixture(params=["plain", "wrapped"])
def changes(request):
    """What Debezium wrote, by table."""
    tables = {}
    recording = TESTS / "support" / "debezium" / f"{request.param}.jsonl"
    for line in map(json.loads, recording.read_bytes().splitlines()):
        key, value = (line[part] and line[part].encode() for part in ("key", "value"))
        event = Record(value, key) if value else tombstone(key)
        tables.setdefault(line["topic"].rpartition(".")[2], []).append(event)
    return tables


def test_flatten(changes):
    with Harness(recipe("flatten")()) as harness:
        assert out(harness.run(changes["customers"][:-1] + changes["message"])) == [
            (b"1", {"id": 1, "name": "Ada"}),
            (b"2", {"id": 2, "name": "Bo"}),
            (b"2", {"id": 2, "name": "Zoë"}),
            *[(b"1", None)] * 2,
            *[(b"2", None)] * 2,
            (b"3", {"id": 3, "name": "Zoë"}),
        ]
        assert out(harness.run(changes["lines"] + changes["fulls"])) == [
            (b'["o-1",2]', {"order_id": "o-1", "line": 2, "price": "BOI=", "unit": "each"}),
            (b"n-1", {"id": "n-1", "title": "b", "body": "x" * 2100}),
        ]


def test_a_change_that_would_leave_wrong_rows_stalls(changes):
    with Harness(recipe("flatten")()) as harness:
        assert "truncated" in str(failure(harness, changes["customers"]))
        assert "no primary key" in str(failure(harness, changes["visits"]))
        assert "REPLICA IDENTITY" in str(failure(harness, changes["notes"]))
        assert "not a Debezium" in str(failure(harness, [record(b'{"id":1}', id=1)]))
