"""What each commit tells the group's later members, in Kafka's offset metadata.

Every release reads what every other has written, so words may be added and none may change.
"""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from sidecar.kafka.client.metadata import TopicId

# Records by offset, each with its timestamp.
Skips = Mapping[int, int]
_SKIP = r"(\d{1,19})@(-?\d{1,19})"


class StateCommit(NamedTuple):
    """The state that goes with an offset. By it a later owner knows that it has restored it all."""

    # Of the changelog or, with none, of the first table.
    topic_id: TopicId | None
    partitions: int
    # The offset after the last change.
    end: int


# In the commit of a start that was chosen for want of an offset. No state goes with that.
NEW_START = StateCommit(None, 0, 0)


class CommitMetadata(NamedTuple):
    # How many partitions `auto.offset.reset=latest` applies to.
    initial_partitions: int | None
    topic_id: TopicId | None
    # The records that an operator has named to be passed over: see `skips`.
    skips: Skips = MappingProxyType({})
    state: StateCommit | None = None

    @classmethod
    def read(cls, text: str) -> "CommitMetadata":
        count = re.search(r"flow-initial-partitions=(\d{1,9})", text)
        topic = re.search(r"flow-topic=(\S*)/(\w+)", text)
        skips = re.search(r"flow-skip=(\S*)", text)
        state = None
        if said := re.search(r"flow-state=(\S*)/(\w*)/(\d{1,9})/(\d{1,19})", text):
            topic_id = TopicId(said[1], said[2]) if said[2] else None
            state = StateCommit(topic_id, int(said[3]), int(said[4]))
        return cls(
            int(count[1]) if count else None,
            TopicId(*topic.groups()) if topic else None,
            {int(offset): int(at) for offset, at in re.findall(_SKIP, skips[1] if skips else "")},
            state,
        )

    def __str__(self) -> str:
        words = []
        if self.initial_partitions:
            words.append(f"flow-initial-partitions={self.initial_partitions}")
        if self.topic_id:
            words.append(f"flow-topic={self.topic_id.cluster}/{self.topic_id.topic}")
        if self.skips:
            words.append("flow-skip=" + ",".join(f"{x}@{at}" for x, at in self.skips.items()))
        if state := self.state:
            cluster, topic = state.topic_id or ("", "")
            words.append(f"flow-state={cluster}/{topic}/{state.partitions}/{state.end}")
        return " ".join(words)

    def is_of_cluster(self, current: TopicId | None) -> bool:
        return bool(self.topic_id and current and self.topic_id.cluster == current.cluster)

    def is_of_earlier_topic(self, current: TopicId | None) -> bool:
        """A mirror's topic has another id too, but the offsets that were synced to it hold."""
        return self.is_of_cluster(current) and self.topic_id != current


def initial_partitions(stored: Iterable[CommitMetadata]) -> int:
    return min(filter(None, (each.initial_partitions for each in stored)), default=0)
