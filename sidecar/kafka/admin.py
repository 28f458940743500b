"""Asking about a topic's settings and a group's members."""

from collections.abc import Sequence
from typing import NamedTuple

from sidecar.kafka.client.connection import Broker
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import raise_for

_TOPIC_RESOURCE = 2


class GroupMember(NamedTuple):
    client_id: str
    host: str
    assignment: bytes


async def describe_topic_config(broker: Broker, topic: str, names: Sequence[str]) -> dict[str, str]:
    resource = Fields(resource_type=_TOPIC_RESOURCE, resource_name=topic, configuration_keys=names)
    request = Fields(resources=[resource], include_synonyms=False)
    config: dict[str, str] = {}
    for result in (await broker.request(apis.DESCRIBE_CONFIGS, request)).results:
        raise_for(result.error_code, f"cannot read the settings of {topic}")
        config |= {entry.name: entry.value for entry in result.configs if entry.value is not None}
    return config


async def describe_group(coordinator: Broker, group: str) -> list[GroupMember]:
    request = Fields(groups=[group], include_authorized_operations=False)
    members = []
    for described in (await coordinator.request(apis.DESCRIBE_GROUPS, request)).groups:
        raise_for(described.error_code, f"cannot describe the group {group}")
        members += [
            GroupMember(member.client_id, member.client_host, member.member_assignment)
            for member in described.members
        ]
    return members
