"""The rate limit, the dead letters and the replays of docs/recipes.md, on a real broker."""

import json
import os
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

from tests.support.http_service import HttpService, Reply
from tests.support.kafka import Record, values
from tests.support.pipeline import Stage
from tests.support.processes import free_port
from tests.support.recipes import block, serve_recipe
from tests.support.stateful import COMPACT

NINE = int(datetime(2026, 1, 5, 9, tzinfo=UTC).timestamp() * 1000)


class Shop(Stage):
    """The page's pipeline, under a name of its own. `outlets` gives each one's topic."""

    def __init__(self, kafka, processes, folder, streamlet, **outlets):
        topics = {"in": "orders", **outlets}
        super().__init__(kafka, processes, folder, {"in": "orders"}, outlets)
        self.streamlet = self.env["FLOW_STREAMLET"] = streamlet
        for port, topic in topics.items():
            variable = "FLOW_INLET_IN_TOPIC" if port == "in" else f"FLOW_OUTLET_{port}_TOPIC"
            self.topics[port] = self.env[variable.upper()] = self.create_topic(topic)

    def create_topic(self, name, config=None):
        return self.kafka.create_topic(name=f"{self.pipeline}.{name}", config=config)

    def group(self, inlet="in"):
        return f"{self.pipeline}.{self.streamlet}.{inlet}"

    def shell(self, containing, **env):
        """Starts the page's block of commands that has this text."""
        script = block("sh", containing).replace("shop", self.pipeline)
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env["FLOW_BOOTSTRAP_SERVERS"] = self.kafka.bootstrap_servers
        return self.processes.start(["sh", "-ec", script], env=env, cwd=self.folder)


class Limit:
    """Takes five calls a second. However slow the machine, the sixth of all is refused."""

    def __init__(self):
        self.lock, self.ends, self.left = threading.Lock(), 0, 0
        self.taken, self.refused = [], []

    def __call__(self, call):
        with self.lock:
            if call.time >= self.ends and (self.refused or not self.ends):
                self.ends, self.left = call.time + 1, 5
            self.left -= 1
            (self.taken if self.left >= 0 else self.refused).append(call)
            if self.left < 0:
                return Reply(429, retry_after="1")
        return Reply(200, b'{"score": %d}' % -call.body["n"])


def test_a_rate_above_the_services_limit_loses_and_repeats_nothing(new_stage):
    stage, limit = new_stage(), Limit()
    stage.send([Record(json.dumps({"n": n}), f"k{n % 4}") for n in range(9)])
    with HttpService(limit) as service:
        serve_recipe(stage, "score", **service.env)
        stage.start_sidecar(FLOW_PARAM_CALLS_PER_SECOND=1000)
        stage.wait_until_committed()
    assert list(map(json.loads, values(stage.read()))) == [{"n": n, "score": -n} for n in range(9)]
    assert sorted(call.body["n"] for call in limit.taken) == list(range(9))
    taken_at = {call.idempotency_key: call.time for call in limit.taken}
    assert min(taken_at[call.idempotency_key] - call.time for call in limit.refused) >= 1


def test_dead_letters_are_kept_whole_and_can_be_sent_back(kafka, processes, tmp_path):
    shop = Shop(kafka, processes, tmp_path, "invoice", out="invoices", dead="dead-orders")
    own = [("trace", b"\xff"), ("empty", b""), ("null", None)]
    refused, garbled = Record(b'{ "n": 1 }', b"\xfe", own, timestamp=NINE), Record(b"\xff{")
    shop.send([refused, garbled, Record(b'{"n": 2}', b"b")])
    with HttpService(lambda call: Reply(422 if call.body["n"] == 1 else 500)) as service:
        serve_recipe(shop, "invoice", **service.env)
        sidecar = shop.start_sidecar(FLOW_CONTRACT_FORMATS="json,bytes")
        sidecar.wait_for_stall(error="500")
        shop.wait_until_committed({0: 2})
        first, second = shop.read("dead")
        assert (first.value, first.key, first.headers[:3]) == refused[:3]
        assert first.timestamp != NINE == int(dict(first.headers)["dead-letter.timestamp-ms"])
        assert second[:2] == garbled[:2]

        service.answer = lambda call: Reply(200, json.dumps(call.body).encode())
        assert shop.shell("flow send").wait() == 0
        shop.wait_until_committed({0: 5})
    assert [x[:3] for x in shop.read()] == [(b'{"n":2}', b"b", []), (b'{"n":1}', b"\xfe", own)]
    # What is still wrong is a dead letter again, with only its latest place.
    [again] = shop.read("dead")[2:]
    assert again.value == garbled.value
    assert [value for name, value in again.headers if name == "dead-letter.offset"] == [b"4"]


def test_replays(kafka, processes, tmp_path):
    shop = Shop(kafka, processes, tmp_path, "totals", out="totals")
    second = shop.create_topic("totals-2")
    for name in "totals", "totals-2":
        shop.create_topic(f"{name}.changelog", COMPACT)
    orders = {NINE - 1: 1, NINE: 10, NINE + 1: 100}
    shop.send([Record(b'{"cents": %d}' % n, "a", timestamp=at) for at, n in orders.items()])

    def totals(topic, count):
        return [json.loads(x.value)["cents"] for x in kafka.read(topic, at_least=count)]

    serve_recipe(shop, "totals")
    live = shop.start_sidecar()
    own = {"FLOW_PROCESS_PORT": free_port(), "FLOW_STATE_DIR": tmp_path / "second"}
    own |= {"FLOW_METRICS_HOST": "127.0.0.1", "FLOW_METRICS_PORT": free_port()}
    beside = shop.shell("totals-2", **own)
    assert totals(second, 2) == [10, 110]
    assert totals(shop.topics["out"], 3) == [1, 11, 111]
    beside.kill()

    refused = shop.shell("--to-start")
    assert refused.wait() == 1
    assert "has 1 member" in refused.output

    # The state stays, so what is replayed counts again.
    assert live.child.stop() == 0
    assert shop.shell("only shows").wait() == 0
    live = shop.start_sidecar()
    assert totals(shop.topics["out"], 5) == [1, 11, 111, 121, 221]

    assert live.child.stop() == 0
    assert shop.shell("--to-start").wait() == 0
    shop.start_sidecar()
    assert totals(shop.topics["out"], 8)[5:] == [222, 232, 332]
    assert [x.timestamp for x in shop.read()[5:]] == list(orders)
