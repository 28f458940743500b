"""Kafka 3.7, which cancels a read from tiered storage when the fetch's wait is over."""

from pathlib import Path

import pytest

from sidecar.local.kafka import Cluster, classpath
from tests.support.java_client import javac
from tests.support.kafka import Kafka, require_real_kafka, values
from tests.support.wait import wait_until

# This version deletes no local segment in its first 30 s.
pytestmark = [pytest.mark.long, pytest.mark.timeout(300)]

VERSION = "3.7.2"
STORAGE = Path(__file__).parent / "java" / "SlowStorage.java"


@pytest.fixture
def cluster(processes, tmp_path):
    require_real_kafka(VERSION)
    classes = tmp_path / "classes"
    compiler = processes.run([javac(), "-cp", classpath(version=VERSION), "-d", classes, STORAGE])
    assert compiler.returncode == 0
    properties = {
        "remote.log.storage.system.enable": "true",
        "remote.log.storage.manager.class.name": STORAGE.stem,
        "remote.log.storage.manager.class.path": classes,
        "remote.log.manager.task.interval.ms": 500,
        "remote.log.metadata.manager.listener.name": "PLAINTEXT",
        "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
        "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
        "rsm.config.read.ms": 60,
    }
    with Cluster(version=VERSION, properties=properties) as started:
        yield started


@pytest.fixture
def kafka(cluster):
    return Kafka(cluster.bootstrap_servers)


def test_a_backlog_in_slow_remote_storage_is_delivered(cluster, kafka, new_stage, scripted):
    tiered = {"remote.storage.enable": "true", "segment.bytes": 1 << 20, "local.retention.ms": 1000}
    topic = kafka.create_topic(partitions=3, config=tiered)
    sent = [b"%04d" % n * 500 for n in range(3000)]
    for partition in range(3):
        kafka.produce(topic, sent[partition::3], partition=partition)

    def first_segments():
        return list(cluster.nodes[0].data.glob(f"{topic}-*/{0:020}.log"))

    wait_until(lambda: not first_segments(), "the first segments to leave the broker", 120)
    assert kafka.start_offsets(topic) == {0: 0, 1: 0, 2: 0}
    # A client that waits long enough gets them, so the storage is not to blame for what follows.
    assert len(kafka.read(topic, config={"fetch.wait.max.ms": 1000})) == len(sent)

    stage = new_stage({"in": topic})
    scripted(stage.port)
    stage.start_sidecar()
    stage.wait_until_committed()
    assert sorted(values(stage.read())) == sent
