"""A task: the lanes of one partition number, for a streamlet with a state, a timer or a table.

    no state -> restoring -> running -> no state, after an abort or a failure of the store

Its state is one history, however many lanes add to it. Three rules keep that history whole:

- One batch is out at a time, and a lane sends only once the other lanes' changes are written. So no
  batch commits before one whose changes it saw. See `Scheduler`.
- A transaction that has one of its lanes has them all. So its commit is fenced by the group's
  generation even when only a timer has fired, and an abort takes them all back.
- After an abort the state is dropped, and the changelog's tail is read. That is right even if a
  commit without an answer had in fact worked.
"""

from typing import TYPE_CHECKING, Protocol

from sidecar.delivery.types import Entries, Failure
from sidecar.records import Columns

if TYPE_CHECKING:
    from sidecar.delivery.lane import Lane


class TaskState(Protocol):
    """A restored store, with the changes that are not committed on top. `sidecar.state` has it.

    Each call takes a bounded time, and none raises. After a failure it is no longer sound, finds
    nothing and takes no changes, and the runtime says so.
    """

    is_sound: bool

    def read(self, records: Columns, max_bytes: int) -> tuple[int, Entries]:
        """For so many of the first records as fit. That is at least one, while it is sound."""

    def due_in(self) -> float:
        """Seconds until `due_timers` or `expired` will find something. Ask again after a change."""

    def due_timers(self, offset: int, max_records: int, max_bytes: int) -> tuple[str, Columns]:
        """A timer's name, and its next batch, numbered from `offset`. It may be empty."""

    def expired(self, max_records: int, max_bytes: int) -> Columns:
        """Changes that delete the values whose time to live is over."""

    def stage(self, changes: Columns) -> None:
        """From now on, reads see these records of the changelog."""

    def written(self) -> None:
        """The oldest staged changes are in the open transaction."""

    def committed(self) -> None:
        """All the changes that are written."""


class Task:
    def __init__(self, number: int) -> None:
        self.number = number
        self.lanes: list[Lane] = []
        self.state: TaskState | None = None
        self.is_restoring = False
        # Why it has no state, if that is more than a matter of time.
        self.failure: Failure | None = None

    @property
    def is_running(self) -> bool:
        """Whether its lanes may send."""
        is_sound = self.state is not None and self.state.is_sound
        return is_sound and all(lane.is_owned for lane in self.lanes)

    def start_restore(self) -> bool:
        """Whether to. What was made from the last state must have ended in Kafka by then."""
        if self.state or self.is_restoring or not all(lane.is_idle for lane in self.lanes):
            return False
        self.is_restoring = True
        return True

    def restored(self, state: TaskState) -> None:
        self.state, self.is_restoring, self.failure = state, False, None

    def drop_state(self) -> None:
        self.state, self.is_restoring = None, False
