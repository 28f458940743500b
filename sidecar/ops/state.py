"""One key's states, timers and rows, read from the changelog and the tables' topics."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sidecar.blueprint import load_pipeline
from sidecar.config.settings import Connection
from sidecar.ops.client import Client, OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.ops.reading import read_columns
from sidecar.ops.target import chosen_blueprint, connection_for, reading_blueprint
from sidecar.records import split_column
from sidecar.state import changelog
from sidecar.text.names import did_you_mean


class StoreTopics(NamedTuple):
    """Where a streamlet's store comes from."""

    # As PIPELINE.STREAMLET.
    streamlet: str
    connection: Connection
    changelog: str | None
    # By the table's name.
    tables: Mapping[str, str]
    # Without a descriptor, it is not known that the streamlet has a changelog.
    is_changelog_assumed: bool = False


class Entry(NamedTuple):
    name: str
    partition: int
    offset: int
    value: bytes
    # When a timer fires or a state expires, in milliseconds since the epoch.
    time: int | None = None


@dataclass
class Kept:
    states: list[Entry] = field(default_factory=list)
    timers: list[Entry] = field(default_factory=list)
    tables: list[Entry] = field(default_factory=list)


def find_store(
    name: str,
    blueprint: Path | None,
    descriptors: Path | None,
    confs: Sequence[Path],
    kafka: str | None,
) -> StoreTopics:
    """In the blueprint or, without one, by the sidecar's variables."""
    if (blueprint := chosen_blueprint(blueprint, confs)) is None:
        return _from_variables(name, kafka)
    with reading_blueprint():
        pipeline = load_pipeline(blueprint, descriptors, confs, shared_descriptors=True)
    if (streamlet := pipeline.streamlets.get(name.removeprefix(f"{pipeline.name}."))) is None:
        hint = did_you_mean(name, pipeline.streamlets)
        raise CommandError(f"{blueprint} has no streamlet '{name}'{hint}")
    declared = streamlet.descriptor
    if not declared.needs_store:
        raise CommandError(f"the streamlet '{name}' has no state, timer or table in its descriptor")
    topics = {port: pipeline.topics[topic_id] for port, topic_id in streamlet.topics.items()}
    return StoreTopics(
        f"{pipeline.name}.{streamlet.name}",
        connection_for(topics[min(port.name for port in declared.inlets)], blueprint, kafka),
        streamlet.changelog.name if streamlet.changelog else None,
        {table.name: topics[table.name].name for table in declared.tables},
    )


def _from_variables(name: str, kafka: str | None) -> StoreTopics:
    variables = {key: text.strip() for key, text in os.environ.items() if text.strip()}
    pipeline, _, streamlet = name.rpartition(".")
    if not (pipeline := pipeline or variables.get("FLOW_PIPELINE", "")):
        raise CommandError(
            f"say which pipeline '{name}' is in: give --blueprint FILE, or write PIPELINE.{name}"
        )
    own = variables.get("FLOW_PIPELINE", pipeline), variables.get("FLOW_STREAMLET", streamlet)
    if own != (pipeline, streamlet):
        # They describe another streamlet's topics.
        variables = {}
    tables = {
        found[1].lower().replace("_", "-"): topic
        for variable, topic in variables.items()
        if (found := re.fullmatch(r"FLOW_TABLE_(.+)_TOPIC", variable))
    }
    named = variables.get("FLOW_CHANGELOG_TOPIC")
    topic = named or f"{pipeline}.{streamlet}.changelog"
    connection = connection_for(None, None, kafka)
    return StoreTopics(f"{pipeline}.{streamlet}", connection, topic, tables, named is None)


def read_key(client: Client, store: StoreTopics, key: bytes, partition: int | None) -> Kept:
    """As committed, in one partition or in all."""
    kept = Kept()
    has_only_tables = (
        store.is_changelog_assumed and store.tables and store.changelog not in client.topics()
    )
    if store.changelog and not has_only_tables:
        remedy = f"it is the changelog of {store.streamlet}, which flow topics apply creates"
        if store.is_changelog_assumed:
            remedy = f"{store.streamlet} has no state, or FLOW_CHANGELOG_TOPIC names another topic"
        _add_changelog(kept, client.open(store.changelog, remedy), key, partition)
    for name, topic in sorted(store.tables.items()):
        opened = client.open(topic, f"it is the topic of the table {name}")
        for row in _latest(opened, partition, key, key.__eq__):
            if row.value is not None:
                kept.tables.append(Entry(name, row.partition, row.offset, row.value))
    return kept


def _add_changelog(kept: Kept, topic: OpenTopic, key: bytes, partition: int | None) -> None:
    def is_wanted(stored: bytes) -> bool:
        return stored.split(b"/", 2)[2:] == [key]

    for record in _latest(topic, partition, b"/" + key, is_wanted):
        if flaw := changelog.find_flaw(record.key, record.value):
            place = f"offset {record.offset} of partition {record.partition} of '{topic.name}'"
            is_newer = "version" in flaw
            remedy = (
                "use the flow of the release that wrote it"
                if is_newer
                else "is that the changelog?"
            )
            raise CommandError(f"the record at {place} {flaw}; {remedy}")
        if record.key is None or record.value is None:
            continue
        kind, name, _ = changelog.split_key(record.key)
        at, value = changelog.time_of(record.value), record.value[changelog.HEADER_BYTES :]
        if kind == changelog.TIMER:
            kept.timers.append(Entry(name, record.partition, record.offset, value, at))
        elif not at or at > time.time() * 1000:
            kept.states.append(Entry(name, record.partition, record.offset, value, at or None))


def _latest(
    topic: OpenTopic, partition: int | None, ending: bytes, is_wanted: Callable[[bytes], bool]
) -> Iterator[Message]:
    """The last record of each wanted key in each partition. All those keys have this `ending`."""
    topic.require_partition(partition)
    offsets = {
        number: held for number, held in topic.offsets().items() if partition in (None, number)
    }
    latest: dict[tuple[bytes, int], Message] = {}
    for taken in read_columns(topic, offsets):
        for number, records in taken.items():
            # Most batches end here, as one search of all their keys.
            if ending not in records.keys:
                continue
            keys = enumerate(split_column(records.key_lengths, records.keys))
            last = {key: index for index, key in keys if key is not None and key.endswith(ending)}
            for key in filter(is_wanted, last):
                [row] = records.slice(last[key], last[key] + 1).rows()
                latest[key, number] = Message(row.value, key, (), number, row.offset)
    return (latest[each] for each in sorted(latest))
