"""Fetch requests. Within a session each names only the partitions that changed (KIP-227)."""

from collections.abc import Mapping
from datetime import timedelta
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from sidecar.kafka.client.connection import Broker
from sidecar.kafka.consumer.offsets import CONSUMER_REPLICA_ID
from sidecar.kafka.protocol import apis, errors
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import ErrorCode

if TYPE_CHECKING:
    from kio.schema.fetch.v11.response import PartitionData

_NO_SESSION, _FULL, _SESSIONLESS = 0, 0, -1
_NOT_A_FOLLOWER = -1
_HAS_LEADER_EPOCHS = 9


# The offset, the most bytes, and the leader epoch that we know.
PartitionFetch = tuple[int, int, int]


class Fetched(NamedTuple):
    # In a session, a partition with nothing new is left out.
    partitions: "dict[int, PartitionData]"
    is_throttled: bool
    # Whether the broker checked our leader epochs against its own.
    is_fenced: bool


class FetchSession:
    """For one topic on one broker, with one request at a time.

    A broker has room for only so many sessions, so one whose partitions differ from fetch to fetch
    is not `is_incremental`.
    """

    def __init__(
        self,
        topic: str,
        *,
        max_bytes: int,
        read_committed: bool,
        is_incremental: bool = False,
    ) -> None:
        self._topic = topic
        self._max_bytes = max_bytes
        self._read_committed = read_committed
        self.rack = ""
        self._is_incremental = is_incremental
        self._id, self._epoch = _NO_SESSION, _FULL
        # What the broker remembers.
        self._cached: Mapping[int, PartitionFetch] = {}

    async def fetch(
        self,
        broker: Broker,
        wanted: Mapping[int, PartitionFetch],
        wait: float,
        unchanged: Mapping[int, PartitionFetch] = MappingProxyType({}),
    ) -> Fetched:
        """`unchanged` are wanted too, just as they were in the last request."""
        every = {**unchanged, **wanted}
        request, epoch = self._request(every, wanted, wait), self._epoch
        # Unless an answer comes, there is no knowing what the broker remembers.
        self._epoch, self._cached = _FULL, {}
        response = await broker.request(apis.FETCH, request, wait=wait)
        code = getattr(response, "error_code", ErrorCode.none)
        if code in errors.FETCH_SESSION_LOST and epoch != _FULL:
            return await self.fetch(broker, every, wait)
        errors.raise_for(code, f"cannot fetch from {self._topic}")
        self._id = getattr(response, "session_id", _NO_SESSION)
        # A throttled answer is emptied, so what it would have said of each partition is lost.
        if self._id != _NO_SESSION and not response.throttle_time:
            self._epoch, self._cached = epoch % (2**31 - 1) + 1, every
        answers = {
            int(each.partition_index): each
            for topic in response.responses
            for each in topic.partitions
        }
        is_fenced = broker.connection.versions.get(apis.FETCH.key, (0, 0))[1] >= _HAS_LEADER_EPOCHS
        return Fetched(answers, bool(response.throttle_time), is_fenced)

    def _request(
        self, every: Mapping[int, PartitionFetch], new: Mapping[int, PartitionFetch], wait: float
    ) -> Fields:
        cached = self._cached
        wanted = new if cached else every
        changed = [
            Fields(
                partition=number,
                current_leader_epoch=leader_epoch,
                fetch_offset=offset,
                log_start_offset=_NOT_A_FOLLOWER,
                partition_max_bytes=max_bytes,
            )
            for number, (offset, max_bytes, leader_epoch) in wanted.items()
            if cached.get(number) != wanted[number]
        ]
        forgotten = sorted(cached.keys() - every.keys())
        return Fields(
            replica_id=CONSUMER_REPLICA_ID,
            max_wait=timedelta(seconds=wait),
            min_bytes=1,
            max_bytes=self._max_bytes,
            isolation_level=self._read_committed,
            session_id=self._id,
            session_epoch=self._epoch if self._is_incremental else _SESSIONLESS,
            topics=[Fields(topic=self._topic, partitions=changed)] if changed else [],
            forgotten_topics_data=(
                [Fields(topic=self._topic, partitions=forgotten)] if forgotten else []
            ),
            rack_id=self.rack,
        )


def aborted_transactions(answer: "PartitionData") -> list[tuple[int, int]]:
    return [(each.producer_id, each.first_offset) for each in answer.aborted_transactions or ()]
