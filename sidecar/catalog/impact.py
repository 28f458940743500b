"""Following the graph from a dataset, a topic or a streamlet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sidecar.catalog.errors import CatalogError
from sidecar.catalog.model import Catalog, Pipeline, Product, Streamlet, Topic
from sidecar.text.names import did_you_mean

Subject = Product | Topic | Streamlet


@dataclass(frozen=True)
class Impact:
    """Everything on one side of some subjects, nearest first.

    The number counts streamlets: 1 is a direct reader or writer, and the topics on its far side.
    """

    subjects: Sequence[Subject]
    upstream: bool
    # The subjects' own topics. Like the subjects, they are not counted as reached.
    origins: list[Topic]
    streamlets: dict[Streamlet, int]
    topics: dict[Topic, int]

    @property
    def owners(self) -> dict[str, list[Product]]:
        """Of the contracts on the topics reached, each with those contracts."""
        owners: dict[str, list[Product]] = {}
        for product in dict.fromkeys(each for topic in self.topics for each in topic.products):
            for owner in product.owners:
                owners.setdefault(owner, []).append(product)
        return owners

    @property
    def unowned(self) -> list[Pipeline | Topic]:
        """What `owners` leaves out: the pipelines reached that write no contract on the way, and
        the topics that have no contract and are written outside the catalog.
        """
        owned = {
            each.pipeline
            for each in self.streamlets
            if any(port.topic in self._on_the_way and port.product.owners for port in each.outlets)
        }
        pipelines = dict.fromkeys(s.pipeline for s in self.streamlets if s.pipeline not in owned)
        outside = (topic for topic in self.topics if not topic.writers)
        return [*pipelines, *(t for t in outside if not any(p.owners for p in t.products))]

    def tables_of(self, streamlet: Streamlet) -> list[str]:
        """The names of its tables that are on the way."""
        return [port.name for port in streamlet.tables if port.topic in self._on_the_way]

    @cached_property
    def _on_the_way(self) -> set[Topic]:
        return {*self.origins, *self.topics}

    def to_json(self) -> dict[str, Any]:
        return {
            "direction": "upstream" if self.upstream else "downstream",
            "subjects": [{"kind": _kind(each), "name": _name(each)} for each in self.subjects],
            "origins": [_topic_json(topic) for topic in self.origins],
            "streamlets": [
                {"pipeline": each.pipeline.name, "name": each.name, "distance": distance}
                | ({"tables": tables} if (tables := self.tables_of(each)) else {})
                for each, distance in self.streamlets.items()
            ],
            "topics": [
                _topic_json(topic) | {"distance": distance}
                for topic, distance in self.topics.items()
            ],
            "owners": [
                {"owner": owner, "contracts": [product.name for product in products]}
                for owner, products in self.owners.items()
            ],
            "unowned": [{"kind": _kind(each), "name": str(each)} for each in self.unowned],
        }


def trace(subjects: Sequence[Subject], *, upstream: bool = False) -> Impact:
    """Each outlet of a streamlet is taken to depend on all of its inlets and tables."""
    origins = list(dict.fromkeys(t for each in subjects for t in _own_topics(each, upstream)))
    streamlets: dict[Streamlet, int] = {}
    # A streamlet's own topics are already one step from it.
    topics = dict.fromkeys(origins, 0) if isinstance(subjects[0], Streamlet) else {}
    seen: set[Subject] = {*subjects, *origins}
    frontier, distance = origins, 0
    while frontier or not distance:
        distance += 1
        met = {s for topic in frontier for s in (topic.sources if upstream else topic.targets)}
        if upstream and distance == 1:
            # An outlet on no topic still makes the product.
            met |= {p.streamlet for s in subjects if isinstance(s, Product) for p in s.writers}
        streamlets |= dict.fromkeys(sorted(met - seen, key=str), distance)
        beyond = {topic for each in met - seen for topic in _own_topics(each, upstream)}
        frontier = sorted(beyond - seen, key=lambda topic: topic.order)
        topics |= dict.fromkeys(frontier, distance)
        seen |= met | beyond
    return Impact(subjects, upstream, [t for t in origins if t not in topics], streamlets, topics)


def find(catalog: Catalog, name: str) -> list[Subject]:
    """What a person means by a name: a dataset, else a topic, else a streamlet.

    `topic:NAME` and `streamlet:NAME` choose among namesakes.
    """
    everything: list[Subject] = [*catalog.products, *catalog.topics, *catalog.streamlets]
    meanings: dict[str, list[Subject]] = {}
    for subject in everything:
        for spelling in _spellings(subject):
            found = meanings.setdefault(spelling, [])
            if not found or type(found[0]) is type(subject):
                found.append(subject)
    if name not in meanings:
        hint = did_you_mean(name, meanings)
        raise CatalogError(f"no dataset, topic or streamlet in the catalog is named {name}{hint}")
    return meanings[name]


def _spellings(subject: Subject) -> list[str]:
    name = _name(subject)
    if not isinstance(subject, Product):
        own = dict.fromkeys([name, subject.label if isinstance(subject, Topic) else name])
        return [*own, *(f"{_kind(subject)}:{each}" for each in own)]
    dataset, _, major = name.rpartition(".v")
    shorter = [dataset, f"{dataset}@{major}"] if dataset and major.isdigit() else []
    return [name, *shorter, *map(str, subject.versions)]


def _own_topics(subject: Subject, upstream: bool) -> list[Topic]:
    if isinstance(subject, Streamlet):
        return subject.sources if upstream else subject.targets
    return subject.topics if isinstance(subject, Product) else [subject]


def _kind(part: Subject | Pipeline) -> str:
    return "dataset" if isinstance(part, Product) else type(part).__name__.lower()


def _name(subject: Subject) -> str:
    return str(subject) if isinstance(subject, Streamlet) else subject.name


def _topic_json(topic: Topic) -> dict[str, Any]:
    contracts = [product.name for product in topic.products]
    return {"name": topic.name, "cluster": topic.cluster.name, "contracts": contracts}
