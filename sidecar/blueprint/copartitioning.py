"""A streamlet's inlets, tables and changelog are on one cluster, with equal partition counts.

A topic that two such streamlets read ties all their topics together.
"""

from dataclasses import replace
from itertools import pairwise

from sidecar.blueprint.model import Pipeline, Streamlet, Topic
from sidecar.blueprint.problems import Place, Report
from sidecar.blueprint.sources import Sources
from sidecar.blueprint.wiring import one_in_kafka

_RULE = "with state, timers or tables, its inlets and tables need"


def copartition(pipeline: Pipeline, sources: Sources, report: Report) -> Pipeline:
    """The pipeline, in which a count that one of those topics sets goes for the others too."""
    keepers = [each for each in pipeline.streamlets.values() if each.descriptor.needs_store]
    for streamlet in keepers:
        _check_cluster(pipeline, streamlet, sources.streamlets[streamlet.name].place, report)
    topics, streamlets = dict(pipeline.topics), dict(pipeline.streamlets)
    for tied, inputs in _tied_together(pipeline, keepers) if keepers else ():
        count = _count(inputs, sources.streamlets[tied[0].name].place, report)
        # A topic that we cannot create is the one to follow.
        names = [topic.name for topic in sorted(inputs, key=lambda topic: topic.managed)]
        names += [each.changelog.name for each in tied if each.changelog]
        together = tuple(dict.fromkeys(names))
        for topic in inputs:
            topics[topic.id] = replace(topic, partitions=count, copartitioned=together)
        for each in tied:
            if each.changelog:
                changelog = replace(each.changelog, partitions=count, copartitioned=together)
                streamlets[each.name] = replace(each, changelog=changelog)
    return replace(pipeline, topics=topics, streamlets=streamlets)


def _inputs(pipeline: Pipeline, streamlet: Streamlet) -> dict[str, Topic]:
    """By port, without those that are on no topic."""
    ports, ids = (*streamlet.descriptor.inlets, *streamlet.descriptor.tables), streamlet.topics
    return {port.name: pipeline.topics[ids[port.name]] for port in ports if port.name in ids}


def _check_cluster(pipeline: Pipeline, streamlet: Streamlet, place: Place, report: Report) -> None:
    for (port, ours), (other, theirs) in pairwise(_inputs(pipeline, streamlet).items()):
        if not ours.shares_brokers(theirs):
            where = f"{port!r} and {other!r} are on {ours.location} and {theirs.location}"
            report.refuse(place, f"{_RULE} to be on one cluster, and {where}")


def _tied_together(
    pipeline: Pipeline, keepers: list[Streamlet]
) -> list[tuple[list[Streamlet], list[Topic]]]:
    aliases = {topic.id: same for same in one_in_kafka(pipeline.topics) for topic in same}
    unseen = {streamlet.name: streamlet for streamlet in keepers}
    groups = []
    while unseen:
        tied, topics = [unseen.pop(next(iter(unseen)))], {}
        # The list grows while it is walked.
        for streamlet in tied:
            for read in _inputs(pipeline, streamlet).values():
                for topic in (each for each in aliases[read.id] if each.id not in topics):
                    topics[topic.id] = topic
                    tied += [unseen.pop(name) for name, _ in topic.consumers if name in unseen]
        groups.append((tied, list(topics.values())))
    return groups


def _count(topics: list[Topic], place: Place, report: Report) -> int | None:
    counts = {topic.partitions: topic.id for topic in reversed(topics) if topic.partitions}
    if len(counts) > 1:
        found = " and ".join(f"{counts[count]!r} has {count}" for count in sorted(counts))
        report.refuse(place, f"{_RULE} equal partition counts, but {found}; give them the same")
    known = {topic.name for topic in topics if topic.managed or topic.partitions}
    unknown = [topic.id for topic in topics if topic.name not in known]
    # A changelog can follow a single topic, whatever its count.
    if unknown and len({topic.name for topic in topics}) > 1:
        report.note(
            place,
            f"{_RULE} equal partition counts, and the count is unknown for the unmanaged "
            f"{' and '.join(map(repr, unknown))}; set partitions there to have it checked",
        )
    return next(iter(counts), None)
