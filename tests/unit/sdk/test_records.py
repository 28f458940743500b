"""`process_record`, through a real server: order, partial answers, and what is not run again."""

import asyncio
import contextlib
import logging
import math
import random
import threading
import time
from collections import Counter, defaultdict
from datetime import timedelta

import grpc
import pytest

from sidecar.protocol import ANKKA, EMITS_MAX_BYTES_KEY, PACKED, packed
from sidecar.records import Row
from sidecar.sdk import IntegerParameter, Retry, quick
from tests.support.sdk_client import OFFER, TIMEOUT, Client
from tests.support.wait import wait_until

STYLES = ["def", "async"]
every_style = pytest.mark.parametrize("style", STYLES)
every_concurrency = pytest.mark.parametrize("concurrency", [1, 4])


def rows(keys, start=0):
    """A record for each character, whose value is its offset. A dash is no key."""
    return [
        Row(start + n, 1000, None if key == "-" else key.encode(), b"%d" % (start + n))
        for n, key in enumerate(keys)
    ]


def numbers(values):
    return list(map(int, values))


class Script:
    """A `process_record` that notes its calls, waits at `gates`, and raises what `errors` holds."""

    def __init__(self, style, gated=(), errors=None):
        self.calls, self.running = [], set()
        self.gates = {offset: threading.Event() for offset in gated}
        self.errors = defaultdict(list, errors or {})
        script = self

        def process_record(self, record):
            yield self.other.emit(record, value=b"before")
            script.begin(record)
            if gate := script.gates.get(record.offset):
                assert gate.wait(TIMEOUT)
            script.end(record)
            yield self.out.emit(record)

        async def process_record_async(self, record):
            yield self.other.emit(record, value=b"before")
            script.begin(record)
            try:
                while (gate := script.gates.get(record.offset)) and not gate.is_set():
                    await asyncio.sleep(0.002)
            except asyncio.CancelledError:
                script.running.remove(record.offset)
                raise
            script.end(record)
            yield self.out.emit(record)

        self.function = process_record if style == "def" else process_record_async

    def begin(self, record):
        self.calls.append(record.offset)
        self.running.add(record.offset)

    def end(self, record):
        self.running.discard(record.offset)
        if self.errors[record.offset]:
            raise self.errors[record.offset].pop(0)

    def open(self, *offsets):
        for offset in offsets or self.gates:
            self.gates[offset].set()

    def wait_until_running(self, *offsets, calls=0):
        wait_until(
            lambda: self.running == set(offsets) and len(self.calls) >= calls,
            lambda: f"{offsets} to run, and not {self.running}",
        )


def done(reply):
    """The offsets that were acknowledged. Each must have both its emits, and no other has any."""
    out = [int(row.value) for outlet, row in reply.emits if outlet == "out"]
    assert [row.offset for outlet, row in reply.emits if outlet == "other"] == out
    return out


@pytest.fixture
def talk(by_record, served):
    clients = []

    def connect(script, concurrency=1, **options):
        server = served(by_record(script.function, concurrency=concurrency))
        clients.append(Client(server.address, **options))
        clients[-1].server = server
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def after_a_round_trip(client):
    """All that was sent before has been read once another partition has an answer."""
    assert done(client.ask(rows("z", 900), partition=9)) == [900]


@every_style
def test_keys_overlap_up_to_the_limit_and_each_keeps_its_order(talk, style):
    script = Script(style, gated=range(7))
    client = talk(script, concurrency=3)
    client.send(rows("aab--ba"))
    for finishing, running in [(None, {0, 2, 3}), (3, {0, 2, 4}), (4, {0, 2}), (2, {0, 5})]:
        if finishing is not None:
            script.open(finishing)
        script.wait_until_running(*running)
    script.open()
    reply = client.receive()
    assert (reply.first, done(reply)) == (0, list(range(7)))


@every_style
@every_concurrency
def test_a_failure_acknowledges_what_is_before_it_and_then_fails_alone(talk, style, concurrency):
    script = Script(style, errors={3: [KeyError("x"), KeyError("y")]})
    client = talk(script, concurrency)
    records = rows("abcdefabcdef")
    reply = client.ask(records)
    assert (reply.first, done(reply), reply.failure) == (3, [0, 1, 2], None)

    failure = client.ask(records[3:]).failure
    assert (failure.offset, failure.message) == (3, "KeyError: 'y'")
    assert done(client.ask(records[3:4])) == [3]
    assert done(client.ask(records[4:])) == list(range(4, 12))
    assert Counter(script.calls) == dict.fromkeys(range(12), 1) | {3: 3}


@every_style
def test_nothing_later_starts_after_a_failure_but_what_is_earlier_does(talk, style):
    script = Script(style, gated=[0], errors={2: [ValueError()]})
    client = talk(script, concurrency=2)
    client.send(rows("aabcd"))
    script.wait_until_running(0, calls=2)
    after_a_round_trip(client)
    script.open()
    assert (done(client.receive()), sorted(script.calls)) == ([0, 1], [0, 1, 2, 900])


@every_style
@every_concurrency
@pytest.mark.parametrize("options", [{"offer": None}, {"protocol": ANKKA}], ids=[PACKED, ANKKA])
def test_an_older_sidecar_gets_no_partial_answer_and_still_nothing_runs_twice(
    talk, style, concurrency, options
):
    script = Script(style, errors={3: [KeyError("x")], 5: [KeyError("y")]})
    client = talk(script, concurrency, **options)
    records = rows("aaaaaabc")
    assert "'x'" in client.ask(records).failure.message
    assert "'y'" in client.ask(records).failure.message
    reply = client.ask(records)
    assert reply.first == 0
    assert numbers(x for x in reply.values if x != b"before") == list(range(8))
    assert Counter(script.calls) == dict.fromkeys(range(8), 1) | {3: 2, 5: 2}


def left_with_a_result_for_offset_2(talk, style="def"):
    """Offset 0 is acknowledged, 1 has failed, and 2 has finished."""
    script = Script(style, gated=[1], errors={1: [ValueError()]})
    client = talk(script, concurrency=4)
    client.send(rows("aba"))
    script.wait_until_running(1, calls=3)
    script.open()
    assert done(client.receive()) == [0]
    return script, client


def test_a_result_is_forgotten_when_its_partition_leaves(talk):
    script, client = left_with_a_result_for_offset_2(talk)
    client.drain(1)
    assert done(client.ask(rows("aba")[1:])) == [1, 2]
    assert script.calls.count(2) == 2


def test_a_result_is_not_used_for_another_record_at_its_offset(talk):
    script, client = left_with_a_result_for_offset_2(talk)
    assert done(client.ask(rows("abc")[1:])) == [1, 2]
    assert script.calls.count(2) == 2


def test_a_result_is_not_used_once_an_earlier_record_of_its_key_runs_again(talk):
    script, client = left_with_a_result_for_offset_2(talk)
    assert done(client.ask(rows("a"))) == [0]
    assert done(client.ask(rows("aba")[1:])) == [1, 2]
    assert [offset for offset in script.calls if offset != 1] == [0, 2, 0, 2]


def test_a_result_outlasts_the_skipping_of_the_record_before_it(talk):
    script, client = left_with_a_result_for_offset_2(talk)
    assert done(client.ask(rows("aba")[2:])) == [2]
    assert script.calls.count(2) == 1


def test_results_past_the_byte_limit_are_run_again(talk, monkeypatch):
    monkeypatch.setattr("sidecar.sdk._memory.MAX_BYTES", 1500)
    script = Script("def", gated=[0], errors={0: [ValueError()]})
    client = talk(script, concurrency=2)
    client.send(rows("abbbb"))
    script.wait_until_running(0, calls=5)
    script.open()
    assert client.receive().failure
    assert done(client.ask(rows("abbbb"))) == list(range(5))
    assert Counter(script.calls) == {0: 2, 1: 1, 2: 1, 3: 2, 4: 2}


@every_style
@every_concurrency
def test_a_retry_sets_the_wait_and_its_record_is_not_called_before_then(
    talk, style, concurrency, caplog
):
    script = Script(style, errors={1: [Retry("too many", after=timedelta(hours=1))]})
    client = talk(script, concurrency)
    assert done(client.ask(rows("aaa"))) == [0]
    failure = client.ask(rows("aaa")[1:]).failure
    assert (failure.message, failure.offset, failure.trace) == ("Retry: too many", 1, "")
    assert 3600 - TIMEOUT < failure.retry_after <= 3600
    assert script.calls == [0, 1]
    assert "too many" in caplog.text
    assert "Traceback" not in caplog.text


def test_a_record_runs_again_once_its_wait_is_over(talk):
    client = talk(Script("def", errors={0: [Retry(after=0.05)]}))
    asked = time.monotonic()
    assert client.ask(rows("a")).failure.retry_after == 0.05
    wait_until(lambda: not client.ask(rows("a")).failure, "the record to run")
    assert time.monotonic() - asked >= 0.05


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Retry(10), r"Retry\(after=\.\.\.\)"),
        (lambda: Retry(after="10"), "seconds or a timedelta, not str"),
        (lambda: Retry(after=math.nan), "at most a day"),
        (lambda: Retry(after=timedelta(days=2)), "at most a day"),
    ],
)
def test_a_wait_that_cannot_be_kept_is_refused(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


@every_style
def test_a_drain_starts_no_more_records_and_acknowledges_what_is_done(talk, style):
    script = Script(style, gated=[2])
    client = talk(script)
    client.send(rows("abcdef"))
    script.wait_until_running(2)
    client.drain(TIMEOUT)
    after_a_round_trip(client)
    script.open()
    assert (done(client.receive()), script.calls) == ([0, 1, 2], [0, 1, 2, 900])


@every_style
def test_a_drain_runs_what_stands_before_a_finished_record(talk, style):
    script = Script(style, gated=[0, 3])
    client = talk(script, concurrency=2)
    client.send(rows("aabcde"))
    script.wait_until_running(0, 3)
    client.drain(TIMEOUT)
    after_a_round_trip(client)
    script.open()
    assert (done(client.receive()), sorted(script.calls)) == ([0, 1, 2, 3], [0, 1, 2, 3, 900])


@every_style
@every_concurrency
def test_a_record_that_outlasts_a_drain_costs_no_other_and_never_runs_twice_at_once(
    talk, style, concurrency
):
    script = Script(style, gated=[2])
    client = talk(script, concurrency)
    client.send(rows("aaaa"))
    script.wait_until_running(2)
    client.drain(0.05)
    assert done(client.receive()) == [0, 1]
    if style == "async":
        script.wait_until_running()
    client.send(rows("aaaa")[2:])
    if style == "def":
        after_a_round_trip(client)
        assert script.calls == [0, 1, 2, 900]
    script.open()
    assert done(client.receive()) == [2, 3]
    assert script.calls.count(3) == 1


@every_style
def test_stopping_the_server_acknowledges_what_is_done(talk, style, monkeypatch):
    monkeypatch.setattr("sidecar.sdk._conversation._MAX_LINGER", 0)
    script = Script(style, gated=[1])
    client = talk(script)
    client.send(rows("abc"))
    script.wait_until_running(1)
    stopping = threading.Thread(target=client.server.stop, args=[TIMEOUT])
    stopping.start()
    wait_until(lambda: client.server._service._conversation._draining, "the stop to begin")
    script.open()
    assert (done(client.receive()), script.calls) == ([0, 1], [0, 1])
    stopping.join()


@every_style
@every_concurrency
def test_no_record_starts_once_the_conversation_is_over(talk, style, concurrency):
    script = Script(style, gated=[0])
    client = talk(script, concurrency)
    client.send(rows("aaa"))
    script.wait_until_running(0)
    processing = client.server._service._conversation._batches
    client.close()
    wait_until(lambda: processing._is_closed, "the conversation to end")
    script.open()
    script.wait_until_running()
    with Client(client.server.address) as second:
        after_a_round_trip(second)
    assert script.calls == [0, 900]


@every_style
@every_concurrency
def test_a_batch_ends_when_its_time_is_up(talk, style, concurrency):
    script = Script(style, gated=[0])
    client = talk(script, concurrency, offer=OFFER._replace(batch_seconds=0.01))
    client.send(rows("aaa"))
    script.wait_until_running(0)
    began = time.monotonic()
    wait_until(lambda: time.monotonic() - began > 0.01, "the batch's time")
    script.open()
    assert done(client.receive()) == [0]


@every_concurrency
def test_a_batch_ends_before_its_emits_pass_the_limit(by_record, served, concurrency):
    function = lambda self, record: self.out.emit(record, value=bytes(1000))  # noqa: E731
    server = served(by_record(function, concurrency=concurrency))
    with Client(server.address, metadata=[(EMITS_MAX_BYTES_KEY, "10000")]) as client:
        assert client.ask(rows("a" * 20)).first == 5


def test_emits_that_finish_together_are_acknowledged_in_parts_that_fit(by_record, served):
    calls = []

    async def process_record(self, record):
        calls.append(record.offset)
        return self.out.emit(record, value=bytes(1000))

    server, parts = served(by_record(process_record, concurrency=16)), []
    with Client(server.address, metadata=[(EMITS_MAX_BYTES_KEY, "10000")]) as client:
        while sum(parts) < 40:
            parts.append(len(client.ask(rows("-" * 40)[sum(parts) :]).emits))
    assert (parts, sorted(calls)) == ([5] * 8, list(range(40)))


class Falsy(Exception):
    def __len__(self):
        return 0


@every_concurrency
def test_an_exception_that_is_false_still_fails(streamlet, by_record, served, concurrency):
    async def fail(*_):
        raise Falsy

    for function in (fail, lambda *_: fail()):
        for subject in (streamlet(function), by_record(function, concurrency=concurrency)):
            with Client(served(subject).address) as client:
                assert client.ask(rows("a")).failure.message == "Falsy"


@every_concurrency
@pytest.mark.parametrize("drains_first", [False, True])
def test_a_call_is_cancelled_once_and_can_clean_up(by_record, served, concurrency, drains_first):
    steps, may_end = [], threading.Event()

    async def process_record(self, record):
        try:
            steps.append("began")
            await asyncio.Event().wait()
        finally:
            steps.append("cancelled")
            await asyncio.to_thread(may_end.wait, TIMEOUT)
            steps.append("cleaned up")

    server = served(by_record(process_record, concurrency=concurrency))
    with Client(server.address) as client:
        client.send(rows("a"))
        wait_until(lambda: steps, "the call")
        processing = server._service._conversation._batches
        if drains_first:
            client.drain(0.01)
            wait_until(lambda: "cancelled" in steps, "the drain to cancel it")
    wait_until(lambda: processing._is_closed and "cancelled" in steps, "the conversation to end")
    may_end.set()
    wait_until(lambda: "cleaned up" in steps, "the clean-up")


@every_concurrency
def test_a_call_that_swallows_a_drains_cancellation_is_not_acknowledged(
    by_record, served, concurrency
):
    began = threading.Event()

    async def process_record(self, record):
        with contextlib.suppress(BaseException):
            began.set()
            await asyncio.Event().wait()
            return self.out.emit(record)

    with Client(served(by_record(process_record, concurrency=concurrency)).address) as client:
        client.send(rows("a"))
        assert began.wait(TIMEOUT)
        client.drain(0.01)
        assert client.receive().failure.offset == 0


@every_concurrency
def test_a_first_record_that_outlasts_a_drain_is_cancelled_and_fails(talk, concurrency, caplog):
    script = Script("async", gated=[0])
    client = talk(script, concurrency)
    client.send(rows("aa"))
    script.wait_until_running(0)
    client.drain(0.01)
    assert "drain ran out of time" in client.receive().failure.message
    assert (script.running, "Traceback" in caplog.text) == (set(), False)


@every_concurrency
@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (lambda self, record: [self.out.emit(record), None], "process_record gave None"),
        (lambda self, record: {"a": 1}, "process_record returned one dict"),
        (lambda self, record: record, "process_record returned one Record"),
        (lambda self, record: self.out.emit(record, value=bytes(5000)), "over the sidecar's limit"),
        (lambda self, record: (self.out.emit(record) for _ in iter(int, 1)), "far past"),
    ],
)
def test_a_bad_emit_is_its_own_records_failure(by_record, served, concurrency, bad, complaint):
    def process_record(self, record):
        return bad(self, record) if record.offset == 1 else self.out.emit(record)

    server = served(by_record(process_record, concurrency=concurrency))
    with Client(
        server.address, max_bytes=4096, metadata=[(EMITS_MAX_BYTES_KEY, "99999")]
    ) as client:
        assert client.ask(rows("aaa")).values == [b"0"]
        failure = client.ask(rows("aaa")[1:]).failure
    assert failure.offset == 1
    assert complaint in failure.message


def test_a_refused_emit_fails_its_record_even_if_the_error_is_swallowed(by_record, served):
    calls = []

    def process_record(self, record):
        calls.append(record.offset)
        try:
            yield "no emit" if record.offset == 1 else self.out.emit(record)
        except Exception:
            return

    with Client(served(by_record(process_record)).address) as client:
        assert (client.ask(rows("aaa")).first, calls) == (1, [0, 1])


def yields(self, record):
    yield self.out.emit(record)


def returns_from_a_generator(self, record):
    yield from ()
    return self.out.emit(record)


async def returns_later(self, record):
    await asyncio.sleep(0)
    return self.out.emit(record)


@every_concurrency
@pytest.mark.parametrize(
    "function",
    [
        yields,
        returns_from_a_generator,
        returns_later,
        lambda self, record: self.out.emit(record),
        lambda self, record: [self.out.emit(record)],
        lambda self, record: returns_later(self, record),
        quick(lambda self, record: self.out.emit(record)),
    ],
)
def test_every_way_to_give_an_emit(by_record, served, function, concurrency):
    with Client(served(by_record(function, concurrency=concurrency)).address) as client:
        assert client.ask(rows("aba")).values == [b"0", b"1", b"2"]


@every_concurrency
@pytest.mark.parametrize(
    "error", [SystemExit, GeneratorExit, asyncio.CancelledError, StopIteration]
)
@every_style
def test_whatever_is_raised_fails_only_its_record(talk, style, concurrency, error):
    client = talk(Script(style, errors={1: [error(), error()]}), concurrency)
    assert done(client.ask(rows("aaa"))) == [0]
    assert client.ask(rows("aaa")[1:]).failure.offset == 1


def test_concurrency_can_be_a_parameter_and_threads_follow_it(by_record, served):
    script = Script("def", gated=range(40))
    parameter = IntegerParameter("at-once", default=1)
    server = served(by_record(script.function, concurrency=parameter), workers=1)
    with (
        Client(server.address, config={"at-once": 0}) as client,
        pytest.raises(grpc.RpcError) as no,
    ):
        client.receive()
    assert "'at-once', must be a whole number of at least 1, not 0" in no.value.details()
    with Client(server.address, config={"at-once": 40}) as client:
        client.send(rows("-" * 40))
        script.wait_until_running(*range(40))
        script.open()
        assert len(done(client.receive())) == 40


def test_a_class_with_process_keeps_the_other_names_for_itself(streamlet, served):
    def process(self, batch):
        return [self.process_record(record, "own") for record in batch]

    def helper(self, record, value):
        return self.out.emit(record, value=value.encode())

    own = property(lambda self: 1 / 0)
    server = served(streamlet(process, process_record=helper, concurrency="x", processes=own))
    assert server._host.features == [packed.BATCHES]
    with Client(server.address) as client:
        assert client.ask(rows("a")).values == [b"own"]


def test_passing_failures_log_one_traceback_and_then_a_count(talk, caplog):
    client = talk(Script("def", errors={n: [KeyError(n)] for n in range(1, 10, 2)}))
    with caplog.at_level(logging.INFO):
        for start in range(0, 10, 2):
            assert done(client.ask(rows("aa", start))) == [start]
    assert caplog.text.count("Traceback") == 1
    assert "4 records have failed like this: inlet 'in' partition 0 at offset 7" in caplog.text


@every_style
@pytest.mark.parametrize("seed", range(6))
def test_any_failures_leave_every_record_done_once_and_in_key_order(by_record, served, style, seed):
    dice = random.Random(seed)
    records = rows(dice.choices("aaabcdefgh--", k=150))
    failures = {row.offset: dice.choice([0] * 6 + [1, 1, 3]) for row in records}
    expected_calls = sum(failures.values()) + len(records)
    pauses = {row.offset: dice.choice([0, 0, 0.001]) for row in records}
    calls, effects = [], defaultdict(list)

    def work(self, record):
        calls.append(record.offset)
        if failures[record.offset]:
            failures[record.offset] -= 1
            raise ValueError
        effects[record.key].append(record.offset)
        return [self.out.emit(record)] * (record.offset % 3)

    def process_record(self, record):
        time.sleep(pauses[record.offset])
        return work(self, record)

    async def process_record_async(self, record):
        await asyncio.sleep(pauses[record.offset])
        return work(self, record)

    function = process_record if style == "def" else process_record_async
    server = served(by_record(function, concurrency=dice.choice([1, 3, 16])))
    written, position = [], 0
    with Client(server.address, offer=OFFER if seed % 3 else None) as client:
        while position < len(records):
            batch = records[position : position + dice.choice([1, 10, 40])]
            if not (reply := client.ask(batch)).failure:
                written += numbers(reply.values)
                position += reply.first or len(batch)
    assert written == [offset for offset in range(150) for _ in range(offset % 3)]
    assert len(calls) == expected_calls
    assert all(offsets == sorted(offsets) for key, offsets in effects.items() if key)
