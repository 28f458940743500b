"""The environment, secrets and resources of the streamlet's container or the sidecar's."""

import re
from decimal import Decimal

from sidecar.blueprint.block import Block, unknown_key
from sidecar.blueprint.model import Container, SecretKey

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_SECRET_KEY = re.compile(r"([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?)/([A-Za-z0-9._-]{1,253})")
_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)(m|k|[KMGT]i|[MGT]|)")
_SCALES: dict[str, Decimal | int] = {
    "m": Decimal("0.001"),
    "": 1,
    "k": 10**3,
    "M": 10**6,
    "G": 10**9,
    "T": 10**12,
}
_SCALES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_REGISTRY_SECRETS = ("FLOW_REGISTRY_PASSWORD", "FLOW_REGISTRY_TOKEN", "FLOW_REGISTRY_KEY_PASSWORD")
_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_RESOURCE_KEYS = [f"{bound}.{name}" for bound in ("requests", "limits") for name in _RESOURCES]


def quantity(text: str) -> Decimal | None:
    """The value of a Kubernetes quantity, such as `500m` or `1Gi`."""
    parts = _QUANTITY.fullmatch(text)
    return Decimal(parts[1]) * _SCALES[parts[2]] if parts else None


def read_container(block: Block) -> Container:
    env_block, secrets_block = block.block("env"), block.block("secrets")
    env, secrets = _variables(env_block), {}
    for name in env:
        if name in _REGISTRY_SECRETS:
            env_block.refuse(name, f"is a secret: give it under secrets, or set {name}_FILE")
        # The registry's settings are the streamlet's own, and not the sidecar's.
        elif name.startswith("FLOW_") and not name.startswith("FLOW_REGISTRY_"):
            env_block.refuse(
                name, "FLOW_ variables are set from the sidecar { } and config { } keys"
            )
    for name, text in _variables(secrets_block).items():
        if name in env:
            secrets_block.refuse(name, "is set under env too")
        elif parts := _SECRET_KEY.fullmatch(text):
            secrets[name] = SecretKey(parts[1], parts[2])
        else:
            # Not quoted: it may be the secret itself, put here by mistake.
            secrets_block.refuse(name, 'must say where the value is, as "<secret name>/<key>"')
    return Container(env=env, secrets=secrets, resources=_resources(block.block("resources")))


def _variables(block: Block) -> dict[str, str]:
    variables = block.settings()
    for name in variables:
        if not _VARIABLE.fullmatch(name):
            block.refuse(name, "is not a legal name for an environment variable")
    return variables


def _resources(block: Block) -> dict[str, str]:
    resources = {}
    for key, written in block.settings().items():
        # `512 MiB` is how a size is written everywhere else in these files.
        text = written.replace(" ", "").removesuffix("B")
        # A name with a slash is an extended resource, such as nvidia.com/gpu.
        if key not in _RESOURCE_KEYS and not re.fullmatch(r"limits\.[a-z0-9.-]+/[\w.-]+", key):
            block.refuse(key, unknown_key(key, _RESOURCE_KEYS))
        elif quantity(text) is None or (text.endswith("m") and not key.endswith(".cpu")):
            block.refuse(key, f"{written!r} is not a quantity such as 512Mi, or 500m for cpu")
        else:
            resources[key] = text
    for name in _RESOURCES:
        request, limit = (
            quantity(resources.get(f"{b}.{name}", "")) for b in ("requests", "limits")
        )
        if request is not None and limit is not None and request > limit:
            block.refuse(f"requests.{name}", "is more than the limit")
    return resources
