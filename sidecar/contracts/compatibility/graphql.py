"""Comparing GraphQL schemas with graphql-core.

A change that breaks a client of the old schema counts against both directions. A new enum value or
union member breaks no query, but an old client may receive it, so it counts against forward.
"""

import re
from typing import Any

import graphql

from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.schemas import Schema

_NEW_ANSWERS = ("VALUE_ADDED_TO_ENUM", "TYPE_ADDED_TO_UNION")


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    before, after = old.document, new.document
    breaking = [
        change.description
        for change in graphql.find_breaking_changes(before, after)
        # This only says that no field uses Int, say, any more.
        if not change.description.startswith("Standard scalar")
    ]
    breaking += [
        f"The {operation} root is no longer {root.name}."
        for operation in ("query", "mutation", "subscription")
        if (root := getattr(before, f"{operation}_type"))
        and root.name != getattr(getattr(after, f"{operation}_type"), "name", None)
    ]
    answered = {
        graphql.get_named_type(field.type).name
        for owner in after.type_map.values()
        if graphql.is_object_type(owner) or graphql.is_interface_type(owner)
        for field in owner.fields.values()
    }
    surprising = [
        f"{change.description} A client of the old schema may not expect it."
        for change in graphql.find_dangerous_changes(before, after)
        if change.type.name in _NEW_ANSWERS
        and answered & set(re.findall(r"\w+", change.description))
    ]
    findings = [
        Finding(direction, _path(reason, before), reason.rstrip("."))
        for direction, reasons in zip(Direction, (breaking, breaking + surprising), strict=True)
        for reason in reasons[:MAX_FINDINGS]
    ]
    return Comparison(tuple(findings), shape_changed=_shape(before) != _shape(after))


def _path(description: str, schema: graphql.GraphQLSchema) -> str:
    """graphql-core names the place only in its sentence."""
    names = [m for m in re.finditer(r"(\w+)(\.\w+)?", description) if m[1] in schema.type_map]
    return max(names, key=lambda name: bool(name[2]))[0] if names else "$"


def _shape(schema: graphql.GraphQLSchema) -> Any:
    def without_notes(node: Any) -> Any:
        if isinstance(node, list):
            kept = (one for one in node if not _is_deprecation(one))
            return [without_notes(one) for one in kept]
        if not isinstance(node, dict):
            return node
        parts = {key: without_notes(part) for key, part in node.items() if key != "description"}
        return {key: part for key, part in parts.items() if part}

    text = graphql.print_schema(graphql.lexicographic_sort_schema(schema))
    return without_notes(graphql.parse(text).to_dict())


def _is_deprecation(node: dict[str, Any]) -> bool:
    return bool(node["kind"] == "directive" and node["name"]["value"] == "deprecated")
