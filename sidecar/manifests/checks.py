"""What verifies, but could not work in a pod or should not be printed."""

import re
from collections.abc import Iterator
from pathlib import Path

from sidecar.blueprint import Pipeline, Streamlet, sidecar_environment
from sidecar.blueprint.environment import fixed_instance_id, sidecar_settings
from sidecar.blueprint.spelling import Names
from sidecar.config import is_secret
from sidecar.descriptor import to_json
from sidecar.manifests.parts import Options

# Kubernetes allows 256 KiB for all of an object's annotations, and `kubectl apply` keeps a
# second, escaped copy of the object in one.
_DESCRIPTOR_MAX_BYTES = 128 * 1024


def problems(pipeline: Pipeline, options: Options) -> list[str]:
    names = Names(pipeline.streamlets)
    found = [
        f"--image {name}: the blueprint has no streamlet {name!r}{names.hint(name)}"
        for name in options.images
        if name not in pipeline.streamlets
    ]
    for name, streamlet in pipeline.streamlets.items():
        if name not in options.images:
            found.append(f"the streamlet {name!r} has no image; add --image {name}=REF")
        found += (f"{name}: {problem}" for problem in _streamlet_problems(pipeline, streamlet))
    return found


def notes(pipeline: Pipeline, options: Options) -> list[str]:
    """What `flow verify` cannot know: KEDA also scales a streamlet with no `autoscale` block."""
    return [
        f"--keda scales {name!r}, but {why}"
        for name, streamlet in pipeline.streamlets.items()
        if options.keda and not (streamlet.asks_for_replicas or streamlet.max_replicas)
        if (why := fixed_instance_id(pipeline, name))
    ]


def _streamlet_problems(pipeline: Pipeline, streamlet: Streamlet) -> Iterator[str]:
    for name in sorted(set(filter(is_secret, _property_names(pipeline, streamlet)))):
        yield (
            f"{name} is a credential and would be printed in the manifests; "
            "move it to connection-config in the cluster's Secret"
        )
    settings = sidecar_settings(pipeline, streamlet.name)
    if settings.process_address.startswith("unix:"):
        yield "sidecar.process-address must be a host and port: the containers share no folder"
    if settings.metrics_host not in (None, "::", "0.0.0.0"):
        yield "sidecar.metrics-host must be left unset, or the probes cannot reach the sidecar"
    if settings.metrics_port == 0:
        yield "sidecar.metrics-port cannot be 0, because the probes need to know it"
    if not settings.state_dir.is_relative_to("/tmp"):
        yield "sidecar.state-dir must be in /tmp, because all else is read-only"
    if settings.store and not _can_be_mounted(settings.store.directory):
        yield "sidecar.store-dir gets a volume, so it must be an absolute path of its own"
    if len(to_json(streamlet.descriptor).encode()) > _DESCRIPTOR_MAX_BYTES:
        yield "its descriptor is over 128 KiB, too large for the pod's annotation"


def _can_be_mounted(path: Path) -> bool:
    """Not over the sidecar's other volumes, nor inside those that are read-only."""
    covers_one = any(Path(other).is_relative_to(path) for other in ("/tmp", "/etc/flow"))
    return path.is_absolute() and not covers_one and not path.is_relative_to("/etc/flow")


def _property_names(pipeline: Pipeline, streamlet: Streamlet) -> Iterator[str]:
    for variable in sidecar_environment(pipeline, streamlet.name):
        if single := re.fullmatch(r"FLOW_(?!PARAM_)(?:\w+_)?KAFKA_(\w+)", variable):
            yield single[1].lower().replace("_", ".")
