"""The examples in the pages on blueprints and deployment work as they are printed."""

import re
from pathlib import Path

import yaml

from sidecar.descriptor import read_descriptor
from tests.support.blueprints import SINK, Project, stateful
from tests.support.kubernetes import find, generate

ROOT = Path(__file__).parents[3]


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_blueprint_deploys_with_every_override(tmp_path):
    every = examples("blueprints.md", "hocon") + examples("deployment.md", "hocon")
    blueprint, *confs = [example for example in every if "totals" not in example]
    files = (ROOT / "sidecar/local/templates/demo/descriptors").glob("*.json")
    project = Project(tmp_path, "", *confs, descriptors=map(read_descriptor, files), text=blueprint)
    objects = generate(project, "--keda", streamlets=["router", "invoicer"])
    assert find(objects, "ScaledObject", "invoicer")["spec"]["maxReplicaCount"] == 6
    assert project.flow("verify").output == "verified: 2 streamlets, 4 topics\n"
    [secret] = map(yaml.safe_load, examples("deployment.md", "yaml"))
    routers, invoicers = (str(each) for each in objects if each["kind"] == "Job")
    assert secret["metadata"]["name"] in invoicers
    assert "router-kafka" in routers and "router-kafka" not in invoicers


def test_the_blueprint_with_state_verifies(tmp_path):
    blueprint, conf = [each for each in examples("blueprints.md", "hocon") if "totals" in each]
    changelog = stateful(tmp_path, "", conf, text=blueprint).load().streamlets["totals"].changelog
    assert (changelog.name, changelog.partitions, changelog.replicas) == ("shop.totals-v2", 6, 3)


def test_the_descriptor_is_valid(tmp_path):
    (tmp_path / "sink.json").write_text(examples("blueprints.md", "json")[0])
    assert read_descriptor(tmp_path / "sink.json") == SINK
