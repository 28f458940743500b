"""A verified pipeline as each sidecar's environment, for a laptop and for Kubernetes alike."""

import re
from collections.abc import Iterator

from sidecar.blueprint.model import Pipeline, SecretKey, Streamlet, Topic
from sidecar.config import Settings, load_settings
from sidecar.config.variables import (
    Side,
    as_text,
    parameter_variable,
    port_variable,
    property_variable,
    setting_variable,
)
from sidecar.descriptor import DEFAULT_FORMATS

_SECURITY_VARIABLE = re.compile(r"FLOW_(?!PARAM_)(\w+_)?KAFKA_(SECURITY|SASL|SSL|HTTPS)_\w+")


def sidecar_environment(
    pipeline: Pipeline, name: str, *, brokers: str | None = None
) -> dict[str, str]:
    """The variables for one streamlet's sidecar, less those that `cluster_variables` lists.

    With `brokers`, every topic is there instead, and the blueprint's ways of connecting and
    signing in are left out, because they were meant for other brokers.
    """
    streamlet = pipeline.streamlets[name]
    variables = {"FLOW_PIPELINE": pipeline.name, "FLOW_STREAMLET": name}
    if pipeline.formats != frozenset(DEFAULT_FORMATS):
        variables["FLOW_CONTRACT_FORMATS"] = ",".join(sorted(pipeline.formats))
    for key, value in streamlet.parameters.items():
        variables[parameter_variable(key)] = as_text(value)
    together = _on_one_cluster(pipeline, streamlet)
    for side, port, topic in _ports(pipeline, streamlet):
        variables[port_variable(side, port, "topic")] = topic.name
        if topic.bootstrap_servers and not brokers:
            variables[_variable("bootstrap.servers", side, port, together)] = (
                topic.bootstrap_servers
            )
        properties = {
            **({} if brokers else topic.connection_config),
            **(topic.consumer_config if side == "inlet" else topic.producer_config),
        }
        for key, text in properties.items():
            variables[property_variable(key, side, port)] = text
        for key, text in topic.batch.items() if side == "inlet" else ():
            variables[port_variable(side, port, f"batch.{key}")] = text
    variables |= {**streamlet.sidecar_settings, **streamlet.sidecar_container.env}
    if brokers:
        variables = {k: v for k, v in variables.items() if not _SECURITY_VARIABLE.fullmatch(k)}
        variables["FLOW_BOOTSTRAP_SERVERS"] = brokers
    return variables


def cluster_variables(pipeline: Pipeline, name: str) -> dict[str, SecretKey]:
    """The rest of the sidecar's variables, which come from its clusters' Secrets."""
    streamlet = pipeline.streamlets[name]
    together = _on_one_cluster(pipeline, streamlet)
    variables = {}
    for side, port, topic in _ports(pipeline, streamlet):
        if topic.cluster:
            keys = [
                "connection-config",
                "consumer-config" if side == "inlet" else "producer-config",
            ]
            if not topic.bootstrap_servers:
                keys.append("bootstrap.servers")
            for key in keys:
                source = SecretKey(cluster_secret(topic.cluster), key)
                variables[_variable(key, side, port, together)] = source
    return variables


def cluster_secret(cluster: str) -> str:
    return f"kafka-cluster-{cluster}"


def sidecar_settings(pipeline: Pipeline, name: str) -> Settings:
    """What the sidecar will make of its environment, connections aside. Raises `ConfigError`."""
    variables = sidecar_environment(pipeline, name, brokers="unknown:9092")
    descriptor = pipeline.streamlets[name].descriptor
    return load_settings(variables, descriptor=descriptor, open_secrets=False)[0]


def _ports(pipeline: Pipeline, streamlet: Streamlet) -> Iterator[tuple[Side, str, Topic]]:
    inlets = {port.name for port in streamlet.descriptor.inlets}
    for port, topic_id in streamlet.topics.items():
        yield "inlet" if port in inlets else "outlet", port, pipeline.topics[topic_id]


def _on_one_cluster(pipeline: Pipeline, streamlet: Streamlet) -> bool:
    topics = (pipeline.topics[topic_id] for topic_id in streamlet.topics.values())
    return len({(topic.cluster, topic.bootstrap_servers) for topic in topics}) == 1


def _variable(key: str, side: Side, port: str, together: bool) -> str:
    """Shared variables where they will do: `flow inspect` and `flow reset` read those too."""
    return setting_variable(key) if together else port_variable(side, port, key)
