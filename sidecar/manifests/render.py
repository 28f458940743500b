"""All of a pipeline's objects, as YAML."""

import re
from typing import Any

import yaml

from sidecar.blueprint import Pipeline
from sidecar.manifests import parts
from sidecar.manifests.deployment import deployment, is_scaled
from sidecar.manifests.operators import pod_monitor, scaled_object
from sidecar.manifests.parts import Object, Options
from sidecar.manifests.topics_job import topics_jobs

_RBAC = "rbac.authorization.k8s.io"


def objects(pipeline: Pipeline, options: Options) -> list[Object]:
    """In the order in which to apply them. `checks.problems` must have found nothing."""
    result = [*_event_rights(pipeline, options), *topics_jobs(pipeline, options)]
    for name in sorted(pipeline.streamlets):
        result.append(deployment(pipeline, pipeline.streamlets[name], options))
        if is_scaled(pipeline.streamlets[name], options):
            result.append(scaled_object(pipeline, pipeline.streamlets[name], options))
    if options.pod_monitor:
        result.append(pod_monitor(pipeline, options))
    return result


def _event_rights(pipeline: Pipeline, options: Options) -> list[Object]:
    name, labels = parts.object_name(pipeline, "events"), parts.labels(pipeline, "rbac")
    rule = {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]}
    account = parts.service_account_name(pipeline)
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        # With no namespace, the account is the one in the binding's own.
        "subjects": [{"kind": "ServiceAccount", "name": account}],
    }
    return [
        parts.kubernetes_object("v1", "ServiceAccount", account, labels, options),
        parts.kubernetes_object(f"{_RBAC}/v1", "Role", name, labels, options, rules=[rule]),
        parts.kubernetes_object(f"{_RBAC}/v1", "RoleBinding", name, labels, options, **binding),
    ]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Kubernetes reads more bare words as numbers and booleans than PyYAML does: y, n, 1e3, 0o7.
    if re.fullmatch(r"[A-Za-z/][A-Za-z0-9_./:-]+", text):
        style = None
    elif re.fullmatch(r"[ -~]*", text):
        style = "'" if '"' in text else '"'
    else:
        style = "|" if re.fullmatch(r"[ -~\n]*", text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def to_yaml(documents: list[Object]) -> str:
    body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**31)
    return f"# Written by `flow generate`. Change the blueprint or a --conf file, not this.\n{body}"
