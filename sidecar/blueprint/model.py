"""A pipeline that has been verified, with its `--conf` files applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sidecar.config.kinds import GUARANTEE
from sidecar.config.variables import port_variable, property_variable
from sidecar.descriptor import Descriptor

DEFAULT_CLUSTER = "default"


class PortPath(NamedTuple):
    streamlet: str
    port: str

    def __str__(self) -> str:
        return f"{self.streamlet}.{self.port}"


class SecretKey(NamedTuple):
    """One value in a Kubernetes Secret."""

    secret: str
    key: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Topic:
    id: str
    # Its name in Kafka.
    name: str
    managed: bool = True
    # At least one of these two is set. With both, the cluster gives all but the address.
    cluster: str | None = DEFAULT_CLUSTER
    bootstrap_servers: str | None = None
    # For creating it. None leaves the number to the cluster.
    partitions: int | None = None
    replicas: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    # Client properties by their Java names. They can hold secrets.
    connection_config: Mapping[str, str] = field(default_factory=dict, repr=False)
    consumer_config: Mapping[str, str] = field(default_factory=dict, repr=False)
    producer_config: Mapping[str, str] = field(default_factory=dict, repr=False)
    # `max-records` and `max-bytes`, for the inlets that read it.
    batch: Mapping[str, str] = field(default_factory=dict)
    producers: tuple[PortPath, ...] = ()
    consumers: tuple[PortPath, ...] = ()
    # The Kafka names of all the topics that need one partition count with it, its own included.
    # While none of them exists, and the blueprint gives no count, the first decides.
    copartitioned: tuple[str, ...] = ()

    @property
    def location(self) -> str:
        return self.bootstrap_servers or f"the cluster {self.cluster!r}"

    def shares_brokers(self, other: "Topic") -> bool:
        if self.bootstrap_servers and other.bootstrap_servers:
            ours, theirs = (each.location.lower().split(",") for each in (self, other))
            return bool({*ours} & {*theirs})
        return self.location == other.location


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    """What one of a pod's two processes gets. Only `env` applies outside Kubernetes."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Mapping[str, SecretKey] = field(default_factory=dict)
    # Quantities by their dotted keys, such as `limits.memory`.
    resources: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Streamlet:
    name: str
    descriptor: Descriptor
    # The id of each port's topic, tables included. An outlet on no topic is absent.
    topics: Mapping[str, str] = field(default_factory=dict)
    # If it has a state or a timer.
    changelog: Topic | None = None
    replicas: int = 1
    # Those that were set, as they appear in `config_json`. The rest have their defaults.
    parameters: Mapping[str, str | int | float | bool] = field(default_factory=dict, repr=False)
    # Its `sidecar` block, as `FLOW_` variables.
    sidecar_settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    # How `flow run` starts it: arguments, with no shell, and the folder to start in.
    command: tuple[str, ...] | None = None
    directory: Path = Path()
    container: Container = field(default_factory=Container)
    sidecar_container: Container = field(default_factory=Container)
    # For KEDA: the most replicas, the lag for each replica, and a TriggerAuthentication.
    max_replicas: int | None = None
    target_lag: int | None = None
    keda_authentication: str | None = None

    @property
    def is_exactly_once(self) -> bool:
        written = self.sidecar_settings.get("FLOW_GUARANTEE", "").strip()
        is_asked_for = bool(written) and GUARANTEE.parse(written) == "exactly-once"
        return is_asked_for or self.descriptor.needs_changelog

    @property
    def asks_for_replicas(self) -> bool:
        """Whether `replicas` or `autoscale` asks for more than one."""
        if self.max_replicas is not None:
            return self.max_replicas > 1
        return self.replicas > 1 or bool(self.target_lag or self.keda_authentication)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pipeline:
    name: str
    path: Path
    formats: frozenset[str]
    # By name and by id, in the blueprint's order. A topic with no ports is absent.
    streamlets: Mapping[str, Streamlet]
    topics: Mapping[str, Topic]
    # Worth telling the user, but no reason to refuse.
    notes: tuple[str, ...] = ()
    # By the descriptor's name.
    descriptor_files: Mapping[str, Path] = field(default_factory=dict, repr=False, compare=False)

    @property
    def topics_and_changelogs(self) -> list[Topic]:
        changelogs = (each.changelog for each in self.streamlets.values() if each.changelog)
        return [*self.topics.values(), *changelogs]

    def group(self, inlet: PortPath) -> str:
        """The inlet's consumer group. With a state, a timer or a table, all inlets share one."""
        streamlet, ports = self.streamlets[inlet.streamlet], [inlet.port]
        if streamlet.descriptor.needs_store:
            ports = sorted(port.name for port in streamlet.descriptor.inlets)
        named = filter(None, (self._named_group(streamlet, port) for port in ports))
        return next(named, f"{self.name}.{streamlet.name}.{ports[0]}")

    def _named_group(self, streamlet: Streamlet, inlet: str) -> str | None:
        settings, topic = streamlet.sidecar_settings, self.topics[streamlet.topics[inlet]]
        return (
            settings.get(port_variable("inlet", inlet, "group"))
            or settings.get(property_variable("group.id", "inlet", inlet))
            or topic.consumer_config.get("group.id")
            or topic.connection_config.get("group.id")
            or settings.get(property_variable("group.id"))
        )
