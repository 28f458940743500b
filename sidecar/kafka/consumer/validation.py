"""Checking that a partition's log still holds our position, before and after a fetch."""

from collections.abc import Mapping

from sidecar.kafka.client.client import Connections, KafkaClient
from sidecar.kafka.client.connection import Broker
from sidecar.kafka.client.metadata import Topic
from sidecar.kafka.consumer import offsets
from sidecar.kafka.consumer.epochs import first_epoch
from sidecar.kafka.consumer.listener import FetchListener
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.consumer.partition import PartitionState, PendingFetch
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import BrokerError, ErrorCode, KafkaError, UnsupportedVersion

Fetches = Mapping[PartitionState, PendingFetch]


class Validator:
    def __init__(
        self, client: KafkaClient, topic: Topic, lookups: Connections, listener: FetchListener
    ) -> None:
        self._client = client
        self._topic = topic
        self._lookups = lookups
        self._listener = listener

    async def validate(self, leader: Broker, fetches: Fetches) -> None:
        """Ask a new leader where the epoch of our last record ends in its log (KIP-320).

        After an unclean election a log is cut, and may have grown past our position by now.
        """
        asked = {}
        for state, pending in fetches.items():
            epoch = state.epochs.before(pending.offset)
            if epoch > state.leader.epoch:
                state.back_off(pending, self._out_of_date())
            else:
                asked[state.number] = state, pending, epoch
        partitions = [
            Fields(partition=number, current_leader_epoch=state.leader.epoch, leader_epoch=epoch)
            for number, (state, _, epoch) in asked.items()
        ]
        if not partitions:
            return
        topics = [Fields(topic=self._topic.name, partitions=partitions)]
        request = Fields(replica_id=offsets.CONSUMER_REPLICA_ID, topics=topics)
        try:
            response = await leader.request(apis.OFFSET_FOR_LEADER_EPOCH, request)
        except UnsupportedVersion:
            for state in fetches:
                state.is_validated = True
            return
        answers = {int(p.partition): p for topic in response.topics for p in topic.partitions}
        for number, (state, pending, epoch) in asked.items():
            answer = answers.get(number)
            if state.pending is not pending:
                continue
            if answer is not None and answer.error_code:
                doing = f"cannot check our position in {self._topic.name}"
                state.back_off(pending, errors.from_code(answer.error_code, doing))
            elif answer is None:
                state.back_off(pending, self._out_of_date())
            elif 0 <= answer.end_offset < pending.offset:
                later = state.epochs.first_offset_after(answer.leader_epoch)
                end = answer.end_offset if later is None else min(answer.end_offset, later)
                self._truncated(state, pending, Position(end, answer.leader_epoch))
            else:
                # An end of -1 is from a log that keeps no epochs, which has nothing to say.
                state.is_validated = True
                is_missing = 0 <= answer.leader_epoch < epoch
                later = state.epochs.first_offset_after(answer.leader_epoch)
                state.may_diverge_at = later if is_missing else None

    def has_diverged(self, state: PartitionState, pending: PendingFetch, data: bytes) -> bool:
        """Whether the log, though as long as our position, is not the one that we last read.

        A replica that was built from a compacted log can lack an epoch too. But within one log,
        epochs never go back.
        """
        diverged_at = state.may_diverge_at
        if diverged_at is not None and first_epoch(data) < state.epochs.before(pending.offset):
            self._truncated(state, pending, Position(diverged_at))
            return True
        state.may_diverge_at = None
        return False

    async def check_out_of_range(self, node: int, fetches: Fetches) -> None:
        """Tell the listener of the offsets that the log really lacks."""
        try:
            numbers = [state.number for state in fetches]
            starts = await offsets.list_offsets(
                self._lookups, self._topic, numbers, offsets.EARLIEST
            )
            ends = await offsets.list_offsets(self._lookups, self._topic, numbers, offsets.LATEST)
            if any(at.offset > ends[state.number].offset for state, at in fetches.items()):
                # A deposed leader's log ends early, and it cannot know that. If there is a newer
                # leader or topic, these fetches are replaced.
                await self._client.refresh_from_another(node)
        except KafkaError as error:
            for state, pending in fetches.items():
                state.back_off(pending, error)
            return
        for state, pending in fetches.items():
            start, end = starts[state.number], ends[state.number]
            if (
                start.offset <= pending.offset <= end.offset
                and pending.offset != state.past_the_end
            ):
                # A leader that has just changed can say this of an offset that it does have.
                message = f"offset {pending.offset} of {self._topic.name} is not readable"
                state.back_off(pending, BrokerError(ErrorCode.offset_not_available, message))
            elif state.settle(pending):
                if start.offset > pending.offset:
                    state.epochs.restart_at(start)
                else:
                    state.past_the_end = pending.offset
                self._listener.out_of_range(state.number, pending.offset, start.offset)

    def _truncated(self, state: PartitionState, pending: PendingFetch, resume: Position) -> None:
        if state.settle(pending):
            state.epochs.know_before(resume)
            self._listener.truncated(state.number, pending.offset, resume.offset)

    def _out_of_date(self) -> BrokerError:
        message = f"the brokers that answer know only an earlier leader of {self._topic.name}"
        return BrokerError(ErrorCode.unknown_leader_epoch, message)
