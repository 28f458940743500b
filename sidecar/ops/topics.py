"""Creating a blueprint's topics, and comparing those that exist with it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from sidecar.blueprint import Topic
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError

_CLUSTER_DEFAULT = -1
_APPEAR_TIMEOUT = 30.0
_MORE_PARTITIONS = (
    "adding partitions would part keys from their state or rows, and stall the streamlet that "
    "keeps them"
)


def broker_count(client: Client) -> int:
    return len(client.call(client.admin.describe_cluster(), "describe the cluster")["brokers"])


def _is_in_memory(client: Client) -> bool:
    cluster = client.call(client.admin.describe_cluster(), "describe the cluster")
    return str(cluster.get("cluster_id")).startswith("mockCluster")


def create(
    client: Client,
    topics: Sequence[Topic],
    *,
    dry_run: bool = False,
    default_partitions: int | None = None,
) -> dict[str, str]:
    """Create topics, and give the reason for each that was refused, by its name.

    One that is copartitioned gets the partition count of those that exist.
    """
    refused: dict[str, str] = {}
    would_exist: set[str] = set()
    leaders = [topic for topic in topics if not _follows_another(topic)]
    for wave in filter(None, (leaders, list(filter(_follows_another, topics)))):
        existing, ready = client.topics(), []
        for topic in wave:
            counts = _copartitioned_counts(topic, existing)
            if why := _mismatch(topic, counts):
                refused[topic.name] = why
            elif _follows_another(topic) and not (counts or would_exist & {*topic.copartitioned}):
                refused[topic.name] = (
                    f"it needs as many partitions as '{topic.copartitioned[0]}', which does not "
                    "exist; create that first, or set its partitions in the blueprint"
                )
            else:
                count = next(iter(counts.values()), default_partitions)
                unset = topic.partitions is None
                ready.append(replace(topic, partitions=count) if unset else topic)
        refused |= _create(client, ready, dry_run)
        would_exist = {topic.name for topic in ready} - refused.keys()
    return refused


def _follows_another(topic: Topic) -> bool:
    return topic.partitions is None and topic.copartitioned[:1] not in ((), (topic.name,))


def _copartitioned_counts(topic: Topic, existing: Mapping[str, Sequence[object]]) -> dict[str, int]:
    return {name: len(existing[name]) for name in topic.copartitioned if name in existing}


def _mismatch(topic: Topic, counts: Mapping[str, int]) -> str | None:
    examples = {count: f"'{name}' has {count}" for name, count in reversed(list(counts.items()))}
    if topic.partitions:
        examples.setdefault(topic.partitions, f"the blueprint says {topic.partitions}")
    if len(examples) < 2:
        return None
    found = " and ".join(examples[count] for count in sorted(examples))
    return f"a streamlet with state or tables needs equal partition counts, but {found}"


def _create(client: Client, topics: Sequence[Topic], dry_run: bool) -> dict[str, str]:
    refused = {topic.name: why for topic in topics if (why := _out_of_range(topic))}
    if not (topics := [topic for topic in topics if topic.name not in refused]):
        return refused
    if not _is_in_memory(client):
        request = client.admin.create_topics(list(map(_new, topics)), validate_only=dry_run)
        answer: Any = client.call(request, "create topics")
        for name, code, message in answer.topic_errors:
            if code not in (0, TopicAlreadyExistsError.errno):
                refused[name] = message or for_code(code).__name__
    elif not dry_run:
        # It has no request for creating a topic, but creates any that it is asked about.
        client.call(client.admin.describe_topics([t.name for t in topics]), "create topics")
    if not dry_run:
        _wait_until_listed(client, {topic.name for topic in topics} - refused.keys())
    return refused


def create_missing(
    client: Client, topics: Sequence[Topic], default_partitions: int | None = None
) -> None:
    known = client.topics()
    missing = {topic.name: topic for topic in topics if topic.name not in known}
    if refused := create(client, list(missing.values()), default_partitions=default_partitions):
        raise CommandError(
            *(f"cannot create topic '{name}': {why}" for name, why in refused.items())
        )


def _out_of_range(topic: Topic) -> str | None:
    """The request has no room for larger numbers, and below 1 it means the cluster's default."""
    for name, number, most in (
        ("partitions", topic.partitions, 2**31 - 1),
        ("replicas", topic.replicas, 2**15 - 1),
    ):
        if number is not None and (isinstance(number, bool) or not 1 <= number <= most):
            return f"{name} is {number}, and must be from 1 to {most}"
    return None


def _new(topic: Topic) -> NewTopic:
    new = NewTopic(topic.name, 1, 1, topic_configs=dict(topic.settings))
    # Set afterwards, because the constructor refuses the value that means the cluster's default.
    new.num_partitions = topic.partitions or _CLUSTER_DEFAULT
    new.replication_factor = topic.replicas or _CLUSTER_DEFAULT
    return new


def _wait_until_listed(client: Client, names: set[str]) -> None:
    deadline = time.monotonic() + _APPEAR_TIMEOUT
    while missing := names - client.topics().keys():
        if time.monotonic() > deadline:
            raise CommandError(
                f"topic '{min(missing)}' was created, but the brokers do not list it"
            )
        time.sleep(0.05)


def drift(client: Client, topics: Sequence[Topic]) -> dict[str, list[str]]:
    """How each existing topic differs from what the blueprint sets, by its name."""
    existing = client.topics()
    # The in-memory broker has no settings to report.
    settings = {} if _is_in_memory(client) else _settings(client, topics)
    differences = {}
    for topic in topics:
        partitions = existing[topic.name]
        replicas = min((len(partition["replicas"]) for partition in partitions), default=0)
        compared: list[tuple[str, object, object]] = [
            ("partitions", len(partitions), topic.partitions),
            ("replicas", replicas, topic.replicas),
        ]
        if (actual := settings.get(topic.name)) is not None:
            compared += [(k, actual.get(k, "unknown"), v) for k, v in topic.settings.items()]
        differences[topic.name] = [
            f"{key} is {found}, and the blueprint says {wanted}"
            for key, found, wanted in compared
            if wanted is not None and _meaning(found) != _meaning(wanted)
        ]
        if why := _mismatch(
            replace(topic, partitions=None), _copartitioned_counts(topic, existing)
        ):
            differences[topic.name].append(why)
        elif topic.copartitioned and len(partitions) < (topic.partitions or 0):
            differences[topic.name].append(_MORE_PARTITIONS)
    return differences


def _settings(client: Client, topics: Sequence[Topic]) -> dict[str, dict[str, str]]:
    asked = [ConfigResource(ConfigResourceType.TOPIC, t.name) for t in topics if t.settings]
    settings = {}
    answers: list[Any] = client.call(client.admin.describe_configs(asked), "read topic settings")
    for answer in answers:
        for code, message, _type, name, entries in answer.resources:
            if code:
                why = message or for_code(code).__name__
                raise CommandError(f"cannot read the settings of topic '{name}': {why}")
            settings[name] = {key: value for key, value, *_ in entries}
    return settings


def _meaning(value: object) -> set[str]:
    """Kafka respells values: `compact, delete` loses its space, and `0.50` its zero."""
    parts = [part.strip().lower() for part in str(value).split(",")]
    return {part.rstrip("0").rstrip(".") if "." in part else part for part in parts}
