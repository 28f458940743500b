"""The SDK's compiled short cuts are built with the kernel, and used when it is."""

from sidecar.records import KERNEL

COMPILED = KERNEL == "compiled"
try:
    from sidecar.sdk import _short_cuts as short_cuts
except ImportError:
    COMPILED = False
    short_cuts = None  # type: ignore[assignment]

__all__ = ["COMPILED", "short_cuts"]
