"""Checking a document against the standard's own JSON Schema, in words that help."""

import functools
import importlib.util
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jsonschema import Draft201909Validator, ValidationError

from sidecar.contracts.odcs.nodes import Kind, Node
from sidecar.contracts.schemas.keywords import BOUNDS
from sidecar.text.names import did_you_mean

_TYPES = {"string": "text", "object": "a mapping", "array": "a list", "boolean": "true or false"}
_MISPLACED = {
    "owner": "team.members, with the role owner",
    "quality": "schema[].properties[].quality",
    "compatibilityMode": "customProperties",
    **dict.fromkeys((*BOUNDS, "pattern", "format", "minLength", "maxLength"), "logicalTypeOptions"),
}
_STUB = {"name": "stub", "logicalType": "boolean"}
# The schema that we have is the newest. That of 3.0 allows any keys in these.
_OPEN_IN_3_0 = {"quality", "servers", "team", "roles", "support", "price", "slaProperties"}
_OPEN_IN_3_0 |= {"customProperties", "authoritativeDefinitions"}
# A fault in these does not keep the rest from being understood.
_TOLERABLE = _OPEN_IN_3_0 | {"apiVersion", "relationships", "enum", "logicalTypeOptions"}

_Problems = Iterator[tuple[Node, str]]


def schema_file() -> Path:
    # Found without importing the package, whose model classes are slow to load and unused.
    spec = importlib.util.find_spec("open_data_contract_standard")
    assert spec is not None and spec.submodule_search_locations
    return Path(spec.submodule_search_locations[0], "schema.json")


def check(node: Node, is_lenient: bool, definition: str | None = None) -> None:
    """Report what the standard refuses. A number where it wants text becomes that text."""
    errors = _errors(node, definition)
    if numbers := list(_numbers_for_text(errors)):
        for error in numbers:
            *parents, key = error.absolute_path
            node.at(parents).value[key] = str(error.instance)
        errors = _errors(node, definition)
    tolerated = _TOLERABLE if is_lenient else _OPEN_IN_3_0 if node.is_3_0 else set()
    for error in (each for each in errors if not _is_as_in_3_0(node, each)):
        at = node.at(error.absolute_path)
        for place, problem in _problems(at, error, errors):
            place.report(problem, Kind.FLAW if {*at.location} & tolerated else Kind.REFUSAL)
    for child, child_definition in _children(node, definition):
        check(child, is_lenient, child_definition)


def _is_as_in_3_0(node: Node, error: ValidationError) -> bool:
    """A quality entry had a `rule` of any name, and an exclusive bound was a flag."""
    path = list(error.absolute_path)
    if path[:1] == ["quality"] and len(path) > 1:
        return node.is_3_0 and "rule" in node["quality"][path[1]].mapping
    return node.is_3_0 and isinstance(error.instance, bool) and bool({*path} & {*BOUNDS[2:]})


def _children(node: Node, definition: str | None) -> Iterator[tuple[Node, str]]:
    """The parts that are checked on their own: whole, the time doubles with each level."""
    if definition is None:
        yield from ((child, "SchemaObject") for child in node["schema"])
        return
    yield from ((child, "SchemaProperty") for child in node["properties"])
    for child in (node["items"], node["map"]["key"], node["map"]["value"]):
        if child.value is not None:
            yield child, "SchemaItemProperty"


def _without_children(value: Any, definition: str | None) -> Any:
    if not isinstance(value, dict):
        return value
    pruned = dict(value)
    key = "schema" if definition is None else "properties"
    if isinstance(value.get(key), list):
        pruned[key] = []
    if definition is not None and value.get("items") is not None:
        pruned["items"] = _STUB
    if definition is not None and isinstance(value.get("map"), dict):
        pruned["map"] = dict.fromkeys(value["map"], _STUB)
    return pruned


def _errors(node: Node, definition: str | None) -> list[ValidationError]:
    return list(_validator(definition).iter_errors(_without_children(node.value, definition)))


@functools.cache
def _standard() -> dict[str, Any]:
    standard: dict[str, Any] = json.loads(schema_file().read_bytes())
    return standard


@functools.cache
def _validator(definition: str | None) -> Draft201909Validator:
    if definition is None:
        return Draft201909Validator(_standard())
    return Draft201909Validator({"$defs": _standard()["$defs"], "$ref": f"#/$defs/{definition}"})


@functools.cache
def _vocabulary() -> frozenset[str]:
    """Every key that the standard uses anywhere."""

    def keys(part: Any) -> Iterator[str]:
        if isinstance(part, dict):
            yield from part.get("properties", ())
            part = list(part.values())
        for inner in part if isinstance(part, list) else ():
            yield from keys(inner)

    return frozenset(keys(_standard()))


def _numbers_for_text(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        is_number = isinstance(error.instance, int | float) and not isinstance(error.instance, bool)
        if is_number and error.validator == "type" and error.validator_value == "string":
            yield error
        # Only below the value that the alternatives are about: one of them may take a number.
        yield from _numbers_for_text(inner for inner in error.context if inner.relative_path)


def _problems(node: Node, error: ValidationError, errors: list[ValidationError]) -> _Problems:
    name = next((step for step in reversed(node.location) if isinstance(step, str)), "the file")
    subject = f"an entry of {name}" if node.location[-1:] not in ((), (name,)) else name
    wanted: Any = error.validator_value
    match error.validator:
        case "additionalProperties" | "unevaluatedProperties":
            yield from _unknown_keys(node, subject, error, errors)
        case "required":
            for key in wanted:
                # The schema of 3.2.0 takes a property with no logicalType for a map.
                if key not in node.value and (key != "map" or "logicalType" in node.value):
                    yield node, f"{subject} has no {key}"
        case "type":
            kinds = [wanted] if isinstance(wanted, str) else wanted
            listed = " or ".join(_TYPES.get(kind, f"of type {kind}") for kind in kinds)
            yield node, f"{subject} must be {listed}{', not empty' if node.value is None else ''}"
        case "enum":
            hint = did_you_mean(node.text, wanted) or f"; use one of {', '.join(wanted)}"
            yield node, f"{subject} cannot be {node.text!r}{hint}"
        case "oneOf" | "anyOf":
            yield from _alternatives(node, subject, error)
        case _:
            yield node, f"{subject}: {error.message[:200]}"


def _alternatives(node: Node, subject: str, error: ValidationError) -> _Problems:
    if any("mustBe" in str(branch.message) for branch in error.context) or not error.context:
        yield node, f"{subject} needs exactly one comparison, such as mustBe: 0"
        return
    # The branch of the right shape has something to say; the others only dislike the shape.
    inner = [e for e in error.context if e.validator != "type" or e.relative_path]
    for branch in inner:
        yield from _problems(node.at(branch.relative_path), branch, inner)
    if not inner:
        yield node, f"{subject} has a shape that ODCS does not allow"


def _unknown_keys(
    node: Node, subject: str, error: ValidationError, errors: list[ValidationError]
) -> _Problems:
    schema: Any = error.schema
    if error.validator == "additionalProperties":
        known = set(schema.get("properties", ()))
        unknown = [key for key in node.value if key not in known]
    else:
        # Any other fault in this mapping makes the validator disown its good keys as well.
        here = list(error.absolute_path)
        inside = (other for other in errors if list(other.absolute_path)[: len(here)] == here)
        is_alone = all(
            x.validator == error.validator and [*x.absolute_path] == here for x in inside
        )
        named = [key for key in node.value if repr(key) in error.message]
        unknown = [key for key in named if key not in _vocabulary()] or named * is_alone
        known = set(_vocabulary())
    for key in unknown:
        hint = "" if key in known else did_you_mean(key, known - set(node.value))
        if key in _MISPLACED and _MISPLACED[key] != subject:
            hint = f"; it goes in {_MISPLACED[key]}"
        yield node[key], f"ODCS has no key {key!r} in {subject}{hint}"
