"""Where each newly assigned partition starts."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import structlog

from sidecar.config.settings import Inlet
from sidecar.kafka import wire
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.offsets import Offsets
from sidecar.runtime.log import LogListener

logger = structlog.get_logger()


class _Note(NamedTuple):
    """What each commit tells the group's later members, in Kafka's offset metadata."""

    # How many partitions `auto.offset.reset=latest` applies to.
    initial_partitions: int | None
    topic_id: wire.TopicId | None

    @classmethod
    def read(cls, text: str) -> "_Note":
        count = re.search(r"flow-initial-partitions=(\d{1,9})", text)
        topic = re.search(r"flow-topic=(\S*)/(\w+)", text)
        return cls(
            int(count[1]) if count else None, wire.TopicId(*topic.groups()) if topic else None
        )

    def __str__(self) -> str:
        words = []
        if self.initial_partitions:
            words.append(f"flow-initial-partitions={self.initial_partitions}")
        if self.topic_id:
            words.append(f"flow-topic={self.topic_id.cluster}/{self.topic_id.topic}")
        return " ".join(words)


class Starts:
    """A partition starts at its commit. Without one, its start is chosen and committed first.

    `auto.offset.reset=latest` applies only to the partitions that the topic had when the group
    began: a partition added later holds nothing but new records. And a commit names its topic by
    name alone, so one that is late can land on a new topic of that name, and would skip records.
    Members come and go, so both the count and the topic's id travel as a note on every commit.
    """

    def __init__(self, inlet: Inlet, cluster: Cluster, offsets: Offsets) -> None:
        self._inlet = inlet
        self._cluster = cluster
        self._offsets = offsets
        self._ever_committed: set[int] = set()
        self._recreations = 0
        self._announced: dict[int, int] = {}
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
        inlet, cluster = self._inlet, self._cluster
        recreations, topic_id = cluster.recreations, cluster.topic_id
        every = {*range(len(cluster.leaders)), *partitions}
        stored = await wire.committed_offsets(coordinator, inlet, sorted(every))
        notes = {number: _Note.read(text) for number, (_, text) in stored.items()}
        stale = {n for n, note in notes.items() if self._is_stale(note.topic_id, topic_id)}
        replaced = self.topic_was_replaced or bool(stale)
        initial = 0 if replaced else self._initial_partitions(notes)
        self.note = str(_Note(initial, topic_id))

        starts = {n: stored[n][0] for n in partitions if n in stored and n not in stale}
        missing = {n for n in partitions if n not in starts}
        vanished = missing & self._ever_committed
        from_end = {n for n in missing - vanished if n < initial}
        chosen = await self._offsets.at(wire.EARLIEST, missing - from_end)
        chosen |= await self._offsets.at(wire.LATEST, from_end, read_committed=inlet.read_committed)
        if chosen:
            # Before the commit, whose answer may be lost: the next try would find nothing amiss.
            if chosen.keys() != self._announced.keys():
                self._announced = chosen
                self._announce(chosen, replaced, sorted(vanished), listener)
            await wire.commit_offsets(coordinator, generation, inlet.topic, chosen, self.note)

        self._recreations, self._announced = recreations, {}
        self._ever_committed |= {*stored, *chosen}
        return starts | chosen

    def _is_stale(self, noted: wire.TopicId | None, current: wire.TopicId | None) -> bool:
        """Whether an offset is from an earlier topic of this name."""
        if noted is not None and current is not None and noted.cluster == current.cluster:
            return noted != current
        # Another client committed it, or it was mirrored from another cluster.
        return self.topic_was_replaced

    def _initial_partitions(self, notes: Mapping[int, _Note]) -> int:
        if self._inlet.auto_offset_reset == "earliest":
            return 0
        if not notes:
            return 0 if self._ever_committed else len(self._cluster.leaders)
        return min(filter(None, (note.initial_partitions for note in notes.values())), default=0)

    def _announce(
        self, chosen: dict[int, int], replaced: bool, vanished: list[int], listener: LogListener
    ) -> None:
        inlet = self._inlet
        # From here a new group and one whose offsets expired look the same, so say what is being
        # passed over, whichever it is.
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
            which = f"the offsets of {inlet.group} for partitions {vanished}"
            listener.offsets_vanished(inlet.name, f"{which} expired or were deleted")
