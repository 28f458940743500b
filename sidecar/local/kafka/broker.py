"""The broker for `flow kafka`, `flow run` and `flow demo`: Apache Kafka, or else a stand-in."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sidecar.local.kafka.cluster import Cluster, Node
from sidecar.local.kafka.jars import KAFKA_VERSION, KafkaUnavailable, Progress, classpath, java
from sidecar.ops.errors import CommandError

# What the in-memory broker gives every topic. Kafka gets the same, so the two behave alike.
PARTITIONS = 4

_IN_MEMORY = (
    f"librdkafka's in-memory broker, which keeps about 5 MB a partition and gives every topic "
    f"{PARTITIONS} partitions"
)
_INSTALL_EXTRA = "needs the local extra: in the checkout, run pip install '.[local]'"


@dataclass(frozen=True, slots=True)
class LocalBroker:
    address: str
    # None for the in-memory broker, which lives in this process.
    node: Node | None = None

    def check(self) -> None:
        if self.node is not None and not self.node.running:
            raise CommandError(f"Kafka has stopped: {self.node.last_error()}")


@contextlib.contextmanager
def local_broker(
    progress: Progress,
    *,
    in_memory: bool = False,
    port: int | None = None,
    data: Path | None = None,
) -> Iterator[LocalBroker]:
    missing = None if in_memory else _why_no_kafka(progress)
    if not in_memory and not missing:
        progress(f"Starting Apache Kafka {KAFKA_VERSION}.")
        with Cluster(port=port, data=data, properties={"num.partitions": PARTITIONS}) as cluster:
            yield LocalBroker(cluster.bootstrap_servers, cluster.nodes[0])
        return

    because = f"{missing}, and the" if missing else "the"
    if port is not None or data is not None:
        raise CommandError(f"{because} in-memory broker cannot use a given port or keep its data")
    try:
        from confluent_kafka import Producer
    except ImportError:
        raise CommandError(f"{because} in-memory broker {_INSTALL_EXTRA}") from None
    progress(f"{missing}: using {_IN_MEMORY}." if missing else f"Using {_IN_MEMORY}.")
    # The broker is a thread of this client, and lives as long as the client does.
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner:
        [broker] = owner.list_topics(timeout=30).brokers.values()
        yield LocalBroker(f"{broker.host}:{broker.port}")


def _why_no_kafka(progress: Progress) -> str | None:
    try:
        java()
        classpath(progress)
    except KafkaUnavailable as error:
        return str(error)
    return None
