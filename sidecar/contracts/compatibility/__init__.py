"""Whether one version of a schema can read what another wrote, and why not."""

from importlib import import_module

from sidecar.contracts.compatibility.model import (
    Bump,
    Comparison,
    Direction,
    Finding,
    Mode,
    Verdict,
)
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.sources import room_to_recurse

__all__ = ["Bump", "Comparison", "Direction", "Finding", "Mode", "Verdict", "compare"]


def compare(old: Schema, new: Schema, strict: bool = False) -> Comparison:
    """Compare two versions of a schema, in both directions.

    A JSON Schema writer is taken to write only the properties that it declares. `strict` drops
    that assumption.
    """
    if old.kind is not new.kind:
        reason = f"the schema's language changed from {old.kind} to {new.kind}"
        return Comparison(tuple(Finding(way, "$", reason) for way in Direction), True)
    # Each language's library is slow to import, so only the one in use is loaded.
    checker = import_module(f"{__name__}.{old.kind.name.lower()}")
    try:
        with room_to_recurse():
            comparison: Comparison = checker.compare(old, new, strict)
            return comparison
    except RecursionError:
        reason = "the schemas are nested too deeply to compare"
        return Comparison(tuple(Finding(way, "$", reason, proven=False) for way in Direction), True)
