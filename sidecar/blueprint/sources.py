"""The blueprint and its `--conf` files, merged into one block for each topic and streamlet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidecar.blueprint.block import Block, as_object, unknown_key
from sidecar.blueprint.problems import Place, Report
from sidecar.blueprint.spelling import Names
from sidecar.config.kinds import GUARANTEE
from sidecar.descriptor import DEFAULT_FORMATS
from sidecar.text.files import UnreadableFile
from sidecar.text.hocon import read_hocon
from sidecar.text.names import nearest

KNOWN_FORMATS = ("json", "avro", "protobuf", "bytes")

_BLUEPRINT_KEYS = ("name", "formats", "guarantee", "streamlets", "topics")
_CONF_KEYS = ("topics", "streamlets")
# These decide what connects to what, and a deployment must not change that.
_FIXED_TOPIC_KEYS = ("producers", "consumers", "managed", "topic.name")


@dataclass(frozen=True)
class Sources:
    name: str
    formats: frozenset[str]
    # For every streamlet that does not set its own.
    guarantee: str | None
    # The name of the descriptor that each streamlet runs, or None if that is not a name.
    descriptor_names: dict[str, str | None]
    streamlets: dict[str, Block]
    topics: dict[str, Block]


def label_problem(what: str, name: str, longest: int = 63) -> str | None:
    if len(name) <= longest and re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
        return None
    return f"{what} {name!r} must be 1 to {longest} of a-z, 0-9 and '-', with no '-' at either end"


def read_sources(blueprint: Path, confs: Sequence[Path], report: Report) -> Sources | None:
    """None if the blueprint itself cannot be read."""
    # One file may be both the blueprint and an override.
    documents = {file: _read(file, report) for file in dict.fromkeys((blueprint, *confs))}
    body = _section(documents[blueprint], "blueprint", blueprint, blueprint in confs, report)
    overrides = [
        (conf, _section(documents[conf], "flow", conf, conf == blueprint, report)) for conf in confs
    ]
    if body is None:
        return None
    sources = _read_blueprint(body, Place(blueprint, "blueprint"), report)
    for conf, section in overrides:
        _apply(section or {}, Place(conf, "flow"), sources, report)
    return sources


def _read(file: Path, report: Report) -> dict[str, Any] | None:
    try:
        return read_hocon(file)
    except UnreadableFile as error:
        report.refuse_file(file, str(error))
        return None


def _section(
    document: dict[str, Any] | None, name: str, file: Path, is_both: bool, report: Report
) -> dict[str, Any] | None:
    if document is None:
        return None
    for key in document:
        place = Place(file, key)
        if key == name or (is_both and key in ("blueprint", "flow")):
            continue
        if key == "flow":
            report.refuse(place, "overrides are read only from a file given with --conf")
        elif key == "blueprint":
            report.refuse(place, "a --conf file cannot change this; its overrides go under flow")
        elif key in (*_CONF_KEYS, "formats", "connections"):
            report.refuse(place, f"belongs inside {name} {{ }}; is a brace closed too early?")
        elif key.startswith(f"{name}."):
            report.refuse(place, "quotes make this a single key; remove them")
        elif _is_misspelt_section(key, name, document):
            report.refuse(place, f"unknown key; did you mean {name}?")
        else:
            report.note(place, f"is outside {name} {{ }}, so only substitutions can use it")
    if name == "blueprint" and not isinstance(document.get(name), dict):
        report.refuse_file(file, f"{file}: there is no blueprint {{ }} block")
        return None
    if name not in document:
        report.note(Place(file, ""), "has no flow { } block, so it changes nothing")
    return as_object(document.get(name), Place(file, name), report)


def _is_misspelt_section(key: str, name: str, document: dict[str, Any]) -> bool:
    if name not in document:
        return nearest(key, [name]) is not None
    # Beside the real section, a block such as `blueprint-base` may be there for substitutions.
    has_its_keys = isinstance(document[key], dict) and bool(document[key].keys() & _BLUEPRINT_KEYS)
    return has_its_keys and nearest(key, [name], 0.75) is not None and len(key) <= len(name) + 1


def _read_blueprint(body: dict[str, Any], place: Place, report: Report) -> Sources:
    sections = ("streamlets", "topics", "connections")
    head = Block.of({key: body[key] for key in body if key not in sections}, place, report)
    if "connections" in body:
        report.refuse(
            place.at("connections"),
            "this section is of an older format; list producers and consumers under topics",
        )
    name, formats, guarantee = _pipeline_name(head), _formats(head), _guarantee(head)
    head.refuse_the_rest(_BLUEPRINT_KEYS)

    sources = Sources(name, formats, guarantee, {}, {}, {})
    streamlets, topics = place.at("streamlets"), place.at("topics")
    for streamlet, descriptor in as_object(body.get("streamlets"), streamlets, report).items():
        if descriptor is None:
            continue
        here = streamlets.at(streamlet)
        if problem := label_problem("the streamlet name", streamlet):
            report.refuse(here, problem)
        is_name = type(descriptor) in (str, int)
        if not is_name:
            report.refuse(here, "must be the name of a descriptor; settings go in a --conf file")
        sources.descriptor_names[streamlet] = str(descriptor) if is_name else None
        sources.streamlets[streamlet] = Block(here, report)
    if not sources.streamlets:
        report.refuse(streamlets, "a blueprint needs at least one streamlet")
    for topic, keys in as_object(body.get("topics"), topics, report).items():
        if keys is not None:
            sources.topics[topic] = Block.of(keys, topics.at(topic), report)
    return sources


def _pipeline_name(head: Block) -> str:
    name, what = head.text("name"), "the pipeline name"
    if name is None:
        name = head.place.file.name.partition(".")[0]
        what = "no name is set, and the file's name"
    if problem := label_problem(what, name, longest=40):
        head.refuse("name", problem)
    return name


def _formats(head: Block) -> frozenset[str]:
    formats = head.texts("formats")
    if formats == []:
        head.refuse("formats", "needs at least one format")
    for name in formats or ():
        if name not in KNOWN_FORMATS:
            head.refuse(
                "formats", f"{name!r} is not a format; there are {', '.join(KNOWN_FORMATS)}"
            )
    return frozenset(formats or DEFAULT_FORMATS)


def _guarantee(head: Block) -> str | None:
    text = head.text("guarantee")
    try:
        return None if text is None else str(GUARANTEE.parse(text))
    except ValueError:
        head.refuse("guarantee", f"must be {GUARANTEE.expected}, not {text!r}")
        return None


def _apply(section: dict[str, Any], place: Place, sources: Sources, report: Report) -> None:
    for key, entries in section.items():
        if key not in _CONF_KEYS:
            report.refuse(place.at(key), unknown_key(key, _CONF_KEYS))
            continue
        blocks = sources.topics if key == "topics" else sources.streamlets
        names = Names(blocks)
        for name, keys in as_object(entries, place.at(key), report).items():
            here = place.at(key).at(name)
            if name not in blocks:
                report.refuse(here, f"the blueprint has no {key[:-1]} {name!r}{names.hint(name)}")
                continue
            override = Block.of(keys, here, report)
            for fixed in _FIXED_TOPIC_KEYS if key == "topics" else ():
                if override.discard(fixed):
                    override.refuse(fixed, "can be set only in the blueprint")
            blocks[name].override_with(override)
