"""Brokers, client properties and sidecar settings, judged by the sidecar's own tables."""

import difflib
import functools

from sidecar.blueprint.block import Block, unknown_key
from sidecar.config import ConfigError, kinds, sidecar_variables
from sidecar.config.layers import Layer, Values, add_property
from sidecar.config.problems import Report as ConfigReport
from sidecar.config.properties import KNOWN, why_no_effect
from sidecar.config.variables import SIDES, Side
from sidecar.descriptor import Descriptor
from sidecar.text.names import did_you_mean

_BATCH_KEYS = ("batch.max-records", "batch.max-bytes")
_PROPERTY_NAMES = [option.name for option in KNOWN.values()]


def read_brokers(block: Block) -> str | None:
    """In one spelling, so that two topics on one broker can be recognised."""
    text = block.setting("bootstrap.servers")
    if text is None:
        return None
    try:
        return kinds.SERVERS.show(kinds.SERVERS.parse(text))
    except ValueError:
        # Not quoted: a URL pasted here may have a password in it.
        block.refuse("bootstrap.servers", f"must be {kinds.SERVERS.expected}")
        return ""


def read_batch_limits(block: Block) -> dict[str, str]:
    """`consumer-config.flow`, which is for the sidecar and not for a Kafka client."""
    limits = {}
    for key in _BATCH_KEYS:
        if (text := block.text(key)) is not None and _accepts(
            block, key, f"flow.{key}", text, "inlet"
        ):
            limits[key.removeprefix("batch.")] = text
    block.refuse_the_rest(_BATCH_KEYS)
    return limits


def read_properties(block: Block, side: Side | None) -> dict[str, str]:
    """Those that have an effect. Each of the others gets a note or a problem."""
    settings = block.settings()
    return {key: text for key, text in settings.items() if _accepts(block, key, key, text, side)}


def _accepts(block: Block, key: str, name: str, text: str, side: Side | None) -> bool:
    problem, note = _judge_property(name, text, side)
    if problem:
        block.refuse(key, problem)
    elif note:
        block.report.note(block.where(key), note)
    return not problem and not note


@functools.lru_cache(maxsize=1024)
def _judge_property(name: str, text: str, side: Side | None) -> tuple[str, str]:
    """A problem and a note, either of which may be empty."""
    if name == "bootstrap.servers":
        return "belongs directly in the topic's block", ""
    report = ConfigReport()
    layer: Layer = {}
    add_property(layer, name, text, "", side, report)
    for each in (side,) if side else SIDES:
        Values([layer], report, each)
    problem, note = (
        messages[0].removeprefix(": ") if messages else ""
        for messages in (report.problems, report.warnings)
    )
    # Kafka has many properties that we do not know, but none as close as this to one that we do.
    is_unknown = note and not why_no_effect(name) and name not in _PROPERTY_NAMES
    if is_unknown and (close := difflib.get_close_matches(name, _PROPERTY_NAMES, cutoff=0.88)):
        return unknown_key(name, close), ""
    return problem, note


def read_sidecar_settings(block: Block, descriptor: Descriptor | None) -> dict[str, str]:
    variables: dict[str, str] = {}
    for key, text in block.settings().items():
        section, _, rest = key.partition(".")
        side: Side | None = None
        if section in ("inlets", "outlets"):
            side = "inlet" if section == "inlets" else "outlet"
            port, _, rest = rest.partition(".")
            if descriptor and port not in (ports := [p.name for p in getattr(descriptor, section)]):
                block.refuse(key, f"there is no {side} {port!r}{did_you_mean(port, ports)}")
                continue
            section, _, rest = rest.partition(".")
        if section.removesuffix("-file").endswith("-config"):
            block.refuse(key, "belongs in a topic's block; here, write kafka.<property>")
            continue
        if section == "kafka" and not _accepts(block, key, rest, text, side):
            continue
        try:
            variables |= sidecar_variables({key: text})
        except ConfigError as error:
            block.refuse(key, error.problems[0].removeprefix(f"{key}: "))
    return variables
