"""Serves the standing requests for records, and keeps each partition's end offset fresh."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import NO_NODE
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import epochs, offsets
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.fetch_session import (
    Fetched,
    FetchSession,
    PartitionFetch,
    aborted_transactions,
)
from sidecar.kafka.consumer.listener import ConsumerListener
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState, PendingFetch
from sidecar.kafka.consumer.validation import Fetches, Validator
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from kio.schema.fetch.v11.response import PartitionData

# The quick poll's first and longest wait for partitions that are at their end.
_QUICK_WAIT, _MAX_QUICK_WAIT = 0.02, 1.0
_MAX_WAIT_WHEN_BEHIND = 30.0
# An end offset is asked for when no fetch has brought it for this long.
_END_OFFSET_AGE = 1.0
# Until then, an empty answer may only mean that others filled the response.
_EMPTY_FOR_TOO_LONG = 1.0
# Kafka aborts a transaction after this long, unless its producer asks for more.
_LONG_TRANSACTION = 60.0


@dataclass(slots=True)
class _Poller:
    connections: Connections
    session: FetchSession
    is_long: bool
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    # What is under way, and with whom.
    fetches: Fetches = field(default_factory=dict)
    broker: Broker | None = None
    empty_answers: int = 0


class Fetcher:
    """Each broker gets two pollers.

    The long one waits on the partitions that are at their end, which costs nothing while they are
    quiet. A partition cannot join a poll that is under way, so the quick one takes those that are
    behind or that missed it. Both may hold the same request, and the first answer wins.
    """

    def __init__(
        self,
        client: KafkaClient,
        client_id: ClientId,
        config: ConsumerConfig,
        lookups: Connections,
        session_ends_at: Callable[[], float],
    ) -> None:
        self._client = client
        self._client_id = client_id
        self._config = config
        self._topic = client.topic(config.topic)
        self._lookups = lookups
        self._session_ends_at = session_ends_at
        # Longest waiting first. A broker fills its answer in this order, so everyone gets a turn.
        self._states: dict[int, PartitionState] = {}
        self._pollers: dict[int, tuple[_Poller, _Poller]] = {}
        self._asking_for_ends: set[int] = set()

    async def run(self, listener: ConsumerListener) -> None:
        self._listener, self._now = listener, asyncio.get_running_loop().time
        self._validator = Validator(
            self._client, self._topic, self._lookups, listener, self._back_off
        )
        async with asyncio.TaskGroup() as self._tasks:
            self._client.on_refresh.append(self._on_refresh)
            try:
                while True:
                    await asyncio.sleep(_END_OFFSET_AGE)
                    self._report_slow_brokers()
                    self._refresh_ends()
            finally:
                self._client.on_refresh.remove(self._on_refresh)

    def add(self, starts: Mapping[int, Position]) -> None:
        for number, start in starts.items():
            leader = self._topic.leader(number)
            self._states[number] = PartitionState(number, start, leader, self._listener)

    def remove(self, partitions: Iterable[int]) -> None:
        for number in partitions:
            self._states.pop(number).pending = None

    def position(self, number: int, offset: int) -> Position:
        return Position(offset, self._states[number].epochs.before(offset))

    def fetch(self, number: int, offset: int, max_bytes: int) -> None:
        state = self._states[number] = self._states.pop(number)
        state.pending = PendingFetch(offset, max_bytes)
        self._route(state)

    # Who asks for what.

    def _route(self, state: PartitionState) -> None:
        if state.node not in self._pollers:
            self._pollers[state.node] = (
                self._start(state.node, True),
                self._start(state.node, False),
            )
        long, quick = self._pollers[state.node]
        (long if self._is_for_long_poll(state, long) else quick).wake.set()

    def _is_for_long_poll(self, state: PartitionState, long: _Poller) -> bool:
        return state.is_validated and state.is_at_end and not long.fetches

    def _start(self, node: int, is_long: bool) -> _Poller:
        config = self._config
        session = FetchSession(
            config.topic,
            max_bytes=config.fetch_max_bytes,
            read_committed=config.read_committed,
            rack=config.client_rack,
            is_incremental=is_long,
        )
        connections = Connections(self._client, self._client_id, config.request_timeout)
        poller = _Poller(connections, session, is_long)
        self._tasks.create_task(self._poll(node, poller))
        return poller

    def _choose(self, node: int, poller: _Poller) -> Fetches:
        long, chosen = self._pollers[node][0], {}
        for state in self._states.values():
            pending = state.pending
            if pending is None or state.node != node or not pending.is_free:
                continue
            if self._is_for_long_poll(state, long) == poller.is_long:
                chosen[state] = pending
        return chosen

    def _on_refresh(self) -> None:
        topic, now = self._topic, self._now()
        for state in self._states.values():
            if (leader := topic.leader(state.number)) != state.leader:
                state.follow(leader)
            elif state.replica and (
                # A replica that is cut off would answer, with nothing, for ever.
                now > state.replica[1] or state.node not in topic.in_sync[state.number]
            ):
                state.use_replica(None)
            if state.pending is not None:
                state.pending.is_backing_off = False
                if state.pending.is_free:
                    self._route(state)

    # Polling.

    async def _poll(self, node: int, poller: _Poller) -> None:
        while True:
            poller.wake.clear()
            if not (fetches := self._choose(node, poller)):
                poller.empty_answers = 0
                await poller.wake.wait()
                continue
            unvalidated = {s: at for s, at in fetches.items() if s.needs_validation(at.offset)}
            poller.fetches = fetches = unvalidated or fetches
            try:
                poller.broker = poller.connections.to(node, self._topic)
                if unvalidated:
                    await self._validator.validate(poller.broker, fetches)
                else:
                    await self._fetch(node, poller, poller.broker)
            except KafkaError as error:
                for state, pending in fetches.items():
                    self._back_off(state, pending, error)
            poller.fetches = {}
            for state in fetches:
                if state.pending is not None and state.pending.is_free:
                    self._route(state)
            # What just came goes to the user before we ask again.
            await asyncio.sleep(0)

    async def _fetch(self, node: int, poller: _Poller, broker: Broker) -> None:
        fetches, wanted, is_behind = poller.fetches, {}, False
        for state, pending in fetches.items():
            wanted[state.number] = PartitionFetch(
                pending.offset, pending.max_bytes, state.leader.epoch
            )
            pending.in_long_poll = poller.is_long
            is_behind = is_behind or (state.end is not None and pending.offset < state.end)
        wait = self._config.fetch_max_wait
        if is_behind:
            # Kafka 3.6 and 3.7 cancel a read from tiered storage when the wait ends.
            wait = min(max(wait, _QUICK_WAIT) * 2**poller.empty_answers, _MAX_WAIT_WHEN_BEHIND)
        elif not poller.is_long:
            wait = min(_QUICK_WAIT * 2**poller.empty_answers, wait / 5, _MAX_QUICK_WAIT)
            wait = max(wait, _QUICK_WAIT)
        sent_at = self._now()
        try:
            fetched = await poller.session.fetch(broker, wanted, wait)
        finally:
            for pending in fetches.values() if poller.is_long else ():
                pending.in_long_poll = False
        poller.fetches = {}
        has_records = self._handle(node, broker, fetches, fetched)
        poller.empty_answers = 0 if has_records else min(poller.empty_answers + 1, 16)
        if is_behind and not (has_records or fetched.is_throttled):
            # A broker that answers with nothing, and at once, must not make us spin.
            await asyncio.sleep(sent_at + _QUICK_WAIT - self._now())

    def _handle(self, node: int, broker: Broker, fetches: Fetches, fetched: Fetched) -> bool:
        now, answers, doubted = self._now(), fetched.partitions, {}
        first = next((each.records for each in answers.values() if each.records), b"")
        for state, pending in fetches.items():
            answer = answers.get(state.number)
            if answer is not None and not answer.error_code and self._is_current(state, node):
                self._see_end(state, answer, now)
            if state.pending is not pending:
                continue
            if answer is None or not (answer.error_code or answer.records):
                self._nothing_came(state, pending, answer, broker, fetched.is_throttled)
                # Only the first partition's batch is sent whatever its size (KIP-74).
                if first and not state.is_at_end and state.pending is pending:
                    self._suggest_size(state, pending, epochs.first_batch_bytes(first))
            elif answer.error_code is ErrorCode.offset_out_of_range and not state.replica:
                doubted[state] = pending
            elif answer.error_code:
                doing = f"cannot fetch from {self._topic.name}"
                self._back_off(state, pending, errors.from_code(answer.error_code, doing))
            elif self._has_diverged(state, pending, answer.records or b""):
                doubted[state] = pending
            else:
                self._deliver(state, pending, answer, now)
        if doubted:
            for pending in doubted.values():
                pending.is_in_doubt = True
            self._tasks.create_task(self._validator.check_out_of_range(node, doubted))
        return bool(first)

    def _is_current(self, state: PartitionState, node: int) -> bool:
        return state.node == node and self._states.get(state.number) is state

    def _see_end(self, state: PartitionState, answer: "PartitionData", now: float) -> None:
        is_stable = self._config.read_committed and answer.last_stable_offset >= 0
        state.high_watermark = answer.high_watermark
        state.see_end(answer.last_stable_offset if is_stable else answer.high_watermark, now)

    def _has_diverged(self, state: PartitionState, pending: PendingFetch, data: bytes) -> bool:
        # A replica that was built from a compacted log can also lack an epoch. But within one
        # log, epochs never go back.
        if state.last_common_epoch is None:
            return False
        if epochs.first_epoch(data) < state.epochs.before(pending.offset):
            return True
        state.last_common_epoch = None
        return False

    def _deliver(
        self, state: PartitionState, pending: PendingFetch, answer: "PartitionData", now: float
    ) -> None:
        if now > self._session_ends_at():
            silence = f"the group {self._config.group} has not answered for session.timeout.ms"
            self._back_off(state, pending, errors.SessionExpired(silence))
        elif state.settle(pending):
            data = answer.records or b""
            state.epochs.read(pending.offset, data, state.leader.epoch)
            self._listener.fetched(state.number, pending.offset, data, aborted_transactions(answer))

    def _suggest_size(self, state: PartitionState, pending: PendingFetch, batch_bytes: int) -> None:
        if batch_bytes > pending.max_bytes and not pending.is_too_small:
            pending.is_too_small = True
            self._listener.fetch_too_small(state.number, pending.offset, batch_bytes)

    def _nothing_came(
        self,
        state: PartitionState,
        pending: PendingFetch,
        answer: "PartitionData | None",
        broker: Broker,
        is_throttled: bool,
    ) -> None:
        now, topic = self._now(), self._topic.name
        if (replica := getattr(answer, "preferred_read_replica", NO_NODE)) != NO_NODE:
            state.use_replica((replica, now + self._client.config.metadata_max_age))
            return
        if is_throttled:
            state.report(errors.throttled("fetch", self._client_id.name, broker.name))
            return
        state.heard_at = now
        if not state.is_at_end:
            state.empty_since = state.empty_since or now
            if now - state.empty_since >= _EMPTY_FOR_TOO_LONG:
                gap = f"offsets {pending.offset} to {state.end} of {topic}"
                state.report(errors.EmptyFetches(f"{broker.name} has {gap}, and sends none"))
        elif state.high_watermark > pending.offset and now - state.end_moved_at > _LONG_TRANSACTION:
            waiting = f"{state.high_watermark - pending.offset} offsets of {topic}"
            message = f"{waiting} wait behind a transaction that is open at offset {state.end}"
            state.report(errors.OpenTransaction(message))
        else:
            state.report(None)

    def _back_off(self, state: PartitionState, pending: PendingFetch, error: KafkaError) -> None:
        if state.pending is not pending:
            return
        if state.replica:
            state.use_replica(None)
        assert state.pending is not None
        state.pending.is_backing_off, state.pending.is_in_doubt = True, False
        self._client.request_refresh()
        state.report(error)

    # Every second.

    def _report_slow_brokers(self) -> None:
        for poller in [each for pair in self._pollers.values() for each in pair]:
            if poller.broker is not None and poller.broker.connection.is_slow:
                error = errors.SlowBroker(f"{poller.broker.name} has not answered a fetch")
                for state, pending in poller.fetches.items():
                    if state.pending is pending:
                        state.report(error)

    def _refresh_ends(self) -> None:
        # A long poll returns as soon as the end moves.
        unheard = [
            number
            for number, state in self._states.items()
            if self._now() - state.heard_at >= _END_OFFSET_AGE
            and not (state.pending and state.pending.in_long_poll)
        ]
        for node, partitions in self._topic.by_leader(unheard).items():
            if node not in self._asking_for_ends:
                self._asking_for_ends.add(node)
                self._tasks.create_task(self._ask_for_ends(node, partitions))

    async def _ask_for_ends(self, node: int, partitions: list[int]) -> None:
        asked_at, read_committed = self._now(), self._config.read_committed
        try:
            ends = await offsets.list_offsets(
                self._lookups,
                self._topic,
                partitions,
                offsets.LATEST,
                read_committed=read_committed,
            )
        except KafkaError:
            # The last known end stands, and a fetch will say what is wrong.
            self._client.request_refresh()
        else:
            for number, end in ends.items():
                state = self._states.get(number)
                if state and state.leader.node == node and state.heard_at < asked_at:
                    state.see_end(end.offset, asked_at)
        self._asking_for_ends.discard(node)
