"""The catalog: one graph of streamlets and topics, and the data products that they carry.

The parts point at each other, and compare by identity. Every list is in a fixed order.
"""

from dataclasses import dataclass, field
from typing import Literal

from sidecar.catalog.clusters import Cluster
from sidecar.contracts import Contract
from sidecar.contracts.gate import is_gate
from sidecar.contracts.model import current_of
from sidecar.descriptor import Descriptor


@dataclass(eq=False, repr=False)
class Product:
    """What stands behind one schema name. Without a published contract it has no versions."""

    name: str
    versions: list[Contract] = field(default_factory=list)
    ports: list["Port"] = field(default_factory=list)

    @property
    def contract(self) -> Contract | None:
        return current_of(self.versions) if self.versions else None

    @property
    def owner(self) -> str | None:
        return self.contract.owner or None if self.contract else None

    @property
    def owners(self) -> list[str]:
        """Each owner, and then their team."""
        names = (*self.contract.owners, self.contract.team) if self.contract else ()
        return list(dict.fromkeys(filter(None, names)))

    @property
    def formats(self) -> list[str]:
        return sorted({port.format for port in self.ports})

    @property
    def writers(self) -> list["Port"]:
        return [port for port in self.ports if port.writes]

    @property
    def readers(self) -> list["Port"]:
        return [port for port in self.ports if not port.writes]

    @property
    def topics(self) -> list["Topic"]:
        return sorted({port.topic for port in self.ports if port.topic}, key=lambda t: t.order)

    @property
    def checks(self) -> list["Port"]:
        return [port for port in self.ports if port.is_checked]

    @property
    def enforcement(self) -> Literal["runtime", "discovery"]:
        """Whether anything fails at run time when a record does not fit the contract."""
        return "runtime" if self.checks else "discovery"


@dataclass(eq=False, repr=False)
class Port:
    """Only an outlet can be on no topic."""

    streamlet: "Streamlet"
    name: str
    writes: bool
    format: str
    product: Product
    topic: "Topic | None"
    group: str | None = None
    is_table: bool = False
    # It is on a topic, and holds its records to the product's contract.
    is_checked: bool = False

    def __str__(self) -> str:
        return f"{self.streamlet}.{self.name}"


@dataclass(eq=False, repr=False)
class Streamlet:
    pipeline: "Pipeline"
    name: str
    descriptor: Descriptor
    replicas: int
    inlets: list[Port] = field(default_factory=list)
    outlets: list[Port] = field(default_factory=list)
    tables: list[Port] = field(default_factory=list)

    @property
    def is_gate(self) -> bool:
        return is_gate(self.descriptor)

    @property
    def sources(self) -> list["Topic"]:
        return list(dict.fromkeys(port.topic for port in self.inlets + self.tables if port.topic))

    @property
    def table_topics(self) -> set["Topic"]:
        """Those of its sources that no inlet reads."""
        return {*self.sources} - {port.topic for port in self.inlets}

    @property
    def targets(self) -> list["Topic"]:
        return list(dict.fromkeys(port.topic for port in self.outlets if port.topic))

    def __str__(self) -> str:
        return f"{self.pipeline}.{self.name}"


@dataclass(eq=False, repr=False)
class Topic:
    """One Kafka topic, however many pipelines name it."""

    name: str
    cluster: Cluster
    writers: list[Port] = field(default_factory=list)
    readers: list[Port] = field(default_factory=list)
    # From the first blueprint that manages it.
    managed_by: "Pipeline | None" = None
    partitions: int | None = None
    replicas: int | None = None
    retention: float | None = None
    # Another cluster has a topic of this name.
    has_namesake: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} on {self.cluster}" if self.has_namesake else self.name

    @property
    def order(self) -> tuple[str, Cluster]:
        return self.name, self.cluster

    @property
    def sources(self) -> list[Streamlet]:
        return list(dict.fromkeys(port.streamlet for port in self.writers))

    @property
    def targets(self) -> list[Streamlet]:
        return list(dict.fromkeys(port.streamlet for port in self.readers))

    @property
    def products(self) -> list[Product]:
        """The writers' first. There is more than one only if pipelines disagree."""
        return list(dict.fromkeys(port.product for port in (*self.writers, *self.readers)))

    @property
    def is_checked(self) -> bool:
        return bool(self.writers) and all(port.is_checked for port in self.writers)

    @property
    def disagreement(self) -> str | None:
        ports = (*self.writers, *self.readers)
        if len({(port.format, port.product) for port in ports}) == 1:
            return None
        claims = dict.fromkeys(
            f"{port.streamlet.pipeline} {'writes' if port.writes else 'reads'} "
            f"{port.product.name} as {port.format}"
            for port in ports
        )
        return f"pipelines disagree about the topic {self}: {'; '.join(claims)}"

    def __str__(self) -> str:
        return self.name if self.cluster.is_default else f"{self.name} on {self.cluster}"


@dataclass(eq=False, repr=False)
class Pipeline:
    name: str
    streamlets: list[Streamlet] = field(default_factory=list)

    @property
    def topics(self) -> list[Topic]:
        topics = {topic for each in self.streamlets for topic in (*each.sources, *each.targets)}
        return sorted(topics, key=lambda topic: topic.order)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Concern:
    """Something that no single blueprint shows to be wrong."""

    subject: Topic | Product
    text: str


@dataclass(eq=False, repr=False)
class Catalog:
    pipelines: list[Pipeline]
    topics: list[Topic]
    products: list[Product]
    concerns: list[Concern]

    @property
    def streamlets(self) -> list[Streamlet]:
        return [streamlet for pipeline in self.pipelines for streamlet in pipeline.streamlets]

    def joins(self) -> dict[tuple[Pipeline, Pipeline], list[Topic]]:
        """For each writing and reading pipeline, the topics between them."""
        joins: dict[tuple[Pipeline, Pipeline], list[Topic]] = {}
        for topic in self.topics:
            for writer in dict.fromkeys(each.pipeline for each in topic.sources):
                for reader in dict.fromkeys(each.pipeline for each in topic.targets):
                    if writer is not reader:
                        joins.setdefault((writer, reader), []).append(topic)
        return joins
