"""A verified pipeline as each sidecar's environment, for a laptop and for Kubernetes alike."""

import re
from collections.abc import Iterator

from sidecar.blueprint.model import Pipeline, PortPath, SecretKey, Streamlet, Topic
from sidecar.config import Settings, load_settings
from sidecar.config.variables import (
    Side,
    as_text,
    parameter_variable,
    port_variable,
    property_variable,
    setting_variable,
    table_variable,
)
from sidecar.descriptor import DEFAULT_FORMATS

_SECURITY_PROPERTY = r"KAFKA_(?:SECURITY|SASL|SSL|HTTPS)_\w+?"
_SECURITY_VARIABLE = re.compile(rf"FLOW_(?!PARAM_)(\w+_)?{_SECURITY_PROPERTY}")
_CREDENTIAL = f"{_SECURITY_PROPERTY}|CONNECTION_CONFIG"
_INSTANCE_ID_VARIABLE = re.compile(r"FLOW_(INLET_\w+_)?KAFKA_GROUP_INSTANCE_ID")


def sidecar_environment(
    pipeline: Pipeline, name: str, *, brokers: str | None = None
) -> dict[str, str]:
    """The variables for one streamlet's sidecar, less those that `cluster_variables` lists.

    With `brokers`, every topic is there instead, and the blueprint's connection and
    authentication settings are left out, because they were meant for other brokers.
    """
    streamlet = pipeline.streamlets[name]
    variables = {"FLOW_PIPELINE": pipeline.name, "FLOW_STREAMLET": name}
    if pipeline.formats != frozenset(DEFAULT_FORMATS):
        variables["FLOW_CONTRACT_FORMATS"] = ",".join(sorted(pipeline.formats))
    for key, value in streamlet.parameters.items():
        variables[parameter_variable(key)] = as_text(value)
    together = _on_one_cluster(pipeline, streamlet)
    for side, port, topic in inlets_and_outlets(pipeline, streamlet):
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
    for table in streamlet.descriptor.tables:
        variables[table_variable(table.name)] = pipeline.topics[streamlet.topics[table.name]].name
    variables |= {**streamlet.sidecar_settings, **streamlet.sidecar_container.env}
    if streamlet.changelog:
        variables["FLOW_CHANGELOG_TOPIC"] = streamlet.changelog.name
    if brokers:
        variables = {k: v for k, v in variables.items() if not _SECURITY_VARIABLE.fullmatch(k)}
        variables["FLOW_BOOTSTRAP_SERVERS"] = brokers
    return variables


def cluster_variables(pipeline: Pipeline, name: str) -> dict[str, SecretKey]:
    """The rest of the sidecar's variables, which come from its clusters' Secrets."""
    streamlet = pipeline.streamlets[name]
    together = _on_one_cluster(pipeline, streamlet)
    variables = {}
    for side, port, topic in inlets_and_outlets(pipeline, streamlet):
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


def fixed_instance_id(pipeline: Pipeline, name: str) -> str | None:
    """Why the streamlet cannot have a second replica, if it cannot."""
    variables = {k for k, text in sidecar_environment(pipeline, name).items() if text.strip()}
    variables.update(pipeline.streamlets[name].sidecar_container.secrets)
    if not any(map(_INSTANCE_ID_VARIABLE.fullmatch, variables)):
        return None
    return (
        "all its replicas have the same group.instance.id, so all but one are fenced; "
        "remove the property, or run one replica"
    )


def port_credentials(pipeline: Pipeline, side: Side, path: PortPath) -> dict[str, str | SecretKey]:
    """How a port authenticates, its cluster's Secret aside, as variables for a tool."""
    given: dict[str, str | SecretKey] = {
        **sidecar_environment(pipeline, path.streamlet),
        **pipeline.streamlets[path.streamlet].sidecar_container.secrets,
    }
    # A cloud's library or a token provider may read any variable that is not the sidecar's.
    found = {k: v for k, v in given.items() if not k.startswith(("FLOW_", "OTEL_"))}
    for prefix in ("FLOW_", port_variable(side, path.port, "")):
        for name, value in given.items():
            if match := re.fullmatch(rf"{prefix}({_CREDENTIAL})(_FILE)?", name):
                # The port's own replaces the shared one, whichever of them names a file.
                found.pop(f"FLOW_{match[1]}", None)
                found.pop(f"FLOW_{match[1]}_FILE", None)
                found[f"FLOW_{name.removeprefix(prefix)}"] = value
    return found


def inlets_and_outlets(
    pipeline: Pipeline, streamlet: Streamlet
) -> Iterator[tuple[Side, str, Topic]]:
    """The ports that have a connection. A table is read with the first inlet's."""
    inlets = {port.name for port in streamlet.descriptor.inlets}
    tables = {port.name for port in streamlet.descriptor.tables}
    for port, topic_id in streamlet.topics.items():
        if port not in tables:
            yield "inlet" if port in inlets else "outlet", port, pipeline.topics[topic_id]


def _on_one_cluster(pipeline: Pipeline, streamlet: Streamlet) -> bool:
    topics = (topic for _, _, topic in inlets_and_outlets(pipeline, streamlet))
    return len({(topic.cluster, topic.bootstrap_servers) for topic in topics}) == 1


def _variable(key: str, side: Side, port: str, together: bool) -> str:
    """Shared variables where they will do: `flow inspect` and `flow reset` read those too."""
    return setting_variable(key) if together else port_variable(side, port, key)
