"""Files that are valid JSON Schema only because a validator ignores what it does not know.

Each would compare as compatible with any edit of itself, and let any record through a gate.
"""

import functools
from typing import Any

from sidecar.contracts.schemas import keywords
from sidecar.text.names import slip_for

_CONSTRAINTS = (
    keywords.ASSERTIONS
    | keywords.ONE_SCHEMA
    | keywords.SCHEMA_LIST
    | keywords.SCHEMA_MAP
    | {"$ref", "$dynamicRef", "$recursiveRef", "dependencies", "additionalItems"}
)
_KNOWN = _CONSTRAINTS | keywords.ANNOTATIONS | {"id", "definitions"}
_FIELD_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def describes_no_record(root: dict[str, Any]) -> str | None:
    """Why the top of a file, which allows anything, was not meant to."""
    if _CONSTRAINTS & root.keys():
        return None
    for section in ("$defs", "definitions"):
        if isinstance(root.get(section), dict) and root[section]:
            example = f"#/{section}/{next(iter(root[section]))}"
            return f'has only definitions; say which is the record, as in "$ref": "{example}"'
    # A record's own fields may well be called id, title or description.
    if "$schema" not in root and any(map(_is_stray, root)):
        return "has no JSON Schema keyword that constrains it; is it a record, not a schema?"
    return None


def ignored_by_mistake(node: dict[str, Any]) -> tuple[str, str] | None:
    """A key of this subschema that was meant to count, and why it does not."""
    for key in filter(_is_stray, node):
        if (meant := _keyword_for(key)) and meant not in node:
            return key, f"is not a keyword; did you mean {meant}? If not, call it x-{key}"
        is_field = isinstance(node[key], dict) and node[key].get("type") in _FIELD_TYPES
        if is_field and node.get("type") == "object" and "properties" not in node:
            return key, "is not a keyword; an object's fields go under properties"
    return None


def _is_stray(key: str) -> bool:
    """Neither a keyword nor marked as an extension."""
    return key not in _KNOWN and not key.startswith(("x-", "$", "_"))


@functools.lru_cache(maxsize=256)
def _keyword_for(key: str) -> str | None:
    return slip_for(key, _CONSTRAINTS)
