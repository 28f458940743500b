"""A bundled 2020-12 JSON Schema in the dialect that AsyncAPI reads, which is draft-07.

What draft-07 cannot say is left out.
"""

import json
from typing import Any

from sidecar.catalog.exports.markdown import plain
from sidecar.catalog.names import slug
from sidecar.contracts.schemas import keywords

_LEFT_OUT = frozenset(
    ("$schema", "$defs", "unevaluatedItems", "unevaluatedProperties", "minContains", "maxContains")
)


def as_components(bundle: Any, name: str) -> dict[str, Any]:
    """The schema under `name`, and its definitions beside it, for `components.schemas`."""
    definitions = bundle.get("$defs", {}) if isinstance(bundle, dict) else {}
    names = {f"#/$defs/{each}": slug(f"{name} {each}") for each in definitions} | {"#": name}
    parts = {"#": bundle} | {f"#/$defs/{each}": part for each, part in definitions.items()}
    return {names[place]: _convert(part, names) for place, part in parts.items()}


def _convert(node: Any, names: dict[str, str]) -> Any:
    if not isinstance(node, dict):
        return node
    result: dict[str, Any] = {}
    for keyword, value in node.items():
        if keyword in _LEFT_OUT or keyword == "$ref":
            continue
        if keyword in keywords.ONE_SCHEMA:
            result[keyword] = _convert(value, names)
        elif keyword in keywords.SCHEMA_LIST:
            result[keyword] = [_convert(each, names) for each in value]
        elif keyword in keywords.SCHEMA_MAP:
            result[keyword] = {key: _convert(each, names) for key, each in value.items()}
        elif keyword == "description":
            result[keyword] = plain(value)
        # AsyncAPI tools follow a `$ref` even inside an example or a constant.
        elif '"$ref": ' not in json.dumps(value):
            result[keyword] = value
    if node.get("minContains") == 0:
        result.pop("contains", None)
    if "prefixItems" in result:
        result["additionalItems"] = result.get("items", True)
        result["items"] = result.pop("prefixItems")
    also = [
        {"dependencies": result.pop(keyword)}
        for keyword in ("dependentRequired", "dependentSchemas")
        if keyword in result
    ]
    if "$ref" in node:
        reference = {"$ref": f"#/components/schemas/{names[node['$ref']]}"}
        if not result and not also:
            return reference
        # Draft-07 ignores whatever stands beside a reference.
        also.append(reference)
    if also:
        result["allOf"] = [*result.get("allOf", ()), *also]
    return result
