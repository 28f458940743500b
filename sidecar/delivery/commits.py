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

    def note_progress(self, lane: Lane) -> None:
        self._uncommitted[lane] = None

    def forget(self, lane: Lane) -> None:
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
        return Commit(self.inlet, offsets, {lane.partition.number: lane.epoch for lane in lanes})

    def finish(self, failure: Failure | None, now: float) -> list[Lane]:
        finished, self._committing = self._committing or {}, None
        for lane, offset in finished.items():
            lane.commit_failure = failure
            if failure is None:
                lane.committed, lane.moved_at = offset, now
                lane.uncommitted_since = None if lane.confirmed == offset else now
            else:
                self._uncommitted[lane] = None
                self._not_before = now + FIRST_BACKOFF
        return list(finished)
