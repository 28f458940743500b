"""What a consumer is told. Durations are seconds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerConfig:
    topic: str
    group: str
    client_id: str
    client_rack: str | None
    group_instance_id: str | None
    auto_offset_reset: Literal["earliest", "latest"]
    read_committed: bool
    # Whether its offsets are committed in transactions.
    is_transactional: bool
    request_timeout: float
    session_timeout: float
    heartbeat_interval: float
    rebalance_timeout: float
    fetch_max_wait: float
    fetch_max_bytes: int
    # Partitions that are at their end are fetched at most this often.
    linger: float
    # Whether a member gets the same partition numbers of every topic that it reads.
    is_copartitioned: bool = False
