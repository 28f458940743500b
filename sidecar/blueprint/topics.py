"""One topic's block, read and checked on its own."""

import re
from collections.abc import Collection

from sidecar.blueprint.block import Block
from sidecar.blueprint.clients import read_batch_limits, read_brokers, read_properties
from sidecar.blueprint.model import DEFAULT_CLUSTER, PortPath, Topic
from sidecar.blueprint.sources import label_problem
from sidecar.blueprint.topic_settings import read_topic_settings

_KEYS = (
    "producers",
    "consumers",
    "managed",
    "topic",
    "partitions",
    "replicas",
    "cluster",
    "bootstrap.servers",
    "connection-config",
    "consumer-config",
    "producer-config",
)


def read_topic(
    pipeline: str, topic_id: str, block: Block, with_store: Collection[str]
) -> Topic | None:
    """None for a topic with no ports, which is ignored. `with_store` are streamlets' names."""
    problems_before = len(block.report.problems)
    managed = block.flag("managed") is not False
    settings, consumer_config = block.block("topic"), block.block("consumer-config")
    name = settings.text("name")
    cluster, brokers = block.text("cluster"), read_brokers(block)
    topic = Topic(
        id=topic_id,
        name=(f"{pipeline}.{topic_id}" if managed else topic_id) if name is None else name,
        managed=managed,
        cluster=DEFAULT_CLUSTER if cluster is None and brokers is None else cluster,
        bootstrap_servers=brokers,
        partitions=block.count("partitions", least=1),
        replicas=block.count("replicas", least=1),
        settings=read_topic_settings(settings),
        batch=read_batch_limits(consumer_config.block("flow")),
        connection_config=read_properties(block.block("connection-config"), None),
        consumer_config=read_properties(consumer_config, "inlet"),
        producer_config=read_properties(block.block("producer-config"), "outlet"),
        producers=_port_paths(block, "producers"),
        consumers=_port_paths(block, "consumers"),
    )
    block.refuse_the_rest(_KEYS)
    if not topic.producers and not topic.consumers:
        if len(block.report.problems) == problems_before:
            block.report.note(block.place, "has no producers or consumers, so it is ignored")
        return None

    # A bad pipeline name has been reported once, and need not be again for each topic.
    derived_from_bad_name = name is None and managed and label_problem("", pipeline)
    if not derived_from_bad_name and (problem := name_problem(topic.name)):
        block.report.refuse(block.place if name is None else settings.where("name"), problem)
    if cluster is not None and (problem := label_problem("the cluster name", cluster)):
        block.refuse("cluster", problem)
    if not managed:
        _check_unmanaged(topic, block, with_store, cluster is not None or brokers is not None)
    return topic


def name_problem(name: str) -> str | None:
    if re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name) and name not in (".", ".."):
        return None
    return (
        f"the Kafka topic name {name!r} must be 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', "
        "and not '.' or '..'"
    )


def _check_unmanaged(
    topic: Topic, block: Block, with_store: Collection[str], located: bool
) -> None:
    if topic.producers:
        block.refuse("producers", "an unmanaged topic is someone else's, and can only be read")
    if not located:
        block.report.refuse(block.place, "an unmanaged topic needs bootstrap.servers or a cluster")
    is_count_checked = any(path.streamlet in with_store for path in topic.consumers)
    if (topic.partitions and not is_count_checked) or topic.replicas or topic.settings:
        block.report.note(block.place, "is unmanaged, so its settings for creation have no effect")


def _port_paths(block: Block, key: str) -> tuple[PortPath, ...]:
    paths = []
    for text in block.texts(key) or ():
        if parts := re.fullmatch(r"([^.\s]+)\.([^.\s]+)", text):
            paths.append(PortPath(parts[1], parts[2]))
        else:
            block.refuse(key, f"{text!r} is not a port path, which is written <streamlet>.<port>")
    return tuple(dict.fromkeys(paths))
