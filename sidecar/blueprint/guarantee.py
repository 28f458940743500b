"""What exactly once asks of a streamlet's topics, and of those who read them."""

from collections.abc import Iterator
from itertools import pairwise

from sidecar.blueprint.environment import (
    inlets_and_outlets,
    port_credentials,
    sidecar_environment,
    sidecar_settings,
)
from sidecar.blueprint.model import Pipeline, PortPath, Streamlet, Topic
from sidecar.blueprint.problems import Report
from sidecar.blueprint.sources import Sources
from sidecar.config.variables import Side


def check_guarantees(pipeline: Pipeline, sources: Sources, report: Report) -> None:
    exact = {name for name, each in pipeline.streamlets.items() if each.is_exactly_once}
    for name in sorted(exact):
        if problem := next(_problems(pipeline, pipeline.streamlets[name]), None):
            report.refuse(sources.streamlets[name].place, problem)
    for topic in pipeline.topics.values():
        if not any(path.streamlet in exact for path in topic.producers):
            continue
        place, repeats = sources.topics[topic.id].place, "the repeats of aborted transactions"
        if not topic.consumers:
            needed = f"its readers need isolation.level = read_committed, or they see {repeats}"
            report.note(place, f"is written exactly once, so {needed}")
        for path in topic.consumers:
            if not _reads_committed(pipeline, path):
                reader = f"{path} has isolation.level = read_uncommitted, and sees {repeats}"
                report.note(place, f"is written exactly once, but {reader}")


def _problems(pipeline: Pipeline, streamlet: Streamlet) -> Iterator[str]:
    def credentials(side: Side, port: str, topic: Topic) -> object:
        return topic.cluster, port_credentials(pipeline, side, PortPath(streamlet.name, port))

    needs = "exactly once needs"
    if streamlet.changelog:
        needs = "with state or timers it runs exactly once, which needs"
    for ours, theirs in pairwise(inlets_and_outlets(pipeline, streamlet)):
        (_, port, topic), (_, other_port, other) = ours, theirs
        both = f"{port!r} and {other_port!r}"
        if not topic.shares_brokers(other):
            yield (
                f"{needs} all its ports on one cluster, and {both} are on "
                f"{topic.location} and {other.location}"
            )
        elif credentials(*ours) != credentials(*theirs):
            yield f"{needs} the same credentials for all its ports, and {both} differ"


def _reads_committed(pipeline: Pipeline, inlet: PortPath) -> bool:
    # Working out the settings is slow, and few set this.
    if not any("ISOLATION_LEVEL" in x for x in sidecar_environment(pipeline, inlet.streamlet)):
        return True
    inlets = sidecar_settings(pipeline, inlet.streamlet).inlets
    return all(each.read_committed for each in inlets if each.name == inlet.port)
