"""Apache Kafka on loopback, without Docker."""

from sidecar.local.kafka.cluster import Cluster, Listener, Node
from sidecar.local.kafka.jars import KAFKA_VERSION, KafkaUnavailable, cache_folder, classpath, java

__all__ = [
    "KAFKA_VERSION",
    "Cluster",
    "KafkaUnavailable",
    "Listener",
    "Node",
    "cache_folder",
    "classpath",
    "java",
]
