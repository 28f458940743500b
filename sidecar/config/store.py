"""What a streamlet's states, timers and tables need of the settings."""

from collections.abc import Mapping
from dataclasses import replace

from sidecar.config.layers import Values
from sidecar.config.problems import Report
from sidecar.config.settings import Inlet, Outlet, Settings, Store
from sidecar.config.variables import table_variable
from sidecar.descriptor import Descriptor
from sidecar.text.names import did_you_mean

_LONGEST_TOPIC_NAME = 249


def with_store(
    settings: Settings,
    declared: Descriptor,
    values: Values,
    *,
    inlets: Mapping[str, Values],
    tables: Mapping[str, Values],
    any_outlet: Values,
    report: Report,
) -> Settings:
    """`inlets` and `tables` hold what was written for each, by its name."""
    topics = _table_topics(declared, tables, report)
    for name, needs, is_needed in (
        ("changelog_topic", "state or timer", declared.needs_changelog),
        ("store_dir", "state, timer or table", declared.needs_store),
    ):
        if name in values and not is_needed:
            report.warn(f"{values.origin(name)}: has no effect, as {declared.name} has no {needs}")
    if not (declared.needs_store and settings.inlets):
        return settings

    settings = replace(settings, inlets=_in_one_group(settings.inlets, inlets, report))
    changelog = None
    if declared.needs_changelog:
        changelog = _changelog(settings, values, any_outlet, topics, report)
        if "guarantee" in values and not settings.is_exactly_once:
            origin = values.origin("guarantee")
            report.warn(f"{origin}: is ignored, as a streamlet with state runs exactly once")
        settings = replace(settings, guarantee="exactly-once")
    directory = values.get("store_dir", settings.state_dir / "store")
    store = Store(declared=declared, directory=directory, changelog=changelog, tables=topics)
    return replace(settings, store=store)


def _table_topics(
    declared: Descriptor, tables: Mapping[str, Values], report: Report
) -> dict[str, str]:
    names = sorted(table.name for table in declared.tables)
    written = {name: values for name, values in tables.items() if values.written("topic")}
    for name in sorted(written.keys() - names):
        origin, hint = written[name].origin("topic"), did_you_mean(name, names)
        report.warn(f"{origin}: is ignored, as {declared.name} has no table {name}{hint}")
    for name in names:
        if name not in written:
            report.problem(f"{table_variable(name)}: is required, as the table {name} has no topic")
    return {name: written[name].get("topic", "") for name in names if name in written}


def _in_one_group(
    inlets: tuple[Inlet, ...], written: Mapping[str, Values], report: Report
) -> tuple[Inlet, ...]:
    """The group that any of them names, or else the first one's own."""
    first, *others = [each for each in inlets if "group" in written[each.name]] or inlets[:1]
    why = "the inlets of a streamlet with state, timers or tables share"
    for other in others:
        if other.group != first.group:
            origin = written[other.name].origin("group")
            report.problem(f"{origin}: {why} one group, and {first.name} has {first.group}")
    for other in inlets[1:]:
        ours, theirs = inlets[0].connection, other.connection
        if not ours.brokers & theirs.brokers and "bootstrap_servers" in written[other.name]:
            origin = written[other.name].origin("bootstrap_servers")
            report.problem(f"{origin}: {why} one cluster, and {inlets[0].name} is on another")
    return tuple(replace(inlet, group=first.group) for inlet in inlets)


def _changelog(
    settings: Settings,
    values: Values,
    any_outlet: Values,
    tables: Mapping[str, str],
    report: Report,
) -> Outlet:
    identity = f"{settings.pipeline}.{settings.streamlet}.changelog"
    topic = values.get("changelog_topic", identity)
    ports: list[Inlet | Outlet] = [*settings.inlets, *settings.outlets]
    if topic in [*(port.topic for port in ports), *tables.values()]:
        report.problem(
            f"FLOW_CHANGELOG_TOPIC: {topic} is a port's topic, and a changelog needs one of its own"
        )
    elif len(topic) > _LONGEST_TOPIC_NAME:
        report.problem("FLOW_CHANGELOG_TOPIC: is required, as the default is too long for a topic")
    return Outlet(
        name="changelog",
        topic=topic,
        connection=replace(settings.inlets[0].connection, client_id=identity),
        compression=any_outlet.get("compression", "none"),
        max_request_bytes=any_outlet.get("max_request_bytes"),
    )
