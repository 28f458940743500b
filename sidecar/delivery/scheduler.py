"""The streamlet's slots, and which partition sends next."""

from collections.abc import Collection

from sidecar.delivery.batch import Flight
from sidecar.delivery.budget import Budget
from sidecar.delivery.lane import Lane
from sidecar.delivery.task import Task
from sidecar.delivery.types import Partition, Span
from sidecar.records import Columns


class Scheduler:
    """Lanes go first come, first served, each with at most one batch out.

    A suspect of breaking the conversation goes alone, so that a second break proves its guilt and
    voids nobody else's work. Nobody waits on a batch for longer than a healthy one takes, or one
    that hangs would stop them all.

    The lanes of a task take turns. One that must wait for its turn keeps its place in the line.
    """

    def __init__(self, longest_batch: float) -> None:
        self._longest_batch = longest_batch
        self._by_id: dict[int, Flight] = {}
        # A slot outlives its assignment: a running batch cannot be taken back.
        self._by_partition: dict[Partition, Flight] = {}
        self._last_id = 0
        self._ready: dict[Lane, None] = {}
        self._suspects: dict[Lane, None] = {}
        self._alone: Flight | None = None

    @property
    def flights(self) -> Collection[Flight]:
        return self._by_id.values()

    def flight(self, batch_id: int) -> Flight:
        return self._by_id[batch_id]

    def slot(self, partition: Partition) -> Flight | None:
        return self._by_partition.get(partition)

    def offer(self, lane: Lane) -> None:
        is_suspect = lane.redelivery is not None and lane.redelivery.goes_alone
        (self._suspects if is_suspect else self._ready)[lane] = None

    def withdraw(self, lane: Lane) -> None:
        self._ready.pop(lane, None)
        self._suspects.pop(lane, None)

    def choose(self, budget: Budget, now: float) -> Lane | None:
        has_room, overdue = budget.has_room_for, now - self._longest_batch
        if self._alone is not None and self._alone.sent_at > overdue:
            return None
        # A suspect batch that is waiting for buffer space must not block other partitions:
        # only their progress frees that space.
        suspects = (x for x in self._suspects if not x.task or self._is_its_turn(x, x.task))
        if self._suspects and (suspect := next(filter(has_room, suspects), None)):
            is_clear = all(flight.sent_at <= overdue for flight in self._by_id.values())
            return suspect if is_clear else None
        for lane in self._ready:
            if lane.task and not self._is_its_turn(lane, lane.task):
                continue
            if budget.lacks_room_for_emits(lane):
                # Those under way will make it. Small batches could otherwise overtake for ever.
                return None
            if has_room(lane):
                return lane
        return None

    def _is_its_turn(self, lane: Lane, task: Task) -> bool:
        others = [other for other in task.lanes if other is not lane]
        if any(other.outputs or other.partition in self._by_partition for other in others):
            return False
        # A lane that always had a write under way would keep the others out for ever.
        is_awaited = any(other in self._ready or other in self._suspects for other in others)
        return task.is_running and not (lane.outputs and is_awaited)

    def start(
        self, lane: Lane, span: Span, records: Columns, nbytes: int, is_by_record: bool, now: float
    ) -> Flight:
        self._last_id += 1
        flight = Flight(
            self._last_id,
            lane.partition,
            span,
            nbytes,
            sent_at=now,
            went_alone=lane in self._suspects,
            offsets=records.offsets,
            is_by_record=is_by_record,
        )
        self._by_id[flight.id] = self._by_partition[lane.partition] = flight
        if flight.went_alone:
            self._alone = flight
        return flight

    def finish(self, batch_id: int) -> Flight:
        flight = self._by_id.pop(batch_id)
        del self._by_partition[flight.partition]
        if flight is self._alone:
            self._alone = None
        return flight
