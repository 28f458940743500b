"""The simulation can fail: each bug here is patched into the real code, and must be caught."""

from dataclasses import replace
from functools import partial

import pytest

from sidecar.delivery import batching, dispatch, machine, stalls
from sidecar.delivery.batch import Blame, Flight
from sidecar.delivery.budget import Budget
from sidecar.delivery.commits import InletCommits
from sidecar.delivery.decisions import Decisions
from sidecar.delivery.lane import Lane
from sidecar.delivery.machine import Machine
from sidecar.delivery.scheduler import Scheduler
from sidecar.delivery.skips import LaneSkips
from sidecar.delivery.types import Room
from sidecar.kafka.consumer.consumer import Consumer
from sidecar.kafka.consumer.fetcher import Fetcher
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState
from sidecar.kafka.producer.accumulator import Accumulator
from sidecar.kafka.producer.producer import Producer
from sidecar.kafka.protocol.errors import KafkaError
from sidecar.process.answers import Answers
from tests.simulation import planting, watch
from tests.support.history import Rule

BUGS = {}
plant = partial(planting.plant, BUGS)


@plant(Rule.COMMIT_BEFORE_WRITE, Decisions, "_advance_output")
def commit_before_the_write(real, self, lane, now):
    real(self, lane, now)
    if lane.outputs:
        lane._confirm(lane.outputs[-1].span.end, now)
        self.commits.add(lane)


@plant(Rule.COMMIT_BEFORE_ACK, InletCommits, "start", first_seed=3)
def commit_what_was_sent(real, self, now):
    commit = real(self, now)
    for lane in self.committing:
        commit.offsets[lane.partition.number] = lane.queue.position
    return commit


@plant(Rule.COMMIT_BACKWARDS, InletCommits, "finish", first_seed=68)
def go_back_after_a_failed_commit(real, self, failure, now):
    lanes = real(self, failure, now)
    for lane in lanes if failure else ():
        lane.confirmed = lane.committed
    return lanes


@plant(Rule.LOST, Machine, "failed", first_seed=7)
def skip_a_failed_batch(real, self, batch_id, failure, now):
    self.acknowledged(batch_id, {}, None, now)


@plant(Rule.FAILED_EMIT, Answers, "fail", first_seed=7)
def write_the_emits_of_a_failed_batch(real, self, flight, *details):
    self.acknowledge(flight)


@plant(Rule.REORDERED, Lane, "pass_span", first_seed=265)
def write_the_newest_batch_first(real, lane, span, emits, now):
    real(lane, span, emits, now)
    if len(lane.outputs) == 2 and lane.outputs[0].refusals and not lane.outputs[0].is_writing:
        lane.outputs.reverse()


@plant(Rule.TWO_IN_FLIGHT, Machine, "revoked", first_seed=350)
def free_the_slots_in_a_rebalance(real, self, inlet, numbers):
    real(self, inlet, numbers)
    for flight in self._scheduler.flights:
        if flight.partition.inlet == inlet and flight.partition.number in numbers:
            self._scheduler._by_partition.pop(flight.partition, None)
            flight.partition = flight.partition._replace(number=-flight.id)
            self._scheduler._by_partition[flight.partition] = flight


@plant(Rule.REPEAT, Machine, "is_drained", first_seed=1)
def do_not_drain(real, self, partition):
    return True


@plant(Rule.REPEAT, Machine, "write_refused", first_seed=44)
def write_confirmed_emits_again(real, self, partition, failure, unconfirmed, now):
    real(self, partition, failure, self._lanes[partition].outputs[0].emits, now)


@plant(Rule.STOPPED, Scheduler, "choose", first_seed=391)
def let_a_stall_hold_everybody(real, self, budget, now):
    if any(lane.stall for lane in budget._accounts):
        for lane in [each for each in self._ready if not each.stall]:
            self.withdraw(lane)
    return real(self, budget, now)


@plant(watch.CHANGED, Lane, "fail", first_seed=16)
def add_new_records_to_a_redelivery(real, lane, span, *rest):
    real(lane, span, *rest)
    lane.redelivery.span = span.at(span.start)


@plant(watch.TOO_MANY_BYTES, Budget, "admit", first_seed=73)
def keep_every_fetch(real, self, lane, nbytes):
    real(self, lane, nbytes)
    return True


@plant(watch.WRONG_STALL, Lane, "inherit", first_seed=679)
def forget_a_stall_in_a_rebalance(real, self, earlier):
    real(self, earlier)
    if self.redelivery is not None:
        self.stall, self.moved_at = None, self.redelivery.not_before


@plant(watch.WRONG_STALL, machine, "find_culprits", first_seed=35)
def blame_everybody_for_a_crash(real, flights, *rest):
    return {flight.id: Blame.CULPRIT for flight in flights}


@plant(watch.SILENT_STALL, stalls, "_update", first_seed=4)
def never_show_a_stall(real, lane, found, now):
    return None


@plant(watch.SLOW_STOP, Lane, "start_drain", first_seed=447)
def drain_without_a_deadline(real, self, now):
    real(self, now + 1000)


@plant(watch.TOO_MANY_BYTES, Budget, "room_for_emits", first_seed=37)
def hold_every_emit(real, self, lane, flight, flights, now):
    return Room.HOLD


@plant(Rule.LOST, Lane, "defer", first_seed=37)
def commit_a_batch_whose_emits_were_dropped(real, self, flight, now):
    self.acknowledge(flight, {}, now)


@plant(Rule.LOST, dispatch, "cut_batch", first_seed=11)
def skip_the_records_before_the_named_one_too(real, lane, max_bytes, may_open):
    span, cut = real(lane, max_bytes, may_open=may_open)
    if span.count and lane.skips.next_from(span.start) == span.end:
        return span, batching.RecordSkipped(lane.partition, span.first)
    return span, cut


@plant(Rule.NOT_SKIPPED, Machine, "assigned", first_seed=150)
def forget_skips_in_a_rebalance(real, self, inlet, epoch, committed, skips):
    real(self, inlet, epoch, committed, {})


@plant(watch.SKIPPED, LaneSkips, "is_the_record", first_seed=2782)
def skip_whatever_has_the_offset(real, self, offset, timestamp):
    return True


@plant(Rule.LOST, Machine, "acknowledged", first_seed=8)
def take_a_partial_acknowledgement_for_a_whole_one(real, self, batch_id, emits, flaw, now, rest):
    real(self, batch_id, emits, flaw, now)


@plant(Rule.COMMIT_BEFORE_ACK, Flight, "before", first_seed=12)
def commit_one_record_past_a_partial_acknowledgement(real, self, offset):
    span = real(self, offset)
    return span if span is self.span else replace(span, end=span.end + 1)


@plant(Rule.REPEAT, Lane, "leave_over", first_seed=8)
def deliver_the_acknowledged_part_again(real, self, rest, may_keep):
    start = self.flight.span.start
    real(self, rest, may_keep=may_keep)
    self.rewind(start)


# In the Kafka client.


@plant(watch.SKIPPED, PartitionState, "needs_validation", first_seed=51)
def do_not_check_the_epoch_after_an_election(real, self, offset):
    self.is_validated = True
    return False


@plant(watch.SKIPPED, Fetcher, "position", first_seed=38)
def commit_without_the_epoch(real, self, number, offset):
    return Position(offset)


@plant(watch.NOT_THE_OWNER, Consumer, "_commit", first_seed=5)
def commit_for_a_released_partition(real, self, generation, positions, skips, *transaction):
    self.every_position = getattr(self, "every_position", {}) | positions
    return real(self, generation, self.every_position, skips)


@plant(Rule.REORDERED, Producer, "_not_written", first_seed=7)
def retry_a_batch_behind_the_next(real, self, number, accumulator, code, index):
    accumulator.start_new_epoch()
    accumulator._waiting.rotate(-1)
    self._back_off(accumulator, KafkaError())


@plant(Rule.REORDERED, Accumulator, "can_send", first_seed=482)
def send_a_second_batch_before_the_broker_knows_the_producer(real, self, now):
    return real(self, -2.0)


@plant(Rule.REPEAT, Producer, "_no_answer", first_seed=53)
def number_a_retry_afresh(real, self, accumulator, request, error):
    real(self, accumulator, request, error)
    accumulator.start_new_epoch()


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    assert planting.find(*BUGS[bug]) is not None
