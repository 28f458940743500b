"""The Jobs that create the managed topics: one for each cluster and identity, so usually one."""

import json
from collections import defaultdict

from sidecar.blueprint import Pipeline, SecretKey, Topic
from sidecar.blueprint.environment import cluster_secret, port_credentials
from sidecar.config.variables import property_variable
from sidecar.manifests import parts
from sidecar.manifests.parts import Object, Options, Volumes

_RESOURCES = {"requests.cpu": "50m", "requests.memory": "64Mi", "limits.memory": "256Mi"}
_FROM_CLUSTER = {
    "FLOW_BOOTSTRAP_SERVERS": "bootstrap.servers",
    "FLOW_CONNECTION_CONFIG": "connection-config",
    "DEFAULT_PARTITIONS": "partitions",
    "DEFAULT_REPLICAS": "replicas",
}


def topics_jobs(pipeline: Pipeline, options: Options) -> list[Object]:
    by_connection = defaultdict(list)
    for topic in pipeline.topics_and_changelogs:
        if topic.managed:
            variables = frozenset(_connection(pipeline, topic).items())
            by_connection[topic.cluster, variables].append(topic)
    return [_job(pipeline, topics, options) for topics in by_connection.values()]


def _connection(pipeline: Pipeline, topic: Topic) -> dict[str, str | SecretKey]:
    """With the credentials of one of the topic's ports: the first that has a secret, if any."""
    ports = [
        *(port_credentials(pipeline, "outlet", path) for path in topic.producers),
        *(port_credentials(pipeline, "inlet", path) for path in topic.consumers),
    ]
    variables = max(ports, key=lambda port: any(isinstance(v, SecretKey) for v in port.values()))
    for name, text in topic.connection_config.items():
        variables.setdefault(property_variable(name), text)
    if topic.bootstrap_servers:
        variables["FLOW_BOOTSTRAP_SERVERS"] = topic.bootstrap_servers
    return variables


def _job(pipeline: Pipeline, topics: list[Topic], options: Options) -> Object:
    first, volumes = topics[0], Volumes()
    variables = _connection(pipeline, first)
    values = {name: each for name, each in variables.items() if isinstance(each, str)}
    secrets = {name: each for name, each in variables.items() if isinstance(each, SecretKey)}
    from_cluster = {
        variable: SecretKey(cluster_secret(first.cluster), key)
        for variable, key in _FROM_CLUSTER.items()
        if first.cluster and variable not in variables
    }
    container = parts.restricted_container(
        "create-topics",
        options.sidecar_image,
        command=["flow", "topics", "create"],
        args=sorted({parts.literal(_as_json(topic)) for topic in topics}),
        env=parts.variables(values, secrets) + parts.cluster_references(from_cluster),
        resources=parts.resources(_RESOURCES, {}),
        volumeMounts=[volumes.scratch("create-topics"), *volumes.clusters([first.cluster])],
    )
    labels = parts.labels(pipeline, "topics")
    pod = parts.restricted_pod(
        # A cloud's workload identity goes by the account.
        serviceAccountName=parts.service_account_name(pipeline),
        restartPolicy="Never",
        containers=[container],
        volumes=volumes.all,
    )
    spec = {
        "backoffLimit": 10,
        "ttlSecondsAfterFinished": 24 * 60 * 60,
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    # A Job cannot be changed, so a different one needs a different name.
    name = parts.object_name(pipeline, f"topics-{parts.digest(spec)}")
    return parts.kubernetes_object("batch/v1", "Job", name, labels, options, spec=spec)


def _as_json(topic: Topic) -> str:
    fields = {
        "name": topic.name,
        "partitions": topic.partitions,
        "replicas": topic.replicas,
        "settings": dict(sorted(topic.settings.items())),
        "copartitioned": topic.copartitioned,
    }
    return json.dumps({key: value for key, value in fields.items() if value})
