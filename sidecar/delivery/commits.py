"""One inlet's assignment, and when its confirmed offsets are committed."""

from dataclasses import dataclass, field

from sidecar.delivery.commands import Commit
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import COMMIT_INTERVAL, FIRST_BACKOFF
from sidecar.delivery.terms import Failure


@dataclass(slots=True)
class Assignment:
    inlet: str
    epoch: int
    lanes: list[Lane]
    draining: bool = False
    _uncommitted: dict[Lane, None] = field(default_factory=dict)
    # One commit at a time, so that an earlier one cannot overtake a later one.
    _committing: dict[Lane, int] = field(default_factory=dict)
    _not_before: float = 0.0

    def note_progress(self, lane: Lane) -> None:
        self._uncommitted[lane] = None

    def commit_due_at(self) -> float | None:
        return self._not_before if self._uncommitted and not self._committing else None

    def start_commit(self, now: float) -> Commit:
        self._committing = {lane: lane.confirmed for lane in self._uncommitted}
        self._uncommitted = {}
        self._not_before = now + COMMIT_INTERVAL
        offsets = {lane.partition.number: offset for lane, offset in self._committing.items()}
        return Commit(self.inlet, self.epoch, offsets)

    def finish_commit(self, failure: Failure | None, now: float) -> list[Lane]:
        finished, self._committing = self._committing, {}
        for lane, offset in finished.items():
            lane.commit_failure = failure
            if failure is None:
                lane.committed, lane.moved_at = offset, now
                lane.uncommitted_since = None if lane.confirmed == offset else now
            else:
                self._uncommitted[lane] = None
                self._not_before = now + FIRST_BACKOFF
        return list(finished)
