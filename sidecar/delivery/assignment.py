"""The partitions that this sidecar owns, and which of them the next step must look at."""

from collections.abc import Iterator

from sidecar.delivery.lane import Lane
from sidecar.delivery.types import Partition


class Assignment:
    def __init__(self) -> None:
        self.lanes: dict[Partition, Lane] = {}
        # Kept in case a rebalance hands them back.
        self._revoked: dict[Partition, Lane] = {}
        self._changed: dict[Lane, None] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(self.lanes.values())

    def add(self, lane: Lane) -> None:
        if earlier := self._revoked.pop(lane.partition, None):
            lane.inherit(earlier)
        self.lanes[lane.partition] = lane
        self._changed[lane] = None

    def remove(self, partition: Partition) -> Lane:
        lane = self._revoked[partition] = self.lanes.pop(partition)
        self._changed.pop(lane, None)
        return lane

    def forget_revoked(self, inlet: str) -> None:
        self._revoked = {key: lane for key, lane in self._revoked.items() if key.inlet != inlet}

    def touch(self, partition: Partition) -> Lane | None:
        """Mark the lane as changed, and give it, if the partition is owned."""
        lane = self.lanes.get(partition)
        if lane is not None:
            self._changed[lane] = None
        return lane

    def touch_all(self) -> None:
        self._changed.update(dict.fromkeys(self))

    def take_changed(self) -> dict[Lane, None]:
        changed, self._changed = self._changed, {}
        return changed
