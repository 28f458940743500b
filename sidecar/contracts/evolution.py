"""What changed between two contracts, and which version that takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sidecar.contracts.compatibility import Bump, Comparison, Finding, Mode, Verdict, compare
from sidecar.contracts.errors import ContractError
from sidecar.contracts.model import Contract
from sidecar.contracts.naming import Version
from sidecar.contracts.schemas import Schema, SchemaError


@dataclass(frozen=True)
class Step:
    """How a new schema compares with one published version."""

    earlier: Contract
    comparison: Comparison


@dataclass(frozen=True)
class Change:
    """The result of `check_change`. There is a next version if the old side is a contract."""

    comparison: Comparison
    mode: Mode
    differences: list[str]
    next_version: Version | None
    next_schema_name: str | None

    @property
    def allowed(self) -> bool:
        return self.comparison.allowed_by(self.mode)

    @property
    def bump(self) -> Bump:
        return self.comparison.bump(self.mode)


def check_change(
    old: Contract | Schema, new: Contract | Schema, mode: Mode | None, strict: bool
) -> Change:
    before, after = (side.schema if isinstance(side, Contract) else side for side in (old, new))
    contracts = [side for side in (old, new) if isinstance(side, Contract)]
    mode = mode or (contracts[0].mode | contracts[-1].mode if contracts else Mode.FULL)
    comparison = _compare(before, after, strict)
    differences = list(_field_changes(before, after))
    if len(contracts) == 2:
        differences += _promise_changes(*contracts)
    if not isinstance(old, Contract):
        return Change(comparison, mode, differences, None, None)
    version = old.version.after(comparison.bump(mode))
    return Change(comparison, mode, differences, version, f"{old.dataset}.v{version.major}")


def compare_with_major(major: Sequence[Contract], schema: Schema, strict: bool) -> list[Step]:
    """Against every version, latest first: two harmless steps can add up to a breaking one."""
    return [Step(old, _compare(old.schema, schema, strict)) for old in reversed(major)]


def _binding(mode: Mode, steps: Sequence[Step]) -> Mode:
    """Readers rely on the published mode, so one edit cannot both loosen it and use that."""
    return mode | steps[0].earlier.mode


def smallest_version(published: Sequence[Contract], steps: Sequence[Step], mode: Mode) -> Version:
    mode = _binding(mode, steps)
    if any(step.comparison.bump(mode) is Bump.MAJOR for step in steps):
        return published[-1].version.after(Bump.MAJOR)
    return steps[0].earlier.version.after(steps[0].comparison.bump(mode))


def require_room(new: Contract, published: Sequence[Contract], steps: Sequence[Step]) -> None:
    """Refuse a version number that is too small for the change."""
    if not steps:
        return
    needed = smallest_version(published, steps, new.mode)
    latest = steps[0].earlier
    for step in steps:
        if step.comparison.bump(_binding(new.mode, steps)) is Bump.MAJOR:
            raise ContractError(_needs_major(new, latest, step, needed))
    if new.version < latest.version:
        raise ContractError(
            f"{new} is refused: {latest.version} is already published, and history only grows; "
            f"use {needed} or later"
        )
    if new.version < needed:
        raise ContractError(
            f"{new} is refused: the schema's shape differs from {latest.version}, and a patch "
            f"changes no shape; use {needed}"
        )


def _needs_major(new: Contract, latest: Contract, step: Step, needed: Version) -> Iterator[str]:
    verdict = step.comparison.verdict
    one_way = verdict in (Verdict.BACKWARD_COMPATIBLE, Verdict.FORWARD_COMPATIBLE)
    mode = f"the mode {new.mode}"
    if step.comparison.allowed_by(new.mode):
        mode = f"the mode {latest.mode} of the published {latest.version}"
    what = f"only {verdict}, which {mode} forbids" if one_way else verdict
    yield f"{new} is refused: against {step.earlier.version} the change is {what}"
    for finding in step.comparison.findings:
        yield from finding_lines(finding)
    yield f"publish it as {needed}, under the new schema name {new.dataset}.v{needed.major}"


def finding_lines(finding: Finding) -> Iterator[str]:
    doubt = "" if finding.proven else ", unproven"
    yield f"  {finding.path} ({finding.direction}{doubt}): {finding.reason}"
    if finding.example is not None:
        way = finding.direction
        yield f"    {way.writer} data that {way.reader} readers cannot take: {finding.example}"


def changes(old: Contract, new: Contract) -> list[str]:
    """What differs, a line each, for people."""
    found = list(_field_changes(old.schema, new.schema))
    if not found and _compare(old.schema, new.schema).shape_changed:
        found.append("changed the schema's constraints")
    return found + _promise_changes(old, new)


def _compare(old: Schema, new: Schema, strict: bool = False) -> Comparison:
    try:
        return compare(old, new, strict=strict)
    except SchemaError as error:
        raise ContractError(error.problems) from None


def _promise_changes(old: Contract, new: Contract) -> list[str]:
    found = [
        *_added_and_removed("expectation", old.expectations, new.expectations),
        *_added_and_removed("commitment", old.commitments, new.commitments),
    ]
    for name, before, after in (
        ("dataset", old.dataset, new.dataset),
        ("owner", old.owner, new.owner),
        ("mode", old.mode, new.mode),
        ("topic", old.topic, new.topic),
    ):
        if before != after:
            found.append(f"changed the {name} from {before or 'none'} to {after or 'none'}")
    return found


def _field_changes(old: Schema, new: Schema) -> Iterator[str]:
    before = {field.path: field for field in old.fields}
    after = {field.path: field for field in new.fields}
    for path, field in after.items():
        need = "required" if field.required else "optional"
        if path not in before:
            yield f"added the {need} field {path}"
            continue
        if field.type != before[path].type:
            yield f"changed {path} from {before[path].type} to {field.type}"
        if field.required != before[path].required:
            yield f"made {path} {need}"
    yield from (f"removed the field {path}" for path in before if path not in after)


def _added_and_removed(kind: str, old: Iterable[object], new: Iterable[object]) -> Iterator[str]:
    before, after = list(map(str, old)), list(map(str, new))
    yield from (f"removed the {kind} {text}" for text in before if text not in after)
    yield from (f"added the {kind} {text}" for text in after if text not in before)
