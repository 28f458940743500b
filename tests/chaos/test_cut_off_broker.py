"""A broker that has lost the controller, and its partitions, but tells clients that it leads."""

import contextlib
import time

import pytest

from tests.chaos.brokers import OFFSETS_TOPIC, brokers_of
from tests.chaos.evidence import commits_in
from tests.support.kafka import Kafka, require_real_kafka, values
from tests.support.pipeline import Stage
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400), pytest.mark.xdist_group("cut-off")]


@pytest.fixture(scope="module")
def brokers():
    require_real_kafka()
    with brokers_of(2) as started:
        yield started


@pytest.fixture
def stage(brokers, processes, tmp_path):
    """Broker 1, the first to bootstrap from, leads the inlet and nothing else."""
    kafka = Kafka(brokers.bootstrap_servers, {"log_level": 0})
    first, second = brokers.nodes.values()
    inlet = brokers.create_topic("in", [first, second])
    outlet = brokers.create_topic("out", [second])
    stage = Stage(kafka, processes, tmp_path, {"in": inlet}, {"out": outlet})
    # Asking makes Kafka create the topic of offsets.
    assert stage.committed() == {}
    brokers.wait_until_whole()
    brokers.elect({(OFFSETS_TOPIC, 0): second.id})
    # The sidecar's own defaults are under test.
    del stage.env["FLOW_RECONNECT_MAX_BACKOFF"], stage.env["FLOW_KAFKA_HEARTBEAT_INTERVAL_MS"]
    return stage


@contextlib.contextmanager
def first_deposed(brokers, topic):
    first = brokers.nodes[1]
    try:
        with brokers.cluster.cut_off(first):
            brokers.wait_until_replaced(first)
            yield
            assert (topic, 0) in brokers.led_by(first), "the broker found out"
    finally:
        # The next test shares the cluster.
        brokers.wait_until_whole()


def wait_for_commit(sidecar, offset):
    wait_until(
        lambda: sidecar.partitions().get(0, {}).get("committed_offset") == offset,
        lambda: f"a commit of {offset}: {sidecar.status()}",
    )


def test_the_new_leader_is_followed_though_the_old_one_still_answers(
    brokers, stage, scripted, capsys
):
    inlet = stage.topics["in"]
    scripted(stage.port)
    sidecar = stage.start_sidecar()
    brokers.write(brokers.nodes[1], inlet, [b"before"])
    wait_for_commit(sidecar, 1)

    with first_deposed(brokers, inlet):
        moved = time.monotonic()
        brokers.write(brokers.nodes[2], inlet, [b"after"])
        wait_for_commit(sidecar, 2)
        with capsys.disabled():
            print(f"\nDelivered {time.monotonic() - moved:.1f} s after the leader moved.")
    assert values(stage.read()) == [b"before", b"after"]


@pytest.mark.parametrize("committer", ["a sidecar", "a client that commits no leader epoch"])
def test_no_loss_is_believed_on_the_word_of_a_deposed_leader(brokers, stage, scripted, committer):
    inlet = stage.topics["in"]
    first, second = brokers.nodes.values()
    brokers.write(first, inlet, [b"on both"] * 5)

    with first_deposed(brokers, inlet):
        brokers.write(second, inlet, [b"on the new leader"] * 5)
        if committer == "a sidecar":
            scripted(stage.port)
            earlier = stage.start_sidecar(FLOW_BOOTSTRAP_SERVERS=second.address())
            wait_for_commit(earlier, 10)
            assert earlier.child.stop() == 0
        else:
            Kafka(second.address()).commit(stage.group(), inlet, {0: 10})

        streamlet = scripted(stage.port)
        sidecar = stage.start_sidecar(
            FLOW_BOOTSTRAP_SERVERS=first.address(), FLOW_ON_DATA_LOSS="continue"
        )
        wait_until(sidecar.partitions, "the sidecar to be given the partition")
        brokers.write(second, inlet, [b"unread"])
        wait_until(lambda: streamlet.batches, lambda: f"a batch: {sidecar.status()}")
        assert streamlet.deliveries(0) == [[10]]
        wait_for_commit(sidecar, 11)

    commits = commits_in(stage.kafka.read(OFFSETS_TOPIC), stage.group(), inlet)
    offsets = [commit.offset for commit in commits]
    assert offsets == sorted(offsets)
    assert offsets[-1] == 11
    assert not sidecar.metric("flow_offset_resets_total")
