"""Where a reset would put each partition, and what that would replay or pass over."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.ops.client import OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.groups import Group
from sidecar.ops.words import counted

Target = Literal["start", "end"] | datetime | int

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class Move:
    partition: int
    # The offsets that the log holds.
    held: range
    committed: int | None
    to: int
    # Whether the commit notes the changelog. A sidecar stalls if that has been replaced or cut.
    notes_state: bool = False

    @property
    def replayed(self) -> int:
        return max(0, min(self.committed or 0, self.held.stop) - self.to)

    @property
    def passed_over(self) -> int:
        """Of those that the log holds. Without a commit, a sidecar would have read them all."""
        return max(0, self.to - max(self.committed or 0, self.held.start))

    @property
    def effect(self) -> str:
        effects = []
        if self.replayed:
            effects.append(f"replays {counted(self.replayed, 'offset')}")
        if self.passed_over:
            effects.append(f"passes over {counted(self.passed_over, 'offset')}")
        if self.committed is not None and self.committed < self.held.start:
            effects.append(f"gives up {self.held.start - self.committed:,} that Kafka has deleted")
        if self.committed is not None and self.committed > max(self.held.stop, self.to):
            effects.append("comes back from past the end")
        return ", ".join(effects) or ("no change" if self.committed == self.to else "starts here")


def parse_time(text: str) -> datetime:
    """An ISO 8601 time that has a zone and is past. Raises `ValueError`."""
    try:
        moment = datetime.fromisoformat(re.sub(r"(?i)\s*(Z|UTC|GMT)$", "Z", text.strip()))
        here = moment.astimezone()
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as 2026-01-05T09:30:00Z") from None
    if moment.tzinfo is None:
        local = f", or {here.isoformat()} for this machine's time" if here.utcoffset() else ""
        raise ValueError(f"{text!r} has no time zone: write {moment.isoformat()}Z for UTC{local}")
    # A slip in the year or the zone would otherwise pass over everything.
    if moment > datetime.now(UTC):
        raise ValueError(f"{text!r} is in the future; to pass over everything, use --to-end")
    return moment


def plan(
    group: Group, topic: OpenTopic, partitions: Sequence[int], target: Target, *, is_stopped: bool
) -> list[Move]:
    """For these partitions or, with none, for all."""
    for partition in partitions:
        topic.require_partition(partition)
    chosen = sorted(set(partitions or topic.partitions))
    if isinstance(target, int) and not partitions and len(chosen) > 1:
        raise CommandError(
            f"an offset belongs to one partition, and '{topic.name}' has {len(chosen)}: "
            "choose with --partition"
        )
    held = {p: offsets for p, offsets in topic.offsets().items() if p in chosen}
    # A sidecar that was killed may have left a transaction open. Running ones always have one.
    stored = group.committed(topic, stable=is_stopped)
    committed = {p: each.position.offset for p, each in stored.items()}
    to = _resolve(target, topic, held)
    noted = {p for p, each in stored.items() if CommitMetadata.read(each.metadata).state}
    return [Move(p, held[p], committed.get(p), to[p], p in noted) for p in chosen]


def _resolve(target: Target, topic: OpenTopic, held: dict[int, range]) -> dict[int, int]:
    if isinstance(target, str):
        return {p: each.start if target == "start" else each.stop for p, each in held.items()}
    if isinstance(target, datetime):
        # To Kafka, a negative time is a code for the start or the end.
        milliseconds = max(0, (target - _EPOCH) // timedelta(milliseconds=1))
        found = topic.offsets_at(milliseconds, held)
        return {p: found[p] if found[p] >= 0 else each.stop for p, each in held.items()}
    if outside := [
        f"partition {p} of '{topic.name}' can move to offsets {each.start} to {each.stop}, "
        f"and not {target}"
        for p, each in held.items()
        if not each.start <= target <= each.stop
    ]:
        raise CommandError(*outside)
    return dict.fromkeys(held, target)
