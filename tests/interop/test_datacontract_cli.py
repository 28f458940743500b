"""The Data Contract CLI, an independent reader of ODCS, on the files that we write."""

import subprocess

import pytest

from sidecar.contracts import load_contract
from sidecar.contracts.odcs.standard import schema_file
from tests.support.contracts import ORDERS, Project, flow
from tests.support.kafka import skip_or_fail
from tests.support.stock_sdk import Unavailable, build_environment

pytestmark = pytest.mark.long

REQUIREMENT = "datacontract-cli==1.2.8"
BLUEPRINT = """
blueprint {
  streamlets.gate = gate
  topics.raw { managed = false, cluster = shop, consumers = [gate.in] }
  topics.orders { producers = [gate.out], topic.retention.ms = 86400000 }
}
"""
CONF = '''
flow.streamlets.gate.sidecar { batch-timeout = 90s, stall-warning-after = 2m }
flow.streamlets.gate.config.rules = """
  id: required; id: unique; total: range > 0, <= 1e6; currency: allowed NO, SE
  customer.email: required if parent; items[].sku: pattern ^[A-Z]+$
"""
'''


@pytest.fixture
def datacontract():
    try:
        return build_environment(REQUIREMENT).with_name("datacontract")
    except Unavailable as reason:
        skip_or_fail(str(reason))


@pytest.mark.timeout(600)
def test_lint_passes_drafts_and_published_files(datacontract, tmp_path, monkeypatch):
    def lint(path):
        # With these two options it has no reason to use the network.
        options = ["--json-schema", schema_file(), "--no-inline-references"]
        result = subprocess.run(
            [datacontract, "lint", *options, path], capture_output=True, text=True
        )
        return result.returncode, result.stdout + result.stderr

    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.gate()
    files = project.write("shop.conf", BLUEPRINT), "--conf", project.write("prod.conf", CONF)
    generate = "contract", "generate", *files, "--schema", project.write("orders.json", ORDERS)
    assert flow(*generate, "--topic", "orders", "--owner", "no", "-o", "full.yaml").exit_code == 0
    assert flow(*generate, "--topic", "raw", "-o", "bare.yaml").exit_code == 0
    published = project.store.publish(load_contract("full.yaml")).contract
    assert len(published.expectations) == 6 and len(published.commitments) == 3
    for path in ("full.yaml", "bare.yaml", published.path):
        code, output = lint(path)
        assert code == 0, output
    broken = published.path.read_text().replace("nullValues", "nulValues")
    assert lint(project.write("broken.yaml", broken))[0] == 1
