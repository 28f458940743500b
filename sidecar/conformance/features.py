"""The checks of `flow.packed.v1`'s features, apart from state."""

from sidecar.conformance.checks import (
    a_few,
    check_own_emits,
    partitions,
    records_in,
    with_a_bad_record,
)
from sidecar.conformance.player import Player
from sidecar.conformance.rules import Rule, Skipped, Suspect, meaning
from sidecar.conformance.target import Target, numbered
from sidecar.delivery.types import TIMERS, Partition
from sidecar.process.conversation import OFFERED
from sidecar.protocol import packed

_BATCH_SECONDS = 0.05
# A batch that takes this much longer than its time has not just met a busy machine.
_OVERRUN_SECONDS = 1.0


def _require(target: Target, feature: str) -> None:
    if feature not in target.features:
        raise Skipped(f"its Ready does not list {feature}")


async def older_sidecar(target: Target) -> str:
    """It offers nothing. For a streamlet with state, which must turn that down, only state."""
    offer = [packed.STATE] if target.descriptor.needs_store else None
    offered = "only state offered" if offer else "no feature offered"
    async with Player(target, offer=offer) as player:
        await player.deliver(target.fresh(2))
        try:
            await with_a_bad_record(target, player)
        except Skipped:
            return f"it works with {offered}"
    return f"it works, and fails a batch whole, with {offered}"


async def newer_sidecar(target: Target) -> str:
    with meaning(Rule.OFFER, Rule.READY):
        async with Player(target, offer=["not-yet-invented", *OFFERED]) as player:
            await player.deliver(target.fresh(2))
    return "it ignored an unknown feature"


async def gathered_batches(target: Target) -> str:
    _require(target, packed.BATCHES)
    async with Player(target) as player:
        sent = [player.queue(each, a_few(target, each)) for each in partitions(target)]
        await player.answered(*sent)
        check_own_emits(target, sent)
        if "batches" not in player.transcript.kinds_sent():
            raise Skipped("the sample records are too large to share a message")
    return f"it answered {len(sent)} batches that came in one message"


async def partial_ack(target: Target) -> str:
    _require(target, packed.PARTIAL_ACK)
    async with Player(target) as player:
        batch, bad = await with_a_bad_record(target, player)
        if batch.acknowledged == 2:
            return "it acknowledged the records before one that failed"
        if not (batch.failure and batch.failure.offset == bad.offset):
            problem = "it failed a batch whole for its third record, and did not name that record"
            raise Suspect(problem, Rule.PARTIAL_ACK, batch.batch_id)
    return "it failed the batch whole, and named the record"


async def batch_time(target: Target) -> str:
    _require(target, packed.PARTIAL_ACK)
    async with Player(target) as player:
        one = await player.deliver(target.fresh(1))
        allowed = _BATCH_SECONDS + _OVERRUN_SECONDS + 2 * one.seconds
        count = await records_in(target, player, min(2 * allowed, target.timeout * 0.8))
    async with Player(target, batch_seconds=_BATCH_SECONDS) as player:
        rows = numbered(target.fresh(count))
        await player.answered(batch := await player.send(Partition(target.inlet, 0), rows))
        took = (
            f"{batch.seconds * 1000:,.0f} ms, with a batch_time_ms of {_BATCH_SECONDS * 1000:.0f}"
        )
        if batch.seconds > allowed:
            raise Suspect(f"it kept a batch for {took}", Rule.BATCH_TIME, batch.batch_id)
        if batch.acknowledged in (0, count):
            raise Skipped("it ended a full batch too soon for that to show")
    return f"it acknowledged {batch.acknowledged:,} of {count:,} records after {took}"


async def drain(target: Target) -> str:
    _require(target, packed.DRAIN)
    partition = Partition(target.inlet, 0)
    async with Player(target) as player:
        before = await player.deliver(target.fresh(1))
        running = await player.send(partition, a_few(target, partition))
        player.conversation.drain(partition, target.timeout)
        await player.answered(running)
        # Ones that are already lost: this, one that it has never had, and one of timers.
        lost = [partition, partition._replace(number=99)]
        for each in lost + [Partition(TIMERS, 0)] * bool(target.descriptor.timers):
            player.conversation.drain(each, 0)
        after = await player.deliver(target.fresh(1))
        if after.failure and not before.failure:
            problem = f"it failed a batch that came after a Drain: {after.failure.message}"
            raise Suspect(problem, Rule.DRAIN, after.batch_id)
    return "it ended the running batch, and took the partition again"
