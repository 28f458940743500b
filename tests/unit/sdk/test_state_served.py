"""States, timers and tables through a real server: what an answer holds, and what is remembered."""

import asyncio
import os
import random
import threading
import time
from collections import Counter

import grpc
import pytest

from sidecar.protocol import ANKKA, EMITS_MAX_BYTES_KEY, PACKED, packed
from sidecar.records import Row
from sidecar.sdk import JsonInlet, JsonOutlet, JsonTable, Retry, State, Streamlet, Timer, quick
from tests.support.sdk_client import OFFER, TIMEOUT, Client, discover

WHOLE_BATCHES = packed.Offer([packed.STATE])
every_concurrency = pytest.mark.parametrize("concurrency", [1, 4])


def rows(keys, start=0):
    return [Row(start + n, 1000, None if k == "-" else k.encode(), b"") for n, k in enumerate(keys)]


class Counting(Streamlet):
    """It counts each key, in steps that a table can set. `work` comes after the changes."""

    name = "counting"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")
    steps = JsonTable("steps", schema_name="steps.v1")
    count = State("count", ttl=1.1)
    quiet = Timer("quiet")

    def __init__(self, concurrency=1, failing=()):
        self.concurrency, self.failing, self.calls = concurrency, Counter(failing), []

    def work(self, record):
        if self.failing[record.offset]:
            self.failing[record.offset] -= 1
            raise ValueError("not now")

    def add(self, record):
        self.calls.append(record.offset)
        count = self.count.get(record, 0) + self.steps.get(record, 1)
        self.count.set(record, count)
        return self.out.emit(record, value=b"%d" % count)

    def process_record(self, record):
        yield self.add(record)
        self.work(record)

    def on_timer(self, timer, record):
        assert timer is self.quiet
        yield self.out.emit(record, value=b"%d" % self.count.get(record, 0))
        self.count.delete(record)
        self.work(record)


class CountingBatches(Counting):
    def process(self, batch):
        for record in batch:
            yield from self.process_record(record)


@pytest.fixture
def talk(served):
    clients = []

    def connect(streamlet, processes=None, **options):
        clients.append(Client(served(streamlet, processes=processes).address, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def test_discovery_and_ready_say_what_it_keeps(served, talk, streamlet):
    declared = discover(served(Counting()).address).streamlet
    assert [(state.name, state.ttl_ms) for state in declared.states] == [("count", 1100)]
    assert [each.name for each in (*declared.timers, *declared.tables)] == ["quiet", "steps"]
    assert [port.name for port in declared.inlets] == ["in"]
    for subject, features in [
        (Counting(), {"batches", "partial-ack", "drain", "state"}),
        (CountingBatches(), {"batches", "drain", "state"}),
        (streamlet(lambda self, batch: None), {"batches"}),
    ]:
        (client := talk(subject)).ask(rows("a"))
        assert set(client.features) == features


@pytest.mark.parametrize("protocol", [ANKKA, PACKED])
def test_a_sidecar_without_state_is_refused(talk, by_record, protocol):
    subject = by_record(lambda self, record: None, table=JsonTable("t", schema_name="t.v1"))
    client = talk(subject, protocol=protocol, offer=packed.Offer([packed.PARTIAL_ACK]))
    with pytest.raises(grpc.RpcError, match='does not offer the feature "state"'):
        client.receive()


def test_a_batch_for_an_undeclared_timer_ends_the_conversation(talk):
    with pytest.raises(grpc.RpcError, match="undeclared timer 'loud'"):
        talk(Counting()).ask(rows("a"), timer="loud")


@pytest.mark.parametrize(
    ("subject", "processes"),
    [(Counting(), 1), (Counting(4), 1), (CountingBatches(), 1), (Counting(), 2)],
)
def test_only_the_last_change_of_each_key_is_sent(talk, subject, processes):
    client = talk(subject, processes)
    reply = client.ask(rows("abaab"), entries={"count": {b"a": b"10"}, "steps": {b"b": b"5"}})
    assert reply.values == [b"11", b"5", b"12", b"13", b"10"]
    assert sorted(reply.changes) == [("count", 3, b"13"), ("count", 4, b"10")]

    reply = client.ask(rows("ab"), timer="quiet", entries={"count": {b"b": b"10"}})
    assert reply.values == [b"0", b"10"]
    assert sorted(reply.changes) == [("count", 0, None), ("count", 1, None)]


class Pids(Counting):
    def process_record(self, record):
        return self.out.emit(record, value=b"%d" % os.getpid())

    def on_timer(self, timer, record):
        return self.process_record(record)


def test_a_partitions_timers_share_its_worker(talk):
    client = talk(Pids(), processes=2)
    a, b, c, d = (
        client.ask(rows("a"), partition=partition, timer=timer).values
        for partition in (0, 1)
        for timer in ("", "quiet")
    )
    assert a == b != c == d


def test_in_process_the_last_call_counts_whichever_its_record(talk, streamlet):
    def process(self, batch):
        for index in (0, 1, 0):
            self.count.set(batch.records[index], index)

    assert talk(streamlet(process, count=State("count"))).ask(rows("aa")).changes == [
        ("count", 0, b"0")
    ]


@every_concurrency
def test_a_failed_record_rolls_back(talk, concurrency):
    reply = talk(Counting(concurrency, failing=[2])).ask(rows("abab"))
    assert (reply.first, sorted(reply.changes)) == (2, [("count", 0, b"1"), ("count", 1, b"1")])


def test_a_record_without_a_key_fails_alone(talk):
    client = talk(Counting())
    assert client.ask(rows("a-a")).first == 1
    failure = client.ask(rows("-a", 1)).failure
    assert failure.offset == 1
    assert all(x in failure.message for x in ("'count'", "record.key is None", "flow skip"))


def test_a_timer_is_never_early_and_can_be_cancelled(talk, by_record):
    def process_record(self, record):
        self.quiet.set(record, after=60)
        if record.key == b"b":
            self.quiet.cancel(record)

    client = talk(by_record(process_record, quiet=Timer("quiet"), on_timer=print))
    before = time.time()
    [(_, _, due), cancelled] = client.ask(rows("ab")).changes
    assert (before + 60) * 1000 <= due <= (time.time() + 60) * 1000 + 1
    assert cancelled == ("quiet", 1, -1)


@pytest.mark.parametrize("cls", [Counting, CountingBatches])
def test_a_timers_batch_is_acknowledged_in_part_and_never_remembered(talk, cls):
    subject = cls(concurrency=4, failing=[1, 1])
    client = talk(subject, offer=WHOLE_BATCHES)
    reply = client.ask(rows("abc"), timer="quiet")
    assert (reply.first, reply.changes) == (1, [("count", 0, None)])
    assert client.ask(rows("bc", 1), timer="quiet").failure.message == "ValueError: not now"
    fired = []
    subject.work = fired.append
    assert client.ask(rows("bc", 1), timer="quiet").values == [b"0", b"0"]
    assert len(fired) == 2


def test_on_timer_is_scheduled_by_its_own_kind(talk, by_record):
    def thread_name(self, *arguments):
        return self.out.emit(arguments[-1], value=threading.current_thread().name.encode())

    async def on_the_loop(self, *arguments):
        return thread_name(self, *arguments)

    never_waits = quick(lambda self, *arguments: thread_name(self, *arguments))
    for for_records, for_timers, expected in [
        (on_the_loop, thread_name, [b"streamlet-loop", b"streamlet-worker"]),
        (never_waits, thread_name, [b"streamlet-loop", b"streamlet-worker"]),
        (thread_name, on_the_loop, [b"streamlet-worker", b"streamlet-loop"]),
        (thread_name, never_waits, [b"streamlet-worker", b"streamlet-loop"]),
    ]:
        client = talk(by_record(for_records, on_timer=for_timers, quiet=Timer("quiet")))
        replies = client.ask(rows("a")), client.ask(rows("a"), timer="quiet")
        assert [reply.values[0] for reply in replies] == expected


def test_timers_overlap_and_can_ask_for_a_wait(talk, by_record):
    both = threading.Barrier(2, timeout=TIMEOUT)

    def on_timer(self, timer, record):
        both.wait()
        raise Retry(after=7)

    members = {"on_timer": on_timer, "quiet": Timer("quiet"), "concurrency": 2}
    client = talk(by_record(quick(lambda self, record: None), **members))
    assert client.ask(rows("ab"), timer="quiet").failure.retry_after == 7


@every_concurrency
@pytest.mark.parametrize("timer", ["", "quiet"])
def test_an_early_answer_leaves_out_what_is_still_running(talk, concurrency, timer):
    subject, is_stuck, gate = Counting(concurrency), threading.Event(), threading.Event()

    def work(record):
        if record.offset == 1:
            is_stuck.set()
            assert gate.wait(TIMEOUT)

    subject.work = work
    client = talk(subject)
    # With one key, the first record has finished when the second starts.
    client.send(rows("aaa"), timer=timer)
    assert is_stuck.wait(TIMEOUT)
    client.drain(0.05, inlet="" if timer else "in")
    reply = client.receive()
    gate.set()
    assert (reply.first, reply.changes) == (1, [("count", 0, None if timer else b"1")])


def remembering(talk):
    """Offset 0 has failed, and the four after it have finished."""
    subject, others = Counting(concurrency=4), threading.Semaphore(0)

    def work(record):
        if record.offset:
            return others.release()
        assert all(others.acquire(timeout=TIMEOUT) for _ in range(4))
        raise ValueError("not now")

    subject.work = work
    client = talk(subject)
    assert client.ask(rows("xabab")).failure.offset == 0
    subject.calls, subject.work = [], lambda record: None
    return subject, client


@pytest.mark.parametrize(
    ("entries", "calls", "values"),
    [
        ({}, [0, 5], [1, 1, 1, 2, 2, 3]),
        ({"count": {b"b": b"7"}}, [0, 2, 4, 5], [1, 1, 8, 2, 9, 3]),
        ({"steps": {b"a": b"7"}}, [0, 1, 3, 5], [1, 7, 1, 14, 2, 21]),
    ],
)
def test_a_result_is_remembered_while_its_keys_state_is_the_same(talk, entries, calls, values):
    subject, client = remembering(talk)
    reply = client.ask(rows("xababa"), entries=entries)
    assert (sorted(subject.calls), list(map(int, reply.values))) == (calls, values)
    assert sorted(reply.changes) == [("count", n, b"%d" % values[n]) for n in (0, 4, 5)]


def test_when_a_record_runs_again_so_do_those_of_its_key_in_later_batches(talk):
    subject, client = remembering(talk)
    # This leaves the count at 1, which is just what offset 3 saw.
    client.ask(rows("xa"), entries={"count": {b"a": b"0"}})
    client.ask(rows("bab", 2), entries={"count": {b"a": b"1"}})
    assert sorted(subject.calls) == [0, 1, 3]


def test_a_value_over_the_message_limit_fails_its_own_record(talk, by_record):
    def process_record(self, record):
        self.blob.set(record, b"secret" * (100 if record.offset < 3 else 200))

    client = talk(by_record(process_record, blob=State("blob", into=bytes)), max_bytes=1000)
    reply = client.ask(rows("abcd"))
    assert (reply.first, len(reply.changes), len(reply.message_sizes)) == (3, 3, 3)
    failure = client.ask(rows("d", 3)).failure
    assert "state 'blob'" in failure.message
    assert "FLOW_MESSAGE_MAX_BYTES" in failure.message
    assert "secret" not in failure.message


@every_concurrency
def test_large_changes_end_a_batch_early(talk, by_record, concurrency):
    def process_record(self, record):
        self.blob.set(record, bytes(1000))

    subject = by_record(process_record, blob=State("blob", into=bytes), concurrency=concurrency)
    client = talk(subject, metadata=[(EMITS_MAX_BYTES_KEY, "20000")])
    reply = client.ask(rows("abcdefghijklmnopqrstuvwxyz"))
    assert 1 <= reply.first == len(reply.changes) <= 10


class CountingAsync(Counting):
    async def process_record(self, record):
        yield self.add(record)
        for _ in range(record.offset * 7 % 5):
            await asyncio.sleep(0)
        self.work(record)


@every_concurrency
@pytest.mark.parametrize("offer", [OFFER, WHOLE_BATCHES], ids=["partial", "whole"])
@pytest.mark.parametrize("cls", [Counting, CountingAsync])
def test_it_agrees_with_a_sequential_model(talk, cls, offer, concurrency):
    """Batches are cut anywhere, records fail, and states and tables change between batches."""
    subject = cls(concurrency)
    client = talk(subject, offer=offer)
    for seed in range(12):
        chance = random.Random(seed)
        waiting = rows(chance.choices("abcde", k=40))
        subject.failing = Counter(chance.choices(range(40), k=10))
        counts, steps, model = {}, {}, Counter()
        while waiting:
            if chance.random() < 0.4:
                key, number = chance.choice("abcde").encode(), chance.randrange(3)
                if chance.random() < 0.5:
                    steps[key] = b"%d" % number
                else:
                    counts[key], model[key] = b"%d" % number, number
            batch = waiting[: chance.randint(1, 20)]
            reply = client.ask(batch, partition=seed, entries={"count": counts, "steps": steps})
            done = 0 if reply.failure else reply.first or len(batch)
            expected = []
            for row in batch[:done]:
                model[row.key] += int(steps.get(row.key, 1))
                expected.append(b"%d" % model[row.key])
            assert all(source < done for _, source, _ in reply.changes), seed
            assert len(reply.changes) == len({row.key for row in batch[:done]}), seed
            counts |= {batch[source].key: value for _, source, value in reply.changes}
            assert reply.values == expected, seed
            assert {key: int(value) for key, value in counts.items()} == dict(model), seed
            del waiting[:done]
