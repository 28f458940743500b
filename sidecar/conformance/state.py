"""The checks of states, timers and tables."""

import contextlib
from collections.abc import Sequence
from time import time

import grpc

from sidecar.conformance.player import Player
from sidecar.conformance.rules import Broken, Doubtful, Rule, Skipped, Suspect, Untested
from sidecar.conformance.target import Target, sample
from sidecar.ops.words import counted
from sidecar.process.conversation import OFFERED
from sidecar.protocol import packed
from sidecar.records import Row
from sidecar.runtime.stores import OF_A_TIMER

_RECORDS = 3
_TEN_YEARS = 10 * 365 * 86_400


async def state_not_offered(target: Target) -> str:
    if not target.descriptor.needs_store:
        raise Skipped("it declares no state, timer or table")
    player = Player(target, offer=[name for name in OFFERED if name != packed.STATE])
    try:
        async with player:
            raise Broken("it answered Ready, though `state` was not offered", Rule.STATE_OFFER)
    except Broken as broken:
        if broken.rule is not Rule.READY:
            raise
        # CANCELLED is our own doing, when it has said nothing.
        code = await player.conversation.call.code()
        if code in (grpc.StatusCode.OK, grpc.StatusCode.CANCELLED):
            raise Broken(str(broken), Rule.STATE_OFFER) from None
    return f"it turned the Start down with {code.name}"


async def states(target: Target) -> str:
    """One key gets a few records in several ways, which must all leave the same states."""
    if not target.descriptor.states:
        raise Skipped("it declares no state")

    def of_a_new_key() -> list[Row]:
        rows = target.records(_RECORDS)
        return target.with_new_keys(row._replace(key=rows[0].key) for row in rows)

    async with Player(target) as player:
        rows = of_a_new_key()
        expected, answers = await _left_by(target, player, *([row] for row in rows))
        if expected == [None] * len(expected):
            raise Untested("it set no state: give --records that make it set one")
        again, _ = await _left_by(target, player, *([row] for row in rows))
        together, _ = await _left_by(target, player, of_a_new_key())
        # Last, so that a state which follows the clock shows as one that varies.
        if (await _left_by(target, player, *([row] for row in of_a_new_key())))[0] != expected:
            return "its changes are well formed, and vary too much to be compared"
        if again != expected:
            problem = f"with no entries, the same records left {again} after leaving {expected}"
            raise Suspect(problem, Rule.ENTRIES)
        if together != expected:
            problem = f"a key's records left {expected} one by one, but {together} in one batch"
            raise Suspect(problem, Rule.ENTRIES)
        if [(await _left_by(target, player, [row]))[1][0] for row in rows] == answers:
            raise Untested("a stored state made no difference to it: does it read Batch.entries?")
        await _check_binary_keys(target, player, rows[0])
    return "a key's records left the same state one by one, in one batch and a second time"


async def _left_by(
    target: Target, player: Player, *batches: Sequence[Row]
) -> tuple[list[bytes | None], list[object]]:
    """From an empty store: the last record's states in the end, and what each batch answered."""
    player.forget_state()
    answers: list[object] = []
    for rows in batches:
        if (batch := await player.deliver(rows)).failure:
            raise Skipped(f"it failed a record: {batch.failure.message}")
        answers.append({name: [row.value for row in each] for name, each in batch.output.items()})
    key = batches[-1][-1].key or b""
    return [player.store[state.name].get(key) for state in target.descriptor.states], answers


async def _check_binary_keys(target: Target, player: Player, row: Row) -> None:
    """Decoded as UTF-8 with replacement, these two keys would be one."""
    first, second = (row._replace(key=(row.key or b"") + end) for end in (b"\xfe", b"\xff"))
    # It may fail such a key, which loses nothing.
    with contextlib.suppress(Skipped):
        alone, _ = await _left_by(target, player, [second])
        if (together := (await _left_by(target, player, [first, second]))[0]) != alone:
            problem = (
                f"the key {second.key!r} got {together} after {first.key!r}, and {alone} alone"
            )
            raise Suspect(problem, Rule.KEYS)


async def timers(target: Target) -> str:
    if not target.descriptor.timers:
        raise Skipped("it declares no timer")
    seen = []
    async with Player(target) as player:
        first = await player.deliver(target.fresh(_RECORDS))
        for timer in target.descriptor.timers:
            changes = first.output.get(OF_A_TIMER + timer.name, ())
            times = {row.key: row.timestamp for row in changes}
            due = [Row(0, at, key, b"") for key, at in times.items() if at != -1]
            for row in due:
                _check_unit(timer.name, row.timestamp, first.batch_id)
            unset = [sample(first.rows[0].key, b"")]
            batch = await player.deliver(due or unset, timer=timer.name)
            if due and batch.refusal:
                problem = f"it failed a timer that it had set: {batch.refusal.message}"
                if target.descriptor.tables:
                    raise Doubtful(f"{problem}. That may be for want of a table's row")
                raise Suspect(problem, Rule.TIMERS, batch.batch_id)
            keys = counted(len(due), "key") if due else "a key that had not set it"
            seen.append(f"{timer.name} fired for {keys}")
    return ", ".join(seen)


def _check_unit(timer: str, at: int, batch_id: int) -> None:
    for unit, per_second in (("seconds", 1), ("microseconds", 10**6), ("nanoseconds", 10**9)):
        if abs(at / per_second - time()) < _TEN_YEARS:
            problem = f"it set the timer {timer!r} for {at}, which looks like a time in {unit}"
            raise Broken(problem, Rule.MILLISECONDS, batch_id)


async def tables(target: Target) -> str:
    if not target.descriptor.tables:
        raise Skipped("it declares no table")
    async with Player(target) as player:
        rows = target.records(1)
        without = rows[0]._replace(key=(rows[0].key or b"") + b"-without-a-row")
        for table in target.descriptor.tables:
            value = target.samples(table.name)[0].value
            player.store[table.name].setdefault(rows[0].key or b"", value or b"")
        batches = [await player.deliver(each) for each in (rows, [without], [without, *rows])]
    with_row, no_row, _ = ("failed" if batch.failure else "acknowledged" for batch in batches)
    return f"it {with_row} a record whose key has a row, and {no_row} one whose key has none"
