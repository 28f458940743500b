"""Do the ports and the topics fit together? Each check is one pass over the ports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sidecar.blueprint.model import PortPath, Topic
from sidecar.blueprint.problems import Place, Problem, Report
from sidecar.blueprint.sources import Sources
from sidecar.blueprint.spelling import Names
from sidecar.descriptor import Contract, Descriptor


class _Ports:
    """A descriptor's ports by name, shared by all the streamlets that run it."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.tables = {port.name for port in descriptor.tables}
        readers = (*descriptor.inlets, *descriptor.tables)
        self.contracts = {
            "producers": {port.name: port.contract for port in descriptor.outlets},
            "consumers": {port.name: port.contract for port in readers},
        }
        self.names = {role: Names(ports) for role, ports in self.contracts.items()}


class _End(NamedTuple):
    """A port on a topic."""

    path: PortPath
    contract: Contract
    place: Place
    is_producer: bool
    is_table: bool

    def __str__(self) -> str:
        return f"'{self.path}' ({self.contract.format} {self.contract.schema_name})"


def connect(
    sources: Sources,
    descriptors: Mapping[str, Descriptor],
    topics: Mapping[str, Topic],
    report: Report,
) -> dict[str, dict[str, str]]:
    """For each streamlet, the id of each port's topic. `descriptors` is by streamlet."""
    distinct = {descriptor.name: descriptor for descriptor in descriptors.values()}
    ports = {name: _Ports(descriptor) for name, descriptor in distinct.items()}
    streamlet_names = Names(sources.streamlets)
    bound: dict[str, dict[str, str]] = {name: {} for name in sources.streamlets}
    ends: dict[str, list[_End]] = {topic_id: [] for topic_id in topics}

    for topic, role, path in _mentions(topics):
        place = sources.topics[topic.id].where(role)
        if path.streamlet not in bound:
            hint = streamlet_names.hint(path.streamlet)
            report.refuse(place, f"'{path}': there is no streamlet {path.streamlet!r}{hint}")
        # Without its descriptor, which has been reported, nothing is known of its ports.
        elif path.streamlet in descriptors:
            own = ports[descriptors[path.streamlet].name]
            if (contract := own.contracts[role].get(path.port)) is None:
                report.refuse(place, _why_not(path, role, own))
            elif (first := bound[path.streamlet].setdefault(path.port, topic.id)) != topic.id:
                report.refuse(place, f"'{path}' is already on {first!r}, and a port has one topic")
            else:
                end = _End(path, contract, place, role == "producers", path.port in own.tables)
                ends[topic.id].append(end)

    for name, descriptor in descriptors.items():
        _check_loose_ports(name, descriptor, bound[name], sources.streamlets[name].place, report)
    for same in one_in_kafka(topics):
        on_topic = [end for topic in same for end in ends[topic.id]]
        _check_contracts(on_topic, report)
        _check_loops(on_topic, report)
        _check_creation(same, sources, report)
    return bound


def _mentions(topics: Mapping[str, Topic]) -> Iterator[tuple[Topic, str, PortPath]]:
    for topic in topics.values():
        yield from ((topic, "producers", path) for path in topic.producers)
        yield from ((topic, "consumers", path) for path in topic.consumers)


def _why_not(path: PortPath, role: str, ports: _Ports) -> str:
    if path.port in ports.contracts["consumers"]:
        kind = "a table" if path.port in ports.tables else "an inlet"
        return f"'{path}' is {kind}, so it belongs under consumers"
    if path.port in ports.contracts["producers"]:
        return f"'{path}' is an outlet, so it belongs under producers"
    kind = "outlet" if role == "producers" else "inlet or table" if ports.tables else "inlet"
    hint = ports.names[role].hint(path.port)
    return f"'{path}': {path.streamlet!r} has no {kind} {path.port!r}{hint}"


def _check_loose_ports(
    name: str, descriptor: Descriptor, bound: Mapping[str, str], place: Place, report: Report
) -> None:
    if not descriptor.inlets:
        report.note(place, f"{name!r} has no inlet, so it gets no records and is never ready")
    for kind, ports in (("inlet", descriptor.inlets), ("table", descriptor.tables)):
        for port in ports:
            if port.name not in bound:
                report.refuse(place, f"the {kind} '{name}.{port.name}' is on no topic")
    for outlet in descriptor.outlets:
        if outlet.name not in bound:
            report.note(
                place, f"the outlet '{name}.{outlet.name}' is on no topic; its emits are discarded"
            )


def one_in_kafka(topics: Mapping[str, Topic]) -> list[list[Topic]]:
    """The topics, grouped where they have one Kafka name and share a cluster or a broker."""
    parent = {topic_id: topic_id for topic_id in topics}

    def root(topic_id: str) -> str:
        while parent[topic_id] != topic_id:
            parent[topic_id] = parent[parent[topic_id]]
            topic_id = parent[topic_id]
        return topic_id

    first_at: dict[tuple[str, str], str] = {}
    for topic in topics.values():
        # A broker has a colon in it, so it is never taken for a cluster's name.
        for where in (topic.cluster, *(topic.bootstrap_servers or "").lower().split(",")):
            if where:
                parent[root(topic.id)] = root(first_at.setdefault((topic.name, where), topic.id))
    groups = defaultdict(list)
    for topic in topics.values():
        groups[root(topic.id)].append(topic)
    return list(groups.values())


def _check_contracts(ends: list[_End], report: Report) -> None:
    """Equality is transitive, so comparing each port with one of them is enough."""
    ends = sorted(ends, key=lambda end: not end.is_producer)
    for end in ends[1:]:
        # Descriptors are valid by now, so equal fingerprints mean equal schema names.
        if end.contract != ends[0].contract:
            message = f"{ends[0]} is not compatible with {end}."
            report.problems.append(Problem(*end.place, message, own_line=True))


def _check_loops(ends: list[_End], report: Report) -> None:
    inlets = {e.path.streamlet: e.path for e in ends if not e.is_producer and not e.is_table}
    for end in ends:
        if end.is_producer and (inlet := inlets.get(end.path.streamlet)):
            message = f"'{end.path}' writes what '{inlet}' reads, so every emit comes back as input"
            report.note(end.place, message)


def _check_creation(same: list[Topic], sources: Sources, report: Report) -> None:
    managed = [topic for topic in same if topic.managed]
    for topic in managed[1:]:
        first = managed[0]
        if any(
            getattr(topic, key) != getattr(first, key)
            for key in ("partitions", "replicas", "settings")
        ):
            report.refuse(
                sources.topics[topic.id].place,
                f"{first.id!r} creates the Kafka topic {topic.name!r} too, with other settings",
            )
