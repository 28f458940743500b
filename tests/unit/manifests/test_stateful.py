"""The manifests of a streamlet that has a store."""

import json
from pathlib import Path

import pytest

from sidecar.config import load_settings
from tests.support.blueprints import TOTALS, stateful
from tests.support.kubernetes import containers, environment, find, generate, pod_of

SECRETS = {"kafka-cluster-default": {"bootstrap.servers": "kafka:1"}}


def objects(folder, settings="", *arguments):
    project = stateful(folder, "", f"flow.streamlets.totals {{ {settings} }}")
    return generate(project, *arguments, streamlets=["totals"])


@pytest.mark.parametrize(
    ("settings", "path"), [("", "/var/lib/flow/store"), ("sidecar.store-dir = /data", "/data")]
)
def test_the_store_has_a_volume_that_can_be_written_and_memory(tmp_path, settings, path):
    deployment = find(objects(tmp_path, settings), "Deployment")
    sidecar = containers(deployment)["sidecar"]
    settings, warnings = load_settings(environment(sidecar, SECRETS), descriptor=TOTALS)
    assert (settings.store.directory, warnings) == (Path(path), [])
    assert {"name": "store", "mountPath": path, "readOnly": False} in sidecar["volumeMounts"]
    assert {"name": "store", "emptyDir": {}} in pod_of(deployment)["volumes"]
    resources = sidecar["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == ("328Mi", "712Mi")


@pytest.mark.parametrize("path", ["store", "/", "/tmp", "/etc/flow/config/store"])
def test_a_store_folder_that_cannot_be_a_volume_is_refused(tmp_path, path):
    project = stateful(tmp_path, "", f'flow.streamlets.totals.sidecar.store-dir = "{path}"')
    *_, line = project.refusal("generate", "--image=totals=t", "--sidecar-image=s")
    assert "must be an absolute path of its own" in line


def test_the_job_creates_the_changelog_and_keda_watches_the_shared_group(tmp_path):
    generated = objects(tmp_path, "changelog.replicas = 3", "--keda")
    topics = map(json.loads, containers(find(generated, "Job"))["create-topics"]["args"])
    assert {topic["name"]: topic for topic in topics}["shop.totals.changelog"] == {
        "name": "shop.totals.changelog",
        "partitions": 6,
        "replicas": 3,
        "settings": {"cleanup.policy": "compact"},
        "copartitioned": ["shop.orders", "shop.refunds", "shop.customers", "shop.totals.changelog"],
    }
    triggers = [each["metadata"] for each in find(generated, "ScaledObject")["spec"]["triggers"]]
    assert {each["topic"]: each["consumerGroup"] for each in triggers} == {
        "shop.orders": "shop.totals.orders",
        "shop.refunds": "shop.totals.orders",
    }
