"""One broker and its ZooKeeper on loopback, for the versions of Kafka that need one."""

import contextlib

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from sidecar.local.kafka import Node, classpath, java
from sidecar.local.ports import LOOPBACK, free_port
from sidecar.local.tether import scratch_folder
from sidecar.ops.errors import CommandError
from tests.support.wait import wait_until

_START_TIMEOUT = 180
_JVM_OPTIONS = (
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    # These two say when their server is up.
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaServer=info",
    "-Dorg.slf4j.simpleLogger.log.org.apache.zookeeper.server.NIOServerCnxnFactory=info",
)
# So that it behaves as a `Cluster` of one node does.
_BROKER = {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
}


@contextlib.contextmanager
def broker_on_zookeeper(version, properties):
    """Gives the broker's `host:port`."""
    jvm = [java(), *_JVM_OPTIONS, "-cp", classpath(version=version)]
    with scratch_folder("flow-kafka-") as root, contextlib.ExitStack() as cleanup:
        keeper = Node(0, root / "zookeeper", {"PLAINTEXT": free_port()}, jvm)
        broker = Node(1, root / "broker", {"PLAINTEXT": free_port()}, jvm)
        cleanup.callback(keeper.kill)
        cleanup.callback(broker.kill)
        keeping = {
            "dataDir": keeper.data,
            "clientPortAddress": LOOPBACK,
            "clientPort": keeper.ports["PLAINTEXT"],
            # It would listen on every interface.
            "admin.enableServer": "false",
            "forceSync": "no",
        }
        _start(keeper, "org.apache.zookeeper.server.ZooKeeperServerMain", keeping, "binding to")
        own = {
            **properties,
            "broker.id": broker.id,
            "log.dirs": broker.data,
            "listeners": f"PLAINTEXT://{broker.address()}",
            "zookeeper.connect": keeper.address(),
        }
        _start(broker, "kafka.Kafka", _BROKER | own, f"[KafkaServer id={broker.id}] started")
        # It listens before its election, and a client that comes then waits long for a controller.
        wait_until(lambda: _is_controller(broker), "the broker to be elected controller")
        yield broker.address()


def _is_controller(broker):
    admin = AdminClient({"bootstrap.servers": broker.address(), "log_level": 2})
    try:
        return admin.list_topics(timeout=2).controller_id == broker.id
    except KafkaException:
        return False


def _start(node, main_class, properties, greeting):
    node.data.mkdir(parents=True)
    node.config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    node.launch(main_class, str(node.config))

    def is_up():
        if not node.running:
            raise CommandError(f"{main_class} stopped while starting: {node.last_error()}")
        return greeting in node.log.read_text(errors="replace")

    wait_until(is_up, f"{main_class} to start", _START_TIMEOUT)
