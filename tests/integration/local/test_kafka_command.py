"""`flow kafka`, and the cluster under it."""

import sys

import pytest

from sidecar.local.kafka import Cluster, Listener
from tests.support.kafka import Kafka, require_real_kafka
from tests.support.processes import FLOW, free_port


@pytest.mark.long
def test_without_java_it_says_so_and_other_commands_find_the_in_memory_broker(flow, processes):
    broker = processes.start([*FLOW, "kafka"], env={"PATH": "", "JAVA_HOME": None})
    broker.wait_for_output("Ready")
    notice, address, _ = broker.output.splitlines()
    assert notice.startswith("Java 17 or later is not installed: using librdkafka's in-memory")

    sent = flow("send", "notes", "--create", input="one\ntwo\n")
    assert sent.stdout == f"sent 2 records to notes at {address}\n"
    assert flow("tail", "notes", "--no-follow", "-n", 1).stdout.endswith("  (null)  two\n")
    assert "cannot describe groups" in flow("reset", "any", "--to-start").stderr

    following = processes.start([*FLOW, "tail", "notes"])
    following.wait_for_output("two")
    assert broker.stop() == 0
    assert following.wait() == 1
    [_, _, problem] = following.output.splitlines()
    assert address in problem
    assert "no Kafka to talk to" in flow("tail", "notes").stderr


def test_the_in_memory_broker_names_what_it_lacks(flow, monkeypatch):
    assert "cannot use a given port" in flow("kafka", "--in-memory", "--port", free_port()).stderr
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    assert "pip install '.[local]'" in flow("kafka", "--in-memory").stderr


@pytest.mark.long
def test_data_is_kept_for_the_next_run(flow, processes, tmp_path):
    require_real_kafka()
    port, data = free_port(), tmp_path / "données de Kafka"
    first = processes.start([*FLOW, "kafka", "--port", port, "--data", data])
    first.wait_for_output(f"127.0.0.1:{port}\n", 120)
    assert flow("send", "notes", "--create", input="kept\n").exit_code == 0
    assert f"port {port} on 127.0.0.1 is in use" in flow("kafka", "--port", port).stderr
    assert "another flow kafka" in flow("kafka", "--data", data).stderr
    assert first.stop() == 0

    processes.start([*FLOW, "kafka", "--data", data]).wait_for_output("Ready", 120)
    assert flow("tail", "notes", "--no-follow").stdout.endswith("kept\n")


@pytest.mark.long
def test_send_and_tail_sign_in_and_use_every_broker_of_a_cluster(flow, monkeypatch):
    require_real_kafka()
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    properties = {
        "listener.name.secure.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": f'{module} user_app="right";',
    }
    with Cluster(3, listeners=[Listener("SECURE", "SASL_PLAINTEXT")], properties=properties) as c:
        topic = Kafka(c.bootstrap_servers).create_topic(partitions=6, replicas=3)
        monkeypatch.setenv("FLOW_BOOTSTRAP_SERVERS", c.addresses("SECURE"))
        monkeypatch.setenv("FLOW_KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT")
        monkeypatch.setenv("FLOW_KAFKA_SASL_MECHANISM", "PLAIN")
        login = module + ' username="app" password="{}";'
        monkeypatch.setenv("FLOW_KAFKA_SASL_JAAS_CONFIG", login.format("wrong"))
        [problem] = flow("tail", topic).stderr.splitlines()
        assert "authentication failed" in problem

        monkeypatch.setenv("FLOW_KAFKA_SASL_JAAS_CONFIG", login.format("right"))
        lines = "".join(f'{{"id": {n}}}\n' for n in range(60))
        assert flow("send", topic, "--key-field", "id", input=lines).exit_code == 0
        c.nodes[0].stop()
        assert flow("send", topic, "--key-field", "id", input=lines).exit_code == 0
        c.nodes[0].start()
        result = flow("tail", topic, "--from-beginning", "--count", 120)
        assert len(set(result.stdout.splitlines())) == 120
