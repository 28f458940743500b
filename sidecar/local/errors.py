"""What `sidecar.local.kafka` and `sidecar.local.runner` raise, under its released name."""

from sidecar.ops.errors import CommandError as LocalError

__all__ = ["LocalError"]
