"""Every change between two schemas or two ODCS files, in words."""

import re
from collections.abc import Iterator
from typing import Any

from sidecar.contracts.compatibility import Bump, Comparison
from sidecar.contracts.compatibility.differences import differences
from sidecar.contracts.compatibility.wording import shown
from sidecar.contracts.model import Contract
from sidecar.contracts.promises import Edit
from sidecar.contracts.schemas import Field, Schema, SchemaKind
from sidecar.contracts.schemas.fields import field_of, list_fields

Side = Contract | Schema
# By what it is, such as a field or a call, and its path.
_Named = dict[tuple[str, str], Field]

# The keys that the lists of fields and of promises tell of, by the key that holds them.
_OF_A_VALUE = "required|unique|primaryKey|logicalTypeOptions"
_TOLD = dict.fromkeys(("items", "value"), _OF_A_VALUE) | {
    "": "version|status",
    "schema": "physicalName",
    "properties": f"{_OF_A_VALUE}|description",
    "quality": r"type|metric|rule|arguments|query|engine|implementation|unit|must\w+",
    "slaProperties": "value|unit|element",
}
_WHOLE_ENTRY = re.compile(r"(.*\.properties|schema|slaProperties)(\[[^]]*\])?")
# Promises that nothing here can weigh, so that any change counts as loosening them.
_BINDING = re.compile(r".*\.(relationships|valueExt|map\.key)\b|servers\[.*\.format$")


def schema_edits(old: Side, new: Side, found: Comparison) -> Iterator[Edit]:
    """One that a finding is about counts as major, so that it comes first."""
    unlisted = {_last_name(finding.path): finding for finding in reversed(found.findings)}
    blamed, is_silent = set(unlisted), found.shape_changed
    for path, text in _field_changes(_fields(old), _fields(new)):
        if path:
            unlisted.pop(_last_name(path), None)
            is_silent = False
        step = Bump.MAJOR if _last_name(path) in blamed else Bump.MINOR
        yield Edit(path, text, step if path else Bump.PATCH)
    for finding in reversed(unlisted.values()):
        yield Edit(finding.path, f"changed {finding.path}: {finding.reason}", Bump.MAJOR)
    if is_silent and not unlisted:
        yield Edit("$", "changed the schema's constraints", Bump.MINOR)


def document_edits(old: Contract, new: Contract) -> Iterator[Edit]:
    for name in ("owner", "mode") if old.datasets or new.datasets else ("owner", "mode", "entry"):
        before, after = (getattr(side, name) or "none" for side in (old, new))
        if before != after:
            yield Edit(name, f"changed the {name} from {before} to {after}", Bump.PATCH)
    for one in differences(_untold(dict(old.document)), _untold(dict(new.document))):
        key, is_inline = one.steps[-1], old.inline_schema and ".properties[" in one.path
        is_told = _WHOLE_ENTRY.fullmatch(one.path) or "[compatibilityMode]" in one.steps
        if not (is_told or (key == "logicalType" and _all_fields(old) != _all_fields(new))):
            values = {"added": [one.new], "removed": [one.old]}.get(one.verb, [one.old, one.new])
            text = f"{one.verb} {one.path}: {' to '.join(map(shown, values))}"
            bump = Bump.MINOR if one.verb == "added" else Bump.MAJOR
            is_binding = _BINDING.match(one.path) or (key == "physicalType" and is_inline)
            yield Edit(one.path, text, bump if is_binding else Bump.PATCH)


def _all_fields(contract: Contract) -> list[tuple[Field, ...]]:
    return [each.fields for each in contract.datasets or (contract,)]


def _untold(value: Any, holder: str = "") -> Any:
    if isinstance(value, list):
        return [kept for item in value if (kept := _untold(item, holder)) != {}]
    if not isinstance(value, dict):
        return value
    told = _TOLD.get(holder, "")
    rest = {key: _untold(item, key) for key, item in value.items() if not re.fullmatch(told, key)}
    is_bare_value = (holder, *rest) == ("enum", "value")
    return {} if is_bare_value else {key: item for key, item in rest.items() if item != []}


def _fields(side: Side) -> _Named:
    schema = side.schema if isinstance(side, Contract) else side
    root, fields = schema.json_schema, side.fields
    kinds = {"field": (field_of(root, "the record", [root], True), *fields), "call": schema.calls}
    if schema.kind is SchemaKind.PROTOBUF:
        # Its messages are compared one by one, whichever is the record.
        named = {each["title"]: each for each in root["$defs"].values()}
        fields = list_fields(root, {"properties": named}, depth=2)
        messages = tuple(each for each in fields if each.path in named)
        own = Field("the record", schema.title, True), *(x for x in fields if "." in x.path)
        kinds = {"message": messages, **kinds, "field": own}
    return {(kind, one.path): one for kind in kinds for one in kinds[kind]}


def _field_changes(before: _Named, after: _Named) -> Iterator[tuple[str, str]]:
    for (kind, path), new in after.items():
        need = "required" if new.required else "optional"
        if (old := before.get((kind, path))) is None:
            yield path, f"added the {f'{need} field' if kind == 'field' else kind} {path}"
            continue
        if new.type != old.type:
            yield path, f"changed {path} from {old.type} to {new.type}"
        if new.required != old.required:
            yield path, f"made {path} {need}"
        was = "; ".join(x for x in old.limits if x not in new.limits) or "no limit"
        now = "; ".join(x for x in new.limits if x not in old.limits) or "no limit"
        if was != now:
            yield path, f"changed {path} from {was} to {now}"
        if new.description.split() != old.description.split():
            texts = f"{shown(old.description)} to {shown(new.description)}"
            yield "", f"changed the description of {path} from {texts}"
    for kind, path in (key for key in before if key not in after):
        yield path, f"removed the {kind} {path}"


def _last_name(path: str) -> str:
    return path.replace("the record", "$").rstrip("[].*").rpartition(".")[2]
