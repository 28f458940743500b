"""`unevaluatedProperties` and `unevaluatedItems`.

What counts as evaluated depends on which subschemas a value fits. So each way of fitting them is
listed with what it covers, and the keyword holds if the rest fits under one of those ways.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from sidecar.contracts.compatibility.json_schema.budget import Budget
from sidecar.contracts.compatibility.json_schema.formulas import (
    FALSE,
    TRUE,
    UNBOUNDED,
    Formula,
    Op,
    all_of,
    any_of,
    every,
    kind,
    make,
    negate,
    string_in,
)
from sidecar.contracts.schemas.keywords import Node, target


class _Formulas(Protocol):
    root: Node
    budget: Budget

    def formula(self, node: Node) -> Formula: ...


@dataclass(frozen=True)
class _Cover:
    """If `condition` holds, the first `count` items are covered, and keys or items that `match`."""

    condition: Formula = TRUE
    match: Formula = FALSE
    count: int = 0


def declared_keys(names: Iterable[str], patterns: Iterable[str]) -> Formula:
    return any_of(string_in(names), *(make(Op.PATTERN, pattern) for pattern in patterns))


def unevaluated_properties(source: _Formulas, node: dict[str, Any]) -> Formula:
    def own(part: dict[str, Any]) -> _Cover:
        if "additionalProperties" in part or ("unevaluatedProperties" in part and part is not node):
            return _Cover(match=TRUE)
        names, patterns = part.get("properties", ()), part.get("patternProperties", ())
        return _Cover(match=declared_keys(names, patterns) if names or patterns else FALSE)

    rest = source.formula(node["unevaluatedProperties"])
    ways = (
        all_of(one.condition, every(Op.PROPERTIES, negate(one.match), rest))
        for one in _covers(source, node, own)
    )
    return any_of(negate(kind("object")), *ways)


def unevaluated_items(source: _Formulas, node: dict[str, Any]) -> Formula:
    def own(part: dict[str, Any]) -> _Cover:
        if "items" in part or ("unevaluatedItems" in part and part is not node):
            return _Cover(match=TRUE)
        contained = source.formula(part.get("contains", False))
        return _Cover(match=contained, count=len(part.get("prefixItems", ())))

    rest = source.formula(node["unevaluatedItems"])
    ways = (
        all_of(one.condition, every(Op.ITEMS, one.count, UNBOUNDED, any_of(one.match, rest)))
        for one in _covers(source, node, own)
    )
    return any_of(negate(kind("array")), *ways)


def _covers(source: _Formulas, node: Node, own: Callable[[dict[str, Any]], _Cover]) -> list[_Cover]:
    if isinstance(node, bool):
        return [_Cover()]

    def when(condition: Formula, child: Node) -> list[_Cover]:
        covers = _covers(source, child, own)
        return [
            _Cover(all_of(condition, one.condition), one.match, one.count)
            for one in covers
            if one.match is not FALSE or one.count
        ]

    def if_fits(child: Node) -> list[_Cover]:
        return when(source.formula(child), child)

    # One is taken from each of these lists. Taking none is always possible, and covers less.
    options = [if_fits(branch) for branch in node.get("anyOf", ())]
    options.append([one for branch in node.get("oneOf", ()) for one in if_fits(branch)])
    if "if" in node:
        condition = source.formula(node["if"])
        options += [if_fits(node["if"]), when(condition, node.get("then", True))]
        options.append(when(negate(condition), node.get("else", True)))
    for name, child in node.get("dependentSchemas", {}).items():
        options.append(when(all_of(kind("object"), make(Op.HAS, name)), child))
    options = [[_Cover(), *some] for some in options]
    always = [
        *node.get("allOf", ()),
        *([target(source.root, node["$ref"])] if "$ref" in node else ()),
    ]
    options += (_covers(source, child, own) for child in always)

    covers = [own(node)]
    for some in options:
        source.budget.spend(20 * len(covers) * len(some))
        covers = [
            _Cover(
                all_of(a.condition, b.condition), any_of(a.match, b.match), max(a.count, b.count)
            )
            for a in covers
            for b in some
        ]
    return covers
