"""Every change between two schemas or two ODCS files, in words."""

import re
from collections.abc import Iterator

from sidecar.contracts.compatibility import Bump, Comparison
from sidecar.contracts.compatibility.differences import differences
from sidecar.contracts.compatibility.wording import shown
from sidecar.contracts.model import Contract
from sidecar.contracts.promises import Edit
from sidecar.contracts.schemas import Field, Schema, SchemaKind
from sidecar.contracts.schemas.fields import field_of, list_fields

# What the lists of fields and of promises already tell of.
_TOLD = re.compile(
    r"version$|status$|slaProperties\[[^]]*\](\.(value|unit|element|property))?$|slaProperties$"
    r"|schema(\[[^]]*\](\.physicalName)?)?$|schema.*\.(properties|quality)(\[[^]]*\])?$"
    r"|schema.*\.(required|unique|primaryKey|enum|logicalType\w*|items|map|arguments|must\w+)\b"
    r"|schema.*\.properties\[[^]]*\]\.description$|customProperties\[compatibilityMode\]"
)


def schema_edits(
    old: Contract | Schema, new: Contract | Schema, found: Comparison
) -> Iterator[Edit]:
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
    for name in ("owner", "mode"):
        if (before := getattr(old, name)) != (after := getattr(new, name)):
            yield Edit(
                name, f"changed the {name} from {before or 'none'} to {after or 'none'}", Bump.PATCH
            )
    for one in differences(dict(old.document), dict(new.document)):
        if not _TOLD.match(one.path):
            values = {"added": [one.new], "removed": [one.old]}.get(one.verb, [one.old, one.new])
            text = f"{one.verb} {one.path}: {' to '.join(map(shown, values))}"
            yield Edit(one.path, text, Bump.PATCH)


def _fields(side: Contract | Schema) -> dict[tuple[str, str], Field]:
    schema = side.schema if isinstance(side, Contract) else side
    root, fields = schema.json_schema, side.fields
    kinds = {"field": (field_of(root, "the record", [root], True), *fields), "call": schema.calls}
    if schema.kind is SchemaKind.PROTOBUF:
        # Its messages are compared one by one, whichever is the record.
        named = {each["title"]: each for each in root["$defs"].values()}
        fields = list_fields(root, {"properties": named}, depth=2)
        messages = tuple(each for each in fields if each.path in named)
        kinds = {"message": messages, **kinds, "field": tuple(x for x in fields if "." in x.path)}
    return {(kind, one.path): one for kind in kinds for one in kinds[kind]}


def _field_changes(
    before: dict[tuple[str, str], Field], after: dict[tuple[str, str], Field]
) -> Iterator[tuple[str, str]]:
    for (kind, path), new in after.items():
        need = "required" if new.required else "optional"
        if (old := before.get((kind, path))) is None:
            yield path, f"added the {f'{need} field' if kind == 'field' else kind} {path}"
            continue
        if new.type != old.type:
            yield path, f"changed {path} from {old.type} to {new.type}"
        if new.required != old.required:
            yield path, f"made {path} {need}"
        if {*new.limits} != {*old.limits}:
            was, now = (
                [x for x in a.limits if x not in b.limits] for a, b in ((old, new), (new, old))
            )
            limits = " to ".join("; ".join(side) or "no limit" for side in (was, now))
            yield path, f"changed {path} from {limits}"
        if new.description.split() != old.description.split():
            texts = f"{shown(old.description)} to {shown(new.description)}"
            yield "", f"changed the description of {path} from {texts}"
    yield from (
        (path, f"removed the {kind} {path}") for kind, path in before if (kind, path) not in after
    )


def _last_name(path: str) -> str:
    return path.replace("the record", "$").rstrip("[].*").rpartition(".")[2]
