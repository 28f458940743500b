"""What changed between two contracts, and which version that takes, for `check` and `publish`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sidecar.contracts.compatibility import Bump, Comparison, Direction, Finding, Mode, compare
from sidecar.contracts.errors import ContractError
from sidecar.contracts.listing import Side, document_edits, schema_edits
from sidecar.contracts.model import Contract
from sidecar.contracts.naming import Version
from sidecar.contracts.promises import Edit, dataset_edits, promise_edits
from sidecar.contracts.schemas import Schema


@dataclass(frozen=True)
class Change:
    """`steps` has the comparison with each version. `differences` is with the first, the latest."""

    steps: list[tuple[Side, Comparison]]
    mode: Mode
    differences: list[str]
    published: Sequence[Contract]

    @property
    def comparison(self) -> Comparison:
        """All the steps as one."""
        (_, latest), *earlier = self.steps
        findings = list(latest.findings)
        for old, comparison in earlier:
            seen = {(each.direction, each.path) for each in findings}
            new = (x for x in comparison.findings if (x.direction, x.path) not in seen)
            findings += (replace(each, reason=f"against {old}, {each.reason}") for each in new)
        return Comparison(tuple(findings), latest.shape_changed)

    @property
    def allowed(self) -> bool:
        return self.comparison.allowed_by(self.mode)

    @property
    def bump(self) -> Bump:
        bumps = [comparison.bump(self.mode) for _, comparison in self.steps]
        return Bump.MAJOR if Bump.MAJOR in bumps else bumps[0]

    @property
    def upgrade_first(self) -> tuple[str, ...]:
        return tuple(sorted({who for _, each in self.steps if (who := each.upgrade_first)}))

    @property
    def next_version(self) -> Version | None:
        """There is one if the old side is a contract."""
        if not isinstance(old := self.steps[0][0], Contract):
            return None
        latest = self.published[-1] if self.published and self.bump is Bump.MAJOR else old
        return latest.version.after(self.bump)

    @property
    def next_schema_name(self) -> str | None:
        old, version = self.steps[0][0], self.next_version
        return f"{old.dataset}.v{version.major}" if version and isinstance(old, Contract) else None


def check_change(
    old: Side, new: Side, mode: Mode | None, strict: bool, published: Sequence[Contract] = ()
) -> Change:
    """`published` is the dataset's history, if `old` is in a store."""
    # Readers rely on the published mode, so one edit cannot both loosen it and use that.
    modes = [side.mode for side in (old, new) if isinstance(side, Contract)] or [Mode.FULL]
    comparison, edits, reshaped = _compare(old, new, strict)
    steps = [(old, comparison)]
    # Two harmless steps of the schema can add up to a breaking one. Promises only grow, and an
    # older release let them shrink, so only the latest ones count.
    if isinstance(old, Contract) and reshaped:
        major = (x for x in reversed(published) if x.schema_name == old.schema_name)
        earlier = (each for each in major if each.version < old.version)
        steps += ((each, compare(each.schema, reshaped[0], strict)) for each in earlier)
    ordered = sorted(edits, key=lambda edit: -list(Bump).index(edit.bump))
    differences = list(dict.fromkeys(edit.text for edit in ordered))
    return Change(steps, mode or modes[0] | modes[-1], differences, published)


def changes(old: Contract, new: Contract) -> list[str]:
    """What differs, a line each, for people. What breaks comes first."""
    return check_change(old, new, None, strict=False).differences


def require_room(new: Contract, change: Change) -> None:
    """Refuse a version number that is too small for the change."""
    latest, needed = change.steps[0][0], change.next_version
    assert isinstance(latest, Contract) and needed
    for earlier, comparison in change.steps:
        if comparison.bump(change.mode) is Bump.MAJOR and isinstance(earlier, Contract):
            mode = f"the mode {new.mode}"
            if comparison.allowed_by(new.mode):
                mode = f"the mode {latest.mode} of the published {latest.version}"
            what = str(comparison.verdict)
            what = f"only {what}, which {mode} forbids" if comparison.upgrade_first else what
            lines = [f"{new} is refused: against {earlier.version} the change is {what}"]
            remedy = f"publish it as {needed}, under the new schema name {change.next_schema_name}"
            raise ContractError([*lines, *explain(change), remedy])
    if new.version < latest.version:
        cause = f"{latest.version} is already published, and history only grows"
        raise ContractError(f"{new} is refused: {cause}; use {needed} or later")
    if new.version < needed:
        cause = f"it differs from {latest.version}, and a patch changes no shape or promise"
        raise ContractError([f"{new} is refused: {cause}; use {needed}", *explain(change)])


def explain(change: Change) -> Iterator[str]:
    """The findings, with one line for any that goes both ways, and then the differences."""
    ways: dict[tuple[str, str], list[Finding]] = {}
    for finding in change.comparison.findings:
        ways.setdefault((finding.path, finding.reason), []).append(finding)
    for (path, reason), same in ways.items():
        directions = " and ".join(dict.fromkeys(each.direction for each in same))
        yield f"  {path} ({directions}{'' if same[0].proven else ', unproven'}): {reason}"
        for way, example in ((each.direction, each.example) for each in same if each.example):
            yield f"    {way.writer} data that {way.reader} readers cannot take: {example}"
    if change.differences:
        yield "changes:"
        yield from (f"  {difference}" for difference in change.differences)


def _schema(side: Side) -> Schema:
    return side.schema if isinstance(side, Contract) else side


def _compare(old: Side, new: Side, strict: bool) -> tuple[Comparison, list[Edit], list[Schema]]:
    """Also gives those of the new side's schemas whose shape has changed."""
    pairs, promises, edits = [("", old, new)], list[Edit](), list[Edit]()
    if not (isinstance(old, Contract) and isinstance(new, Contract)):
        for side in (side for side in (old, new) if isinstance(side, Contract)):
            side.require_one_dataset()
    else:
        promises += document_edits(old, new)
        if old.datasets or new.datasets:
            before, after = ({x.entry: x for x in side.datasets or [side]} for side in (old, new))
            pairs = [(f"{name}: ", before[name], after[name]) for name in before if name in after]
            promises += dataset_edits(before, after)
    findings, reshaped = list[Finding](), list[Schema]()
    for label, one, other in pairs:
        found = compare(_schema(one), _schema(other), strict)
        findings += (replace(each, path=label + each.path) for each in found.findings)
        reshaped += [_schema(other)] if found.shape_changed else []
        edits += (x._replace(text=label + x.text) for x in schema_edits(one, other, found))
        if isinstance(one, Contract) and isinstance(other, Contract):
            own = promise_edits(one, other)
            promises += (x if x.place == "SLA" else x._replace(text=label + x.text) for x in own)
    # Whoever relied on a promise is let down, whichever side upgrades first.
    broken = dict.fromkeys(edit for edit in promises if edit.bump is Bump.MAJOR)
    findings += (Finding(way, edit.place, edit.text) for edit in broken for way in Direction)
    is_reshaped = bool(reshaped) or any(edit.bump is not Bump.PATCH for edit in promises)
    return Comparison(tuple(findings), is_reshaped), edits + promises, reshaped
