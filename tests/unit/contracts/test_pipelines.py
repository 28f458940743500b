"""`flow contract generate` and `flow verify --contracts`, and the whole life of a contract."""

import json
import subprocess
import sys

import pytest

from sidecar.contracts import load_contract
from tests.support.contracts import ORDERS, flow, orders_schema, sla

BLUEPRINT = """
blueprint {
  name = shop
  streamlets { gate = gate, enrich = stage, billing = sink }
  topics {
    raw      { managed = false, cluster = shop, consumers = [gate.in] }
    checked  { producers = [gate.out], consumers = [enrich.in] }
    rejected { producers = [gate.rejected] }
    orders   { producers = [enrich.out], consumers = [billing.in], topic.retention.ms = 604800000 }
  }
}
"""
CONF = """
flow.streamlets.gate.config.rules = "id: required; total: range 0..100; internal: required"
flow.streamlets.gate.sidecar { batch-timeout = 30s, stall-warning-after = 1m }
flow.streamlets.enrich.sidecar { batch-timeout = 1m, stall-warning-after = 2m }
flow.streamlets.billing.sidecar { batch-timeout = 1h, stall-warning-after = 1h }
"""


@pytest.fixture
def shop(project):
    project.gate()
    project.streamlet("stage", ["in"], ["out"])
    project.streamlet("sink", ["in"])
    project.write("blueprint.conf", BLUEPRINT)
    project.write("prod.conf", CONF)
    project.write("orders.json", ORDERS)
    return project


def generate(*more, topic="orders", schema="orders.json"):
    options = ["--conf", "prod.conf", "--topic", topic, "--schema", schema, "--owner", "checkout"]
    return flow("contract", "generate", "blueprint.conf", *options, *more)


def verify(*more):
    return flow(
        "verify", "blueprint.conf", "--conf", "prod.conf", "--contracts", "contracts", *more
    )


def drafted(part):
    return list(map(str, getattr(load_contract("orders.odcs.yaml"), part)))


def test_the_whole_life_of_a_contract(shop):
    def publish(version, schema):
        shop.write("orders.json", schema)
        shop.write("orders.odcs.yaml", draft.replace("version: 1.0.0", f"version: {version}"))
        return flow("contract", "publish", "orders.odcs.yaml")

    assert generate().stdout == "wrote orders.odcs.yaml\n"
    draft = (shop.folder / "orders.odcs.yaml").read_text()
    assert flow("contract", "validate", "orders.odcs.yaml").stdout == "valid: orders@1.0.0\n"
    assert publish("1.0.0", ORDERS).stdout == "published: orders@1.0.0 as orders.v1\n"
    added = publish("1.1.0", orders_schema(note="string"))
    assert added.exit_code == 0 and "added the optional field note" in added.stdout
    breaking = orders_schema(note="string", id="integer")
    draft = draft.replace("logicalType: string", "logicalType: integer", 1)
    refused = publish("1.2.0", breaking)
    assert refused.exit_code == 1 and "$.id" in refused.stderr
    assert "publish it as 2.0.0, under the new schema name orders.v2" in refused.stderr
    assert publish("2.0.0", breaking).stdout == "published: orders@2.0.0 as orders.v2\n"
    assert verify().stdout == "verified: 3 streamlets, 4 topics\n"

    marked = flow(
        "contract", "deprecate", "orders.v1", "--reason", "ids", "--successor", "orders.v2"
    )
    assert marked.stdout == "deprecated: orders@1.0.0\ndeprecated: orders@1.1.0\n"
    stale = verify()
    assert (stale.exit_code, stale.stdout) == (1, "")
    assert "billing.in reads orders.v1, which is deprecated: ids; use orders.v2" in stale.stderr
    history = json.loads(flow("contract", "history", "orders", "--json").stdout)
    assert [(each["version"], each["status"], each["changes"]) for each in history] == [
        ("1.0.0", "deprecated", []),
        ("1.1.0", "deprecated", ["added the optional field note"]),
        ("2.0.0", "active", ["changed id from string to integer"]),
    ]

    # A store cannot make unequal ports connect, and a pipeline that has moved is fine again.
    shop.streamlet("sink", ["in"], carries="orders.v2")
    assert "the contracts differ" in verify().stderr
    shop.streamlet("stage", ["in"], ["out"], carries="orders.v2")
    shop.gate("orders.v2")
    assert verify().exit_code == 0


def test_a_draft_takes_what_lies_upstream_and_nothing_from_downstream(shop):
    assert "left out 'internal: required'" in generate().stderr
    assert drafted("expectations") == ["id: required", "total: range 0..100"]
    assert drafted("commitments") == ["retention: 7 d", "latency: 90 s", "timeToDetect: 2 min"]
    assert drafted("writers") + drafted("readers") == ["shop.enrich.out", "shop.billing.in"]
    assert drafted("upstream") == ["shop.enrich", "shop.gate"]
    assert "--force" in generate().stderr


def test_a_gate_promises_nothing_about_records_that_go_round_it(shop):
    generate(topic="rejected")
    assert drafted("expectations") == []
    shop.streamlet("source", outlets=["out"])
    bypass = BLUEPRINT.replace("[gate.out]", "[gate.out, side.out]")
    shop.write("blueprint.conf", bypass + "blueprint.streamlets.side = source")
    notes = generate("--force").stderr
    assert "left out 'id: required': records can reach" in notes and "leaves out side" in notes
    assert drafted("expectations") == []


def test_a_loop_upstream_ends(shop):
    shop.streamlet("stage", ["in"], ["out", "again"])
    shop.write("blueprint.conf", BLUEPRINT.replace("[gate.out]", "[gate.out, enrich.again]"))
    assert "in a loop" in generate().stderr
    assert drafted("expectations") == ["id: required", "total: range 0..100"]


def test_a_gates_contract_is_read_too(shop):
    shop.write("prod.conf", "flow.streamlets.gate.config.contract = contracts")
    assert "gate was not read" in generate().stderr
    shop.publish(properties=[{"name": "id", "unique": True}])
    generate("--force")
    assert drafted("expectations") == ["id: unique"]


def test_a_draft_elsewhere_takes_its_schema_along(shop):
    shop.write("schemas/common/id.json", {"type": "string"})
    shop.write("schemas/o/o.json", {"properties": {"id": {"$ref": "../common/id.json"}}})
    assert generate(schema="schemas/o/o.json").stdout == "wrote schemas/orders.odcs.yaml\n"
    assert "copied" in generate("-o", "drafts/c.yaml", schema="schemas/o/o.json").stderr
    assert len(load_contract("drafts/c.yaml").schema.files) == 2


def test_refusals_of_generate(shop):
    assert "did you mean orders?" in generate(topic="order").stderr
    shop.write("a.avsc", {"type": "record", "name": "A", "fields": []})
    assert "carries json, but the schema a.avsc is avro" in generate(schema="a.avsc").stderr
    shop.write("prod.conf", 'flow.streamlets.gate.config.rules = "id: requird"')
    assert "the gate gate: the rule" in generate().stderr
    assert not list(shop.folder.glob("*.yaml"))


def test_verify_reports_what_is_missing_or_too_short(shop):
    assert "is not a contract store" in verify().stderr
    shop.publish(name="order")
    assert "of enrich.out, billing.in is missing: orders.v1 is not published" in verify().stderr
    shop.publish(slaProperties=sla(retention="8 d"))
    result = json.loads(verify("--json").stdout)
    (problem,) = result["problems"]
    assert not result["verified"] and problem["key"] == "blueprint.topics.orders"
    assert "keeps records for 7d, which is below the retention of 8 d" in problem["message"]
    assert [note for note in result["notes"] if "topics.checked: sets no retention.ms" in note]
    shop.write("prod.conf", CONF + "flow.topics.orders.topic.retention.ms = -1")
    assert verify().exit_code == 0


def test_a_writer_may_go_on_while_deprecated_and_not_once_retired(shop):
    shop.streamlet("source", outlets=["out"])
    shop.write("prod.conf", "")
    shop.write(
        "blueprint.conf", "blueprint { streamlets.s = source, topics.t.producers = [s.out] }"
    )
    shop.publish()
    for retire, code in ((False, 0), (True, 1)):
        shop.store.deprecate("orders.v1", reason="old", retire=retire)
        result = verify()
        assert result.exit_code == code and "s.out writes orders.v1, which is" in result.stderr


def test_verify_refuses_a_gate_that_would_lose_its_rejects_or_check_nothing(shop):
    shop.publish()
    shop.write("blueprint.conf", BLUEPRINT.replace("rejected { producers = [gate.rejected] }", ""))
    assert "bad records would be lost" in verify().stderr
    shop.write("prod.conf", CONF + "flow.streamlets.gate.config.on-violation = fail")
    assert verify().exit_code == 0
    shop.write("prod.conf", "")
    assert "streamlets.gate: there is nothing to enforce" in verify().stderr


def test_without_the_extra(shop):
    script = """
import sys
sys.modules["jsonschema"] = None
from typer.testing import CliRunner
from sidecar.cli.main import app
for line in sys.argv[1:]:
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    said = result.stderr
    print(result.exit_code, said.count("needs the contracts extra"), said.count("\\n"))
assert "sidecar.contracts" not in sys.modules
"""
    commands = {
        "--help": "0 0 0",
        "contract check --help": "0 0 0",
        "verify blueprint.conf": "0 0 0",
        "contract list": "1 1 1",
        "verify blueprint.conf --contracts contracts": "1 1 1",
    }
    printed = subprocess.check_output([sys.executable, "-c", script, *commands], text=True)
    assert printed.splitlines() == list(commands.values())
