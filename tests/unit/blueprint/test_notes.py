"""What verifies, and is seldom meant."""

from dataclasses import replace

import pytest

from sidecar.manifests import checks
from sidecar.manifests.parts import Options
from tests.support.blueprints import BLUEPRINT, ROUTER, SINK, Project

IMAGES = ["--image=router=r", "--image=sink=s", "--sidecar-image=c"]
FIXED = "flow.streamlets.sink.sidecar.kafka.group.instance.id = a"


def said(project, *command):
    result = project.flow(*command or ["verify"])
    assert result.exit_code == 0, result.stderr
    return result.stderr


def test_a_streamlet_with_no_inlet(tmp_path):
    descriptors, text = (replace(ROUTER, inlets=()), SINK), BLUEPRINT.replace("router.in", "")
    assert "'router' has no inlet" in said(Project(tmp_path, descriptors=descriptors, text=text))


def test_an_outlet_on_its_own_inlet_s_topic(tmp_path):
    same_name = "topics.valid.topic.name = orders"
    assert said(Project(tmp_path, same_name)) == ""
    looped = Project(tmp_path, f"{same_name}, topics.valid.cluster = main")
    assert "'router.valid' writes what 'router.in' reads" in said(looped)


@pytest.mark.parametrize(
    ("fixed", "scale", "is_noted"),
    [
        (FIXED, "replicas = 2", True),
        (FIXED, "autoscale.max-replicas = 2", True),
        (FIXED, "autoscale.target-lag = 5", True),
        ("flow.topics.valid.consumer-config.group.instance.id = a", "replicas = 2", True),
        (FIXED.replace("kafka", "inlets.in.kafka"), "replicas = 2", True),
        (FIXED, "replicas = 1", False),
        (FIXED, "autoscale.max-replicas = 1", False),
        (FIXED.replace("sink", "router"), "replicas = 2", False),
    ],
)
def test_replicas_that_share_an_instance_id(tmp_path, fixed, scale, is_noted):
    project = Project(tmp_path, "", fixed, f"flow.streamlets.sink.{scale}")
    for command in (["verify"], ["generate", *IMAGES]):
        assert ("the same group.instance.id" in said(project, *command)) == is_noted


def test_keda_scales_a_streamlet_that_did_not_ask(tmp_path):
    pipeline, options = Project(tmp_path, "", FIXED).load(), Options(images={}, sidecar_image="c")
    assert checks.notes(pipeline, options) == []
    [note] = checks.notes(pipeline, replace(options, keda=True))
    assert note.startswith("--keda scales 'sink', but all its replicas have the same")
