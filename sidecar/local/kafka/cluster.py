"""A KRaft cluster on loopback, in which every node is both broker and controller."""

import base64
import contextlib
import fcntl
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sidecar.local.kafka.jars import KAFKA_VERSION, Progress, classpath, java, to_stderr
from sidecar.local.ports import LOOPBACK, free_port, is_free
from sidecar.local.tether import TetheredProcess, scratch_folder
from sidecar.ops.errors import CommandError

_START_TIMEOUT = 180.0
_STOP_GRACE = 20.0
_STARTED = b"Kafka Server started"

_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    # The optimising compiler costs more than it saves in a run of minutes on few cores.
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)

# `auto.create.topics.enable` keeps Kafka's default, on, as it does on many real clusters.
_PROPERTIES: Mapping[str, object] = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "log.initial.task.delay.ms": 500,
    "log.retention.check.interval.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
}


@dataclass(frozen=True, slots=True)
class Listener:
    """A listener beside each node's plaintext one. `ports` and `advertised` are by node."""

    name: str
    protocol: str = "PLAINTEXT"
    ports: Sequence[int] = ()
    # The `host:port` that clients are sent to, such as a proxy's. By default, where it listens.
    advertised: Sequence[str] = ()


class Node:
    """One Kafka process. It keeps its ports and its data when it is started again."""

    def __init__(
        self, node_id: int, folder: Path, ports: Mapping[str, int], jvm: Sequence[str]
    ) -> None:
        self.id = node_id
        self.ports = ports
        self.config = folder / "server.properties"
        self.data = folder / "data"
        self.log = folder / "kafka.log"
        self._jvm = jvm
        self._child: TetheredProcess | None = None
        self._log_start = 0

    def address(self, listener: str = "PLAINTEXT") -> str:
        return f"{LOOPBACK}:{self.ports[listener]}"

    @property
    def pid(self) -> int:
        assert self._child is not None, "the node was never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    @property
    def is_formatted(self) -> bool:
        return (self.data / "meta.properties").exists()

    def start(self, *, wait: bool = True) -> None:
        self.launch("kafka.Kafka", str(self.config))
        if wait:
            self.wait_until_started()

    def wait_until_started(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while _STARTED not in self._output():
            if not self.running:
                raise CommandError(f"Kafka stopped while starting: {self.last_error()}")
            if time.monotonic() > deadline:
                raise CommandError(f"Kafka did not start in {_START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def stop(self) -> None:
        """A controlled shutdown."""
        if self._child is not None:
            self._child.stop(_STOP_GRACE)

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()

    def last_error(self) -> str:
        lines = self._output().decode(errors="replace").splitlines()
        causes = [line for line in lines if re.search(r"^\S.*(Exception|Error)\b", line)]
        return (causes or lines or ["it printed nothing"])[-1]

    def launch(self, main_class: str, *arguments: str) -> TetheredProcess:
        """Run the broker or one of Kafka's tools, in place of whatever this node ran before."""
        self.kill()
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = TetheredProcess([*self._jvm, main_class, *arguments], stdout=log)
        return self._child

    def _output(self) -> bytes:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read()


class Cluster:
    """Starts on entering `with` and stops on leaving it. Raises `KafkaUnavailable`.

    Without `data` its files are temporary. `properties` and `jvm_options` win over ours, and
    `format_arguments`, such as `--add-scram`, go to Kafka's storage tool. `version` is 3.3 or
    later, since Kafka needed ZooKeeper until then.
    """

    def __init__(
        self,
        size: int = 1,
        *,
        port: int | None = None,
        data: Path | None = None,
        listeners: Sequence[Listener] = (),
        properties: Mapping[str, object] | None = None,
        jvm_options: Sequence[str] = (),
        format_arguments: Sequence[str] = (),
        progress: Progress = to_stderr,
        version: str = KAFKA_VERSION,
    ) -> None:
        self.nodes: list[Node] = []
        self._size = size
        self._port = port
        self._data = data
        self._listeners = listeners
        self._properties = properties or {}
        self._jvm_options = jvm_options
        self._format_arguments = format_arguments
        self._progress = progress
        self._version = version
        self._cleanup = contextlib.ExitStack()

    @property
    def bootstrap_servers(self) -> str:
        return self.addresses("PLAINTEXT")

    def addresses(self, listener: str) -> str:
        return ",".join(node.address(listener) for node in self.nodes)

    def __enter__(self) -> Self:
        if self._port is not None and not is_free(self._port):
            raise CommandError(f"port {self._port} on {LOOPBACK} is in use")
        jvm = [java(), *_JVM_OPTIONS, *self._jvm_options]
        jvm += ["-cp", classpath(self._progress, version=self._version)]
        with contextlib.ExitStack() as cleanup:
            root = cleanup.enter_context(
                _kept_folder(self._data) if self._data else scratch_folder("flow-kafka-")
            )
            for index in range(self._size):
                node = Node(index + 1, root / f"node-{index + 1}", self._ports(index), jvm)
                self.nodes.append(node)
                # Data that is about to be removed needs no orderly shutdown.
                cleanup.callback(node.stop if self._data else node.kill)
            for node in self.nodes:
                self._configure(node)
            self._format([node for node in self.nodes if not node.is_formatted])
            for node in self.nodes:
                node.start(wait=False)
            for node in self.nodes:
                node.wait_until_started()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _ports(self, index: int) -> dict[str, int]:
        asked = self._port if index == 0 else None
        ports = {"PLAINTEXT": asked or free_port(), "CONTROLLER": free_port()}
        for listener in self._listeners:
            ports[listener.name] = listener.ports[index] if listener.ports else free_port()
        return ports

    def _configure(self, node: Node) -> None:
        listening = {name: node.address(name) for name in node.ports}
        advertised = listening | {
            each.name: each.advertised[node.id - 1] for each in self._listeners if each.advertised
        }
        if tuple(map(int, self._version.split("."))) < (3, 9):
            # These refuse to start if a controller's listener is advertised.
            del advertised["CONTROLLER"]
        protocols = dict.fromkeys(node.ports, "PLAINTEXT") | {
            each.name: each.protocol for each in self._listeners
        }
        replicas = min(self._size, 3)
        properties = {
            **_PROPERTIES,
            "node.id": node.id,
            "log.dirs": node.data.absolute(),
            "controller.quorum.voters": ",".join(
                f"{voter.id}@{voter.address('CONTROLLER')}" for voter in self.nodes
            ),
            "listeners": _pairs(listening, "://"),
            "advertised.listeners": _pairs(advertised, "://"),
            "listener.security.protocol.map": _pairs(protocols, ":"),
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "share.coordinator.state.topic.replication.factor": replicas,
            **self._properties,
        }
        node.config.parent.mkdir(parents=True, exist_ok=True)
        node.config.write_text("".join(f"{k}={_escaped(v)}\n" for k, v in properties.items()))

    def _format(self, nodes: Sequence[Node]) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", *self._format_arguments]
        tools = [
            node.launch("kafka.tools.StorageTool", *arguments, f"--config={node.config}")
            for node in nodes
        ]
        for node, tool in zip(nodes, tools, strict=True):
            if tool.process.wait() != 0:
                raise CommandError(f"Kafka could not format {node.data}: {node.last_error()}")


@contextlib.contextmanager
def _kept_folder(folder: Path) -> Iterator[Path]:
    if "," in str(folder.absolute()):
        raise CommandError(
            f"Kafka cannot keep its data in a path with a comma: {folder.absolute()}"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise CommandError(f"cannot keep Kafka's data in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(f"another flow kafka is using {folder}") from None
        yield folder


def _pairs(values: Mapping[str, str], separator: str) -> str:
    return ",".join(f"{name}{separator}{value}" for name, value in values.items())


def _escaped(value: object) -> str:
    """As a Java properties file needs it: ASCII, and anything else by its UTF-16 units."""

    def units(found: re.Match[str]) -> str:
        return "".join(f"\\u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split())

    return re.sub(r"[^ -~]|\\", units, str(value))
