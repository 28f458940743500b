"""Comparing OpenAPI documents. Nothing here can judge a change, so each one is `unproven`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.compatibility.wording import path_step
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.openapi import DATA, NAME_MAPS

_TEXTS = {"description", "summary", "title", "$comment"}
_NOTES = {"example", "examples", "externalDocs"}


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    before, after = (_without_notes(one.document | {"info": None}) for one in (old, new))
    changes = list(islice(_changes(before, after, "$"), MAX_FINDINGS))
    findings = tuple(
        Finding(
            direction, path, f"not proven: this was {what}, and OpenAPI is not judged", None, False
        )
        for direction in Direction
        for path, what in changes
    )
    return Comparison(findings, shape_changed=bool(changes))


def _without_notes(value: Any, names: bool = False) -> Any:
    if isinstance(value, list):
        return [_without_notes(item) for item in value]
    if not isinstance(value, dict):
        return value
    if names:
        return {name: _without_notes(item) for name, item in value.items()}
    return {
        key: item if key in DATA else _without_notes(item, key in NAME_MAPS)
        for key, item in value.items()
        if key not in _NOTES and not (key in _TEXTS and isinstance(item, str))
    }


def _changes(old: Any, new: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from _changes(old[key], new[key], path + path_step(key))
            else:
                yield path + path_step(key), "removed" if key in old else "added"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _changes(one, other, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, "changed"
