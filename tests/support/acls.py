"""A broker of its own, on which anything is allowed until a topic's Write ACL is taken away."""

import contextlib

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from sidecar.local.kafka import Cluster
from tests.support.kafka import TIMEOUT, Kafka
from tests.support.wait import wait_until

_AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@contextlib.contextmanager
def broker_with_acls(**options):
    with Cluster(properties=_AUTHORIZER, **options) as cluster:
        yield Kafka(cluster.bootstrap_servers)
        cluster.nodes[0].kill()


@contextlib.contextmanager
def refusing_writes(kafka, topic):
    resource = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:ANONYMOUS", "*")
    rules = [
        AclBinding(*resource, AclOperation.ALL, AclPermissionType.ALLOW),
        AclBinding(*resource, AclOperation.WRITE, AclPermissionType.DENY),
    ]
    both = AclBindingFilter(*resource, AclOperation.ANY, AclPermissionType.ANY)
    for created in kafka.admin.create_acls(rules).values():
        created.result(TIMEOUT)
    wait_until(lambda: len(kafka.admin.describe_acls(both).result(TIMEOUT)) == 2, "the ACLs")
    yield
    kafka.admin.delete_acls([both])[both].result(TIMEOUT)
