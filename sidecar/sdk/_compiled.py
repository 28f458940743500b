"""The SDK's compiled short cuts are built with the kernel and the codec, and used when they are."""

from sidecar.protocol import packed

COMPILED = packed.COMPILED
try:
    from sidecar.sdk import _short_cuts as short_cuts
except ImportError:
    COMPILED = False
    short_cuts = None  # type: ignore[assignment]

__all__ = ["COMPILED", "short_cuts"]
