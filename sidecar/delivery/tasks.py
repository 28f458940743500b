"""Which lanes make up each task, as partitions come and go and stores are restored."""

from collections.abc import Callable

from sidecar.delivery.assignment import Assignment
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import Policy
from sidecar.delivery.task import Task, TaskState
from sidecar.delivery.timers import TimerLane
from sidecar.delivery.types import TIMERS, Failure, Partition


class Tasks:
    """Each inlet's partition comes by itself. The runtime restores a task once it has them all."""

    def __init__(self, policy: Policy, assignment: Assignment, add: Callable[[Lane], None]) -> None:
        self._policy = policy
        self._assignment = assignment
        self._add_lane = add
        self._by_number: dict[int, Task] = {}

    def add(self, lane: Lane) -> None:
        number = lane.partition.number
        lane.join(task := self._by_number.setdefault(number, Task(number)))
        task.drop_state()

    def remove(self, lane: Lane) -> bool:
        """Whether it was its task's last."""
        task = self._by_number[lane.partition.number]
        self._touch(task.number)
        task.lanes.remove(lane)
        task.drop_state()
        if not task.lanes:
            del self._by_number[task.number]
        return not task.lanes

    def restore_delayed(self, number: int, failure: Failure | None) -> None:
        if task := self._touch(number):
            task.failure = failure

    def restored(self, number: int, state: TaskState) -> None:
        if (task := self._touch(number)) is None or not task.is_restoring:
            return
        task.restored(state)
        partition = Partition(TIMERS, number)
        if TIMERS in self._policy.batch_limits and partition not in self._assignment.lanes:
            lane = TimerLane(partition, self._policy, committed=0, epoch=0, skips={})
            lane.join(task)
            self._add_lane(lane)

    def state_lost(self, number: int, failure: Failure | None) -> None:
        if task := self._touch(number):
            task.failure = failure
            task.drop_state()

    def _touch(self, number: int) -> Task | None:
        task = self._by_number.get(number)
        for lane in task.lanes if task else ():
            self._assignment.touch(lane.partition)
        return task
