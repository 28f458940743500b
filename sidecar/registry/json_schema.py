"""JSON Schemas for a registry, and checking values before they are written under one's id."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from sidecar.registry.errors import BadValue

_DRAFT_07 = "http://json-schema.org/draft-07/schema#"
_AFTER_DRAFT_07 = frozenset(
    {"prefixItems", "unevaluatedItems", "unevaluatedProperties", "minContains", "maxContains"}
    | {"dependentRequired", "dependentSchemas", "$anchor", "$dynamicAnchor", "$dynamicRef"}
)
# Draft-07 ignores whatever stands beside a `$ref`, which changes nothing only for these.
_BESIDE_A_REFERENCE = frozenset({"$ref", "title", "description", "$comment", "examples"})


class JsonSchema:
    """It does not change once made, so threads can share one. A bad schema is a ValueError."""

    kind = "JSON"

    def __init__(self, document: Any) -> None:
        if not isinstance(document, dict) or not isinstance(document.get("$schema", ""), str):
            raise ValueError("not a valid JSON Schema: it must be an object, and $schema text")
        self.document = document
        validator = validator_for(document, Draft202012Validator)
        # With an empty registry, no reference is ever fetched.
        nothing: Registry[Any] = Registry()
        try:
            validator.check_schema(document)
            root = Resource.from_contents(document, DRAFT202012)
            _check_references(root, nothing.resolver_with_root(root))
        except SchemaError as error:
            raise ValueError(f"not a valid JSON Schema: {error.message[:300]}") from None
        except Unresolvable as error:
            raise ValueError(f"it must stand alone, but refers to {error.ref}") from None
        self._validator = validator(document, registry=nothing)

    def check(self, record: Any) -> None:
        if error := best_match(self._validator.iter_errors(record)):
            # The library's other messages quote the data, and so can a path into it.
            rule = "/".join(map(str, ["#", *error.absolute_schema_path]))
            cause = f": {error.message}" if error.validator == "required" else ""
            raise BadValue(f"does not fit the schema at {rule}{cause}")


def in_oldest_draft(bundle: dict[str, Any]) -> dict[str, Any]:
    """As draft-07 if it means the same there, since older registries cannot compare a later one."""
    return bundle | {"$schema": _DRAFT_07} if _fits_draft_07(bundle) else bundle


def _fits_draft_07(value: Any) -> bool:
    """Whether this part of a 2020-12 bundle means the same there. It errs towards no."""
    if isinstance(value, list):
        return all(map(_fits_draft_07, value))
    if not isinstance(value, dict):
        return True
    if value.keys() & _AFTER_DRAFT_07 or ("$ref" in value and value.keys() - _BESIDE_A_REFERENCE):
        return False
    return all(map(_fits_draft_07, value.values()))


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))
