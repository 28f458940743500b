"""What a topic will accept, so that a bad record is found before any is written."""

import asyncio
import sys
from typing import NamedTuple

import structlog

from sidecar.kafka import admin
from sidecar.kafka.client.client import KafkaClient
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.producer import requests
from sidecar.kafka.producer.config import ProducerConfig
from sidecar.kafka.protocol import errors
from sidecar.kafka.protocol.errors import KafkaError, UnsupportedVersion
from sidecar.records import Columns, encode_batch, split_by_size

logger = structlog.get_logger()

# Kafka's default max.message.bytes. Larger batches gain little.
_USUAL_BATCH_BYTES = 1024 * 1024 + 12
_USUAL_REQUEST_BYTES = 4 * 1024 * 1024
# Each refusal is a line in the broker's audit log.
_ASK_AGAIN_AFTER_REFUSAL = 300.0
_SETTINGS = ("max.message.bytes", "cleanup.policy", "retention.ms", "message.timestamp.type")


class Oversized(NamedTuple):
    nbytes: int
    setting: str
    limit: int
    # The record's `offset`, if it has one.
    offset: int | None


class Limits:
    """If the topic's settings cannot be read, the broker's refusal is the only check."""

    def __init__(
        self,
        client: KafkaClient,
        client_id: ClientId,
        config: ProducerConfig,
        transactional_id: str | None,
    ) -> None:
        self._client = client
        self._client_id = client_id
        self._config = config
        self._is_transactional = transactional_id is not None
        self._topic_max_bytes: int | None = None
        # What a refusal has taught us to stay under.
        self._fitting_bytes = _USUAL_BATCH_BYTES
        self._overhead = requests.request_overhead(
            config.client_id, config.topic, transactional_id or ""
        )
        # Room for batches, with their own overhead, in one request. Some brokers hang up on more.
        self.request_bytes = (
            min(config.max_request_bytes or sys.maxsize, _USUAL_REQUEST_BYTES) - self._overhead
        )
        self.is_compacted = False
        # None unless the topic deletes records by the timestamps that we give them.
        self.retention_ms: int | None = None
        self.asked = asyncio.Event()

    async def run(self) -> None:
        await self._client.topic(self._config.topic).found.wait()
        now, ask_at = asyncio.get_running_loop().time, 0.0
        while True:
            if now() >= ask_at and not await self._read_settings():
                ask_at = now() + _ASK_AGAIN_AFTER_REFUSAL
            self.asked.set()
            await asyncio.sleep(self._client.config.metadata_max_age)
            # The topic's limit may have been raised, and trying is the only way to find out. In
            # a transaction each try would cost an abort.
            if not self._is_transactional:
                self._fitting_bytes = min(2 * self._fitting_bytes, _USUAL_BATCH_BYTES)

    @property
    def batch_bytes(self) -> int:
        """How much to put in one batch, by `Columns.nbytes`."""
        return min(self._max_bytes, self._fitting_bytes)

    def was_too_large(self, nbytes: int) -> None:
        """Learn from a refusal, so that each later batch need not be refused in its turn."""
        self._fitting_bytes = min(self._fitting_bytes, max(1, nbytes // 2))

    def find_oversized(self, records: Columns) -> Oversized | None:
        limit, config = self._max_bytes, self._config
        if records.nbytes <= limit:
            return None
        for part in split_by_size(records, limit):
            if part.nbytes > limit and (size := self._encoded_size(part)) > limit:
                offset = part.source_at(0)
                if limit == self._topic_max_bytes:
                    return Oversized(size, f"max.message.bytes of {config.topic}", limit, offset)
                whole = config.max_request_bytes or 0
                return Oversized(size + whole - limit, "max.request.size", whole, offset)
        return None

    async def _read_settings(self) -> bool:
        """False if the broker will not tell us."""
        topic = self._config.topic
        try:
            settings = await self._client.ask_any(
                self._client_id,
                lambda broker: admin.describe_topic_config(broker, topic, _SETTINGS),
            )
        except KafkaError as error:
            if not self.asked.is_set():
                logger.info("emits are checked by the broker alone", reason=str(error))
            if errors.code_of(error) in errors.NOT_AUTHORIZED or isinstance(
                error, UnsupportedVersion
            ):
                # What was known before could hold up records that the topic now takes.
                self._topic_max_bytes, self.is_compacted, self.retention_ms = None, False, None
                return False
        else:
            limit = settings.get("max.message.bytes", "")
            self._topic_max_bytes = int(limit) if limit.isdigit() else None
            self.is_compacted = "compact" in settings.get("cleanup.policy", "")
            self.retention_ms = _retention_ms(settings)
            self._fitting_bytes = _USUAL_BATCH_BYTES
        return True

    @property
    def _max_bytes(self) -> int:
        request = self._config.max_request_bytes or sys.maxsize
        in_request = max(1, request - self._overhead - requests.BATCH_OVERHEAD)
        return min(self._topic_max_bytes or sys.maxsize, in_request)

    def _encoded_size(self, record: Columns) -> int:
        # The limit is on the compressed size, and only compressing can tell that.
        batch = encode_batch(
            [record],
            compression=self._config.compression,
            producer_id=0,
            producer_epoch=0,
            base_sequence=0,
            now_ms=0,
        )
        return len(batch)


def _retention_ms(settings: dict[str, str]) -> int | None:
    deletes = "delete" in settings.get("cleanup.policy", "delete")
    restamps = settings.get("message.timestamp.type") == "LogAppendTime"
    # -1 is for ever.
    retention = settings.get("retention.ms", "")
    return int(retention) if deletes and not restamps and retention.isdigit() else None
