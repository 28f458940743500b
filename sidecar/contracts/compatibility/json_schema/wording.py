"""Putting a broken rule into words, with what the writer's schema says at the same place."""

from typing import Any

from sidecar.contracts.compatibility.json_schema.blame import Fault, Hop, applying, schemas_at
from sidecar.contracts.compatibility.json_schema.translate import Translator
from sidecar.contracts.compatibility.json_schema.unions import TYPES, possible_types
from sidecar.contracts.compatibility.json_schema.values import bare, plain
from sidecar.contracts.compatibility.model import Direction
from sidecar.contracts.compatibility.wording import listing, path_step, shown
from sidecar.contracts.schemas.keywords import Node, comparable, listed_values

_SIBLINGS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_SIBLINGS |= {exclusive: inclusive for inclusive, exclusive in _SIBLINGS.items()}
# {W} is the writer's schema, {R} the reader's, and {w} and {r} are their second mentions.
_FIXED = {
    "only one": "{W} allows a value that fits several oneOf branches of {r}, and it must fit "
    "exactly one (a required tag property keeps branches apart)",
    "anyOf": "{W} allows a value that fits no anyOf branch of {r}",
    "oneOf": "{W} allows a value that fits no oneOf branch of {r}",
    "not": "{W} allows a value that {r} rules out with `not`",
    "uniqueItems": "{R} requires unique items, and {w} allows repeats",
    "contains": "{W} allows an array without the items that `contains` asks for in {r}",
    "maxContains": "{W} allows more matching items than maxContains does in {r}",
    "propertyNames": "{W} allows a property name that propertyNames rules out in {r}",
    "unevaluatedProperties": "{W} allows a property that unevaluatedProperties rules out in {r}",
    "unevaluatedItems": "{W} allows an item that unevaluatedItems rules out in {r}",
    "properties": "{W} allows this property, and {r} forbids it",
    "patternProperties": "{W} allows this property, and {r} forbids it",
    "prefixItems": "{W} allows an item here, and {r} does not",
    "items": "{W} allows more items than {r}",
    **dict.fromkeys(
        ("$ref", "allOf", "then", "else", "dependentSchemas"),
        "{W} allows a value that a `false` subschema rules out in {r}",
    ),
}


class Wording:
    """The words for the faults of one record."""

    def __init__(self, direction: Direction, writer: Translator, reader: Node, record: Any) -> None:
        self._writer, self._reader, self._record = writer, reader, record
        self._names = {
            "W": f"the {direction.writer} schema",
            "R": f"the {direction.reader} schema",
            "w": f"the {direction.writer} one",
            "r": f"the {direction.reader} one",
        }

    def declares(self, hops: tuple[Hop, ...], name: Any) -> bool:
        """Whether the writer's schema names this property of the object at `hops`."""
        return any(
            bare(name) in (*part.get("properties", ()), *part.get("required", ()))
            for part in self._applying(hops)
        )

    def path(self, fault: Fault) -> str:
        path = "$"
        for depth, hop in enumerate(fault.hops):
            if isinstance(hop.key, int):
                path += f"[{hop.key}]" if hop.exact else "[]"
            elif hop.exact or self.declares(fault.hops[:depth], hop.key):
                path += path_step(bare(hop.key))
            else:
                path += ".*"
        if fault.keyword == "dependentRequired":
            return path + path_step(fault.entry[1])
        return path + path_step(fault.entry) if fault.keyword in ("required", "tag") else path

    def reason(self, fault: Fault) -> str:
        template, *details = self._reason(fault)
        reason = template.format(*details, **self._names)
        return f"{reason} ({fault.condition})" if fault.condition else reason

    def _applying(self, hops: tuple[Hop, ...]) -> list[dict[str, Any]]:
        value = self._record
        for hop in hops:
            value = bare(value)[hop.key]
        return applying(self._writer, schemas_at(self._writer, self._record, hops), value)

    def _reason(self, fault: Fault) -> tuple[str, ...]:
        keyword, parts = fault.keyword, self._applying(fault.hops)
        if keyword in _FIXED:
            return (_FIXED[keyword],)
        if keyword == "required":
            if self.declares(fault.hops, fault.entry):
                return ("{R} requires this property, and it is optional in {w}",)
            return ("{R} requires this property, and {w} does not have it",)
        if keyword == "dependentRequired":
            trigger = fault.entry[0]
            return "{R} requires this property whenever {} is present, and {w} does not", trigger
        if keyword == "additionalProperties":
            if self.declares(fault.hops[:-1], fault.hops[-1].key):
                return ("{W} has this property, and {r} allows only those it declares",)
            return ("{W} allows undeclared properties, and {r} does not",)
        if keyword == "tag":
            variant = plain(fault.value)[fault.entry]
            return "{W} has the variant {}, and {r} does not", shown(variant)
        if keyword == "type":
            return self._type(fault)
        if keyword in ("enum", "const"):
            return self._values(fault, parts)
        limit = f"{keyword} {shown(fault.node[keyword])}"
        for other in (keyword, _SIBLINGS.get(keyword, keyword)):
            if before := next((part for part in parts if other in part), None):
                return "{R} has {}, where {w} has {}", limit, f"{other} {shown(before[other])}"
        return "{R} has {}, and {w} does not", limit

    def _type(self, fault: Fault) -> tuple[str, ...]:
        accepted = possible_types(self._reader, fault.node)
        nodes = schemas_at(self._writer, self._record, fault.hops)
        of_each = (possible_types(self._writer.root, node) for node in nodes)
        written = frozenset(TYPES).intersection(*of_each)
        wanted = _type_words(accepted)
        if not nodes and fault.hops and not isinstance(fault.hops[-1].key, int):
            undeclared = "{W} does not declare this property, so it may hold anything"
            return undeclared + "; {r} wants {}", wanted
        if len(written) == len(TYPES):
            return "{W} allows any type, and {r} only {}", wanted
        return "{W} allows {}, and {r} only {}", _type_words(written - accepted), wanted

    def _values(self, fault: Fault, parts: list[dict[str, Any]]) -> tuple[str, ...]:
        accepted = listed_values(fault.node) or []
        known = set(map(comparable, accepted))
        for part in parts:
            if lost := [one for one in listed_values(part) or () if comparable(one) not in known]:
                return "{W} allows {}, and {r} does not", listing(list(map(shown, lost)), "and")
        wanted = listing(list(map(shown, accepted)), "or") or "no value"
        return "{R} allows only {}, and {w} allows more", wanted


def _type_words(types: frozenset[str]) -> str:
    named = types - {"integer"} if "number" in types else types
    return listing([name for name in TYPES if name in named], "or") or "nothing"
