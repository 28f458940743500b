"""Serves the standing requests for records, and keeps each partition's end offset fresh."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.answers import Answers
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.consumer.fetch_session import FetchSession, PartitionFetch
from sidecar.kafka.consumer.listener import FetchListener
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState, PendingFetch
from sidecar.kafka.consumer.validation import Validator
from sidecar.kafka.protocol.errors import KafkaError, SlowBroker

# The quick poll's first and longest wait for partitions that are at their end.
_QUICK_WAIT, _MAX_QUICK_WAIT = 0.02, 1.0
_MAX_WAIT_WHEN_BEHIND = 30.0
# An end offset is asked for when no fetch has brought it for this long.
_END_OFFSET_AGE = 1.0
# How early a timer may ring.
_TIMER_ERROR = 0.0009


class _Kind(Enum):
    """A partition cannot join a poll that is under way, so each broker gets up to three."""

    # Waits on the partitions that are at their end, which costs nothing while they are quiet.
    LONG = auto()
    # Takes those that are behind, or that missed the long one.
    QUICK = auto()
    # Takes those whose reads are slow, as from tiered storage, so that they hold up no other.
    SLOW = auto()


@dataclass(slots=True)
class _Poller:
    node: int
    kind: _Kind
    connections: Connections
    session: FetchSession
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    # What is under way, and with whom.
    fetches: dict[PartitionState, PendingFetch] = field(default_factory=dict)
    broker: Broker | None = None
    empty_answers: int = 0
    # Only a long poller has these: the partitions to consider for its next poll, and those that
    # stay in every poll, with no work for each, until an answer names them.
    candidates: dict[PartitionState, None] = field(default_factory=dict)
    idle: dict[int, tuple[PartitionState, PendingFetch]] = field(default_factory=dict)
    idle_fetches: dict[int, PartitionFetch] = field(default_factory=dict)
    # The metadata was refreshed or a delay reported, so the idle ones must be looked at again.
    is_stale: bool = False
    not_before: float = 0.0

    def take_idle(self, numbers: Iterable[int]) -> dict[PartitionState, PendingFetch]:
        taken = {}
        for number in self.idle.keys() & numbers:
            state, pending = self.idle.pop(number)
            del self.idle_fetches[number]
            taken[state], pending.in_long_poll = pending, False
        return taken


class Fetcher:
    """Two pollers may hold the same request, and the first answer wins."""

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
        self._pollers: dict[tuple[int, _Kind], _Poller] = {}
        self._in_long_poll: set[int] = set()
        self._asking_for_ends: set[int] = set()

    async def run(self, listener: FetchListener) -> None:
        client, self._now = self._client, asyncio.get_running_loop().time
        self._listener = listener
        self._validator = Validator(client, self._topic, self._lookups, listener)
        self._answers = Answers(
            client, self._config, listener, self._validator, self._session_ends_at
        )
        async with asyncio.TaskGroup() as self._tasks:
            client.on_refresh.append(self._on_refresh)
            try:
                while True:
                    await asyncio.sleep(_END_OFFSET_AGE)
                    self._report_slow_brokers()
                    self._refresh_ends()
            finally:
                client.on_refresh.remove(self._on_refresh)

    def add(self, starts: Mapping[int, Position]) -> None:
        for number, start in starts.items():
            leader, refresh = self._topic.leader(number), self._client.request_refresh
            self._states[number] = PartitionState(number, start, leader, self._listener, refresh)

    def remove(self, partitions: Collection[int]) -> None:
        for poller in self._pollers.values():
            poller.take_idle(partitions)
        for number in partitions:
            self._states.pop(number).close()

    def position(self, number: int, offset: int) -> Position:
        return Position(offset, self._states[number].epochs.before(offset))

    def fetch(self, number: int, offset: int, max_bytes: int) -> None:
        state = self._states[number] = self._states.pop(number)
        state.pending = PendingFetch(offset, max_bytes)
        self._route(state)

    # Who asks for what.

    def _kind_for(self, state: PartitionState) -> _Kind:
        if not state.is_validated:
            return _Kind.QUICK
        if state.is_at_end:
            return _Kind.QUICK if state.node in self._in_long_poll else _Kind.LONG
        return _Kind.SLOW if state.unfinished_reads else _Kind.QUICK

    def _route(self, state: PartitionState) -> None:
        if state.pending is None or not state.pending.is_free:
            return
        kind = self._kind_for(state)
        self._poller(state.node, kind).wake.set()
        if kind is _Kind.LONG or state.node in self._in_long_poll:
            self._pollers[state.node, _Kind.LONG].candidates[state] = None

    def _poller(self, node: int, kind: _Kind) -> _Poller:
        if (poller := self._pollers.get((node, kind))) is None:
            config = self._config
            session = FetchSession(
                config.topic,
                max_bytes=config.fetch_max_bytes,
                read_committed=config.read_committed,
                is_incremental=kind is _Kind.LONG,
            )
            connections = Connections(self._client, self._client_id, config.request_timeout)
            poller = self._pollers[node, kind] = _Poller(node, kind, connections, session)
            self._tasks.create_task(self._poll(poller))
        return poller

    def _choose(self, poller: _Poller) -> dict[PartitionState, PendingFetch]:
        states: Iterable[PartitionState] = self._states.values()
        if poller.kind is _Kind.LONG:
            states, poller.candidates = poller.candidates, {}
        return {
            state: pending
            for state in states
            if (pending := state.pending) is not None
            and state.node == poller.node
            and pending.is_free
            and self._kind_for(state) is poller.kind
        }

    def _on_refresh(self) -> None:
        topic, now = self._topic, self._now()
        for poller in self._pollers.values():
            poller.is_stale = True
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
                self._route(state)

    # Polling.

    async def _poll(self, poller: _Poller) -> None:
        while True:
            poller.wake.clear()
            if not (fetches := self._choose(poller)) and not poller.idle:
                poller.empty_answers = 0
                await poller.wake.wait()
                continue
            unvalidated = {
                state: pending
                for state, pending in fetches.items()
                if not state.is_validated and state.needs_validation(pending.offset)
            }
            poller.fetches = unvalidated or fetches
            try:
                poller.broker = poller.connections.to(poller.node, self._topic)
                if unvalidated:
                    await self._validator.validate(poller.broker, unvalidated)
                else:
                    await self._fetch(poller, poller.broker)
            except KafkaError as error:
                poller.fetches |= poller.take_idle(poller.idle)
                for state, pending in poller.fetches.items():
                    state.back_off(pending, error)
            poller.fetches = {}
            for state, pending in fetches.items():
                if poller.kind is _Kind.LONG and pending.is_idle and state.pending is pending:
                    self._keep_idle(poller, state, pending)
                else:
                    self._route(state)
            # Even with no linger, what just came goes to the user before we ask again.
            await asyncio.sleep(max(0.0, poller.not_before - self._now()))

    def _keep_idle(self, poller: _Poller, state: PartitionState, pending: PendingFetch) -> None:
        if pending.is_free and state.node == poller.node and self._kind_for(state) is _Kind.LONG:
            pending.in_long_poll = True
            poller.idle[state.number] = state, pending
            poller.idle_fetches[state.number] = _wanted(state, pending)
        else:
            self._route(state)

    async def _fetch(self, poller: _Poller, broker: Broker) -> None:
        """Adds the idle partitions that the answer concerns to `poller.fetches`."""
        fetches, is_long, sent_at = poller.fetches, poller.kind is _Kind.LONG, self._now()
        wanted = {state.number: _wanted(state, pending) for state, pending in fetches.items()}
        if is_long:
            # A partition with a new request is no longer idle under its old one.
            poller.take_idle(wanted)
            self._in_long_poll.add(poller.node)
            for pending in fetches.values():
                pending.in_long_poll = True
        poller.session.rack = self._answers.rack
        try:
            fetched = await poller.session.fetch(
                broker, wanted, self._wait(poller), poller.idle_fetches
            )
        finally:
            if is_long:
                self._in_long_poll.remove(poller.node)
                for pending in fetches.values():
                    pending.in_long_poll = False
        if is_long:
            wakes_all, poller.is_stale = poller.is_stale or fetched.is_throttled, False
            fetches |= poller.take_idle(poller.idle if wakes_all else fetched.partitions)
        doubted = self._answers.handle(poller.node, broker, fetches, fetched, sent_at)
        if doubted:
            self._tasks.create_task(self._validator.check_out_of_range(poller.node, doubted))
        has_records = any(answer.records for answer in fetched.partitions.values())
        poller.empty_answers = 0 if has_records else min(poller.empty_answers + 1, 16)
        if is_long and has_records and (linger := self._config.linger):
            # On a common beat, so that the answers of several brokers come together.
            poller.not_before = ((sent_at + _TIMER_ERROR) // linger + 1) * linger
        if poller.kind is _Kind.SLOW and not has_records:
            if (first := next(iter(fetches)).number) in self._states:
                self._states[first] = self._states.pop(first)
            # A broker that answers with nothing, and at once, must not make us spin.
            await asyncio.sleep(sent_at + 5 * _QUICK_WAIT - self._now())

    def _wait(self, poller: _Poller) -> float:
        """Kafka 3.6 and 3.7 cancel a read from tiered storage when the wait ends."""
        wait, states = self._config.fetch_max_wait, poller.fetches
        if poller.kind is _Kind.SLOW:
            doublings = max(state.unfinished_reads for state in states)
            return min(max(wait, _QUICK_WAIT) * 2.0**doublings, _MAX_WAIT_WHEN_BEHIND)
        if poller.kind is _Kind.LONG or any(state.is_behind for state in states):
            return wait
        longest = max(_QUICK_WAIT, min(wait / 5, _MAX_QUICK_WAIT))
        return min(_QUICK_WAIT * 2.0**poller.empty_answers, longest)

    # Every second.

    def _report_slow_brokers(self) -> None:
        for poller in list(self._pollers.values()):
            if poller.broker is not None and poller.broker.connection.is_slow:
                error = SlowBroker(f"{poller.broker.name} has not answered a fetch")
                for state, pending in [*poller.fetches.items(), *poller.idle.values()]:
                    if state.pending is pending:
                        state.report(error)
            # Whoever reported a delay, the next answer must be able to end it.
            poller.is_stale |= not all(pending.is_idle for _, pending in poller.idle.values())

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
                    state.see_end(end.offset, asked_at, asked_at)
                    self._route(state)
        self._asking_for_ends.discard(node)


def _wanted(state: PartitionState, pending: PendingFetch) -> PartitionFetch:
    return pending.offset, pending.max_bytes, state.leader.epoch
