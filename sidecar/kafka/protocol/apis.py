"""The requests that we send, the versions of each that we speak, and their bytes.

A request is written once, as `Fields` under the names in Kafka's specification, with the fields of
every version. kio takes those that the negotiated version has. A response has the type of the
newest version, so a field that an older one lacks is read with `getattr` and its default.

Where there is a choice, the newest version here is the last without tagged fields, since kio
rejects a tag that it does not know.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from kio.serial import entity_reader, entity_writer

from sidecar.kafka.protocol import writers
from sidecar.kafka.protocol.errors import UnsupportedVersion

if TYPE_CHECKING:
    from kio.schema.add_offsets_to_txn.v2 import AddOffsetsToTxnResponse
    from kio.schema.add_partitions_to_txn.v2 import AddPartitionsToTxnResponse
    from kio.schema.describe_configs.v2 import DescribeConfigsResponse
    from kio.schema.describe_groups.v4 import DescribeGroupsResponse
    from kio.schema.end_txn.v2 import EndTxnResponse
    from kio.schema.fetch.v11 import FetchResponse
    from kio.schema.find_coordinator.v2 import FindCoordinatorResponse
    from kio.schema.heartbeat.v3 import HeartbeatResponse
    from kio.schema.init_producer_id.v1 import InitProducerIdResponse
    from kio.schema.join_group.v5 import JoinGroupResponse
    from kio.schema.leave_group.v2 import LeaveGroupResponse
    from kio.schema.list_offsets.v5 import ListOffsetsResponse
    from kio.schema.metadata.v12 import MetadataResponse
    from kio.schema.offset_commit.v7 import OffsetCommitResponse
    from kio.schema.offset_fetch.v7 import OffsetFetchResponse
    from kio.schema.offset_for_leader_epoch.v3 import OffsetForLeaderEpochResponse
    from kio.schema.produce.v8 import ProduceResponse
    from kio.schema.sync_group.v3 import SyncGroupResponse
    from kio.schema.txn_offset_commit.v3 import TxnOffsetCommitResponse

Fields = SimpleNamespace
# By API key: the oldest and newest version that a broker offers.
Versions = Mapping[int, tuple[int, int]]
Response = TypeVar("Response", covariant=True)

# API key, version, correlation id, and the length of the client id.
_HEADER = struct.Struct(">hhih")


class Codec:
    """One version of one request."""

    def __init__(self, name: str, version: int) -> None:
        # Imported once a broker is known to need it, since each version takes memory.
        module = import_module(f"kio.schema.{name}.v{version}")
        request = getattr(module, f"{_title(name)}Request")
        response = getattr(module, f"{_title(name)}Response")
        self.version = version
        self._key = request.__api_key__
        self._no_tags = b"\0" if request.__flexible__ else b""
        self._write_by_hand = writers.BY_NAME.get(name)
        self._write: Any = None if self._write_by_hand else entity_writer(request)
        self._read_header: Any = entity_reader(response.__header_schema__)
        self._read: Any = entity_reader(response)

    def encode(self, request: Fields, correlation_id: int, client_id: str) -> list[bytes]:
        """In pieces, so that a batch of records is not copied."""
        name = client_id.encode()
        header = _HEADER.pack(self._key, self.version, correlation_id, len(name))
        pieces = [header + name + self._no_tags]
        if self._write_by_hand is not None:
            return pieces + self._write_by_hand(self.version, request)
        self._write(Fields(write=pieces.append), request)
        return pieces

    def decode(self, frame: memoryview, correlation_id: int) -> Any:
        header, size = self._read_header(frame, 0)
        if header.correlation_id != correlation_id:
            raise ValueError("the answer is to another request")
        return self._read(frame, size)[0]


_codec = cache(Codec)


@dataclass(frozen=True, slots=True)
class Api(Generic[Response]):
    name: str
    key: int
    oldest: int
    newest: int
    # From this version a throttled answer comes at once, and the client does the waiting (KIP-219).
    client_throttles_from: int
    quota: str = "request"

    def negotiate(self, offered: Versions) -> Codec:
        oldest, newest = offered.get(self.key, (0, -1))
        version = min(newest, self.newest)
        if version < max(oldest, self.oldest):
            theirs = f"v{oldest} to v{newest}" if newest >= 0 else "none"
            raise UnsupportedVersion(
                f"we need {_title(self.name)} v{self.oldest} to v{self.newest}, "
                f"and the broker offers {theirs}"
            )
        return _codec(self.name, version)


def _title(name: str) -> str:
    return name.title().replace("_", "")


# From version 8 a refusal names the records at fault (KIP-467).
PRODUCE: "Api[ProduceResponse]" = Api("produce", 0, 3, 8, 6, "produce")
FETCH: "Api[FetchResponse]" = Api("fetch", 1, 4, 11, 8, "fetch")
LIST_OFFSETS: "Api[ListOffsetsResponse]" = Api("list_offsets", 2, 2, 5, 3)
# Topic ids came in version 10.
METADATA: "Api[MetadataResponse]" = Api("metadata", 3, 4, 12, 6)
OFFSET_COMMIT: "Api[OffsetCommitResponse]" = Api("offset_commit", 8, 2, 7, 4)
OFFSET_FETCH: "Api[OffsetFetchResponse]" = Api("offset_fetch", 9, 2, 7, 4)
FIND_COORDINATOR: "Api[FindCoordinatorResponse]" = Api("find_coordinator", 10, 0, 2, 2)
JOIN_GROUP: "Api[JoinGroupResponse]" = Api("join_group", 11, 1, 5, 3)
# An older version would drop group.instance.id without a word (KIP-345).
STATIC_JOIN_GROUP = replace(JOIN_GROUP, oldest=5)
HEARTBEAT: "Api[HeartbeatResponse]" = Api("heartbeat", 12, 0, 3, 2)
LEAVE_GROUP: "Api[LeaveGroupResponse]" = Api("leave_group", 13, 0, 2, 2)
SYNC_GROUP: "Api[SyncGroupResponse]" = Api("sync_group", 14, 0, 3, 2)
DESCRIBE_GROUPS: "Api[DescribeGroupsResponse]" = Api("describe_groups", 15, 0, 4, 2)
INIT_PRODUCER_ID: "Api[InitProducerIdResponse]" = Api("init_producer_id", 22, 0, 1, 1)
# Before version 3 it was for brokers alone, and needed their ACL.
OFFSET_FOR_LEADER_EPOCH: "Api[OffsetForLeaderEpochResponse]" = Api(
    "offset_for_leader_epoch", 23, 3, 3, 3
)
DESCRIBE_CONFIGS: "Api[DescribeConfigsResponse]" = Api("describe_configs", 32, 1, 2, 2)

# Transactions, by the flow that every broker has, and not that of KIP-890.
FIND_TRANSACTION_COORDINATOR = replace(FIND_COORDINATOR, oldest=1)
ADD_PARTITIONS_TO_TXN: "Api[AddPartitionsToTxnResponse]" = Api("add_partitions_to_txn", 24, 0, 2, 1)
ADD_OFFSETS_TO_TXN: "Api[AddOffsetsToTxnResponse]" = Api("add_offsets_to_txn", 25, 0, 2, 1)
END_TXN: "Api[EndTxnResponse]" = Api("end_txn", 26, 0, 2, 1)
# These two came with Kafka 2.5. Older versions know no generation and no stable offset (KIP-447).
TXN_OFFSET_COMMIT: "Api[TxnOffsetCommitResponse]" = Api("txn_offset_commit", 28, 3, 3, 1)
STABLE_OFFSET_FETCH = replace(OFFSET_FETCH, oldest=7)
OF_TRANSACTIONS: tuple[Api[object], ...] = (
    TXN_OFFSET_COMMIT,
    STABLE_OFFSET_FETCH,
    ADD_PARTITIONS_TO_TXN,
    ADD_OFFSETS_TO_TXN,
    END_TXN,
)
