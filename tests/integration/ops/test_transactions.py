"""`flow skip` and `flow reset`, where transactions write the input and commit the offsets."""

import contextlib

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.kafka import TIMEOUT, unique, values
from tests.support.scripted import choke_on_poison
from tests.support.wait import wait_until


@pytest.fixture
def writer(kafka):
    producer = kafka.producer({"transactional.id": unique()})
    producer.init_transactions(TIMEOUT)
    return producer


@pytest.fixture
def stage(new_stage, writer):
    """a, b, marker; two that are aborted, marker; poison at 6, c, marker."""
    stage = new_stage()
    for texts in (["a", "b"], ["aborted", "aborted"], ["poison", "c"]):
        writer.begin_transaction()
        for text in texts:
            writer.produce(stage.topics["in"], text)
        writer.flush(TIMEOUT)
        (writer.abort_transaction if "aborted" in texts else writer.commit_transaction)(TIMEOUT)
    stage.kafka.read(stage.topics["in"], at_least=4)
    return stage


def test_a_skip_is_committed_in_a_transaction_and_a_marker_is_no_record(stage, scripted, flow):
    def skip(offset):
        where = ["--partition", 0, "--offset", offset, "--kafka", stage.kafka.bootstrap_servers]
        return flow("skip", sidecar.url, *where, "--save", "skipped.jsonl", "--execute")

    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(FLOW_GUARANTEE="exactly-once")
    assert sidecar.wait_for_stall()["offset"] == 6
    for offset in (2, 4):
        refused = skip(offset)
        assert refused.exit_code == 1 and "a transaction leaves such gaps" in refused.stderr
    assert "skipped offset 6. The partition has moved on" in skip(6).stdout
    assert values(stage.read(at_least=3)) == [b"a", b"b", b"c"]
    wait_until(lambda: sidecar.partitions()[0]["committed_offset"] == 9, "past the last marker")
    assert sidecar.metric("flow_partition_lag") == 0


def test_a_reset_into_an_aborted_transaction_replays_none_of_it(stage, scripted, flow):
    where = ["--topic", stage.topics["in"], "--kafka", stage.kafka.bootstrap_servers, "--execute"]
    assert flow("reset", stage.group(), "--to-offset", 4, *where).exit_code == 0
    scripted(stage.port)
    stage.start_sidecar(FLOW_GUARANTEE="exactly-once")
    stage.wait_until_committed()
    assert values(stage.read(at_least=2)) == [b"poison", b"c"]


def test_a_reset_waits_for_a_transaction_that_holds_the_group_s_offsets(
    stage, writer, kafka, flow, monkeypatch
):
    topic, group = stage.topics["in"], stage.group()
    kafka.commit(group, topic, {0: 1})
    with contextlib.closing(Consumer({**kafka.config, "group.id": group})) as consumer:
        writer.begin_transaction()
        metadata = consumer.consumer_group_metadata()
        writer.send_offsets_to_transaction([TopicPartition(topic, 0, 7)], metadata, TIMEOUT)
    words = ["reset", group, "--to-start", "--kafka", kafka.bootstrap_servers, "--execute"]
    with monkeypatch.context() as impatient:
        impatient.setenv("FLOW_KAFKA_REQUEST_TIMEOUT_MS", "3000")
        refused = flow(*words)
    assert refused.exit_code == 1 and "a transaction that has not ended" in refused.stderr

    writer.commit_transaction(TIMEOUT)
    assert "7 offsets to replay" in flow(*words).stdout
    assert kafka.committed(group, topic) == {0: 0}
