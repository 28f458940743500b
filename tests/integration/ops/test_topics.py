import json
from pathlib import Path

import pytest
from confluent_kafka.admin import ConfigResource

from sidecar.descriptor import Descriptor, to_json
from tests.support.kafka import unique


@pytest.fixture
def name():
    return unique("apply")


@pytest.fixture
def apply(flow, kafka, name):
    Path("descriptors").mkdir()
    Path("descriptors/a.json").write_text(to_json(Descriptor("a")))

    def run(topics, *options):
        ported = {key: {"consumers": [f"a.{key}"], **topic} for key, topic in topics.items()}
        blueprint = {"name": name, "streamlets": {"a": "a"}, "topics": ported}
        Path("b.conf").write_text(json.dumps({"blueprint": blueprint}))
        env = {"FLOW_BOOTSTRAP_SERVERS": kafka.bootstrap_servers}
        result = flow("topics", "apply", "b.conf", *options, env=env)
        lines = (result.stdout + result.stderr).replace(f"{name}.", "").splitlines()
        return result.exit_code, lines

    return run


def setting(kafka, topic, key):
    [answer] = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return answer.result()[key].value


def test_it_creates_managed_topics_then_reports_drift_and_changes_nothing(apply, kafka, name):
    settings = {"retention.ms": 5000, "cleanup.policy": "compact, delete"}
    settings["min.cleanable.dirty.ratio"] = "0.50"
    topics = {
        "tuned": {"partitions": 3, "replicas": 1, "topic": settings},
        "plain": {},
        "theirs": {"managed": False, "cluster": "default", "topic": {"name": f"{name}.theirs"}},
    }

    def ours():
        return {each for each in kafka.topics() if each.startswith(name)}

    assert apply(topics, "--dry-run") == (0, ["tuned: would be created", "plain: would be created"])
    assert ours() == set()
    assert apply(topics) == (0, ["tuned: created", "plain: created"])
    assert ours() == {f"{name}.tuned", f"{name}.plain"}
    assert apply(topics) == (0, ["tuned: up to date", "plain: up to date"])

    drifted = {"tuned": {"partitions": 6, "replicas": 2, "topic": {"retention.ms": 50000}}}
    assert apply(drifted) == (
        1,
        [
            "tuned: drifted: partitions is 3, and the blueprint says 6",
            "tuned: drifted: replicas is 1, and the blueprint says 2",
            "tuned: drifted: retention.ms is 5000, and the blueprint says 50000",
        ],
    )
    assert ours() == {f"{name}.tuned", f"{name}.plain"}
    assert kafka.partitions(f"{name}.tuned") == [0, 1, 2]
    assert setting(kafka, f"{name}.tuned", "retention.ms") == "5000"


@pytest.mark.parametrize("replicas", [50, 50_000])
def test_a_refused_topic_does_not_stop_the_others(apply, replicas):
    code, (created, refused) = apply({"wide": {"replicas": replicas}, "plain": {}})
    assert (code, created) == (1, "plain: created")
    assert refused.startswith("wide: cannot be created:")
    assert str(replicas) in refused


@pytest.mark.parametrize("partitions", [0, -1, True, 2**31])
def test_create_refuses_a_number_that_kafka_would_misread(flow, kafka, name, partitions):
    topic = json.dumps({"name": name, "partitions": partitions})
    result = flow(
        "topics", "create", topic, env={"FLOW_BOOTSTRAP_SERVERS": kafka.bootstrap_servers}
    )
    assert result.exit_code == 1 and "must be from 1 to" in result.stderr
    assert name not in kafka.topics()


def test_it_works_without_descriptors_and_says_what_it_cannot_know(apply):
    Path("descriptors").rename("elsewhere")
    code, (created, note) = apply({"plain": {}})
    assert (code, created) == (0, "plain: created")
    assert "no valid descriptor for a" in note
    assert apply({"plain": {}}, "--descriptors", "elsewhere") == (0, ["plain: up to date"])


def test_topics_of_several_clusters_are_not_all_put_on_one(apply):
    topics = {"here": {"cluster": "east"}, "there": {"cluster": "west"}}
    code, [problem] = apply(topics)
    assert code == 1
    assert problem.endswith("--cluster: east, west")
    assert apply(topics, "--cluster", "west") == (0, ["there: created"])
    assert apply(topics, "--cluster", "wets")[1][0].endswith("did you mean west?")
