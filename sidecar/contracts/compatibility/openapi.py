"""Comparing OpenAPI documents. Operations that come or go are judged. All else is `unproven`."""

from typing import Any

from sidecar.contracts.compatibility.differences import Difference, differences
from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.openapi import DATA, METHODS, NAME_MAPS, OTHER_FILES, operations

_TEXTS = {"description", "summary", "title", "$comment"}
_NOTES = {"example", "examples", "externalDocs", "tags"}
# What is added this deep in a section is a whole thing. If it is in use, that shows there.
_DEPTHS = {"components": 3} | dict.fromkeys(
    ("paths", "webhooks", "definitions", "parameters", "responses", OTHER_FILES), 2
)


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    before, after = (_without_notes(one.document | {"info": None}) for one in (old, new))
    changes, kept = list(differences(before, after)), operations(after)
    has_discriminators = "discriminator" in str(before)
    reasons = [
        (f"{method.upper()} {path}", "this operation was removed", True)
        for section, path, method in operations(before)
        if (section, path, method) not in kept
    ]
    reasons += [
        (f"$.{one.path}", f"not proven: this was {one.verb}, and only operations are judged", False)
        for one in changes
        if not _comes_or_goes_whole(one, has_discriminators)
    ]
    findings = tuple(
        Finding(direction, path, reason, proven=is_proven)
        for direction in Direction
        for path, reason, is_proven in reasons[:MAX_FINDINGS]
    )
    return Comparison(findings, shape_changed=bool(changes))


def _comes_or_goes_whole(change: Difference, has_discriminators: bool) -> bool:
    section, *below = change.steps
    is_operation = section in ("paths", "webhooks") and len(below) == 2 and below[1] in METHODS
    if change.verb == "removed":
        return section in ("paths", "webhooks") and (is_operation or len(below) < 2)
    # A new schema may be a new kind of an old answer.
    is_subtype = has_discriminators and "allOf" in str(change.new)
    is_whole = is_operation or (len(below) < _DEPTHS.get(section, 0) and not is_subtype)
    return change.verb == "added" and is_whole


def _without_notes(value: Any, holder: str = "", is_file: bool = False) -> Any:
    """At the top of a file that is referred to, any key may be a name."""
    if isinstance(value, list):
        return [_without_notes(item) for item in value]
    if not isinstance(value, dict):
        return value
    if holder in NAME_MAPS:
        return {name: _without_notes(x, "", holder == OTHER_FILES) for name, x in value.items()}
    return {
        key: item if key in DATA else _without_notes(item, key)
        for key, item in value.items()
        if (key not in _NOTES or is_file) and not (key in _TEXTS and isinstance(item, str))
    }
