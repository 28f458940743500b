"""Whether two JSON Schemas say the same, apart from notes, order and where definitions are kept."""

from typing import Any

from sidecar.contracts.schemas import keywords
from sidecar.contracts.schemas.keywords import Node, comparable, target, type_names

_NO_SHAPE = keywords.ANNOTATIONS | {"$schema", "$defs"}


def same_shape(old_root: Node, new_root: Node) -> bool:
    waiting, seen = [(old_root, new_root)], set()
    while waiting:
        pair = waiting.pop()
        if (key := (id(pair[0]), id(pair[1]))) in seen:
            continue
        seen.add(key)
        old, new = _shape(old_root, pair[0]), _shape(new_root, pair[1])
        if old.keys() != new.keys():
            return False
        for keyword, one in old.items():
            other = new[keyword]
            if keyword == "$ref":
                waiting.append((target(old_root, one), target(new_root, other)))
            elif keyword in keywords.ONE_SCHEMA:
                waiting.append((one, other))
            elif keyword in keywords.SCHEMA_LIST and len(one) == len(other):
                waiting += zip(one, other, strict=True)
            elif keyword in keywords.SCHEMA_MAP and one.keys() == other.keys():
                waiting += ((one[name], other[name]) for name in one)
            elif keyword in ("required", "enum", "type"):
                if set(map(comparable, one)) != set(map(comparable, other)):
                    return False
            elif comparable(one) != comparable(other):
                return False
    return True


def _shape(root: Node, node: Node) -> dict[str, Any]:
    if isinstance(node, bool):
        return {} if node else {"enum": []}
    shape = {key: value for key, value in node.items() if key not in _NO_SHAPE}
    if shape.keys() == {"$ref"}:
        return _shape(root, target(root, shape["$ref"]))
    if shape.get("required") == []:
        del shape["required"]
    return shape | {"type": type_names(shape)} if "type" in shape else shape
