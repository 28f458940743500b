"""The compacted topics behind a streamlet's store: its changelog, and its tables' topics."""

from collections.abc import Mapping
from dataclasses import replace

from sidecar.blueprint.block import Block
from sidecar.blueprint.model import Pipeline, PortPath, Streamlet, Topic
from sidecar.blueprint.problems import Report
from sidecar.blueprint.sources import Sources
from sidecar.blueprint.topic_settings import read_topic_settings
from sidecar.blueprint.topics import name_problem
from sidecar.blueprint.wiring import one_in_kafka

_POLICY = "cleanup.policy"
_COMPACT = {_POLICY: "compact"}


def read_changelog(
    pipeline: str, streamlet: Streamlet, topics: Mapping[str, Topic], block: Block
) -> Topic | None:
    """From the streamlet's `changelog` block. It is where the first inlet is, and read as it is."""
    if not streamlet.descriptor.needs_changelog:
        if block.names():
            why = f"has no effect, as {streamlet.descriptor.name!r} has no state or timer"
            block.report.note(block.where(block.names()[0]), why)
        return None
    written = block.block("topic")
    name, setting = written.text("name"), streamlet.sidecar_settings.get("FLOW_CHANGELOG_TOPIC")
    if name is None:
        name = (setting or "").strip() or f"{pipeline}.{streamlet.name}.changelog"
    elif setting:
        written.refuse("name", "is set by sidecar.changelog-topic too; remove one")
    elif problem := name_problem(name):
        written.refuse("name", problem)
    settings, replicas = _COMPACT | read_topic_settings(written), block.count("replicas", least=1)
    if not _keeps_every_key(settings):
        written.refuse(_POLICY, "must be compact, or else Kafka deletes state when it gets old")
    if block.take("partitions") is not None:
        block.refuse("partitions", "a changelog has as many as the inlets; set it on their topics")
    block.refuse_the_rest(("topic", "replicas"))

    first = min(inlet.name for inlet in streamlet.descriptor.inlets)
    if (source := topics.get(streamlet.topics.get(first, ""))) is None:
        return None
    return Topic(
        id=f"{streamlet.name}.changelog",
        name=name,
        cluster=source.cluster,
        bootstrap_servers=source.bootstrap_servers,
        replicas=replicas or _replicas_beside(source, topics),
        settings=settings,
        connection_config=source.connection_config,
        consumers=(PortPath(streamlet.name, first),),
    )


def _policies(settings: Mapping[str, str]) -> set[str]:
    return {policy.strip() for policy in settings[_POLICY].split(",")}


def _keeps_every_key(settings: Mapping[str, str]) -> bool:
    limits = settings.get("retention.ms", ""), settings.get("retention.bytes", "-1")
    is_unlimited = all(limit.strip().startswith("-") for limit in limits)
    policies = _policies(settings)
    return "compact" in policies and ("delete" not in policies or is_unlimited)


def _replicas_beside(source: Topic, topics: Mapping[str, Topic]) -> int | None:
    """The most that a managed topic has on that cluster. The cluster's default is at least 1."""
    counts = {t.replicas for t in topics.values() if t.managed and t.shares_brokers(source)}
    most = max(filter(None, counts), default=None)
    return None if most == 1 and None in counts else most


def check_changelog_names(pipeline: Pipeline, sources: Sources, report: Report) -> None:
    """Whatever their clusters, since `flow run` puts them all on one."""
    taken = {topic.name: f"the topic {topic.id!r}" for topic in pipeline.topics.values()}
    for name, streamlet in pipeline.streamlets.items():
        if changelog := streamlet.changelog:
            if other := taken.get(changelog.name):
                report.refuse(
                    sources.streamlets[name].place,
                    f"its changelog {changelog.name!r} is also {other}; give it a topic of its own "
                    f"with flow.streamlets.{name}.changelog.topic.name in a --conf file",
                )
            taken.setdefault(changelog.name, f"the changelog of {name!r}")


def with_compacted_tables(pipeline: Pipeline, sources: Sources, report: Report) -> Pipeline:
    """Unmanaged topics too, for `flow run` to create them."""
    tables = {
        PortPath(name, table.name)
        for name, streamlet in pipeline.streamlets.items()
        for table in streamlet.descriptor.tables
    }
    topics = dict(pipeline.topics)
    for same in one_in_kafka(pipeline.topics) if tables else ():
        readers = [path for topic in same for path in topic.consumers]
        if (table := next((path for path in readers if path in tables), None)) is None:
            continue
        inlet = next((path for path in readers if path not in tables), None)
        for topic in same:
            block, settings = sources.topics[topic.id], _COMPACT | dict(topic.settings)
            topics[topic.id] = replace(topic, settings=settings)
            if topic.managed and "compact" not in _policies(settings):
                why = f"must have compact, since the table '{table}' reads this topic; or remove it"
                block.refuse(f"topic.{_POLICY}", why)
            elif topic.managed and inlet and _POLICY not in topic.settings:
                report.note(
                    block.place,
                    f"is compacted for the table '{table}', so it refuses records without a key, "
                    f"and '{inlet}' may get only a key's last record",
                )
    return replace(pipeline, topics=topics)
