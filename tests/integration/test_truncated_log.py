"""A broker that comes back without the end of its log, which then grows past our commit."""

import os

import pytest

from sidecar.local.kafka import Cluster
from tests.support.kafka import Kafka, require_real_kafka, values

pytestmark = pytest.mark.heavy

OLD = [b"old %d" % n for n in range(100)]
NEW = [b"new %d" % n for n in range(80)]


@pytest.fixture
def cluster():
    require_real_kafka()
    # A killed broker may register again only once its session is over.
    with Cluster(properties={"broker.session.timeout.ms": 3000}) as started:
        yield started


@pytest.fixture
def kafka(cluster):
    return Kafka(cluster.bootstrap_servers)


def test_it_stalls_until_told_to_go_on_from_where_the_logs_part(
    cluster, kafka, new_stage, scripted
):
    [node], topic = cluster.nodes, kafka.create_topic(partitions=2)
    segment = node.data / f"{topic}-0" / f"{0:020}.log"
    kafka.produce(topic, OLD[:50], partition=0)
    size_of_half = segment.stat().st_size
    kafka.produce(topic, OLD[50:], partition=0)
    stalling, continuing = new_stage({"in": topic}), new_stage({"in": topic})
    for stage in (stalling, continuing):
        scripted(stage.port)
    stalled = stalling.start_sidecar()
    going_on = continuing.start_sidecar(FLOW_ON_DATA_LOSS="continue")
    for stage in (stalling, continuing):
        stage.wait_until_committed()

    node.kill()
    os.truncate(segment, size_of_half)
    node.start()
    kafka.wait_until_served(topic, 2)
    assert kafka.end_offsets(topic)[0] == 50
    stalled.wait_for_stall(error="truncated")
    kafka.produce(topic, NEW, partition=0)

    def assert_stays_stalled(sidecar, healthy):
        # Each trip through the healthy partition is a chance to read the other one too.
        for _ in range(3):
            kafka.produce(topic, ["healthy"], partition=1)
            stalling.wait_until_committed({1: kafka.end_offsets(topic)[1]})
        assert stalling.committed()[0] == 100
        assert values(stalling.read()) == OLD + [b"healthy"] * healthy
        stall = sidecar.wait_for_stall(error="truncated")
        assert (stall["reason"], stall["resume_offset"]) == ("log_truncated", 50)

    assert_stays_stalled(stalled, healthy=3)
    # A new process sees only a log that is longer than the commit.
    assert stalled.child.stop() == 0
    restarted = stalling.start_sidecar()
    assert_stays_stalled(restarted, healthy=6)

    assert restarted.child.stop() == 0
    told_later = stalling.start_sidecar(FLOW_ON_DATA_LOSS="continue")
    for stage, sidecar in ((continuing, going_on), (stalling, told_later)):
        stage.wait_until_committed()
        assert [value for value in values(stage.read()) if value != b"healthy"] == OLD + NEW
        assert sidecar.metric("flow_offset_resets_total") == 1
