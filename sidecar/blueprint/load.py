"""Verification from start to end. It reads files and nothing else."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sidecar.blueprint.changelogs import check_changelog_names, with_compacted_tables
from sidecar.blueprint.copartitioning import copartition
from sidecar.blueprint.descriptors import read_descriptors
from sidecar.blueprint.environment import fixed_instance_id, sidecar_settings
from sidecar.blueprint.guarantee import check_guarantees
from sidecar.blueprint.model import Pipeline, Topic
from sidecar.blueprint.problems import BlueprintError, Report
from sidecar.blueprint.sources import KNOWN_FORMATS, Sources, read_sources
from sidecar.blueprint.spelling import Names
from sidecar.blueprint.streamlets import read_streamlet
from sidecar.blueprint.topics import read_topic
from sidecar.blueprint.wiring import connect
from sidecar.config import ConfigError
from sidecar.descriptor import Descriptor
from sidecar.descriptor.checks import refusal_of_builtin


def load_pipeline(
    blueprint: Path,
    descriptors: Path | None = None,
    confs: Sequence[Path] = (),
    *,
    shared_descriptors: bool = False,
) -> Pipeline:
    """Verify and resolve, or raise `BlueprintError` with every problem.

    `descriptors` is by default the folder of that name beside the blueprint. If other pipelines
    share it, only the descriptors that this one runs must keep to its formats.
    """
    report = Report()
    folder = descriptors or blueprint.parent / "descriptors"
    sources = read_sources(blueprint, confs, report)
    formats = sources.formats if sources else KNOWN_FORMATS
    used = set(sources.descriptor_names.values()) if sources and shared_descriptors else None
    available, files = read_descriptors(folder, formats, report, used)
    if sources is None:
        raise BlueprintError(report.problems)

    running = _choose_descriptors(sources, available, folder, report)
    topics = _read_topics(sources, {name for name, each in running.items() if each.needs_store})
    bound = connect(sources, running, topics, report)
    streamlets = {
        name: streamlet
        for name in sources.streamlets
        if (streamlet := read_streamlet(name, running.get(name), bound[name], topics, sources))
    }
    pipeline = Pipeline(
        name=sources.name,
        path=blueprint,
        formats=sources.formats,
        streamlets=streamlets,
        topics=topics,
        descriptor_files=files,
    )
    check_changelog_names(pipeline, sources, report)
    pipeline = copartition(with_compacted_tables(pipeline, sources, report), sources, report)
    if not report.problems:
        _check_settings_together(pipeline, sources, report)
    if not report.problems:
        check_guarantees(pipeline, sources, report)
    report.raise_problems()
    for name, streamlet in streamlets.items():
        if streamlet.asks_for_replicas and (why := fixed_instance_id(pipeline, name)):
            report.note(sources.streamlets[name].place, why)
    return replace(pipeline, notes=tuple(report.notes))


def load_topics(blueprint: Path, confs: Sequence[Path] = ()) -> Mapping[str, Topic]:
    """The topics alone, by id, for commands that have no use for descriptors."""
    report = Report()
    sources = read_sources(blueprint, confs, report)
    topics = _read_topics(sources) if sources else {}
    report.raise_problems()
    return topics


def load_topics_to_create(
    blueprint: Path, descriptors: Path | None, confs: Sequence[Path]
) -> tuple[list[Topic], list[str]]:
    """The topics and changelogs, and the streamlets without a descriptor, which may need more.

    Only a pipeline with a state, a timer or a table has to verify as a whole.
    """
    unheard = Report()
    sources = read_sources(blueprint, confs, unheard)
    wanted = sources.descriptor_names if sources else {}
    folder = descriptors or blueprint.parent / "descriptors"
    available, _ = read_descriptors(folder, KNOWN_FORMATS, unheard)
    running = {name: available[each] for name, each in wanted.items() if each in available}
    if any(each.needs_store for each in running.values()):
        pipeline = load_pipeline(blueprint, descriptors, confs, shared_descriptors=True)
        return pipeline.topics_and_changelogs, []
    return list(load_topics(blueprint, confs).values()), sorted(wanted.keys() - running.keys())


def _read_topics(sources: Sources, with_store: Collection[str] = ()) -> dict[str, Topic]:
    return {
        topic_id: topic
        for topic_id, block in sources.topics.items()
        if (topic := read_topic(sources.name, topic_id, block, with_store))
    }


def _choose_descriptors(
    sources: Sources, available: Mapping[str, Descriptor], folder: Path, report: Report
) -> dict[str, Descriptor]:
    """Each streamlet's descriptor, for those that have one."""
    running = {}
    names = Names(available)
    for streamlet, wanted in sources.descriptor_names.items():
        place = sources.streamlets[streamlet].place
        if wanted is None:
            continue
        if wanted in available:
            running[streamlet] = available[wanted]
        elif wanted.startswith("builtin/"):
            report.refuse(place, refusal_of_builtin(wanted))
        # With no descriptors at all, one line has said so.
        elif available:
            report.refuse(
                place, f"no valid descriptor in {folder} is named {wanted!r}{names.hint(wanted)}"
            )
    return running


def _check_settings_together(pipeline: Pipeline, sources: Sources, report: Report) -> None:
    """Each setting is legal by now, but a heartbeat may still be longer than its session."""
    accepted = set()
    for name, streamlet in pipeline.streamlets.items():
        topics = [(port, pipeline.topics[id]) for port, id in streamlet.topics.items()]
        tuning = [
            (port, t.connection_config, t.consumer_config, t.producer_config, t.batch)
            for port, t in topics
        ]
        # Most streamlets are tuned alike, and trying the settings is the slow part.
        likeness = repr((streamlet.sidecar_settings, [each for each in tuning if any(each[1:])]))
        if likeness in accepted and not streamlet.descriptor.needs_store:
            continue
        try:
            sidecar_settings(pipeline, name)
            accepted.add(likeness)
        except ConfigError as error:
            for problem in error.problems:
                report.refuse(sources.streamlets[name].place, f"its sidecar would refuse {problem}")
