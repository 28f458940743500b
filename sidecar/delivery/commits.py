"""When one inlet's confirmed offsets are committed."""

from dataclasses import dataclass, field

from sidecar.delivery.commands import Commit
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import COMMIT_INTERVAL, FIRST_BACKOFF
from sidecar.delivery.types import Failure


@dataclass(slots=True)
class Commits:
    inlet: str
    _uncommitted: dict[Lane, None] = field(default_factory=dict)
    # One commit at a time, so that an earlier one cannot overtake a later one.
    _committing: dict[Lane, int] | None = None
    _not_before: float = 0.0

    def add(self, lane: Lane) -> None:
        self._uncommitted[lane] = None

    def remove(self, lane: Lane) -> None:
        self._uncommitted.pop(lane, None)
        if self._committing:
            self._committing.pop(lane, None)

    def due_at(self) -> float | None:
        return self._not_before if self._uncommitted and self._committing is None else None

    def start(self, now: float) -> Commit:
        lanes, self._uncommitted = self._uncommitted, {}
        self._committing = {lane: lane.confirmed for lane in lanes}
        self._not_before = now + COMMIT_INTERVAL
        offsets = {lane.partition.number: lane.confirmed for lane in lanes}
        epochs = {lane.partition.number: lane.epoch for lane in lanes}
        skips = {x.partition.number: x.skips.to_store(x.confirmed) for x in lanes if x.skips.named}
        return Commit(self.inlet, offsets, epochs, skips)

    def finish(self, failure: Failure | None, now: float) -> list[Lane]:
        finished, self._committing = self._committing or {}, None
        for lane, offset in finished.items():
            lane.commit_ended(offset, failure, now)
            if failure is not None:
                self._uncommitted[lane] = None
                self._not_before = now + FIRST_BACKOFF
        return list(finished)
