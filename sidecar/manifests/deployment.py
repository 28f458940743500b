"""One streamlet's Deployment.

The streamlet is an init container that keeps running, and the sidecar is the main container.
Kubernetes stops main containers first, so the streamlet is still there while the sidecar drains.
"""

import math
from typing import NamedTuple

from sidecar.blueprint import Pipeline, Streamlet, cluster_variables, sidecar_environment
from sidecar.blueprint.environment import sidecar_settings
from sidecar.config.limits import memory_limit
from sidecar.config.settings import MIB, Settings
from sidecar.descriptor import to_json
from sidecar.manifests import parts
from sidecar.manifests.parts import Object, Options, Volumes
from sidecar.observability.pod_events import SERVICE_ACCOUNT_DIR

SIDECAR_CONTAINER = "sidecar"

# In the pod's template, the descriptor changes together with the image. From a ConfigMap, an old
# pod that restarts during a rollout would get the new one, and refuse its streamlet.
_DESCRIPTOR_ANNOTATION = "streamlet-sidecar/descriptor"
# What is left for the streamlet's own exit, once the sidecar has used all its time.
_STREAMLET_EXIT_SECONDS = 10
_STORE_DIR = "/var/lib/flow/store"
# The store's caches and write buffers.
_STORE_MIB = 200

_STREAMLET_RESOURCES = {
    "requests.cpu": "100m",
    "requests.memory": "128Mi",
    "limits.memory": "512Mi",
}
_RELAY_RESOURCES = {"requests.cpu": "5m", "requests.memory": "32Mi", "limits.memory": "64Mi"}


class _Ports(NamedTuple):
    streamlet: int
    metrics: int
    relay: int

    @classmethod
    def of(cls, settings: Settings) -> "_Ports":
        taken = (int(settings.process_address.rpartition(":")[2]), settings.metrics_port)
        return cls(*taken, relay=next(port for port in (2051, 2052, 2053) if port not in taken))


def is_scaled(streamlet: Streamlet, options: Options) -> bool:
    return options.keda and bool(streamlet.descriptor.inlets)


def deployment(pipeline: Pipeline, streamlet: Streamlet, options: Options) -> Object:
    labels = parts.labels(pipeline, "streamlet", streamlet.name)
    settings, volumes = sidecar_settings(pipeline, streamlet.name), Volumes()
    pod = parts.restricted_pod(
        serviceAccountName=parts.service_account_name(pipeline),
        terminationGracePeriodSeconds=math.ceil(settings.shutdown_timeout)
        + _STREAMLET_EXIT_SECONDS,
        initContainers=_streamlet_containers(streamlet, options, settings, volumes),
        containers=[_sidecar_container(pipeline, streamlet, options, settings, volumes)],
        volumes=volumes.all,
    )
    annotations = {
        "kubectl.kubernetes.io/default-container": SIDECAR_CONTAINER,
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(settings.metrics_port),
        "prometheus.io/path": "/metrics",
        _DESCRIPTOR_ANNOTATION: to_json(streamlet.descriptor),
    }
    # With KEDA the number is KEDA's, and applying one would undo its scaling.
    replicas = {} if is_scaled(streamlet, options) else {"replicas": streamlet.replicas}
    spec = {
        **replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    }
    name = parts.object_name(pipeline, streamlet.name)
    return parts.kubernetes_object("apps/v1", "Deployment", name, labels, options, spec=spec)


def _streamlet_containers(
    streamlet: Streamlet, options: Options, settings: Settings, volumes: Volumes
) -> list[Object]:
    own, ports = streamlet.container, _Ports.of(settings)
    # /streamletz reports a batch that has timed out. With no timeout there is nothing to probe.
    watched = settings.batch_timeout is not None
    liveness = {"livenessProbe": _probe("/streamletz", ports.relay, period=5, failures=3)}
    container = parts.restricted_container(
        "streamlet",
        options.images[streamlet.name],
        restartPolicy="Always",
        env=parts.variables({**own.env, "FLOW_PROCESS_PORT": str(ports.streamlet)}, own.secrets),
        **(liveness if watched else {}),
        resources=parts.resources(_STREAMLET_RESOURCES, own.resources),
        volumeMounts=[volumes.scratch("streamlet")],
    )
    if not watched:
        return [container]
    relay = parts.restricted_container(
        "probe-relay",
        options.sidecar_image,
        restartPolicy="Always",
        command=["flow", "probe-relay"],
        args=["$(POD_IP)", str(ports.relay), str(ports.metrics)],
        env=[{"name": "POD_IP", "valueFrom": _field("status.podIP")}],
        # The streamlet starts only when this has passed, so its probe is never left unanswered.
        startupProbe=_probe("/streamletz", ports.relay, period=1, failures=60),
        resources=parts.resources(_RELAY_RESOURCES, {}),
    )
    return [relay, container]


def _sidecar_container(
    pipeline: Pipeline, streamlet: Streamlet, options: Options, settings: Settings, volumes: Volumes
) -> Object:
    own = streamlet.sidecar_container
    values, store = sidecar_environment(pipeline, streamlet.name), []
    if settings.store:
        directory = values["FLOW_STORE_DIR"] = values.get("FLOW_STORE_DIR") or _STORE_DIR
        # It outlasts the container, so a restart reads only the changelog's tail.
        store.append(volumes.mount("store", directory, emptyDir={}))
    generated = [
        *parts.variables(values, {}),
        *parts.cluster_references(cluster_variables(pipeline, streamlet.name)),
        {"name": "FLOW_POD_NAME", "valueFrom": _field("metadata.name")},
        {"name": "FLOW_POD_NAMESPACE", "valueFrom": _field("metadata.namespace")},
    ]
    env = {variable["name"]: variable for variable in generated + parts.variables({}, own.secrets)}
    account_dir = values.get("FLOW_SERVICE_ACCOUNT_DIR", SERVICE_ACCOUNT_DIR)
    descriptor = {
        "path": "descriptor.json",
        **_field(f"metadata.annotations['{_DESCRIPTOR_ANNOTATION}']"),
    }
    return parts.restricted_container(
        SIDECAR_CONTAINER,
        options.sidecar_image,
        command=["sidecar"],
        env=list(env.values()),
        ports=[{"name": "metrics", "containerPort": settings.metrics_port}],
        startupProbe=_probe("/healthz", "metrics", period=1, failures=60),
        livenessProbe=_probe("/healthz", "metrics", period=10, failures=3),
        readinessProbe=_probe("/readyz", "metrics", period=5, failures=2),
        resources=parts.resources(_sidecar_resources(settings), own.resources),
        volumeMounts=[
            volumes.scratch(SIDECAR_CONTAINER),
            *store,
            volumes.mount("descriptor", "/etc/flow/config", downwardAPI={"items": [descriptor]}),
            volumes.mount("service-account", account_dir, projected=_service_account()),
            *volumes.clusters(pipeline.topics[id].cluster for id in streamlet.topics.values()),
        ],
    )


def _sidecar_resources(settings: Settings) -> dict[str, str]:
    """The memory limit follows the size limits, so that raising one is not a way to be killed."""
    store = _STORE_MIB if settings.store else 0
    return {
        "requests.cpu": "100m",
        "requests.memory": f"{64 + store + math.ceil(settings.buffer_max_bytes / MIB)}Mi",
        "limits.memory": f"{store + math.ceil(memory_limit(settings) / MIB)}Mi",
    }


def _service_account() -> Object:
    """What Kubernetes would mount in every container. The streamlet has no use for it."""
    authority = {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}
    return {"sources": [{"serviceAccountToken": {"path": "token"}}, {"configMap": authority}]}


def _probe(path: str, port: int | str, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _field(path: str) -> Object:
    return {"fieldRef": {"fieldPath": path}}
