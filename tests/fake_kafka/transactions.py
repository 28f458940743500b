"""The transaction coordinator, and how a broker answers its requests. `call` is a `server.Call`."""

import asyncio
from dataclasses import dataclass, field
from enum import Enum, auto
from types import SimpleNamespace as Fields

from kio.schema.errors import ErrorCode

OK = ErrorCode.none
_MAX_TIMEOUT = 900


class Phase(Enum):
    IDLE = auto()
    ONGOING = auto()
    # It is decided, and its markers are being written.
    ENDING = auto()


@dataclass
class Transactional:
    """What is kept for one transactional id."""

    id: str
    producer_id: int
    epoch: int = -1
    timeout: float = 0.0
    phase: Phase = Phase.IDLE
    # How the last transaction ended, under this epoch.
    was_committed: bool | None = None
    # Each (topic, partition) and each group's name that is still owed a marker.
    members: dict = field(default_factory=dict)
    deadline: object = None


class Transactions:
    def __init__(self, cluster):
        self._cluster = cluster
        self.by_id = {}

    @property
    def open(self):
        return [each for each in self.by_id.values() if each.phase is not Phase.IDLE]

    def init(self, transactional_id, timeout):
        if transactional_id not in self.by_id:
            producer_id = next(self._cluster.numbers)
            self.by_id[transactional_id] = Transactional(transactional_id, producer_id)
        state = self.by_id[transactional_id]
        self.expire(state)
        if state.phase is Phase.ENDING:
            return ErrorCode.concurrent_transactions, -1, -1
        state.epoch, state.timeout, state.was_committed = state.epoch + 1, timeout, None
        return OK, state.producer_id, state.epoch

    def add(self, transactional_id, producer_id, epoch, members):
        code, state = self._find(transactional_id, producer_id, epoch)
        if code or state.phase is Phase.ENDING:
            return code or ErrorCode.concurrent_transactions
        if state.phase is Phase.IDLE:
            state.phase = Phase.ONGOING
            later = asyncio.get_running_loop().call_later
            state.deadline = later(state.timeout, self.expire, state)
        state.members |= dict.fromkeys(members)
        return OK

    def end(self, transactional_id, producer_id, epoch, commit):
        """Nothing tells it which of the epoch's transactions is meant (KAFKA-17754)."""
        code, state = self._find(transactional_id, producer_id, epoch)
        if code:
            return code
        if state.phase is Phase.ONGOING:
            self._decide(state, commit)
            return OK
        if state.was_committed != commit:
            return ErrorCode.invalid_txn_state
        return ErrorCode.concurrent_transactions if state.phase is Phase.ENDING else OK

    def verify(self, transactional_id, producer_id, epoch, member):
        """From Kafka 3.6 a leader asks this before a transaction's first write (KIP-890)."""
        if not self._cluster.verifies_transactions:
            return OK
        code, state = self._find(transactional_id, producer_id, epoch)
        if code:
            return ErrorCode.invalid_producer_epoch if code is ErrorCode.producer_fenced else code
        is_in = state.phase is Phase.ONGOING and member in state.members
        return OK if is_in else ErrorCode.invalid_txn_state

    def expire(self, state):
        """Abort it, and fence its producer."""
        if state.phase is Phase.ONGOING:
            state.epoch += 1
            self._decide(state, commit=False)

    def _find(self, transactional_id, producer_id, epoch):
        state = self.by_id.get(transactional_id)
        if state is None or state.producer_id != producer_id:
            return ErrorCode.invalid_producer_id_mapping, None
        return OK if state.epoch == epoch else ErrorCode.producer_fenced, state

    def _decide(self, state, commit):
        state.deadline.cancel()
        state.phase, state.was_committed = Phase.ENDING, commit
        self._cluster.on_transaction(state)
        for member in state.members:
            self._mark_later(state, member)

    def _mark_later(self, state, member, seconds=0):
        seconds += self._cluster.weather.marker_time()
        asyncio.get_running_loop().call_later(seconds, self._mark, state, member)

    def _mark(self, state, member):
        cluster, marker = self._cluster, (state.producer_id, state.epoch, state.was_committed)
        if isinstance(member, str):
            cluster.group(member).mark(*marker)
        elif member[0] in cluster.state.topics:
            if cluster.partition(*member).leader < 0 or cluster.weather.error("marker", *member):
                self._mark_later(state, member, 0.5)
                return
            cluster.partition(*member).log.mark(*marker)
            cluster.on_marker(*member, state.producer_id, state.was_committed)
        del state.members[member]
        if not state.members:
            state.phase = Phase.IDLE


def _coordinate(call):
    if call.broker.state.transaction_coordinator != call.broker.node:
        return ErrorCode.not_coordinator
    if call.broker.is_cut_off:
        return ErrorCode.coordinator_not_available
    return call.weather.error(call.api) or OK


def _named(request):
    return request.transactional_id, request.producer_id, request.producer_epoch


def _reply(call, code):
    call.reply_once(code, lambda: Fields(error_code=code))


def init_producer_id(call):
    request, producer_id, epoch = call.request, -1, -1
    if request.transactional_id is None:
        code = call.weather.error("init_producer_id") or OK
        producer_id, epoch = next(call.cluster.numbers), 0
    elif (timeout := request.transaction_timeout.total_seconds()) > _MAX_TIMEOUT:
        code = ErrorCode.invalid_transaction_timeout
    elif not (code := _coordinate(call)):
        code, producer_id, epoch = call.cluster.transactions.init(request.transactional_id, timeout)
    call.reply(Fields(error_code=code, producer_id=producer_id, producer_epoch=epoch))


def add_partitions_to_txn(call):
    def refusal(topic):
        found = call.broker.state.topics.get(topic.name)
        if found is None or max(topic.partitions) >= len(found.partitions):
            return ErrorCode.unknown_topic_or_partition
        return call.weather.error("add_topic", topic.name)

    def result(name, numbers, code):
        results = [Fields(partition_index=n, partition_error_code=code) for n in numbers]
        return Fields(name=name, results_by_partition=results)

    request, topics = call.request, call.request.v3_and_below_topics
    refusals = list(map(refusal, topics))
    if any(refusals):
        code = ErrorCode.operation_not_attempted
    else:
        code = _coordinate(call) or call.cluster.transactions.add(
            request.v3_and_below_transactional_id,
            request.v3_and_below_producer_id,
            request.v3_and_below_producer_epoch,
            [(topic.name, number) for topic in topics for number in topic.partitions],
        )
    codes = tuple((t.name, t.partitions, x or code) for t, x in zip(topics, refusals, strict=True))
    call.reply_once(
        codes, lambda: Fields(results_by_topic_v3_and_below=[result(*each) for each in codes])
    )


def add_offsets_to_txn(call):
    transactions, request = call.cluster.transactions, call.request
    _reply(call, _coordinate(call) or transactions.add(*_named(request), [request.group_id]))


def end_txn(call):
    transactions, request = call.cluster.transactions, call.request
    code = _coordinate(call) or transactions.end(*_named(request), request.committed)
    _reply(call, code or call.weather.error("replicate_end_txn") or OK)
