"""What an outlet's topic will accept, so that a bad emit is found before any is written."""

import asyncio
import sys

import structlog

from sidecar.config.settings import MIB, Outlet
from sidecar.delivery.terms import Failure, Fault
from sidecar.kafka import errors, wire
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.errors import KafkaTrouble
from sidecar.records import Columns, encode_batch, split_by_size

logger = structlog.get_logger()

# Kafka's default max.message.bytes. Larger batches gain little.
_USUAL_MAX_BYTES = MIB + 12
# Each refusal is a line in the broker's audit log.
_AFTER_REFUSAL = 300.0


class TopicRules:
    """If the topic's settings cannot be read, the broker's refusal is the only check."""

    def __init__(self, outlet: Outlet, cluster: Cluster) -> None:
        self._outlet = outlet
        self._cluster = cluster
        self._topic_max_bytes: int | None = None
        self._is_compacted = False
        self._fitting_bytes = _USUAL_MAX_BYTES
        self.asked = asyncio.Event()

    async def run(self) -> None:
        await self._cluster.found.wait()
        topic, names = self._outlet.topic, ["max.message.bytes", "cleanup.policy"]
        while True:
            pause = self._outlet.connection.metadata_max_age
            try:
                config = await self._cluster.ask_any(lambda to: wire.topic_config(to, topic, names))
            except KafkaTrouble as trouble:
                if not self.asked.is_set():
                    logger.info("emits are checked by the broker alone", reason=str(trouble))
                if trouble.code == errors.TOPIC_AUTHORIZATION_FAILED:
                    # What was known before could hold up emits that the topic now takes.
                    self._topic_max_bytes, self._is_compacted = None, False
                    pause = _AFTER_REFUSAL
            else:
                limit = config.get("max.message.bytes", "")
                self._topic_max_bytes = int(limit) if limit.isdigit() else None
                self._is_compacted = "compact" in config.get("cleanup.policy", "")
                self._fitting_bytes = _USUAL_MAX_BYTES
            self.asked.set()
            await asyncio.sleep(pause)

    @property
    def batch_bytes(self) -> int:
        """How much to put in one Kafka batch, by `Columns.nbytes`."""
        return min(self._max_bytes, self._fitting_bytes)

    def was_too_large(self, nbytes: int) -> None:
        """Learn from a refusal, so that each later batch need not be refused in its turn."""
        self._fitting_bytes = min(self._fitting_bytes, nbytes // 2)

    def check(self, records: Columns) -> Failure | None:
        outlet = self._outlet
        if self._is_compacted and records.has_null_key():
            message = f"an emit to '{outlet.name}' has no key, and {outlet.topic} is compacted"
            return Failure(Fault.STREAMLET, message)
        limit = self._max_bytes
        if records.nbytes <= limit:
            return None
        for part in split_by_size(records, limit):
            if part.nbytes > limit and (size := self._encoded_size(part)) > limit:
                is_ours = limit == outlet.max_request_bytes
                setting = "max.request.size" if is_ours else f"max.message.bytes of {outlet.topic}"
                message = f"an emit to '{outlet.name}' takes {size} bytes, and {setting} is {limit}"
                source = part.offset_at(0)
                return Failure(Fault.LIMIT, message, source if source >= 0 else None)
        return None

    @property
    def _max_bytes(self) -> int:
        return min(
            self._topic_max_bytes or sys.maxsize, self._outlet.max_request_bytes or sys.maxsize
        )

    def _encoded_size(self, record: Columns) -> int:
        # The limit is on the compressed size, and only compressing can tell that.
        batch = encode_batch(
            [record],
            compression=self._outlet.compression,
            producer_id=0,
            producer_epoch=0,
            base_sequence=0,
            now_ms=0,
        )
        return len(batch)
