"""Joining verified pipelines and published contracts into one catalog."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sidecar import blueprint
from sidecar.catalog.clusters import Cluster, Clusters
from sidecar.catalog.enforcement import check_of
from sidecar.catalog.model import Catalog, Concern, Pipeline, Port, Product, Streamlet, Topic
from sidecar.contracts import Contract, Status
from sidecar.contracts.verification import format_problem, retention_of


def derive(
    pipelines: Iterable[blueprint.Pipeline],
    contracts: Iterable[Contract],
    addresses: Mapping[str, str],
) -> Catalog:
    """The order of the pipelines makes no difference. `addresses` are brokers by cluster name."""
    ordered = sorted(pipelines, key=lambda pipeline: pipeline.name)
    declared = (topic for pipeline in ordered for topic in pipeline.topics.values())
    builder = _Builder(Clusters(declared, addresses))
    for contract in sorted(contracts, key=lambda contract: contract.version):
        builder.product(contract.schema_name).versions.append(contract)
    joined = [builder.pipeline(pipeline) for pipeline in ordered]
    topics = [builder.topics[key] for key in sorted(builder.topics)]
    products = [builder.products[name] for name in sorted(builder.products)]
    uses = Counter(topic.name for topic in topics)
    for topic in topics:
        topic.has_namesake = uses[topic.name] > 1
    concerns = [*_of_topics(topics), *_of_products(products), *builder.concerns]
    return Catalog(joined, topics, products, concerns)


class _Builder:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self.topics: dict[tuple[str, Cluster], Topic] = {}
        self.products: dict[str, Product] = {}
        self.concerns: list[Concern] = []

    def product(self, name: str) -> Product:
        return self.products.setdefault(name, Product(name))

    def pipeline(self, source: blueprint.Pipeline) -> Pipeline:
        pipeline = Pipeline(source.name)
        topics = {id: self._topic(topic, pipeline) for id, topic in source.topics.items()}
        for name, declared in sorted(source.streamlets.items()):
            descriptor = declared.descriptor
            streamlet = Streamlet(pipeline, name, descriptor, declared.replicas)
            pipeline.streamlets.append(streamlet)
            for each in (*descriptor.inlets, *descriptor.tables, *descriptor.outlets):
                product = self.product(each.contract.schema_name)
                topic = topics.get(declared.topics.get(each.name, ""))
                writes, format = each in descriptor.outlets, each.contract.format
                port = Port(streamlet, each.name, writes, format, product, topic)
                port.is_table = each in descriptor.tables
                path = blueprint.PortPath(name, each.name)
                if each in descriptor.inlets:
                    port.group = source.group(path)
                if topic and (contract := product.contract):
                    port.is_checked, misfits = check_of(source, path, writes, contract)
                    if misfits:
                        more = f" (and {len(misfits) - 1} more)" if misfits[1:] else ""
                        self.concerns.append(Concern(product, f"in {pipeline}, {misfits[0]}{more}"))
                _attach(port)
        return pipeline

    def _topic(self, declared: blueprint.Topic, pipeline: Pipeline) -> Topic:
        key = declared.name, self._clusters.of(declared)
        topic = self.topics.setdefault(key, Topic(*key))
        if declared.managed and topic.managed_by is None:
            topic.managed_by = pipeline
            topic.partitions, topic.replicas = declared.partitions, declared.replicas
            topic.retention = retention_of(declared)
        return topic


def _attach(port: Port) -> None:
    port.product.ports.append(port)
    owner = port.streamlet
    (owner.outlets if port.writes else owner.tables if port.is_table else owner.inlets).append(port)
    if port.topic:
        (port.topic.writers if port.writes else port.topic.readers).append(port)


def _of_topics(topics: list[Topic]) -> Iterator[Concern]:
    for _, group in itertools.groupby(topics, lambda topic: topic.name):
        namesakes = list(group)
        written = " and ".join(str(topic.cluster) for topic in namesakes if topic.writers)
        for topic in namesakes:
            if topic.disagreement:
                yield Concern(topic, topic.disagreement)
            if written and not topic.writers:
                yield Concern(
                    topic,
                    f"the topic {topic.name} is read on the cluster {topic.cluster} but written on "
                    f"{written}, so the two are not joined; if that is one cluster, say so with "
                    "--cluster NAME=HOST:PORT",
                )


def _of_products(products: list[Product]) -> Iterator[Concern]:
    for product in products:
        if (contract := product.contract) is None:
            continue
        for format in product.formats:
            if problem := format_problem(format, contract.schema):
                yield Concern(product, f"a port of {product.name} {problem}")
        readers = dict.fromkeys(port.streamlet.pipeline.name for port in product.readers)
        if readers and contract.status is not Status.ACTIVE:
            state = f"{product.name} is {contract.status}"
            yield Concern(product, f"{state}, and is still read in {', '.join(readers)}")
