"""Expectations in ODCS: the many ways to read them, and our one way to write them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import (
    Allowed,
    Expectation,
    Pattern,
    Range,
    Required,
    Scalar,
    Unique,
)
from sidecar.contracts.odcs.nodes import Node
from sidecar.contracts.schemas import Field, Schema
from sidecar.text.names import did_you_mean

# ODCS's library of metrics has no range, so that one is a custom check of this engine.
ENGINE = "streamlet-sidecar"
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# The names that ODCS 3.0 gave its metrics.
_OLD_METRICS = {"nullCheck": "nullValues", "duplicateCount": "duplicateValues"}
_TIMES = ("date", "time", "timestamp")
# The logical types that a field of each JSON type can have. A time may be text or a count.
_LOGICAL_TYPES = {
    "string": ("string", *_TIMES),
    "integer": ("integer", "number", *_TIMES),
    "number": ("number", *_TIMES),
    "boolean": ("boolean",),
    "object": ("object", "map"),
    "array": ("array", "vector"),
}


@dataclass
class Quality:
    """All that one entry of `schema` says about its fields, each with the place that says it."""

    fields: list[tuple[Node, str]] = field(default_factory=list)
    expectations: list[tuple[Node, Expectation]] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def read_quality(topic: Node) -> Quality:
    quality = Quality()
    for entry in topic["quality"]:
        quality.unchecked.append(_label(entry))
        named = entry["arguments"]["properties"]
        quality.fields += [(name, name.text) for name in named if name.text]
    for node, path in _properties(topic, ""):
        if not path.endswith(("[]", "*")):
            quality.fields.append((node["name"], path))
        with node.reporting():
            for found in _from_keywords(node, path, quality.unchecked):
                quality.expectations.append((node, found))
        for entry in node["quality"]:
            with entry.reporting():
                expectations = list(_from_entry(entry, path))
                quality.expectations += [(entry, found) for found in expectations]
                if not expectations:
                    quality.unchecked.append(f"{path}: {_label(entry)}")
    return quality


def mistyped(topic: Node, schema: Schema) -> Iterator[tuple[Node, Field]]:
    """Each property whose `logicalType` contradicts the schema file, with its field there."""
    # A name that is no logical type at all is reported by the check against the standard.
    known = {name for names in _LOGICAL_TYPES.values() for name in names}
    fields = {found.path: found for found in schema.fields}
    for node, path in _properties(topic, ""):
        found, declared = fields.get(path), node["logicalType"].text
        if found and declared in known.difference(_LOGICAL_TYPES.get(found.json_type, known)):
            yield node, found


def _properties(parent: Node, path: str) -> Iterator[tuple[Node, str]]:
    children = [
        (node, f"{path}.{node['name'].text}".removeprefix("."))
        for node in parent["properties"]
        if node["name"].text
    ]
    if path:
        children += [(parent["items"], f"{path}[]"), (parent["map"]["value"], f"{path}.*")]
    for node, child_path in children:
        if node.value is not None:
            yield node, child_path
            yield from _properties(node, child_path)


def _from_keywords(node: Node, path: str, unchecked: list[str]) -> Iterator[Expectation]:
    if node["required"].value is True:
        yield Required(path, if_parent="." in path)
    if node["unique"].value is True:
        yield Unique(path)
    if choices := [choice["value"] for choice in node["enum"]]:
        yield Allowed(path, _scalars(choices))
    options = node["logicalTypeOptions"]
    rest = set(options.value) if isinstance(options.value, dict) else set()
    if "pattern" in rest:
        rest.remove("pattern")
        yield Pattern(path, str(options["pattern"].value))
    if node["logicalType"].text in ("integer", "number") and rest.intersection(_BOUNDS):
        rest.difference_update(_BOUNDS)
        yield _range(options, path)
    unchecked += [f"{path}: {key}" for key in sorted(rest)]


def _from_entry(entry: Node, path: str) -> Iterator[Expectation]:
    if entry["engine"].text == ENGINE:
        bounds = entry["implementation"]
        for key in bounds.value if isinstance(bounds.value, dict) else ():
            if key not in _BOUNDS:
                raise ContractError(f"a range has no {key!r}{did_you_mean(key, _BOUNDS)}")
        yield _range(bounds, path)
        return
    # Any other threshold is about a whole dataset, and cannot call one record bad.
    if entry["mustBe"].value != 0 and entry["mustBeLessOrEqualTo"].value != 0:
        return
    metric = entry["metric"].text or _OLD_METRICS.get(entry["rule"].text)
    arguments = entry["arguments"]
    if metric == "nullValues" or (metric == "missingValues" and not arguments.value):
        yield Required(path)
    elif metric == "duplicateValues":
        yield Unique(path)
    elif metric == "invalidValues":
        if arguments["validValues"].value is None and arguments["pattern"].value is None:
            raise ContractError("invalidValues needs arguments.validValues or arguments.pattern")
        if arguments["validValues"].value is not None:
            yield Allowed(path, _scalars(arguments["validValues"]))
        if arguments["pattern"].value is not None:
            if isinstance(arguments["pattern"].value, list | dict):
                raise ContractError("put the pattern in quotes")
            yield Pattern(path, str(arguments["pattern"].value))


def _range(bounds: Node, path: str) -> Range:
    given = {key: bounds[key].value for key in _BOUNDS if bounds[key].value is not None}
    for key, value in given.items():
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ContractError(f"{key} must be a number such as 1000 or -0.5, without quotes")
    low, high, above, below = map(given.get, _BOUNDS)
    exclude_low = above is not None and (low is None or above >= low)
    exclude_high = below is not None and (high is None or below <= high)
    return Range(
        path,
        above if exclude_low else low,
        below if exclude_high else high,
        exclude_low,
        exclude_high,
    )


def _scalars(nodes: Iterable[Node]) -> tuple[Scalar, ...]:
    values = tuple(node.value for node in nodes if node.value is not None)
    if not all(isinstance(value, str | int | float) for value in values):
        raise ContractError("an allowed value is text, a number, true or false")
    return values


def _label(entry: Node) -> str:
    keys = ("name", "description", "metric", "rule", "type")
    return next((entry[key].text for key in keys if entry[key].text), "a quality entry")


def write_quality(expectations: Iterable[Expectation], schema: Schema) -> list[dict[str, Any]]:
    """The `properties` of the fields that have expectations. The schema file lists the rest."""
    fields = {found.path: found for found in schema.fields}
    top: dict[str, Any] = {"properties": []}
    written = {"": top}

    def entry_for(path: str) -> dict[str, Any]:
        if path not in written:
            json_type = fields[path].json_type if path in fields else "any"
            entry = written[path] = {"logicalType": "string" if json_type == "any" else json_type}
            parent_path = _parent(path, fields)
            parent = entry_for(parent_path)
            if path.endswith("[]"):
                parent.update(logicalType="array", items=entry)
            else:
                written[path] = {"name": path[len(parent_path) :].removeprefix("."), **entry}
                parent["logicalType"] = "object"
                parent.setdefault("properties", []).append(written[path])
        return written[path]

    for expectation in expectations:
        entry = entry_for(expectation.field)
        if isinstance(expectation, Required) and expectation.if_parent:
            entry["required"] = True
        else:
            entry.setdefault("quality", []).append(_entry(expectation))
        if isinstance(expectation, Range) and entry["logicalType"] == "string":
            entry["logicalType"] = "number"
    properties: list[dict[str, Any]] = top["properties"]
    return properties


def _parent(path: str, fields: Iterable[str]) -> str:
    if path.endswith("[]"):
        return path[:-2]
    # A name may hold dots, so only a dot that follows a real field starts a new level.
    parent = path
    while parent := parent.rpartition(".")[0]:
        if parent in fields or parent.endswith(("[]", "*")):
            break
    return parent


def _entry(expectation: Expectation) -> dict[str, Any]:
    match expectation:
        case Range():
            low = "exclusiveMinimum" if expectation.exclude_minimum else "minimum"
            high = "exclusiveMaximum" if expectation.exclude_maximum else "maximum"
            bounds = {low: expectation.minimum, high: expectation.maximum}
            given = {key: bound for key, bound in bounds.items() if bound is not None}
            return {"type": "custom", "engine": ENGINE, "implementation": given}
        case Pattern():
            arguments: dict[str, Any] = {"pattern": expectation.pattern}
        case Allowed():
            arguments = {"validValues": list(expectation.values)}
        case Unique():
            return {"metric": "duplicateValues", "mustBe": 0, "description": "Within a batch."}
        case _:
            return {"metric": "nullValues", "mustBe": 0}
    return {"metric": "invalidValues", "arguments": arguments, "mustBe": 0}
