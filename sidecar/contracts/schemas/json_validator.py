"""The validator for bundled JSON Schemas: `jsonschema`, with formats on and exact decimals."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import jsonschema
from referencing import Registry

from sidecar.contracts.schemas.keywords import Node, type_of
from sidecar.contracts.schemas.model import Violation, join_path

# A fixed list, so that a record's fate does not depend on which other packages are installed.
FORMATS = jsonschema.FormatChecker(())
FORMATS.checkers = {
    name: jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers[name]
    for name in ("date", "date-time", "time", "email", "ipv4", "ipv6", "uri", "uri-reference")
}
UUID = r"^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\Z"


@FORMATS.checks("uuid")
def _is_uuid(value: object) -> bool:
    # The stock check lets any number of extra hyphens through.
    return not isinstance(value, str) or re.search(UUID, value) is not None


_MESSAGES = {
    "const": "must be {}",
    "enum": "must be one of {}",
    "format": "must have the format {}",
    "pattern": "must match the pattern {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "exclusiveMaximum": "must be below {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "minProperties": "must have at least {} properties",
    "maxProperties": "must have at most {} properties",
    "uniqueItems": "must not hold an item twice",
    "items": "has more items than the schema allows",
    "anyOf": "fits none of the alternatives",
    "oneOf": "must fit exactly one of the alternatives",
    "None": "holds a value where the schema allows none",
}


def exact(number: float) -> Fraction:
    """The number as it was written: 0.1 is a tenth, not the float nearest to it."""
    return Fraction(repr(float(number))) if isinstance(number, float) else Fraction(number)


def _multiple_of(validator: Any, step: float, value: Any, schema: Node) -> Iterator[Any]:
    # The stock check divides floats, and so finds that 19.99 is no multiple of 0.01.
    if not validator.is_type(value, "number"):
        return
    if (isinstance(value, float) and not math.isfinite(value)) or exact(value) % exact(step):
        yield jsonschema.ValidationError(f"is not a multiple of {step}")


def json_validator(bundle: Node, guards: Mapping[str, Callable[[Any, Any], None]] = {}) -> Any:
    """A guard is called before its keyword, with that keyword's value and the record's.

    It may raise, to end a check that would take too long.
    """
    stock = jsonschema.Draft202012Validator
    keywords: dict[str, Any] = {"multipleOf": _multiple_of}

    def guarded(keyword: str, validator: Any, expected: Any, value: Any, schema: Any) -> Any:
        guards[keyword](expected, value)
        return stock.VALIDATORS[keyword](validator, expected, value, schema)

    keywords |= {keyword: partial(guarded, keyword) for keyword in guards}
    if isinstance(bundle, dict):
        # On meeting `$schema` through a `$ref`, jsonschema would go back to its stock class.
        bundle = {key: value for key, value in bundle.items() if key != "$schema"}
    extended = jsonschema.validators.extend(stock, keywords)  # type: ignore[no-untyped-call]
    return extended(bundle, format_checker=FORMATS, registry=Registry())


def json_violations(validator: Any, record: object) -> list[Violation]:
    found = (one for error in validator.iter_errors(record) for one in _violations(error))
    return list(dict.fromkeys(found))


def _violations(error: Any) -> Iterator[Violation]:
    keyword, expected, value = str(error.validator), error.validator_value, error.instance
    here = tuple(error.absolute_path)
    if meant := _meant_alternative(error):
        for inner in meant:
            yield from _violations(inner)
    elif keyword == "required":
        for name in expected:
            if name not in value:
                yield Violation(join_path((*here, name)), "is required")
    elif keyword == "additionalProperties":
        patterns = error.schema.get("patternProperties", ())
        for name in value:
            declared = name in error.schema.get("properties", ())
            if not declared and not any(re.search(pattern, name) for pattern in patterns):
                yield Violation(join_path((*here, name[:100])), "is not allowed")
    elif keyword == "type":
        wanted = expected if isinstance(expected, str) else " or ".join(expected)
        yield Violation(join_path(here), f"must be {wanted}, not {type_of(value)}")
    elif keyword == "anyOf" and "x-type" in error.schema:
        yield Violation(join_path(here), f"must be {error.schema['x-type']}")
    elif keyword == "dependentRequired":
        yield Violation(join_path(here), error.message)
    else:
        shown = json.dumps(getattr(expected, "written", expected), ensure_ascii=False)
        shown = shown if len(shown) <= 200 else f"{shown[:200]}..."
        message = _MESSAGES.get(keyword, f"breaks the schema's {keyword} rule")
        yield Violation(join_path(here), message.format(shown))


def _meant_alternative(error: Any) -> list[Any]:
    """The errors of the only alternative whose type and tag the value has, if there is one."""
    branches: dict[int, list[Any]] = {}
    for inner in error.context:
        branches.setdefault(inner.relative_schema_path[0] if inner.schema else -1, []).append(inner)
    likely = [
        errors
        for errors in branches.values()
        if not any((one.validator, len(one.path)) in (("type", 0), ("const", 1)) for one in errors)
    ]
    return likely[0] if len(likely) == 1 else []


def closest_error(error: Any) -> Any:
    """Among the alternatives that a metaschema allows, the one the author most likely meant."""
    while error.context:
        error = max(error.context, key=lambda one: (len(one.path), one.validator != "type"))
    return error
