"""Where a topic's partitions begin and end."""

from collections.abc import Iterable

from sidecar.kafka import errors, wire
from sidecar.kafka.channel import Channel
from sidecar.kafka.cluster import Cluster


class Offsets:
    """Asks on connections of its own, so that no answer waits behind a fetch."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._channels: dict[int, Channel] = {}

    async def at(
        self, which: int, partitions: Iterable[int], *, read_committed: bool = False
    ) -> dict[int, int]:
        """Every partition's offset at `wire.EARLIEST` or `wire.LATEST`, or `KafkaTrouble`."""
        cluster, found = self._cluster, {}
        try:
            for node, led in cluster.by_leader(partitions).items():
                if node not in self._channels:
                    self._channels[node] = cluster.channel()
                link = cluster.link(self._channels[node], node)
                answers = await wire.list_offsets(link, cluster.topic, led, which, read_committed)
                for number, code, offset in answers:
                    errors.raise_for(code, f"cannot read the offsets of {cluster.topic}")
                    found[number] = offset
        except errors.KafkaTrouble:
            cluster.doubt()
            raise
        return found
