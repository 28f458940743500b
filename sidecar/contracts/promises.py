"""How a contract's rules, commitments and topic have changed, and which version step each takes."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from sidecar.contracts.commitments import Commitment
from sidecar.contracts.compatibility import Bump, Direction, compare
from sidecar.contracts.expectations import Expectation, Limit, Required, Unique
from sidecar.contracts.model import Contract, Rule
from sidecar.contracts.schemas import SchemaKind, parse_schema

_Promise = TypeVar("_Promise", Expectation, Commitment, Rule)


class Edit(NamedTuple):
    place: str
    text: str
    bump: Bump


def promise_edits(old: Contract, new: Contract) -> Iterator[Edit]:
    # As the standard has it, the name serves where there is no physical one.
    was, now = (side.topic or (side.inline_schema and side.entry) for side in (old, new))
    if was != now:
        text = f"changed the topic from {was or 'none'} to {now or 'none'}"
        yield Edit("topic", text, Bump.MAJOR if was else Bump.MINOR)
    was, now = old.schema.title, new.schema.title
    if old.schema.kind is new.schema.kind is SchemaKind.PROTOBUF and was != now and not new.message:
        yield Edit("$", f"the record is now {now}; to keep it, end the url in #{was}", Bump.MAJOR)
    yield from _edits("expectation", old.expectations, new.expectations, _is_expected)
    yield from _edits("rule", old.rules, new.rules, _is_ruled)
    yield from _edits("commitment", old.commitments, new.commitments, _is_committed)


def dataset_edits(old: Collection[str], new: Collection[str]) -> Iterator[Edit]:
    yield from (Edit(x, f"removed the dataset {x}", Bump.MAJOR) for x in old if x not in new)
    yield from (Edit(x, f"added the dataset {x}", Bump.MINOR) for x in new if x not in old)


def _edits(
    kind: str,
    old: Sequence[_Promise],
    new: Sequence[_Promise],
    is_kept: Callable[[_Promise, Sequence[_Promise]], bool],
) -> Iterator[Edit]:
    """`is_kept` says whether one promise follows from some others."""
    before, after = _by_text(old), _by_text(new)
    added = [text for text in after if text not in before]
    place = "SLA" if kind == "commitment" else "rules"
    for text, gone in ((text, gone) for text, gone in before.items() if text not in after):
        is_safe = is_kept(gone, new)
        if other := next((x for x in added if _subject(after[x]) == _subject(gone)), None):
            added.remove(other)
            is_old = is_kept(after[other], old)
            verb = "changed" if is_safe == is_old else "tightened" if is_safe else "loosened"
            bump = Bump.MAJOR if not is_safe else Bump.PATCH if is_old else Bump.MINOR
            yield Edit(place, f"{verb} the {kind} {text} to {other}", bump)
        else:
            yield Edit(place, f"removed the {kind} {text}", Bump.PATCH if is_safe else Bump.MAJOR)
    for text in added:
        bump = Bump.PATCH if is_kept(after[text], old) else Bump.MINOR
        yield Edit(place, f"added the {kind} {text}", bump)


def _by_text(promises: Sequence[_Promise]) -> dict[str, _Promise]:
    """A rule that is checked is told of as its expectation."""
    told = (x for x in promises if not (isinstance(x, Rule) and x.is_checked))
    return {f"{x} of {getattr(x, 'element', '')}".removesuffix(" of "): x for x in told}


def _subject(promise: Expectation | Commitment | Rule) -> Hashable:
    if isinstance(promise, Expectation):
        return promise.field, promise.rule.split()[0]
    return promise.name if isinstance(promise, Commitment) else promise.subject or promise.text


def _is_expected(one: Expectation, by: Sequence[Expectation]) -> bool:
    binding = [other for other in by if other.is_advisory <= one.is_advisory]
    if isinstance(one, Unique):
        keys = ({x.field, *x.together_with} for x in binding if isinstance(x, Unique))
        return any(key <= {one.field, *one.together_with} for key in keys)
    own = [other for other in binding if other.field == one.field]
    if isinstance(one, Required):
        is_lax = one.if_parent or "." not in one.field
        return any(isinstance(x, Required) and (is_lax or not x.if_parent) for x in own)
    assert isinstance(one, Limit)
    # A range of times is compared as numbers, which says nothing of how the time is written.
    alike = [x.keywords for x in own if isinstance(x, Limit) and x.is_of_times == one.is_of_times]
    kept, wanted = parse_schema({"allOf": [True, *alike]}), parse_schema(one.keywords)
    return compare(kept, wanted, strict=True).holds(Direction.BACKWARD)


def _is_ruled(one: Rule, by: Sequence[Rule]) -> bool:
    return any(
        _subject(other) == _subject(one)
        and other.is_advisory <= one.is_advisory
        and (other.unit == one.unit or other.high == 0)
        and one.low <= other.low
        and other.high <= one.high
        for other in by
    )


def _is_committed(one: Commitment, by: Sequence[Commitment]) -> bool:
    same = [other for other in by if (other.name, other.element) == (one.name, one.element)]
    if (least := one.strength) is None:
        return any(other.value == one.value for other in same)
    return any(other.strength is not None and other.strength >= least for other in same)
