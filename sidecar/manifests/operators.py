"""Objects for operators that a cluster may have: Prometheus's, and KEDA."""

from sidecar.blueprint import Pipeline, PortPath, Streamlet, cluster_variables, sidecar_environment
from sidecar.blueprint.environment import sidecar_settings
from sidecar.config.settings import Inlet
from sidecar.config.variables import port_variable
from sidecar.manifests import parts
from sidecar.manifests.deployment import SIDECAR_CONTAINER
from sidecar.manifests.parts import Object, Options

_DEFAULT_TARGET_LAG = 10_000


def pod_monitor(pipeline: Pipeline, options: Options) -> Object:
    spec = {
        "selector": {"matchLabels": parts.labels(pipeline, "streamlet")},
        "podMetricsEndpoints": [{"port": "metrics", "path": "/metrics"}],
    }
    labels = parts.labels(pipeline, "monitoring")
    return parts.kubernetes_object(
        "monitoring.coreos.com/v1", "PodMonitor", pipeline.name, labels, options, spec=spec
    )


def scaled_object(pipeline: Pipeline, streamlet: Streamlet, options: Options) -> Object:
    name = parts.object_name(pipeline, streamlet.name)
    most = {"maxReplicaCount": streamlet.max_replicas} if streamlet.max_replicas else {}
    spec = {
        "scaleTargetRef": {"name": name, "envSourceContainerName": SIDECAR_CONTAINER},
        # Never none: a stalled partition counts as no lag, and nothing would then retry it.
        "minReplicaCount": max(streamlet.replicas, 1),
        **most,
        "triggers": [
            _trigger(pipeline, streamlet, inlet)
            for inlet in sidecar_settings(pipeline, streamlet.name).inlets
        ],
    }
    labels = parts.labels(pipeline, "streamlet", streamlet.name)
    scaled = parts.kubernetes_object(
        "keda.sh/v1alpha1", "ScaledObject", name, labels, options, spec=spec
    )
    if streamlet.replicas == 0:
        scaled["metadata"]["annotations"] = {"autoscaling.keda.sh/paused-replicas": "0"}
    return scaled


def _trigger(pipeline: Pipeline, streamlet: Streamlet, inlet: Inlet) -> Object:
    values = sidecar_environment(pipeline, streamlet.name)
    brokers = port_variable("inlet", inlet.name, "bootstrap.servers")
    if brokers not in values and brokers not in cluster_variables(pipeline, streamlet.name):
        brokers = "FLOW_BOOTSTRAP_SERVERS"
    metadata = {
        "bootstrapServersFromEnv": brokers,
        "consumerGroup": pipeline.group(PortPath(streamlet.name, inlet.name)),
        "topic": inlet.topic,
        "lagThreshold": str(streamlet.target_lag or _DEFAULT_TARGET_LAG),
        "offsetResetPolicy": inlet.auto_offset_reset,
        # More pods cannot help a stalled partition.
        "excludePersistentLag": "true",
    }
    trigger: Object = {"type": "kafka", "metadata": metadata}
    if streamlet.keda_authentication:
        trigger["authenticationRef"] = {"name": streamlet.keda_authentication}
    return trigger
