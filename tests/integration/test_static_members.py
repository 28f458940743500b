"""Members with a `group.instance.id`."""

import pytest

from tests.support.kafka import Record
from tests.support.processes import free_port
from tests.support.wait import wait_until


@pytest.mark.heavy
def test_a_restart_moves_no_partition_but_finds_those_added_meanwhile(new_stage, scripted, kafka):
    stage, ports = new_stage({"in": 2}), {"a": free_port(), "b": free_port()}

    def start(name):
        scripted(ports[name])
        # Neither notices a new partition by itself within the test.
        return stage.start_sidecar(
            ports[name], FLOW_KAFKA_GROUP_INSTANCE_ID=name, FLOW_KAFKA_METADATA_MAX_AGE_MS=600_000
        )

    def send_to_each(partitions):
        stage.send([Record("value", partition=n) for n in range(partitions)])
        stage.wait_until_committed()

    leader = start("a")
    leader.wait_until_ready()
    follower = start("b")
    wait_until(lambda: len(leader.partitions()) == len(follower.partitions()) == 1, "a split")
    rebalances = follower.metric("flow_rebalances_total")
    assert leader.child.stop() == 0
    leader = start("a")
    send_to_each(2)
    assert (set(leader.partitions()), set(follower.partitions())) == ({0}, {1})
    assert follower.metric("flow_rebalances_total") == rebalances

    assert follower.child.stop() == 0
    kafka.add_partitions(stage.topics["in"], 3)
    start("b")
    send_to_each(3)
    assert len(stage.read()) == 5


def test_of_two_with_one_id_the_older_stands_back_until_the_newer_has_gone(new_stage, scripted):
    stage, other_port = new_stage(), free_port()
    same = {"FLOW_KAFKA_GROUP_INSTANCE_ID": "same", "FLOW_KAFKA_SESSION_TIMEOUT_MS": 3000}
    scripted(stage.port)
    scripted(other_port)
    older = stage.start_sidecar(**same)
    older.wait_until_ready()
    newer = stage.start_sidecar(other_port, **same)
    older.wait_until_not_ready("another process uses the same group.instance.id")
    stage.send(["for the newer"])
    stage.wait_until_committed()
    assert newer.metric("flow_records_in_total") == newer.metric("flow_rebalances_total") == 1

    assert newer.child.stop() == 0
    stage.send(["for the older"])
    stage.wait_until_committed()
    assert older.metric("flow_records_in_total") == 1
