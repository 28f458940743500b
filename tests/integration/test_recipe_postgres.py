"""The PostgreSQL sink in docs/recipes.md, with a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.sdk import Record
from sidecar.sdk.testing import BatchFailed, Harness
from tests.support import kafka
from tests.support.postgres import postgres_server
from tests.support.recipes import block, recipe, serve_recipe
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("postgres")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgres_server(tmp_path_factory.mktemp("postgres")) as started:
        yield started


@pytest.fixture
def db(server):
    server.query("DROP TABLE IF EXISTS customers CASCADE")
    server.query(block("sql", "CREATE TABLE customers"))
    return server


@pytest.fixture
def harness(db, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", db.url)
    with Harness(recipe("store")()) as started:
        yield started


def customers(db):
    return dict(db.query("SELECT id, data FROM current_customers"))


def versions(db):
    """A row's `xmin` is the transaction that last wrote it."""
    return dict(db.query("SELECT id, xmin::text FROM customers"))


def wait_until_blocked(db):
    wait_until(lambda: db.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "a write to wait")


def test_store(db, harness):
    # The timestamps go back, as when producers' clocks differ.
    log = [
        Record(value, key, offset=n, timestamp_ms=100 - n, tombstone=not value)
        for n, (key, value) in enumerate([(b"a", b"1"), (b"b", b"2"), (b"a", b"3"), (b"b", b"")])
    ]
    harness.run(log)
    written = versions(db)
    for again in log[:2], log:
        harness.run(again)
        assert (customers(db), versions(db)) == ({"a": 3}, written)
    harness.run([Record(b"4", b"b")])
    assert customers(db) == {"a": 3, "b": 4}


def test_a_key_that_moves_to_a_new_partition_goes_by_time(db, harness):
    old = Record(b'"old"', b"a", offset=500, timestamp_ms=1)
    harness.run([old])
    harness.run([Record(b'"new"', b"a", offset=0, timestamp_ms=2)], partition=1)
    harness.run([old])
    assert customers(db) == {"a": "new"}


@pytest.mark.parametrize(
    ("value", "key"),
    [(b"{", b"b"), (b"", b"b"), (rb'"\u0000"', b"b"), (b"1", None), (b"1", b"\xff"), (b"1", b"\0")],
)
def test_a_refused_record_fails_its_whole_batch_and_no_other(db, harness, value, key):
    with pytest.raises(BatchFailed) as failed:
        harness.run([Record(b"1", b"a"), Record(value, key), Record(b"1", b"c")])
    assert failed.value.offset in (None, 1)
    harness.run([Record(b"2", b"d")])
    assert customers(db) == {"d": 2}


def test_a_partition_that_waits_and_fails_leaves_the_others_alone(db, harness):
    with ThreadPoolExecutor() as threads, db.connect() as other:
        other.execute("INSERT INTO customers VALUES ('a', '0', 0, -1, 0)")
        waiting = threads.submit(harness.run, [Record(b"1", b"a"), Record(b"{", b"b")])
        wait_until_blocked(db)
        harness.run([Record(b"2", b"c")], partition=1)
        assert not waiting.done()
        other.rollback()
        assert isinstance(waiting.exception(), BatchFailed)
    assert customers(db) == {"c": 2}


def test_nothing_is_lost_or_written_twice_through_faults(db, new_stage):
    stage = new_stage(inlets={"in": 2}, outlets={})
    stage.env["FLOW_KAFKA_SESSION_TIMEOUT_MS"] = 2000
    serve_recipe(stage, "store", DATABASE_URL=db.url)

    def send(partition, *pairs):
        records = [kafka.Record(value and json.dumps(value), key) for key, value in pairs]
        stage.send(records, partition=partition)

    # The sidecar dies, and then PostgreSQL commits the batch, so Kafka never hears of it.
    send(0, ("a", 1), ("b", 2), ("a", 3), ("b", None))
    with db.connect() as other:
        other.execute("LOCK customers")
        sidecar = stage.start_sidecar()
        wait_until_blocked(db)
        sidecar.child.kill()
    written = wait_until(lambda: versions(db), "the batch to be in PostgreSQL")
    assert stage.committed()[0] == 0
    sidecar = stage.start_sidecar()
    stage.wait_until_committed()
    assert (customers(db), versions(db)) == ({"a": 3}, written)

    db.crash()
    send(0, ("a", 4))
    send(1, ("c", 5))
    for partition in 0, 1:
        sidecar.wait_for_stall(partition)
    assert stage.committed() == {0: 4, 1: 0}
    db.start()
    stage.wait_until_committed()
    assert customers(db) == {"a": 4, "c": 5}

    db.query("ALTER TABLE customers ADD CONSTRAINT small CHECK (data < '100')")
    send(0, ("d", 6), ("e", 100), ("f", 7))
    send(1, ("c", 8))
    stage.wait_until_committed({0: 6, 1: 2})
    sidecar.wait_for_stall(error="CheckViolation")
    assert customers(db) == {"a": 4, "c": 8, "d": 6}
    db.query("ALTER TABLE customers DROP CONSTRAINT small")
    stage.wait_until_committed()
    assert customers(db) == {"a": 4, "c": 8, "d": 6, "e": 100, "f": 7}
