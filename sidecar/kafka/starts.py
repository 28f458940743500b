"""Where each newly assigned partition starts."""

import re
from collections.abc import Mapping, Sequence

import structlog

from sidecar.config.settings import Inlet
from sidecar.kafka import wire
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.offsets import Offsets
from sidecar.runtime.log import LogListener

logger = structlog.get_logger()

_NOTE = re.compile(r"flow-initial-partitions=(\d{1,9})")


class Starts:
    """A partition starts at its commit. Without one, its start is chosen and committed first.

    `auto.offset.reset=latest` applies only to the partitions that the topic had when the group
    began: a partition added later holds nothing but new records. Members begin at different
    moments, so the count travels as a note on every commit.
    """

    def __init__(self, inlet: Inlet, cluster: Cluster, offsets: Offsets) -> None:
        self._inlet = inlet
        self._cluster = cluster
        self._offsets = offsets
        self._ever_committed: set[int] = set()
        self._recreations = 0
        self.note = ""

    @property
    def topic_was_replaced(self) -> bool:
        return self._cluster.recreations != self._recreations

    async def find(
        self,
        coordinator: wire.Link,
        generation: wire.Generation,
        partitions: Sequence[int],
        listener: LogListener,
    ) -> dict[int, int]:
        inlet, recreations = self._inlet, self._cluster.recreations
        every = {*range(len(self._cluster.leaders)), *partitions}
        stored = await wire.committed_offsets(coordinator, inlet, sorted(every))
        initial = self._initial_partitions(stored)
        self.note = f"flow-initial-partitions={initial}" if initial else ""

        # An offset from the old topic may have been committed to the new, and would skip records.
        replaced = self.topic_was_replaced
        starts = {n: stored[n][0] for n in partitions if n in stored and not replaced}
        missing = [n for n in partitions if n not in starts]
        vanished = [n for n in missing if n in self._ever_committed]
        from_end = [n for n in missing if n < initial and n not in vanished and not replaced]
        chosen = await self._offsets.at(wire.EARLIEST, set(missing) - set(from_end))
        chosen |= await self._offsets.at(wire.LATEST, from_end, read_committed=inlet.read_committed)
        if chosen:
            await wire.commit_offsets(coordinator, generation, inlet.topic, chosen, self.note)
            # From here a new group and one whose offsets expired look the same, so say what is
            # being passed over, whichever it is.
            announce = logger.warning if any(chosen.values()) else logger.info
            announce(
                "no committed offset: the group is new, or its offsets expired",
                group=inlet.group,
                topic=inlet.topic,
                starting_at=dict(sorted(chosen.items())),
            )

        if replaced:
            listener.offsets_vanished(inlet.name, f"{inlet.topic} was deleted and created again")
        elif vanished:
            reason = (
                f"the offsets of {inlet.group} for partitions {vanished} expired or were deleted"
            )
            listener.offsets_vanished(inlet.name, reason)
        self._recreations = recreations
        self._ever_committed |= {*stored, *chosen}
        return starts | chosen

    def _initial_partitions(self, stored: Mapping[int, tuple[int, str]]) -> int:
        if self._inlet.auto_offset_reset == "earliest":
            return 0
        if not stored:
            return 0 if self._ever_committed else len(self._cluster.leaders)
        notes = [_NOTE.fullmatch(note) for _, note in stored.values()]
        return min((int(note[1]) for note in notes if note), default=0)
