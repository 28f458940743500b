"""A static member that comes back with another topic. Kafka starts no rebalance for that."""

import pytest

from tests.support.kafka import values
from tests.support.processes import free_port
from tests.support.wait import wait_until

# Far longer than any wait here, so that no expiry can bring the rebalance about.
STATIC = {"FLOW_KAFKA_GROUP_INSTANCE_ID": "static", "FLOW_KAFKA_SESSION_TIMEOUT_MS": 300_000}


def restart_on_a_new_topic(stage, sidecar):
    assert sidecar.child.stop() == 0
    topic = stage.kafka.create_topic()
    stage.kafka.produce(topic, ["new"])
    stage.start_sidecar(FLOW_INLET_IN_TOPIC=topic, **STATIC)
    stage.kafka.wait_until_committed(stage.group(), topic, timeout=30)


def test_alone_it_reads_the_new_topic(new_stage, scripted):
    stage = new_stage()
    scripted(stage.port)
    sidecar = stage.start_sidecar(**STATIC)
    stage.send(["old"])
    stage.wait_until_committed()

    restart_on_a_new_topic(stage, sidecar)

    assert values(stage.read()) == [b"old", b"new"]


@pytest.mark.heavy
def test_as_a_follower_it_reads_the_new_topic_and_the_leader_takes_the_old(new_stage, scripted):
    stage, leader_port = new_stage({"in": 2}), free_port()
    scripted(stage.port)
    scripted(leader_port)
    leader = stage.start_sidecar(leader_port)
    wait_until(lambda: len(leader.partitions()) == 2, "the leader's partitions")
    follower = stage.start_sidecar(**STATIC)
    wait_until(lambda: len(leader.partitions()) == len(follower.partitions()) == 1, "a split")

    restart_on_a_new_topic(stage, follower)

    for partition in range(2):
        stage.send(["old"], partition=partition)
    stage.wait_until_committed()
    assert values(stage.read()) == [b"new", b"old", b"old"]
