"""A blueprint that asks for exactly once."""

import pytest
import yaml

from sidecar.blueprint import sidecar_environment
from tests.support.blueprints import Project

ONE_CLUSTER = "topics.valid.cluster = main"
ONCE = f"guarantee = exactly-once, {ONE_CLUSTER}"


def notes(project):
    return project.load().notes


def guarantees(project):
    pipeline = project.load()
    return [sidecar_environment(pipeline, x).get("FLOW_GUARANTEE") for x in pipeline.streamlets]


def test_it_is_set_for_the_pipeline_or_for_a_streamlet(tmp_path):
    own = "flow.streamlets.{}.sidecar.guarantee = {}".format
    assert guarantees(Project(tmp_path)) == [None, None]
    assert guarantees(Project(tmp_path, ONCE)) == ["exactly-once"] * 2
    but_one = Project(tmp_path, ONCE, own("sink", "at-least-once"))
    assert guarantees(but_one) == ["exactly-once", "at-least-once"]
    only_one = Project(tmp_path, ONE_CLUSTER, own("router", "exactly-once"))
    assert guarantees(only_one) == ["exactly-once", None]
    assert notes(Project(tmp_path, ONCE)) == ()


def test_flow_generate_carries_it_through(tmp_path):
    images = ["--image=router=r", "--image=sink=s", "--sidecar-image=c"]
    printed = Project(tmp_path, ONCE).flow("generate", *images).stdout
    pods = [x["spec"]["template"] for x in yaml.safe_load_all(printed) if x["kind"] == "Deployment"]
    variable = {"name": "FLOW_GUARANTEE", "value": "exactly-once"}
    assert [str(variable) in str(pod) for pod in pods] == [True, True]


def test_another_word_is_refused(tmp_path):
    assert Project(tmp_path, "guarantee = once").refusal() == [
        "blueprint.conf: blueprint.guarantee: must be at-least-once or exactly-once, not 'once'"
    ]


@pytest.mark.parametrize(
    ("topics", "cause"),
    [
        ("", "'in' and 'valid' are on the cluster 'main' and the cluster 'default'"),
        ('valid.bootstrap.servers = "b:1"', "are on the cluster 'main' and b:1"),
        ('valid.bootstrap.servers = "b:1", orders.bootstrap.servers = "a:1"', "are on a:1 and b:1"),
        ("valid { cluster = main, connection-config.security.protocol = SSL }", "same credentials"),
    ],
)
def test_ports_that_one_transaction_cannot_span_are_refused(tmp_path, topics, cause):
    assert Project(tmp_path, f"topics {{ {topics} }}").load()
    [line] = Project(tmp_path, f"guarantee = exactly-once, topics {{ {topics} }}").refusal()
    assert line.startswith("blueprint.conf: blueprint.streamlets.router: ") and cause in line


def test_two_lists_of_one_cluster_s_brokers_are_accepted(tmp_path):
    lists = 'orders.bootstrap.servers = "a:1, b:1", valid.bootstrap.servers = "B:1"'
    assert Project(tmp_path, f"{ONCE}, topics {{ {lists} }}").load()


@pytest.mark.parametrize(
    "key",
    [
        "topics.valid.consumer-config",
        "streamlets.sink.sidecar.kafka",
        "streamlets.sink.sidecar.inlets.in.kafka",
    ],
)
def test_a_reader_that_is_not_read_committed_is_noted(tmp_path, key):
    level = f"flow.{key}.isolation.level = {{}}".format
    [note] = notes(Project(tmp_path, ONCE, level("read_uncommitted")))
    assert "topics.valid: is written exactly once, but sink.in has isolation.level" in note
    assert notes(Project(tmp_path, ONCE, level("read_committed"))) == ()
    assert notes(Project(tmp_path, ONE_CLUSTER, level("read_uncommitted"))) == ()


def test_readers_outside_the_pipeline_are_told_what_they_need(tmp_path):
    moved = "topics.valid.consumers = [], topics.orders.consumers = [router.in, sink.in]"
    [note] = notes(Project(tmp_path, f"{ONCE}, {moved}"))
    assert "its readers need isolation.level = read_committed" in note
