"""The checks of states, timers and tables."""

from collections.abc import Sequence

import grpc

from sidecar.conformance.player import Player
from sidecar.conformance.rules import Broken, Rule, Skipped, Suspect
from sidecar.conformance.target import Target, sample
from sidecar.ops.words import counted
from sidecar.process.conversation import OFFERED
from sidecar.protocol import packed
from sidecar.records import Row
from sidecar.runtime.stores import OF_A_TIMER

_RECORDS = 3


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
    if not (names := [state.name for state in target.descriptor.states]):
        raise Skipped("it declares no state")

    async def left_by(*batches: Sequence[Row]) -> list[bytes | None]:
        player.forget_state()
        for rows in batches:
            if (batch := await player.deliver(rows)).failure:
                raise Skipped(f"it failed a record: {batch.failure.message}")
        return [player.store[name].get(batches[0][0].key or b"") for name in names]

    def of_a_new_key() -> list[Row]:
        return target.with_new_keys(row._replace(key=key) for row in target.records(_RECORDS))

    key = target.records(1)[0].key
    async with Player(target) as player:
        one_by_one = [[row] for row in of_a_new_key()]
        expected = await left_by(*one_by_one)
        if not any(value is not None for value in expected):
            raise Skipped("it set no state: give --records that make it set one")
        again = await left_by(*one_by_one)
        together = await left_by(of_a_new_key())
        if await left_by(*[[row] for row in of_a_new_key()]) != expected:
            return "its changes are well formed, and vary too much to be compared"
        if again != expected:
            problem = f"with no entries, the same records left {again} after leaving {expected}"
            raise Suspect(problem, Rule.ENTRIES)
        if together != expected:
            problem = f"a key's records left {expected} one by one, but {together} in one batch"
            raise Suspect(problem, Rule.ENTRIES)
    return "a key's records left the same state one by one, in one batch and a second time"


async def timers(target: Target) -> str:
    if not target.descriptor.timers:
        raise Skipped("it declares no timer")
    seen = []
    async with Player(target) as player:
        first = await player.deliver(target.fresh(_RECORDS))
        for timer in target.descriptor.timers:
            times = {
                row.key: row.timestamp for row in first.output.get(OF_A_TIMER + timer.name, ())
            }
            due = [Row(0, time, key, b"") for key, time in times.items() if time != -1]
            unset = [sample(first.rows[0].key, b"")]
            batch = await player.deliver(due or unset, timer=timer.name)
            if due and batch.failure and batch.is_refused:
                problem = f"it failed a timer that it had set: {batch.failure.message}"
                raise Suspect(problem, Rule.TIMERS, batch.batch_id)
            keys = counted(len(due), "key") if due else "a key that had not set it"
            seen.append(f"{timer.name} fired for {keys}")
    return ", ".join(seen)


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
