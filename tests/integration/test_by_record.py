"""`process_record` behind a real sidecar and broker."""

import http.client
import os
import random
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sidecar.sdk import Retry
from tests.support.by_record import serving
from tests.support.kafka import TIMEOUT, Record, require_real_kafka, values
from tests.support.processes import free_port
from tests.support.wait import wait_until
from tests.unit.sdk.test_manual import example


def orders(count, keys=50):
    return [Record(b"%d" % number, b"key %d" % (number % keys)) for number in range(count)]


def numbers(records):
    return list(map(int, values(records)))


def by_key(numbers, keys=50):
    found = defaultdict(list)
    for number in numbers:
        found[number % keys].append(number)
    return found


@pytest.fixture
def flaky_service():
    """Each call takes 50 ms, and 3% fail."""
    dice, statuses = random.Random(1), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(0.05)
            statuses.append(status := 503 if dice.random() < 0.03 else 204)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, statuses
        server.shutdown()


def test_calls_that_sometimes_fail_are_each_made_about_once(new_stage, flaky_service):
    port, statuses = flaky_service

    def call(record):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
        try:
            connection.request("GET", "/")
            if connection.getresponse().status != 204:
                raise OSError("the service is unavailable")
        finally:
            connection.close()

    stage = new_stage()
    stage.send(orders(1000))
    with serving(stage, concurrency=32, work=call) as streamlet:
        sidecar = stage.start_sidecar()
        stage.wait_until_committed()
    assert numbers(stage.read()) == list(range(1000))
    assert by_key(streamlet.succeeded) == by_key(range(1000))
    assert statuses.count(204) == 1000
    assert 10 < statuses.count(503) < 60
    assert sidecar.metric("flow_batches_total", outcome="partial") > 0


@pytest.mark.parametrize("concurrency", [1, 16])
def test_a_poison_record_stalls_exactly_there_and_no_other_runs_twice(new_stage, concurrency):
    stage = new_stage()
    stage.send(orders(80))
    with serving(stage, concurrency=concurrency, poisoned={23}) as streamlet:
        sidecar = stage.start_sidecar()
        stall = sidecar.wait_for_stall(attempts=4, error="ValueError: 23 is poison")
        assert (stall["offset"], stall["first_offset"], stall["last_offset"]) == (23, 23, 23)
        stage.wait_until_committed({0: 23})
        assert numbers(stage.read()) == list(range(23))
        streamlet.poisoned.clear()
        stage.wait_until_committed()
    assert numbers(stage.read()) == list(range(80))
    assert sorted(number for number in streamlet.calls if number != 23) == [
        *range(23),
        *range(24, 80),
    ]


def test_an_emit_that_its_topic_would_refuse_stalls_on_its_record(kafka, new_stage):
    require_real_kafka()
    stage = new_stage(outlets={"out": kafka.create_topic("out", 1, {"max.message.bytes": 2000})})
    stage.send(orders(10))
    work = lambda record: os.urandom(3000) if record.offset == 4 else None  # noqa: E731
    with serving(stage, work=work) as streamlet:
        sidecar = stage.start_sidecar()
        stage.wait_until_committed({0: 4})
        assert sidecar.wait_for_stall(attempts=4)["last_offset"] == 4
    assert numbers(stage.read()) == [0, 1, 2, 3]
    assert max(Counter(number for number in streamlet.calls if number != 4).values()) == 2


def test_a_retry_waits_as_long_as_it_asks_even_past_the_longest_backoff(new_stage):
    times = []

    def work(record):
        if record.offset == 2:
            times.append(time.monotonic())
            if len(times) == 1:
                raise Retry("slow down", after=1.5)

    stage = new_stage()
    stage.send(orders(4))
    with serving(stage, work=work):
        sidecar = stage.start_sidecar()
        stage.wait_until_committed()
    assert times[1] - times[0] >= 1.5
    [blocked] = sidecar.events("partition blocked; retrying")
    assert (blocked["error"], blocked["offset"], "trace" in blocked) == (
        "Retry: slow down",
        2,
        False,
    )
    assert sidecar.metric("flow_batches_total", outcome="failed") == 1


def test_a_stop_commits_what_is_before_a_record_that_hangs(new_stage, gate):
    stage = new_stage()
    stage.send(orders(20))
    with serving(
        stage, work=lambda record: (record.offset == 7 and gate.wait()) or None
    ) as streamlet:
        sidecar = stage.start_sidecar(FLOW_SHUTDOWN_TIMEOUT="10s")
        wait_until(lambda: 7 in streamlet.calls, "the record that hangs")
        assert sidecar.child.stop() == 0
    assert (stage.committed(), numbers(stage.read())) == ({0: 7}, list(range(7)))


def test_scaling_up_and_down_in_the_middle_of_batches_runs_nothing_twice(new_stage):
    stage, port = new_stage({"in": 4}), free_port()
    stage.send(orders(4000))
    is_slow, succeeded = threading.Event(), []
    is_slow.set()

    def work(record):
        time.sleep(0.2 if is_slow.is_set() else 0)
        succeeded.append(int(record.value))

    with (
        serving(stage, concurrency=3, work=work) as first,
        serving(stage, port, concurrency=3, work=work) as second,
    ):
        leaving = stage.start_sidecar()
        wait_until(lambda: first.succeeded, "the first replica to work")
        stage.start_sidecar(port)
        wait_until(lambda: second.succeeded, "the second replica to work")
        assert leaving.child.stop() == 0
        is_slow.clear()
        stage.wait_until_committed()
    assert by_key(succeeded) == by_key(numbers(stage.read())) == by_key(range(4000))


WORKERS = """
import asyncio, os
from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet

class Workers(Streamlet):
    name = "stage"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")
    concurrency, processes = 8, 2

    async def process_record(self, record):
        while int(record.value) > 300 and not os.path.exists("go"):
            os.write(1, b"%d waits\\n" % os.getpid())
            await asyncio.sleep(0.1)
        return self.out.emit(record)
"""


def test_killing_a_worker_process_loses_nothing_and_keeps_the_conversation(new_stage):
    stage = new_stage({"in": 4})
    stage.send(orders(600))
    (stage.folder / "workers.py").write_text(WORKERS)
    child = stage.start_streamlet(
        [sys.executable, "-m", "sidecar.sdk", "workers"], cwd=stage.folder
    )
    sidecar = stage.start_sidecar()
    child.wait_for_output("waits")
    os.kill(int(re.search(r"(\d+) waits", child.output)[1]), signal.SIGKILL)
    child.wait_for_output("was ended by signal 9")
    (stage.folder / "go").touch()
    stage.wait_until_committed()
    assert by_key(numbers(stage.read())) == by_key(range(600))
    assert sidecar.metric("flow_reconnects_total") == 0


FLAKY = """
import asyncio, random
from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet

class Flaky(Streamlet):
    name = "stage"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")
    concurrency, processes = 4, 2

    async def process_record(self, record):
        yield self.out.emit(record, value=b"%d" % (2 * int(record.value)))
        await asyncio.sleep(random.uniform(0, 0.1))
        if random.random() < 0.05:
            raise OSError("now and then")
        yield self.out.emit(record, value=b"%d" % (2 * int(record.value) + 1))
"""


@pytest.mark.long
@pytest.mark.timeout(600)
def test_kills_among_failing_calls_lose_nothing_and_keep_each_keys_order(new_stage):
    stage, dice, count = new_stage({"in": 4}, {"out": 3}), random.Random(2), 20_000
    stage.send(orders(count))
    (stage.folder / "flaky.py").write_text(FLAKY)
    ports = [free_port(), free_port()]

    def start(kind, port):
        if kind == "sidecar":
            return stage.start_sidecar(port, FLOW_KAFKA_GROUP_INSTANCE_ID=port).child
        command = [sys.executable, "-m", "sidecar.sdk", "flaky"]
        return stage.start_streamlet(command, port=port, cwd=stage.folder)

    children = {(kind, port): start(kind, port) for kind in ("sidecar", "sdk") for port in ports}
    for progress in range(500, count - 2000, 600):
        wait_until(lambda at=progress: sum(stage.committed().values()) > at, "progress", 120, 0.2)
        victim = dice.choice(list(children))
        dice.choice([children[victim].kill, children[victim].kill, children[victim].stop])()
        children[victim] = start(*victim)
    stage.wait_until_committed()

    emits = numbers(stage.read())
    first_copies = [number // 2 for number in dict.fromkeys(emits)]
    assert by_key(first_copies) == by_key(number // 2 for number in range(2 * count))


# It fails one record after its row is stored, and then hangs on another until it is told to go on.
TROUBLED = """
import os, pathlib, time

class Troubled(Deduplicator):
    has_failed = False

    def process_record(self, record):
        yield from super().process_record(record)
        if record.offset == 1 and not self.has_failed:
            self.has_failed = True
            raise OSError("once")
        while record.offset == 4 and not os.path.exists("go"):
            print("hanging")
            time.sleep(0.05)
"""


def test_the_manuals_deduplicator_loses_nothing_to_a_failure_or_a_kill(new_stage):
    stage = new_stage()
    stage.send([b'{"id": "%c"}' % letter for letter in b"abacdbed"])
    Path(stage.folder, "dedup.py").write_text(example("# deduplicator.py") + TROUBLED)
    command = [sys.executable, "-m", "sidecar.sdk", "dedup:Troubled"]
    child = stage.start_streamlet(command, cwd=stage.folder)
    settings = {"FLOW_KAFKA_GROUP_INSTANCE_ID": "only"}
    sidecar = stage.start_sidecar(**settings)
    child.wait_for_output("hanging")
    stage.wait_until_committed({0: 1})
    sidecar.child.kill()
    (stage.folder / "go").touch()
    stage.start_sidecar(**settings)
    stage.wait_until_committed()
    assert values(stage.read()) == [b'{"id": "%c"}' % letter for letter in b"abcde"]
