"""At least once: a write goes when it is ready, and confirmed offsets are committed afterwards."""

from dataclasses import dataclass, field
from math import inf

from sidecar.delivery.commands import Command, Commit
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import COMMIT_INTERVAL, FIRST_BACKOFF, Policy
from sidecar.delivery.types import Emits, Failure


def commit_of(inlet: str, lanes: list[Lane]) -> Commit:
    offsets = {lane.partition.number: lane.confirmed for lane in lanes}
    epochs = {lane.partition.number: lane.epoch for lane in lanes}
    skips = {x.partition.number: x.skips.to_store(x.confirmed) for x in lanes if x.skips.named}
    return Commit(inlet, offsets, epochs, skips)


@dataclass(slots=True)
class InletCommits:
    inlet: str
    uncommitted: dict[Lane, None] = field(default_factory=dict)
    # One commit at a time, so that an earlier one cannot overtake a later one.
    committing: dict[Lane, int] | None = None
    not_before: float = 0.0

    def start(self, now: float) -> Commit:
        lanes, self.uncommitted = list(self.uncommitted), {}
        self.committing = {lane: lane.confirmed for lane in lanes}
        self.not_before = now + COMMIT_INTERVAL
        return commit_of(self.inlet, lanes)

    def finish(self, failure: Failure | None, now: float) -> list[Lane]:
        finished, self.committing = self.committing or {}, None
        for lane, offset in finished.items():
            lane.commit_ended(offset, failure, now)
            if failure is not None:
                self.uncommitted[lane] = None
                self.not_before = now + FIRST_BACKOFF
        return list(finished)


class Commits:
    """`Transaction` takes its place for exactly once."""

    # What holds up every write and commit.
    delay: Failure | None = None

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.by_inlet = {inlet: InletCommits(inlet) for inlet in policy.batch_limits}

    def may_write(self, lane: Lane, now: float) -> bool:
        return True

    def write_delayed(self, lane: Lane, failure: Failure) -> None:
        lane.outputs[0].failure = failure

    def written(self, lane: Lane) -> None:
        lane.outputs[0].keep_only({})

    def write_refused(self, lane: Lane, failure: Failure, unconfirmed: Emits, now: float) -> None:
        output = lane.outputs[0]
        output.refuse(failure, unconfirmed, now + self._policy.backoff(output.refusals + 1))

    def add(self, lane: Lane) -> None:
        """It has something to commit."""
        self.by_inlet[lane.partition.inlet].uncommitted[lane] = None

    def remove(self, lane: Lane) -> None:
        commits = self.by_inlet[lane.partition.inlet]
        commits.uncommitted.pop(lane, None)
        if commits.committing:
            commits.committing.pop(lane, None)

    def start(self, now: float) -> tuple[list[Command], float]:
        """What is due, and when more will be."""
        commands: list[Command] = []
        due_at = inf
        for commits in self.by_inlet.values():
            if commits.uncommitted and commits.committing is None:
                if commits.not_before <= now:
                    commands.append(commits.start(now))
                else:
                    due_at = min(due_at, commits.not_before)
        return commands, due_at
