"""Between an author's dataclasses or pydantic models, and the plain values of Avro or JSON.

pydantic could do most of this, but it picks a union's class by shape, and so would take one event
for another that has the same fields. Avro says which branch was written, and we go by that.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from sidecar.registry.errors import AvroError


class _Field(NamedTuple):
    attribute: str
    # Its name in Avro: a pydantic alias, or else the attribute's.
    key: str
    hint: Any
    settable: bool = True


def is_record_class(cls: object) -> bool:
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or is_model(cls))


def is_model(cls: type) -> bool:
    return hasattr(cls, "model_validate") and hasattr(cls, "model_fields")


@functools.cache
def _fields(cls: Any) -> list[_Field]:
    if is_model(cls):
        cls.model_rebuild()
        return [_Field(name, f.alias or name, f.annotation) for name, f in cls.model_fields.items()]
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
    return [_Field(f.name, f.name, hints[f.name], f.init) for f in dataclasses.fields(cls)]


def to_object(hint: Any, value: Any) -> Any:
    """`value` was read with the names of its unions' records."""
    name = None
    if isinstance(value, tuple):
        name, value = value
    if not isinstance(value, dict | list | str | int) or hint is type(value) is int:
        return value
    choices = _choices(hint)
    if isinstance(value, str | int):
        enums = [each for each in choices if isinstance(each, type) and issubclass(each, Enum)]
        return _member(enums, value) if enums and type(value) not in choices else value
    if isinstance(value, list):
        hint = next((each for each in choices if get_args(each) and not _is_map(each)), Any)
        items = [to_object(next(iter(get_args(hint)), Any), item) for item in value]
        kind = get_origin(hint)
        return kind(items) if kind in (tuple, set, frozenset) else items
    classes = list(filter(is_record_class, choices))
    maps = list(filter(_is_map, choices))
    if classes and (name or not maps):
        return _instance(_class_named(name, classes), value)
    inner = get_args(maps[0])[-1] if maps and get_args(maps[0]) else Any
    return {key: to_object(inner, item) for key, item in value.items()}


def _choices(hint: Any) -> list[Any]:
    origin = get_origin(hint)
    if origin is Annotated:
        return _choices(get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [choice for each in get_args(hint) for choice in _choices(each)]
    # What a `type` statement makes.
    return _choices(hint.__value__) if hasattr(hint, "__value__") else [hint]


def _is_map(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, Mapping)


def _member(enums: list[type[Enum]], symbol: str | int) -> Enum:
    members = [member for each in enums for member in each]
    found = [m for m in members if m.value == symbol] or [m for m in members if m.name == symbol]
    if not found:
        raise AvroError(f"has a symbol that {enums[0].__name__} lacks")
    return found[0]


def _class_named(name: str | None, classes: list[type]) -> type:
    if len(classes) == 1:
        return classes[0]
    for cls in classes:
        if cls.__name__ == _short(name or ""):
            return cls
    names = ", ".join(cls.__name__ for cls in classes)
    if name is None:
        raise TypeError(f"nothing says which of {names} it holds")
    raise TypeError(f"the union of {names} needs a class named as the Avro record {name}")


def _instance(cls: Any, record: dict[str, Any]) -> Any:
    values = {
        field.key: to_object(field.hint, record[field.key])
        for field in _fields(cls)
        if field.settable and field.key in record
    }
    return cls.model_validate(values) if is_model(cls) else cls(**values)


def to_plain(schema: Any, named: Mapping[str, Any], value: Any) -> Any:
    """`schema` is as fastavro parsed it. What does not fit is left for fastavro to refuse."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    branches = [
        named.get(one, {"type": one}) if isinstance(one, str) else one
        for one in (schema if isinstance(schema, list) else [schema])
    ]
    if isinstance(value, Enum):
        symbols = [symbol for one in branches for symbol in one.get("symbols", ())]
        return value.name if value.name in symbols and value.value not in symbols else value.value
    records = [one for one in branches if "fields" in one]
    cls: Any = type(value)
    if is_record_class(cls):
        fields = {each.key: getattr(value, each.attribute) for each in _fields(cls)}
        own = [one for one in records if _short(one["name"]) == cls.__name__] or records
        if len(own) != 1:
            raise AvroError(f"has a {cls.__name__} where the schema has no such record")
        plain = to_plain(own[0], named, fields)
        return (own[0]["name"], plain) if isinstance(schema, list) else plain
    if isinstance(value, Mapping):
        if len(records) == 1:
            kinds = {field["name"]: field["type"] for field in records[0]["fields"]}
            return {key: to_plain(kinds.get(key, "null"), named, v) for key, v in value.items()}
        inner = next((one["values"] for one in branches if "values" in one), "null")
        return {key: to_plain(inner, named, item) for key, item in value.items()}
    items = [one["items"] for one in branches if "items" in one]
    if items and isinstance(value, list | tuple | set | frozenset):
        return [to_plain(items[0], named, item) for item in value]
    return value


def _short(name: str) -> str:
    return name.rpartition(".")[2]
