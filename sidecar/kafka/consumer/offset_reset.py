"""Where each newly assigned partition starts."""

from collections.abc import Mapping, Sequence

import structlog

from sidecar.kafka.client.client import Connections
from sidecar.kafka.client.metadata import Topic
from sidecar.kafka.consumer import commit_metadata, offsets
from sidecar.kafka.consumer.commit_metadata import CommitMetadata
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.listener import ConsumerListener
from sidecar.kafka.consumer.offsets import Committed, Position

logger = structlog.get_logger()


class OffsetReset:
    """A partition starts at its commit. Without one, its start is chosen and committed first.

    `auto.offset.reset=latest` applies only to the partitions that the topic had when the group
    began: a partition added later holds nothing but new records. And a commit names its topic by
    name alone, so one that is late can land on a new topic of that name, and would skip records.
    Members come and go, so both the count and the topic's id travel in every commit's metadata.

    All that it remembers is of one cluster.
    """

    def __init__(self, config: ConsumerConfig, topic: Topic, connections: Connections) -> None:
        self._config = config
        self._topic = topic
        self._connections = connections
        self.ever_committed: set[int] = set()
        self._recreations = topic.recreations
        self._is_replaced = False
        self._initial_partitions = 0
        # One that is added while we run has a backlog too, but none that a group has read.
        self._first_seen_partitions = 0
        self._announced: set[int] = set()
        self.metadata = CommitMetadata(None, None)

    def usable(self, stored: Mapping[int, Committed]) -> dict[int, Position]:
        """Of all the group's commits on the topic, those that a partition can start from."""
        topic = self._topic
        self._first_seen_partitions = self._first_seen_partitions or len(topic.leaders)
        was_replaced = topic.recreations != self._recreations
        metadata = {number: CommitMetadata.read(each.metadata) for number, each in stored.items()}
        positions = {}
        for number, said in metadata.items():
            position = stored[number].position
            if said.is_of_cluster(topic.id):
                if said.topic_id == topic.id:
                    positions[number] = position
            elif not was_replaced:
                # Another client's commit, or one that was mirrored with its cluster's epoch.
                is_foreign = said.topic_id or position.leader_epoch > topic.leader(number).epoch
                positions[number] = Position(position.offset) if is_foreign else position
        self._is_replaced = was_replaced or len(positions) < len(stored)
        if self._is_replaced or self._config.auto_offset_reset == "earliest":
            self._initial_partitions = 0
        elif stored:
            self._initial_partitions = commit_metadata.initial_partitions(metadata.values())
        else:
            self._initial_partitions = 0 if self.ever_committed else len(topic.leaders)
        self.metadata = CommitMetadata(self._initial_partitions, topic.id)
        self.ever_committed |= {*positions}
        return positions

    async def choose(
        self, missing: Sequence[int], listener: ConsumerListener
    ) -> dict[int, Position]:
        """For those that have no `usable` commit."""
        vanished = [number for number in missing if number in self.ever_committed]
        from_end = [n for n in missing if n < self._initial_partitions and n not in vanished]
        from_start = [number for number in missing if number not in from_end]
        chosen = await self._list(from_start, offsets.EARLIEST)
        chosen |= await self._list(from_end, offsets.LATEST)
        # Before the commit, whose answer may be lost: the next try would find nothing amiss.
        if chosen.keys() != self._announced:
            new = [n for n in from_start if n < self._first_seen_partitions and n not in vanished]
            ends = await self._list([] if self._is_replaced else new, offsets.LATEST)
            self._announced = {*chosen}
            self._announce(chosen, vanished, listener)
            if (backlog := sum(end.offset - chosen[n].offset for n, end in ends.items())) > 0:
                logger.warning(
                    "a new group is about to read the topic's backlog",
                    group=self._config.group,
                    topic=self._config.topic,
                    partitions=sorted(ends),
                    backlog=backlog,
                    hint="if the pipeline, streamlet or inlet was renamed, these records are "
                    "repeats: set FLOW_INLET_<PORT>_GROUP to the old group to go on from its "
                    "offsets",
                )
        return chosen

    def started(self) -> None:
        """The whole assignment has commits on the present topic now."""
        self._recreations, self._announced = self._topic.recreations, set()

    async def _list(self, partitions: list[int], timestamp: int) -> dict[int, Position]:
        read_committed = self._config.read_committed
        return await offsets.list_offsets(
            self._connections, self._topic, partitions, timestamp, read_committed=read_committed
        )

    def _announce(
        self, chosen: dict[int, Position], vanished: list[int], listener: ConsumerListener
    ) -> None:
        config, starts = self._config, {number: chosen[number].offset for number in sorted(chosen)}
        # From here a new group and one whose offsets expired look the same, so say what is being
        # passed over, whichever it is.
        announce = logger.warning if any(starts.values()) else logger.info
        announce(
            "no committed offset: the group is new, or its offsets expired",
            group=config.group,
            topic=config.topic,
            starting_at=starts,
        )
        if self._is_replaced:
            listener.offsets_vanished(f"{config.topic} was deleted and created again")
        elif vanished:
            which = f"the offsets of {config.group} for partitions {vanished}"
            listener.offsets_vanished(f"{which} expired or were deleted")
