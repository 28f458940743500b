"""What the daemon runs with, once every source has been read and checked.

Durations are seconds and sizes are bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sidecar.config.security import Security
from sidecar.descriptor import Descriptor

MIB = 1024 * 1024
Compression = Literal["none", "gzip", "snappy", "lz4", "zstd"]
Guarantee = Literal["at-least-once", "exactly-once"]

# What a message needs around one record, in either protocol.
MESSAGE_ENVELOPE_BYTES = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Connection:
    """How one port reaches its cluster."""

    bootstrap_servers: tuple[tuple[str, int], ...]
    client_id: str
    security: Security = field(default_factory=Security)
    request_timeout: float = 30.0
    metadata_max_age: float = 10.0
    retry_backoff: float = 0.1
    allow_auto_create_topics: bool = False

    @property
    def brokers(self) -> set[tuple[str, int]]:
        """Two ports that have one of these in common are on one cluster."""
        return {(host.lower(), port) for host, port in self.bootstrap_servers}


@dataclass(frozen=True, slots=True, kw_only=True)
class Inlet:
    name: str
    topic: str
    group: str
    connection: Connection
    batch_max_records: int = 5000
    batch_max_bytes: int = MIB
    linger: float = 0.01
    auto_offset_reset: Literal["earliest", "latest"] = "earliest"
    read_committed: bool = True
    group_instance_id: str | None = None
    client_rack: str | None = None
    session_timeout: float = 30.0
    heartbeat_interval: float = 1.0
    # Kafka's `max.poll.interval.ms`. It must exceed the drain time.
    rebalance_timeout: float = 60.0
    # Twice the Java client's. A record ends the wait, and empty fetches are a third of idle CPU.
    fetch_max_wait: float = 1.0
    fetch_max_bytes: int = 8 * MIB


@dataclass(frozen=True, slots=True, kw_only=True)
class Outlet:
    name: str
    topic: str
    connection: Connection
    compression: Compression = "none"
    # None leaves the limit to the topic's own `max.message.bytes`.
    max_request_bytes: int | None = None
    empty_as_tombstone: bool = False
    timestamp: Literal["keep", "now"] = "keep"


@dataclass(frozen=True, slots=True, kw_only=True)
class Store:
    """For a streamlet that declares a state, a timer or a table. Its inlets share a group."""

    declared: Descriptor
    directory: Path
    # None if it has only tables.
    changelog: Outlet | None
    # Each one's topic, by its name. They are read as the first inlet is.
    tables: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    pipeline: str
    streamlet: str
    inlets: tuple[Inlet, ...]
    # Only those with a topic. The emits of any other declared outlet are discarded and counted.
    outlets: tuple[Outlet, ...] = ()
    # As written. Their types are known only from a descriptor: see `config.parameters`.
    parameters: Mapping[str, object] = field(default_factory=dict, repr=False)
    descriptor: Descriptor | None = None
    contract_formats: frozenset[str] = frozenset({"json"})

    process_address: str = "127.0.0.1:9010"
    protocol: Literal["auto", "ankka", "packed"] = "auto"
    discovery_timeout: float = 60.0
    reconnect_max_backoff: float = 30.0
    stall_warning_after: float = 300.0
    shutdown_timeout: float = 25.0
    batch_timeout: float | None = None
    narrow_after: int | Literal["auto"] | None = "auto"
    on_data_loss: Literal["stall", "continue"] = "stall"
    guarantee: Guarantee = "at-least-once"
    # None is `<pipeline>.<streamlet>.`.
    transactional_id_prefix: str | None = None
    transaction_timeout: float = 10.0
    # None until a descriptor, or else discovery, declares something to keep in it.
    store: Store | None = None

    record_max_bytes: int = 4 * MIB - MESSAGE_ENVELOPE_BYTES
    message_max_bytes: int = 4 * MIB
    decompress_max_bytes: int = 64 * MIB
    emits_max_bytes: int = 32 * MIB
    buffer_max_bytes: int = 64 * MIB

    # None is every interface.
    metrics_host: str | None = None
    metrics_port: int = 2050
    # Also export the JVM sidecar's metric names. True when `streamlet.conf` was read.
    jvm_metrics: bool = False
    state_dir: Path = Path("/tmp/flow")
    pod_name: str | None = None
    pod_namespace: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "console"] = "auto"

    @property
    def is_exactly_once(self) -> bool:
        return self.guarantee == "exactly-once"

    @property
    def drain_time(self) -> float:
        """How long batches in flight get to finish. The rest of a shutdown is for leaving."""
        return self.shutdown_timeout * 0.8
