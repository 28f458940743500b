"""Produce and InitProducerId."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

from sidecar.kafka.client.connection import Broker
from sidecar.kafka.producer.accumulator import ProducerId
from sidecar.kafka.protocol import apis
from sidecar.kafka.protocol.apis import Fields
from sidecar.kafka.protocol.errors import ErrorCode, raise_for

if TYPE_CHECKING:
    from kio.schema.produce.v8 import ProduceResponse

_ALL_REPLICAS = -1
# The frame's size, the header and the request's own fields, less the names of the client, the topic
# and the transaction.
_REQUEST_OVERHEAD = 32
# A partition's number and the size of its batch.
BATCH_OVERHEAD = 8


def request_overhead(*names: str) -> int:
    return _REQUEST_OVERHEAD + len("".join(names).encode())


async def init_producer_id(broker: Broker) -> ProducerId:
    request = Fields(transactional_id=None, transaction_timeout=timedelta(0))
    response = await broker.request(apis.INIT_PRODUCER_ID, request)
    raise_for(response.error_code, "cannot get a producer id")
    return ProducerId(response.producer_id, response.producer_epoch)


def produce(
    broker: Broker,
    topic: str,
    batches: Mapping[int, bytes],
    timeout: float,
    transactional_id: str | None = None,
) -> "asyncio.Future[ProduceResponse]":
    """One batch for each partition, with acks=all. `timeout` is the broker's, for its replicas."""
    partitions = [Fields(index=number, records=batch) for number, batch in batches.items()]
    request = Fields(
        transactional_id=transactional_id,
        acks=_ALL_REPLICAS,
        timeout=timedelta(seconds=timeout),
        topic_data=[Fields(name=topic, partition_data=partitions)],
    )
    # The caller must know of each attempt that may have been written.
    return broker.request(apis.PRODUCE, request, may_resend=False)


def error_codes(response: "ProduceResponse") -> dict[int, ErrorCode]:
    """By partition. A repeat of a batch that is written already is no error."""
    repeat = ErrorCode.duplicate_sequence_number
    return {
        each.index: ErrorCode.none if each.error_code is repeat else each.error_code
        for topic in response.responses
        for each in topic.partition_responses
    }


def base_offset(response: "ProduceResponse", partition: int) -> int:
    """Where its batch begins in the log, or -1 if the broker no longer knows."""
    answers = (each for topic in response.responses for each in topic.partition_responses)
    return next(each.base_offset for each in answers if each.index == partition)


def first_refused(response: "ProduceResponse", partition: int) -> int | None:
    """The index in its batch of the first record at fault, if the broker names any (KIP-467)."""
    indexes = [
        error.batch_index
        for topic in response.responses
        for each in topic.partition_responses
        if each.index == partition
        for error in getattr(each, "record_errors", ())
    ]
    return min(indexes, default=None)
