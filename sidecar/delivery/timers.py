"""The lane by which a task's timers fire, and its expired values are deleted."""

from sidecar.delivery.lane import Lane
from sidecar.delivery.task import TaskState
from sidecar.delivery.types import Span
from sidecar.records import Columns


class TimerLane(Lane):
    """It fetches nothing: a batch is what is due when it is cut, since a record can move a timer.

    Its offsets are made up, and only count its progress. So backoff, narrowing, stalls and drains
    work as they do for records.
    """

    is_due = False

    def see_due(self, is_due: bool) -> None:
        self.is_due = is_due

    def cut(self, state: TaskState, max_bytes: int) -> tuple[Span, str, Columns]:
        """A timer's name and its batch. With no name, they are changes, and need no streamlet."""
        start, again = self.queue.position, self.redelivery
        most = self.max_records
        if again is not None and again.span.count:
            most = min(again.max_records, again.span.end - start)
        timer, records = state.due_timers(start, most, max_bytes)
        if records:
            span = Span(start, start + len(records), start, start + len(records) - 1, len(records))
        else:
            # What was owed has been moved or cancelled. The commit must move, to end the stall.
            end = max(start + 1, again.span.end if again else 0)
            span, timer = Span(start, end, start, start, 0), ""
            records = state.expired(
                self.policy.batch_limits[self.partition.inlet].records, max_bytes
            )
        self.rewind(span.end)
        return span, timer, records

    def take_back(self, records: Columns, position: int, *, may_keep: bool) -> None:
        self.rewind(position)

    @property
    def has_input(self) -> bool:
        return self.is_due or self.redelivery is not None

    @property
    def lag(self) -> int:
        return int(self.has_input or not self.is_idle)

    @property
    def has_backlog(self) -> bool:
        return False

    @property
    def can_fetch(self) -> bool:
        return False
