"""What a producer is told."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ProducerConfig:
    topic: str
    client_id: str
    compression: str
    request_timeout: float
    # None leaves the limit to the topic's own `max.message.bytes`.
    max_request_bytes: int | None
