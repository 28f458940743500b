"""Who may skip, on a broker with ACLs."""

import signal
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from sidecar.config.variables import property_variable
from sidecar.local.kafka import Cluster, Listener
from tests.integration.test_secured import jaas, serves_groups
from tests.support.kafka import Kafka, require_real_kafka, unique, values
from tests.support.pipeline import Stage
from tests.support.processes import FLOW
from tests.support.scripted import choke_on_poison
from tests.support.wait import wait_until

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("skip-acls")]

READ, WRITE, DESCRIBE = AclOperation.READ, AclOperation.WRITE, AclOperation.DESCRIBE
GROUP, TOPIC = ResourceType.GROUP, ResourceType.TOPIC


class Secured:
    def __init__(self, cluster):
        self.kafka, self.address = Kafka(cluster.bootstrap_servers), cluster.addresses("USERS")

    def environment(self, user):
        properties = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        properties |= {"sasl.username": user, "sasl.password": "secret"}
        variables = {property_variable(name): value for name, value in properties.items()}
        return {**variables, "FLOW_BOOTSTRAP_SERVERS": self.address}

    def grant(self, user, operation, kind, name, pattern=ResourcePatternType.LITERAL):
        acl = AclBinding(
            kind, name, pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW
        )
        self.kafka.admin.create_acls([acl])[acl].result(60)


@pytest.fixture(scope="module")
def secured():
    require_real_kafka()
    users = jaas("plain.PlainLoginModule", user_pod="secret", user_oncall="secret")
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.name.users.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.users.plain.sasl.jaas.config": users,
    }
    with Cluster(listeners=[Listener("USERS", "SASL_PLAINTEXT")], properties=properties) as cluster:
        started = Secured(cluster)
        wait_until(lambda: serves_groups(started.kafka), "the group coordinator to load")
        yield started


def test_a_skip_takes_the_user_s_acl_and_the_sidecar_s(secured, processes, scripted):
    stage = Stage(secured.kafka, processes, Path.cwd())
    topic, group, requests = stage.topics["in"], stage.group(), f"{stage.group()}.skip"
    for user in ("pod", "oncall"):
        secured.grant(user, READ, TOPIC, topic)
    secured.grant("oncall", DESCRIBE, GROUP, group)
    secured.grant("pod", READ, GROUP, group)
    secured.grant("pod", WRITE, TOPIC, stage.topics["out"])
    stage.send(["poison", "a"])
    scripted(stage.port, choke_on_poison)
    sidecar = stage.start_sidecar(**secured.environment("pod"))
    sidecar.wait_for_stall(attempts=1)
    assert requests in wait_until(lambda: sidecar.wait_for_stall()["skip_error"], "the ACL's name")
    status = processes.run([*FLOW, "status", sidecar.url]).output
    assert "cannot read requests to skip" in status and requests in status

    command = [*FLOW, "skip", sidecar.url, "--partition", 0, "--offset", 0]
    command += ["--save", "skipped.jsonl", "--execute"]
    # With no ACL for the requests, and then with one that only lets them be seen.
    for next_operation in (DESCRIBE, READ):
        refused = processes.run(command, env=secured.environment("oncall"))
        assert refused.returncode == 1 and f"need Read on the group {requests}" in refused.output
        assert "no request was made" in refused.output
        assert secured.kafka.committed(requests, topic) == {}
        secured.grant("oncall", next_operation, GROUP, requests)

    waiting = processes.start(command, env=secured.environment("oncall"))
    waiting.wait_for_output("waiting for the sidecar")
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == 1 and "offset 0 still stands" in waiting.output
    assert "cannot read requests to skip" in waiting.output and stage.committed() == {0: 0}

    secured.grant("pod", READ, GROUP, group, ResourcePatternType.PREFIXED)
    stage.wait_until_committed()
    assert values(stage.read()) == [b"a"]


def test_a_reset_needs_no_acl_for_the_requests(secured, processes):
    kafka, group = secured.kafka, unique("group")
    topic = kafka.create_topic()
    kafka.produce(topic, ["a"])
    kafka.commit(group, topic, {0: 0})
    secured.grant("oncall", READ, GROUP, group)
    secured.grant("oncall", READ, TOPIC, topic)
    command = [*FLOW, "reset", group, "--to-end", "--execute"]
    assert processes.run(command, env=secured.environment("oncall")).returncode == 0
    assert kafka.committed(group, topic) == {0: 1}


def test_a_send_prints_nothing_of_the_client_s_own_log(secured, processes):
    topic = secured.kafka.create_topic()
    secured.grant("oncall", WRITE, TOPIC, topic)
    Path("in.txt").write_text("a\n")
    sent = processes.run([*FLOW, "send", topic, "in.txt"], env=secured.environment("oncall"))
    assert sent.output == f"sent 1 record to {topic} at {secured.address}\n"
