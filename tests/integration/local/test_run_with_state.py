"""A streamlet with a state, a timer and a table, under `flow run` and the on-call commands."""

import json
from pathlib import Path

import pytest

from tests.support.blueprints import STATEFUL
from tests.support.kafka import Record, unique
from tests.support.processes import FLOW
from tests.support.wait import wait_until

TOTALS = """\
from datetime import timedelta
from sidecar.sdk import JsonInlet, JsonOutlet, JsonTable, State, Streamlet, Timer, serve

class Totals(Streamlet):
    name = "totals"
    orders = JsonInlet("orders", schema_name="cents.v1")
    refunds = JsonInlet("refunds", schema_name="cents.v1")
    customers = JsonTable("customers", schema_name="customers.v1")
    out = JsonOutlet("out", schema_name="totals.v1")
    total = State("total")
    quiet = Timer("quiet")

    def process_record(self, record):
        self.total.set(record, self.total.get(record, 0) + int(record.value))
        self.quiet.set(record, after=timedelta(hours=0 if record.key == b"restless" else 1))

    def on_timer(self, timer, record):
        raise ValueError("no rest")

if __name__ == "__main__":
    serve(Totals())
"""
RUN = ["run", "blueprint.conf", "--command", "totals=python totals.py"]


@pytest.fixture
def name(flow):
    name = unique("kept")
    Path("totals.py").write_text(TOTALS)
    Path("blueprint.conf").write_text(STATEFUL.replace("shop", name).replace("= 6", "= 2"))
    assert flow("descriptor", "totals.py", "-o", "descriptors/totals.json").exit_code == 0
    return name


def test_state_is_kept_shown_and_started_afresh(name, flow, kafka, processes):
    brokers = ["--kafka", kafka.bootstrap_servers]

    def kept():
        return json.loads(flow("state", "totals", "ada", "--json", *brokers).stdout)

    def wait_for_total(total):
        wait_until(lambda: [x["value"] for x in kept()["states"]] == [total], f"a total of {total}")

    runner = processes.start([*FLOW, *RUN, *brokers])
    runner.wait_for_output("is running", 120)
    kafka.produce(f"{name}.customers", [Record('"Ada"', "ada")])
    kafka.produce(f"{name}.orders", [Record("700", "ada"), Record("600", "ada")])
    kafka.produce(f"{name}.refunds", [Record("-50", "ada")])
    wait_for_total("1250")
    assert [x["name"] for x in kept()["timers"] + kept()["tables"]] == ["quiet", "customers"]

    kafka.produce(f"{name}.orders", [Record("1", "restless")])
    runner.wait_for_output("totals.(timers) partition")
    shown = flow("status").stdout
    assert "timers stalled in 1 partition" in shown and "no rest" in shown
    assert f"the changelog {name}.totals.changelog" in shown
    assert runner.stop() == 0

    kafka.delete_topic(f"{name}.totals.changelog")
    assert "changelog: created" in flow("topics", "apply", "blueprint.conf", *brokers).stdout
    reset = flow("reset", f"{name}.totals.orders", "--to-end", "--execute", *brokers)
    assert reset.exit_code == 0 and "counts twice" in reset.stdout
    kafka.produce(f"{name}.orders", [Record("5", "ada")])
    processes.start([*FLOW, *RUN, *brokers])
    wait_for_total("5")


def test_state_on_the_in_memory_broker_is_refused_with_the_remedy(name, flow):
    result = flow(*RUN, "--in-memory")
    assert result.exit_code == 1
    assert "'totals' has state or timers" in result.stderr and "use Apache Kafka" in result.stderr
