"""Which rules of the reader's schema a value breaks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sidecar.contracts.compatibility.json_schema.formulas import (
    TRUE,
    Formula,
    Op,
    all_of,
    kind,
    make,
    negate,
    one_of_values,
    string_in,
)
from sidecar.contracts.compatibility.json_schema.translate import Rule, RuleId, Translator, of_types
from sidecar.contracts.compatibility.json_schema.unevaluated import declared_keys
from sidecar.contracts.compatibility.json_schema.unions import outline
from sidecar.contracts.compatibility.json_schema.values import bare, holds, plain
from sidecar.contracts.schemas.keywords import Node, layers, type_of


@dataclass(frozen=True)
class Hop:
    """A step into a value. `exact` is false where the schema speaks of any key or any item."""

    key: Any
    exact: bool = True


@dataclass(frozen=True)
class Fault:
    """A broken rule. Adding `excuse` to the rule `excused` keeps it from being found again."""

    node: dict[str, Any]
    keyword: str
    entry: Any
    value: Any
    hops: tuple[Hop, ...]
    excused: RuleId
    excuse: Formula = TRUE
    condition: str = ""


def blame(
    reader: Translator, node: Node, value: Any, hops: tuple[Hop, ...] = ()
) -> Iterator[Fault]:
    if isinstance(node, bool) or holds(reader.formula(node), value, reader.budget):
        return
    broken = [one for one in reader.rules(node) if not holds(one.formula, value, reader.budget)]
    # Of a value of the wrong type, nothing else is worth saying.
    for rule in [one for one in broken if one.keyword == "type"] or broken:
        rule_id = id(node), rule.keyword, rule.entry
        own = Fault(node, rule.keyword, rule.entry, value, hops, rule_id)
        if rule.keyword == "type":
            yield replace(own, excused=(id(node), "", None), excuse=negate(rule.formula))
        elif rule.keyword in ("anyOf", "oneOf"):
            yield from _blame_union(reader, own)
        elif rule.child is None:
            yield own
        else:
            yield from _blame_child(reader, rule, own)


def _blame_child(reader: Translator, rule: Rule, own: Fault) -> Iterator[Fault]:
    assert rule.child is not None
    value, node = bare(own.value), own.node
    if rule.keyword in ("properties", "prefixItems"):
        inside = [Hop(rule.entry)]
    elif rule.keyword == "items":
        inside = [Hop(i, False) for i in range(len(node.get("prefixItems", ())), len(value))]
    elif rule.keyword in ("patternProperties", "additionalProperties"):
        keys = negate(declared_keys(node.get("properties", ()), node.get("patternProperties", ())))
        keys = keys if rule.entry is None else make(Op.PATTERN, rule.entry)
        inside = [Hop(key, False) for key in value if holds(keys, key, reader.budget)]
    elif rule.child is False:
        yield own
        return
    else:
        condition = {
            "then": "when its `if` holds",
            "else": "when its `if` does not hold",
            "dependentSchemas": f"when {rule.entry} is present",
        }.get(rule.keyword, "")
        for fault in blame(reader, rule.child, own.value, own.hops):
            yield replace(fault, condition=fault.condition or condition)
        return
    for hop in inside:
        if rule.child is False:
            yield replace(own, value=value[hop.key], hops=(*own.hops, hop))
        else:
            yield from blame(reader, rule.child, value[hop.key], (*own.hops, hop))


def excuse_name(fault: Fault) -> Fault:
    """Excuse only this fault's own property, so that other undeclared ones are still found."""
    name = string_in([bare(fault.hops[-1].key)])
    return replace(fault, excused=(id(fault.node), "additional names", None), excuse=name)


def _blame_union(reader: Translator, own: Fault) -> Iterator[Fault]:
    """Look into the branch that the value was meant for, if that can be told."""
    value = plain(own.value)
    branches = (one for one in own.node[own.keyword] if one is not False)
    outlined = [(one, outline(reader.root, one)) for one in branches]
    typed = [(one, its) for one, its in outlined if type_of(value) in its.types]
    if not typed:
        accepted = {name for _, its in outlined for name in its.types}
        yield replace(own, keyword="type", excuse=negate(of_types(accepted)))
        return
    wrong = [its.wrong_tags(value) for _, its in typed]
    for tag in wrong[0]:
        if all(tag in names for names in wrong) and len({its.tags[tag] for _, its in typed}) > 1:
            same = all_of(make(Op.HAS, tag), make(Op.PROPERTY, tag, one_of_values([value[tag]])))
            yield replace(own, keyword="tag", entry=tag, excuse=all_of(kind("object"), same))
            return
    fewest = min(map(len, wrong))
    likely = [one for one, names in zip(typed, wrong, strict=True) if len(names) == fewest]
    if len(likely) > 1 and isinstance(value, dict):
        shared = [
            len(its.names & value.keys()) - len(value.keys() - its.names) for _, its in likely
        ]
        likely = [one for one, n in zip(likely, shared, strict=True) if n == max(shared) > 0]
    if len(likely) == 1:
        yield from blame(reader, likely[0][0], own.value, own.hops)
    else:
        yield own


def schemas_at(writer: Translator, record: Any, hops: tuple[Hop, ...]) -> list[Node]:
    """The writer's subschemas for the place in `record` that `hops` lead to."""
    nodes, value = [writer.root], record
    for hop in hops:
        parts, key = applying(writer, nodes, value), bare(hop.key)
        nodes = [child for part in parts for child in _children(writer, part, key)]
        value = bare(value)[hop.key]
    return nodes


def applying(writer: Translator, nodes: list[Node], value: Any) -> list[dict[str, Any]]:
    """These schemas and those in their place, without the branches that `value` does not take."""
    parts = (part for node in nodes for part in layers(writer.root, node, ("not", "if")))
    return [part for part in parts if holds(writer.formula(part), value, writer.budget)]


def _children(writer: Translator, part: dict[str, Any], key: str | int) -> list[Node]:
    if isinstance(key, int):
        found, otherwise = part.get("prefixItems", [])[key : key + 1], "items"
    else:
        patterns = part.get("patternProperties", {})
        found = [patterns[p] for p in patterns if holds(make(Op.PATTERN, p), key, writer.budget)]
        found += [part["properties"][key]] if key in part.get("properties", ()) else []
        otherwise = "additionalProperties"
    return found or ([part[otherwise]] if otherwise in part else [])
