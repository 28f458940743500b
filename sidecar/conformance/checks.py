"""The checks for every streamlet. Each returns what it saw, or raises `Broken` or `Skipped`."""

from collections.abc import Sequence
from time import monotonic

from sidecar.config.settings import MESSAGE_ENVELOPE_BYTES
from sidecar.conformance.player import Batch, Player
from sidecar.conformance.rules import (
    Broken,
    Doubtful,
    Rule,
    Skipped,
    Suspect,
    TooLarge,
    Untested,
    meaning,
)
from sidecar.conformance.target import Target, numbered
from sidecar.delivery.types import Partition
from sidecar.ops.words import counted
from sidecar.protocol import packed
from sidecar.records import HEADER_OVERHEAD, Columns, Row
from sidecar.text.units import format_size

_PARTITIONS = 8
_OVERLAP_SECONDS = 1.0
# For an emit that a thread or a promise sends after the acknowledgement.
_STRAGGLER_SECONDS = 0.25
_BACKOFF_SECONDS = 1.0
_PADDING_HEADER = "flow-conform-padding"
# A large batch leaves this much of a message for its states.
_ENTRIES_BYTES = 64 * 1024
_INHERITED_BYTES = 32 * 1024 * 1024
_SMALL_LIMIT_BYTES = 16 * 1024
_UNREADABLE = b"\xff\xfe flow conform expects this to fail"


async def start(target: Target) -> str:
    async with Player(target) as player:
        ready = packed.decode_from_process(player.transcript.received[0])
    assert isinstance(ready, packed.Ready)
    target.features = ready.features
    return f"its features are {', '.join(ready.features)}" if ready.features else "no features"


async def batches(target: Target) -> str:
    """Each sample alone, which shows the later checks what it can process."""
    async with Player(target) as player:
        try:
            for inlet in target.inlets:
                await _try_samples(target, player, inlet)
        except TooLarge:
            problem = "its emits for one record take more than any sidecar holds by default"
            raise Broken(problem, Rule.EMITS_LIMIT, player.last_batch_id) from None
        if target.takes_new_keys and target.good[target.inlet]:
            target.takes_new_keys = not (await player.deliver(target.fresh(1))).refusal
        await player.listen(_STRAGGLER_SECONDS)
    acknowledged, failed = (sum(map(len, each.values())) for each in (target.good, target.bad))
    return f"{counted(acknowledged, 'record')} acknowledged, and {failed:,} failed"


async def _try_samples(target: Target, player: Player, inlet: str) -> None:
    good, bad = target.good.setdefault(inlet, []), target.bad.setdefault(inlet, [])
    for row in target.samples(inlet):
        batch = await player.deliver([row], inlet)
        if batch.refusal and not (good or bad):
            # The other protocol's checks may have used up a rate limit.
            await player.listen(_BACKOFF_SECONDS)
            batch = await player.deliver([row], inlet)
        (bad if batch.failure else good).append(row)
        if batch.failure and not target.failure:
            target.failure = batch.failure.message
        for name, rows in batch.output.items():
            target.emitted.setdefault(name, []).extend(rows)
        target.fan_out = max(target.fan_out, len(batch.emits))
        target.keeps_keys &= all(emit.key == row.key for emit in batch.emits)
        # Its service is down, and each further sample would only add a wait.
        if batch.failure and not batch.refusal and not good:
            break


async def emits(target: Target) -> str:
    """Only says whether the other checks have acknowledgements and emits to judge."""
    if not any(target.good.values()):
        if any(inlet in target.given for inlet in target.inlets):
            raise Broken(f"it failed every record: {target.failure}", Rule.SAMPLES)
        advice = "so little is checked: give --records that it can process"
        raise Untested(f"it failed the record {{}} ({target.failure}), {advice}")
    if not (outlets := [port.name for port in target.descriptor.outlets]):
        raise Skipped("it has no outlet")
    if not any(name in target.emitted for name in outlets):
        raise Untested(
            "it emitted nothing, so no emit is checked: give --records that make it emit"
        )
    return ", ".join(f"{len(target.emitted.get(name, ())):,} to {name}" for name in outlets)


def partitions(target: Target) -> list[Partition]:
    """Ones that may all have a batch in flight. With state, no two of them share a number."""
    step = _PARTITIONS if target.descriptor.needs_store else 0
    return [
        Partition(inlet, index * step + number)
        for index, inlet in enumerate(target.inlets)
        for number in range(_PARTITIONS)
    ]


def a_few(target: Target, partition: Partition) -> list[Row]:
    return numbered(target.fresh(2, partition.inlet))


async def overlapping(target: Target) -> str:
    async with Player(target) as player:
        rounds, deadline = 0, monotonic() + _OVERLAP_SECONDS
        refused = {each for each in partitions(target) if target.good[each.inlet]}
        # A race needs many tries to show.
        while rounds < 2 or monotonic() < deadline:
            with meaning(Rule.ONE_SENDER, Rule.MESSAGES, Rule.KEEP_OPEN):
                sent = await player.send_all({x: a_few(target, x) for x in partitions(target)})
                await player.answered(*sent)
            check_own_emits(target, sent)
            refused &= {batch.partition for batch in sent if batch.refusal}
            rounds += 1
    if refused:
        inlet, number = min(refused)
        raise Doubtful(f"in each of {rounds} rounds it failed partition {number} of inlet {inlet}")
    return f"{counted(len(sent), 'partition')} at once, {rounds} times"


def check_own_emits(target: Target, sent: Sequence[Batch]) -> None:
    owners = {row.key: batch.batch_id for batch in sent for row in batch.rows}
    for batch in sent if target.keeps_keys and target.takes_new_keys else ():
        for emit in batch.emits:
            if (owner := owners.get(emit.key, batch.batch_id)) != batch.batch_id:
                problem = f"batch {batch.batch_id} got an emit for a record of batch {owner}"
                raise Broken(problem, Rule.OWN_EMITS, batch.batch_id)


async def records_in(target: Target, player: Player, seconds: float) -> int:
    """How many it processes in about that time, up to the most that a batch holds."""
    most, count = target.settings.inlets[0].batch_max_records, 1
    most = min(most, fitting(target.records(most), target.settings.message_max_bytes // 2))
    while True:
        took = (await player.deliver(target.fresh(count))).seconds
        if took * 8 > seconds:
            # It may only have been warming up, or waiting for a busy machine.
            took = min(took, (await player.deliver(target.fresh(count))).seconds)
        if count == most or took * 8 > seconds:
            return max(1, min(most, int(count * seconds / took)))
        count = min(most, count * 4)


def fitting(rows: Sequence[Row], nbytes: int) -> int:
    """How many of the first rows take no more than that, and one at least."""
    for count, row in enumerate(rows):
        if (nbytes := nbytes - Columns.from_rows([row]).nbytes) < 0:
            return max(count, 1)
    return len(rows)


async def _full_batch(target: Target) -> int:
    """How many records it answers well within the timeout. Measuring that takes seconds."""
    if not target.full_batch:
        async with Player(target) as player:
            target.full_batch = await records_in(target, player, target.timeout / 5)
    return target.full_batch


async def large_batch(target: Target) -> str:
    # Several records, so that an emit which copies one still fits a message.
    count = max(4, await _full_batch(target))
    async with Player(target) as player:
        room = target.settings.message_max_bytes - _ENTRIES_BYTES
        # Each emit may inherit its record's padding.
        room = min(room, _INHERITED_BYTES // target.fan_out)
        rows = target.fresh(count)
        rows = rows[: fitting(rows, room)]
        spare = (room - Columns.from_rows(rows).nbytes) // len(rows)
        padding = (_PADDING_HEADER, b"." * (spare - HEADER_OVERHEAD - len(_PADDING_HEADER)))
        with meaning(Rule.LIMITS, Rule.KEEP_OPEN):
            padded = [row._replace(headers=[*row.headers, padding]) for row in rows]
            verdict = "failed" if (await player.deliver(padded)).failure else "acknowledged"
        size = max(map(len, player.transcript.sent))
    return f"it {verdict} {counted(len(rows), 'record')} in a message of {size / 2**20:.1f} MiB"


async def large_answer(target: Target) -> str:
    """A low limit, which a streamlet that makes records larger or more numerous will reach."""
    seen = [
        *target.usual(target.inlet),
        *(row for rows in target.emitted.values() for row in rows),
    ]
    largest = max(Columns.from_rows([row]).nbytes for row in seen)
    limit = min(max(_SMALL_LIMIT_BYTES, 8 * largest), target.settings.message_max_bytes)
    rows = target.fresh(await _full_batch(target))
    async with Player(target, message_max_bytes=limit) as player:
        await player.deliver(rows[: fitting(rows, limit - MESSAGE_ENVELOPE_BYTES)])
        if sum(map(len, player.transcript.received)) <= limit:
            raise Skipped(f"its answer to a full batch fits one message of {format_size(limit)}")
    return f"it kept to a limit of {format_size(limit)}"


async def with_a_bad_record(target: Target, player: Player) -> tuple[Batch, Row]:
    """Deliver one that it fails, third of four. Raises `Skipped` if it fails nothing."""
    [good] = target.records(1)
    for bad in [*target.bad[target.inlet][:1], good._replace(value=_UNREADABLE)]:
        player.forget_state()
        # More often than it will get among others, in case it gives up on a record in the end.
        if (await player.deliver([bad], attempts=5)).refusal:
            break
    else:
        raise Skipped("it failed no record: add one that it fails to --records")
    # Under other keys, their states cannot make the bad record a good one.
    others = [row for _ in range(3) for row in target.with_new_keys([good])]
    if (await player.deliver(others)).failure:
        raise Skipped("it acknowledged no record: give --records that it can process")
    player.forget_state()
    others = target.with_new_keys(others)
    batch = await player.deliver([*others[:2], bad, others[2]])
    if batch.acknowledged > 2:
        problem = f"it fails the record at offset {batch.rows[2].offset} alone, but acknowledged it"
        raise Suspect(f"{problem} among others", Rule.NO_LOSS)
    return batch, batch.rows[2]


async def failed_batch(target: Target) -> str:
    async with Player(target) as player:
        try:
            batch, bad = await with_a_bad_record(target, player)
        finally:
            if stray := player.answers.stray_offset:
                raise stray
        if batch.refusal and batch.refusal.offset not in (None, bad.offset):
            problem = f"its Fail names the offset {batch.refusal.offset}, and not {bad.offset}"
            raise Suspect(problem, Rule.FAIL_OFFSET, batch.batch_id)
    return "the conversation went on, and the batch was answered again"


async def unbound_outlets(target: Target) -> str:
    if not target.descriptor.outlets:
        raise Skipped("it has no outlet")
    async with Player(target) as player:
        before = await player.deliver(target.fresh(1))
    async with Player(target, outlets=()) as player:
        after = await player.deliver(target.fresh(1))
        if after.refusal and not before.failure:
            raise Suspect("it fails a batch when its outlets have no topic", Rule.UNBOUND)
    return "Start listed no outlet"


async def broken_stream(target: Target) -> str:
    unanswered = {each: a_few(target, each) for each in partitions(target)}
    async with Player(target) as player:
        await player.send_all(unanswered)
        await player.hang_up()
    async with Player(target) as player:
        sent = await player.send_all(unanswered)
        await player.answered(*sent)
        check_own_emits(target, sent)
        await player.listen(_STRAGGLER_SECONDS)
    return "a new conversation answered the same batches"


async def stop(target: Target) -> str:
    async with Player(target) as player:
        sent = [player.queue(each, a_few(target, each)) for each in partitions(target)]
        await player.stop()
    # It must still be there for a sidecar that starts again.
    async with Player(target):
        return f"it answered the {len(sent)} in flight, closed with OK, and went on serving"
