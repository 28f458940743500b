"""From the sidecar's settings to the client's."""

from collections.abc import Sequence

from sidecar.config.settings import Connection, Inlet, Outlet
from sidecar.kafka.client.client import ClientConfig
from sidecar.kafka.consumer.config import ConsumerConfig
from sidecar.kafka.producer.config import ProducerConfig


def cluster_and_identity(connection: Connection) -> object:
    """Ports for which this is equal share a client."""
    servers = frozenset(connection.bootstrap_servers)
    return servers, connection.security, connection.allow_auto_create_topics


def client_config(sharing: Sequence[Connection]) -> ClientConfig:
    first = sharing[0]
    return ClientConfig(
        bootstrap_servers=first.bootstrap_servers,
        client_id=first.client_id,
        security=first.security,
        allow_auto_create_topics=first.allow_auto_create_topics,
        request_timeout=max(each.request_timeout for each in sharing),
        metadata_max_age=min(each.metadata_max_age for each in sharing),
        retry_backoff=min(each.retry_backoff for each in sharing),
    )


def consumer_config(
    inlet: Inlet, *, is_transactional: bool = False, is_copartitioned: bool = False
) -> ConsumerConfig:
    return ConsumerConfig(
        topic=inlet.topic,
        group=inlet.group,
        client_id=inlet.connection.client_id,
        client_rack=inlet.client_rack,
        group_instance_id=inlet.group_instance_id,
        auto_offset_reset=inlet.auto_offset_reset,
        read_committed=inlet.read_committed,
        is_transactional=is_transactional,
        request_timeout=inlet.connection.request_timeout,
        session_timeout=inlet.session_timeout,
        heartbeat_interval=inlet.heartbeat_interval,
        rebalance_timeout=inlet.rebalance_timeout,
        fetch_max_wait=inlet.fetch_max_wait,
        fetch_max_bytes=inlet.fetch_max_bytes,
        linger=inlet.linger,
        is_copartitioned=is_copartitioned,
    )


def producer_config(outlet: Outlet) -> ProducerConfig:
    return ProducerConfig(
        topic=outlet.topic,
        client_id=outlet.connection.client_id,
        compression=outlet.compression,
        request_timeout=outlet.connection.request_timeout,
        max_request_bytes=outlet.max_request_bytes,
    )
