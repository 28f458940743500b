"""What the answer to a fetch means for each partition that was in it."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from sidecar.kafka.client.client import KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import NO_EPOCH, NO_NODE
from sidecar.kafka.consumer import epochs
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.fetch_session import Fetched, aborted_transactions
from sidecar.kafka.consumer.listener import FetchListener
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState, PendingFetch
from sidecar.kafka.consumer.validation import Fetches, Validator
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode

if TYPE_CHECKING:
    from kio.schema.fetch.v11.response import PartitionData

_MAX_UNFINISHED_READS = 16
# Kafka aborts a transaction after this long, unless its producer asks for more.
_LONG_TRANSACTION = 60.0


class Answers:
    def __init__(
        self,
        client: KafkaClient,
        config: ConsumerConfig,
        listener: FetchListener,
        validator: Validator,
        session_ends_at: Callable[[], float],
    ) -> None:
        self._config = config
        self._topic = client.topic(config.topic)
        self._replica_lease = client.config.metadata_max_age
        self._listener = listener
        self._validator = validator
        self._session_ends_at = session_ends_at
        self._now = asyncio.get_running_loop().time
        self._no_rack_until = 0.0

    @property
    def rack(self) -> str:
        """What to tell a leader, which may then send us to a replica there (KIP-392)."""
        return (self._now() >= self._no_rack_until and self._config.client_rack) or ""

    def handle(
        self, node: int, broker: Broker, fetches: Fetches, fetched: Fetched, sent_at: float
    ) -> Fetches:
        """Gives those whose offset may be out of range, for the caller to have checked."""
        now, answers, doubted = self._now(), fetched.partitions, {}
        first = next((each.records for each in answers.values() if each.records), b"")
        has_had_its_turn = False
        for state, pending in fetches.items():
            answer = answers.get(state.number)
            has_had_its_turn = has_had_its_turn or bool(answer and answer.records)
            if answer is None and pending.is_idle and not fetched.is_throttled:
                state.heard_at = now
                continue
            pending.is_idle = False
            code = ErrorCode.none if answer is None else answer.error_code
            if answer is not None and not code and state.node == node:
                is_stable = self._config.read_committed and answer.last_stable_offset >= 0
                state.high_watermark = answer.high_watermark
                end = answer.last_stable_offset if is_stable else answer.high_watermark
                state.see_end(end, sent_at, now)
            if state.pending is not pending:
                continue
            is_out_of_range = code is ErrorCode.offset_out_of_range and not state.replica
            if is_out_of_range or pending.offset == state.past_the_end:
                doubted[state], pending.is_in_doubt = pending, True
            elif code:
                state.back_off(
                    pending, errors.from_code(code, f"cannot fetch from {self._topic.name}")
                )
            elif answer is not None and answer.records:
                if now - sent_at < self._config.fetch_max_wait:
                    state.unfinished_reads = 0
                self._deliver(state, pending, answer, fetched.is_fenced)
            elif (replica := getattr(answer, "preferred_read_replica", NO_NODE)) != NO_NODE:
                self._redirect(state, replica)
            elif fetched.is_throttled:
                state.report(errors.throttled("fetch", broker.client_id.name, broker.name))
            elif state.is_at_end:
                self._at_end(state, pending, fetched.is_fenced, now)
            else:
                # Those after the first that has records to read may only have had no room.
                if not has_had_its_turn:
                    self._empty_below_end(state, pending, broker)
                has_had_its_turn = True
                self._suggest_size(state, pending, epochs.first_batch_bytes(first))
        return doubted

    def _deliver(
        self, state: PartitionState, pending: PendingFetch, answer: "PartitionData", is_fenced: bool
    ) -> None:
        data = answer.records or b""
        if self._now() > self._session_ends_at():
            silence = f"the group {self._config.group} has not answered for session.timeout.ms"
            state.back_off(pending, errors.SessionExpired(silence))
        elif not self._validator.has_diverged(state, pending, data) and state.settle(pending):
            state.past_the_end = None
            state.epochs.read(pending.offset, data, state.leader.epoch if is_fenced else NO_EPOCH)
            self._listener.fetched(state.number, pending.offset, data, aborted_transactions(answer))

    def _redirect(self, state: PartitionState, replica: int) -> None:
        until = self._now() + self._replica_lease
        if replica in self._topic.in_sync[state.number]:
            state.use_replica((replica, until))
        else:
            # An older leader chooses one that is out of sync, again and again (KAFKA-14372).
            self._no_rack_until = until

    def _at_end(
        self, state: PartitionState, pending: PendingFetch, is_fenced: bool, now: float
    ) -> None:
        state.heard_at, state.unfinished_reads = now, 0
        if is_fenced and state.epochs.before(pending.offset) == NO_EPOCH != state.leader.epoch:
            # It was committed without an epoch. This leader's log holds it, which will do, as long
            # as the broker has checked that the epoch we know is its own.
            state.epochs.restart_at(Position(pending.offset, state.leader.epoch))
        if state.high_watermark > pending.offset and now - state.end_moved_at > _LONG_TRANSACTION:
            waiting = f"{state.high_watermark - pending.offset} offsets of {self._topic.name}"
            message = f"{waiting} wait behind a transaction that is open at offset {state.end}"
            state.report(errors.OpenTransaction(message))
        else:
            pending.is_idle = state.high_watermark <= pending.offset
            state.report(None)

    def _empty_below_end(
        self, state: PartitionState, pending: PendingFetch, broker: Broker
    ) -> None:
        state.heard_at = self._now()
        state.unfinished_reads = min(state.unfinished_reads + 1, _MAX_UNFINISHED_READS)
        gap = f"offsets {pending.offset} to {state.end} of {self._topic.name}"
        state.report(errors.EmptyFetches(f"{broker.name} has {gap}, and sends none"))

    def _suggest_size(self, state: PartitionState, pending: PendingFetch, batch_bytes: int) -> None:
        # Only the first partition's batch is sent whatever its size (KIP-74).
        if (
            batch_bytes > pending.max_bytes
            and state.pending is pending
            and not pending.is_too_small
        ):
            pending.is_too_small = True
            self._listener.fetch_too_small(state.number, pending.offset, batch_bytes)
