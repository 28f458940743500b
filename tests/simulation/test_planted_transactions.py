"""The same for exactly once: what Jepsen found in Kafka's clients, and what else could go wrong."""

from functools import partial

import pytest

from sidecar.delivery.lane import Lane
from sidecar.delivery.transaction import Transaction
from sidecar.delivery.types import Span
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.consumer import Consumer
from sidecar.kafka.consumer.offsets import Generation
from sidecar.kafka.consumer.stable_offsets import StableOffsets
from sidecar.kafka.producer.transactional import TransactionalProducer
from sidecar.kafka.producer.transactions import Transactions
from sidecar.kafka.protocol import errors
from sidecar.kafka.transactional_log import TransactionalKafkaLog
from tests.simulation import planting, watch
from tests.support.history import Rule

BUGS = {}
plant = partial(planting.plant, BUGS)


@plant(Rule.TORN, Consumer, "_commit")
def commit_offsets_outside_the_transaction(real, self, generation, positions, skips, *transaction):
    return real(self, generation, positions, skips)


@plant(Rule.DUPLICATE, offsets, "commit_in_transaction", first_seed=48)
def name_no_generation(real, broker, generation, *rest):
    return real(broker, Generation.outsider(generation.group), *rest)


@plant(Rule.LOST_WRITE, TransactionalProducer, "_not_written", first_seed=44)
def commit_after_a_failed_send(real, self, number, accumulator, code, index):
    if code not in errors.BAD_RECORDS:
        real(self, number, accumulator, code, index)
    else:
        accumulator._sequence = accumulator.sealed[0].sequence
        accumulator.confirm(self._now())


@plant(Rule.TORN, Transactions, "commit", first_seed=679)
async def send_end_txn_again_after_no_answer(real, self):
    try:
        await real(self)
    except errors.NetworkError:
        await real(self)


@plant(Rule.ABORTED_READ, TransactionalKafkaLog, "_add")
async def commit_the_emits_before_their_offsets(real, self, commit):
    if self._transactions.is_open:
        await self._transactions.commit()
    await real(self, commit)


@plant(Rule.DUPLICATE, StableOffsets, "_fetch", first_seed=68)
def read_offsets_that_are_not_stable(real, self, partitions, stable):
    return real(self, partitions, stable=False)


@plant(Rule.DUPLICATE, Transaction, "abort_ended")
def take_a_commit_without_an_answer_for_aborted(real, self, stable, now):
    real(self, {lane.partition: lane.committed for lane in self._lanes}, now)


@plant(Rule.LOST_WRITE, Lane, "roll_back", first_seed=37)
def go_on_after_an_abort(real, self, offset):
    position = self.queue.position
    real(self, offset)
    self.rewind(position)


@plant(watch.WRONG_STALL, Transaction, "_roll_back", first_seed=35)
def blame_everybody_for_a_refusal(real, self, lane, offset, now):
    real(self, lane, offset, now)
    if self._refused and lane not in self._refused:
        lane.fail(Span.at(offset), self._failure, now)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    assert planting.find(*BUGS[bug], is_exactly_once=True) is not None
