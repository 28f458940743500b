"""The pieces that the Deployments and the Jobs have in common."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sidecar.blueprint import Pipeline, SecretKey
from sidecar.blueprint.containers import quantity
from sidecar.blueprint.environment import cluster_secret

Object = dict[str, Any]

PIPELINE_LABEL = "app.kubernetes.io/part-of"
STREAMLET_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"

# KEDA puts nine characters before the name, and the result must fit in a label.
_LONGEST_NAME = 54
# Set for the pod, so that an image whose user is root, or only a name, still starts.
_NON_ROOT_ID = 65532


@dataclass(frozen=True, kw_only=True)
class Options:
    # By the streamlet's name in the blueprint.
    images: Mapping[str, str]
    sidecar_image: str
    namespace: str | None = None
    pod_monitor: bool = False
    keda: bool = False


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def object_name(pipeline: Pipeline, part: str) -> str:
    name = f"{pipeline.name}-{part}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9].rstrip('-')}-{digest(name)}"


def service_account_name(pipeline: Pipeline) -> str:
    return object_name(pipeline, "sidecar")


def labels(pipeline: Pipeline, component: str, streamlet: str | None = None) -> dict[str, str]:
    own = {STREAMLET_LABEL: streamlet} if streamlet else {}
    return {**own, COMPONENT_LABEL: component, PIPELINE_LABEL: pipeline.name}


def kubernetes_object(
    api_version: str, kind: str, name: str, labels: Mapping[str, str], options: Options, **body: Any
) -> Object:
    namespace = {"namespace": options.namespace} if options.namespace else {}
    metadata = {"name": name, **namespace, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def restricted_pod(**spec: Any) -> Object:
    return {
        # A Service named `flow-metrics` would otherwise set FLOW_METRICS_PORT.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NON_ROOT_ID,
            "runAsGroup": _NON_ROOT_ID,
            "fsGroup": _NON_ROOT_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **spec,
    }


def restricted_container(name: str, image: str, **spec: Any) -> Object:
    return {
        "name": name,
        "image": image,
        **spec,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in variables and arguments, and reads `$$` as `$`."""
    return text.replace("$", "$$")


def variables(values: Mapping[str, str], secrets: Mapping[str, SecretKey]) -> list[Object]:
    plain = [{"name": name, "value": literal(values[name])} for name in sorted(values)]
    return plain + [_from_secret(name, secrets[name]) for name in sorted(secrets)]


def cluster_references(keys: Mapping[str, SecretKey]) -> list[Object]:
    """Of a cluster's keys, only the address must be there."""
    return [
        _from_secret(name, keys[name], optional=keys[name].key != "bootstrap.servers")
        for name in sorted(keys)
    ]


def _from_secret(name: str, source: SecretKey, optional: bool = False) -> Object:
    reference: Object = {"name": source.secret, "key": source.key}
    if optional:
        reference["optional"] = True
    return {"name": name, "valueFrom": {"secretKeyRef": reference}}


def resources(defaults: Mapping[str, str], chosen: Mapping[str, str]) -> Object:
    """A default gives way where it would put a request above its limit."""
    merged = {**defaults, **chosen}
    for name in ("cpu", "memory"):
        request, limit = f"requests.{name}", f"limits.{name}"
        if limit in merged and (quantity(merged[request]) or 0) > (quantity(merged[limit]) or 0):
            merged[request] = merged[limit] = chosen.get(limit) or chosen[request]
    result: Object = {"requests": {}, "limits": {}}
    for key in sorted(merged):
        bound, _, name = key.partition(".")
        result[bound][name] = merged[key]
    return result


class Volumes:
    """A pod's volumes, collected while its containers are described."""

    def __init__(self) -> None:
        self.all: list[Object] = []

    def mount(self, name: str, path: str, **source: Any) -> Object:
        self.all.append({"name": name, **source})
        return {"name": name, "mountPath": path, "readOnly": "emptyDir" not in source}

    def scratch(self, container: str) -> Object:
        """The root file system is read-only, and most programs expect to write to /tmp."""
        return self.mount(f"{container}-tmp", "/tmp", emptyDir={})

    def clusters(self, names: Iterable[str | None]) -> list[Object]:
        """Each cluster's Secret as files, so that its properties can name a certificate in it."""
        return [
            self.mount(
                f"cluster-{number}",
                f"/etc/flow/clusters/{name}",
                secret={"secretName": cluster_secret(name)},
            )
            for number, name in enumerate(sorted({name for name in names if name}))
        ]
