"""The check of empty and null parts. It may fail any such record, but must not misread one."""

from collections import Counter
from collections.abc import Sequence

from sidecar.conformance.player import Batch, Player
from sidecar.conformance.rules import Broken, Doubtful, Rule, Suspect
from sidecar.conformance.target import Target
from sidecar.records import Row

_ODD_PARTS: dict[str, dict[str, object]] = {
    "a null key": {"key": None},
    "an empty key": {"key": b""},
    "a binary key": {"key": b"\x00\xff\xfe"},
    "a null value": {"value": None},
    "an empty value": {"value": b""},
    "a null header value": {"headers": [("a", None), ("b", b"1")]},
    "an empty header": {"headers": [("", b""), ("c", b"22")]},
    "a repeated header": {"headers": [("größe", b"\xff"), ("größe", b"333")]},
    "no timestamp": {"timestamp": -1},
    # Last, so that whatever the others have shifted shows in it.
    "nothing odd": {},
}


async def empty_and_null(target: Target) -> str:
    [usual] = target.records(1)
    rows = {
        name: target.with_new_keys([usual])[0]._replace(**parts)  # type: ignore[arg-type]
        for name, parts in _ODD_PARTS.items()
    }
    async with Player(target) as player:
        alone: dict[str, Batch] = {}
        for name, row in rows.items():
            try:
                alone[name] = await player.deliver([row])
            except Broken as broken:
                problem = f"given {name}, {broken}"
                raise type(broken)(problem, broken.rule, player.last_batch_id) from None
        taken = {name: batch for name, batch in alone.items() if not batch.failure}
        forwarded = [part for part in ("key", "value", "headers") if _forwards(part, taken)]
        if taken:
            together = await _together(target, player, [rows[name] for name in taken])
            _check_not_garbled(together, list(taken.values()), forwarded)
        # Only the packed protocol has a null value.
        nullable = ("key", "value") if target.is_packed else ("key",)
        _check_kept_apart(taken, [part for part in nullable if part in forwarded])
    failed = [name for name in alone if name not in taken]
    if not taken or not failed:
        return f"it {'acknowledged' if taken else 'failed'} each of {len(alone)} records"
    return f"it failed, and so would stall on, a record with {' or '.join(failed)}"


def _forwards(part: str, taken: dict[str, Batch]) -> bool:
    """Whether its emits have this part of their records, wherever a record has one."""
    pairs = [
        (getattr(batch.rows[0], part), getattr(emit, part))
        for batch in taken.values()
        for emit in batch.emits
    ]
    same = [_flat(theirs) == _flat(ours) for ours, theirs in pairs if ours]
    return bool(same) and all(same)


def _flat(part: bytes | Sequence[tuple[str, bytes | None]] | None) -> object:
    """Comparable, whichever protocol it has been through."""
    if part is None or isinstance(part, bytes):
        return part or b""
    return tuple((name, value or b"") for name, value in part)


def _check_kept_apart(taken: dict[str, Batch], parts: Sequence[str]) -> None:
    def swapped(name: str, part: str, other: bytes | None) -> bool:
        return name in taken and any(getattr(emit, part) == other for emit in taken[name].emits)

    for part in parts:
        if swapped(name := f"a null {part}", part, b""):
            problem = f"it passes each {part} on as it is, but turned {name} into an empty one"
            raise Broken(problem, Rule.NULLS, taken[name].batch_id)
    # Some streamlets mean to, as FLOW_OUTLET_<PORT>_EMPTY_AS_TOMBSTONE does.
    for part in parts:
        if swapped(f"an empty {part}", part, None):
            raise Doubtful(f"it passes each {part} on as it is, but made an empty one null")


async def _together(target: Target, player: Player, rows: Sequence[Row]) -> Batch:
    """To fail them is to misread them, if it takes as many ordinary records in between."""
    for _ in range(2):
        player.forget_state()
        together = await player.deliver(rows)
        if not together.refusal:
            return together
        reason = together.refusal.message
        ordinary = [row for _ in rows for row in target.fresh(1)]
        if (await player.deliver(ordinary)).failure:
            return together
    problem = "it acknowledges each of these records alone, but failed them in one batch"
    raise Suspect(f"{problem}: {reason}", Rule.NULLS, together.batch_id)


def _check_not_garbled(together: Batch, alone: Sequence[Batch], forwarded: Sequence[str]) -> None:
    expected: list[Row] = [emit for batch in alone for emit in batch.emits]
    # With another number of emits, it works on the batch as a whole.
    for part in forwarded if len(together.emits) == len(expected) else ():
        ours, theirs = (
            Counter(_flat(getattr(row, part)) for row in rows)
            for rows in (expected, together.emits)
        )
        if ours != theirs:
            problem = f"it passes on the {part} of each record alone, but garbled them in one batch"
            raise Suspect(problem, Rule.NULLS, together.batch_id)
