"""The same for states, timers and tables. Each bug undoes one rule of `task.py` or `stores.py`."""

from functools import partial

import pytest

from sidecar.delivery.commands import CommitTransaction
from sidecar.delivery.scheduler import Scheduler
from sidecar.delivery.transaction import Transaction
from sidecar.process.answers import Answers
from sidecar.state import changelog
from sidecar.state.restore import Restore
from sidecar.state.task_state import CachedState
from sidecar.state.time_index import TimeIndex
from tests.simulation import planting, watch
from tests.simulation.stateful import model
from tests.support.history import Rule

BUGS = {}
plant = partial(planting.plant, BUGS)


@plant(model.WRONG_STATE, CachedState, "_get")
def hide_changes_until_they_are_committed(real, self, keys):
    return self._store.get(keys)


@plant(model.WRONG_STATE, Transaction, "abort_ended")
def keep_the_state_after_an_abort(real, self, offsets, now):
    states = {task: task.state for task in self._tasks}
    real(self, offsets, now)
    for task, state in states.items():
        task.state = state


@plant(model.WRONG_STATE, CachedState, "written")
def store_changes_before_they_are_committed(real, self):
    real(self)
    self.committed()


@plant(model.WRONG_STATE, Scheduler, "_is_its_turn")
def send_before_another_lanes_changes_are_written(real, self, lane, task):
    return task.is_running and not any(self.slot(each.partition) for each in task.lanes)


@plant(Rule.TWO_IN_FLIGHT, Scheduler, "_is_its_turn")
def send_two_batches_of_one_number(real, self, lane, task):
    return task.is_running


@plant(model.WRONG_TIMER, Transaction, "_commit", first_seed=249)
def commit_timers_without_the_groups_generation(real, self, now):
    commits, own = real(self, now).commits, {lane.partition.inlet for lane in self._lanes}
    return CommitTransaction([each for each in commits if each.inlet in own])


@plant(model.WRONG_TIMER, Answers, "acknowledge")
def leave_a_timer_set_once_it_has_fired(real, self, answer, first=0):
    if answer.wire_id % 2:
        answer.timer = ""
    real(self, answer, first)


@plant(watch.UNFINISHED, TimeIndex, "see")
def miss_a_timer_that_is_earlier_than_the_rest(real, self, entries):
    start = self._start
    real(self, entries)
    self._start = start


@plant(model.WRONG_EXPIRY, CachedState, "_values_of")
def show_a_value_until_it_is_deleted(real, self, keys):
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(changelog, "time_of", lambda value: 2**62)
        return list(real(self, keys))


@plant(model.WRONG_ROW, Restore, "find_end")
async def send_before_the_table_is_read(real, self):
    end = await real(self)
    return end if self.source.is_changelog else 0


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    assert planting.find(*BUGS[bug], has_state=True) is not None
