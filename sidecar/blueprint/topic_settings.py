"""The settings with which a managed topic is created."""

import difflib
import functools
import re

from sidecar.blueprint.block import Block
from sidecar.text.names import did_you_mean
from sidecar.text.units import parse_duration, parse_size

# Apache Kafka's. Other brokers add their own, so an unknown name is not always a mistake.
_KNOWN = (
    "cleanup.policy",
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.type",
    "compression.zstd.level",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "follower.replication.throttled.replicas",
    "index.interval.bytes",
    "leader.replication.throttled.replicas",
    "local.retention.bytes",
    "local.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.difference.max.ms",
    "message.timestamp.type",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "preallocate",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
    "remote.storage.enable",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
)


def read_topic_settings(block: Block) -> dict[str, str]:
    settings = block.settings()
    for key, text in settings.items():
        if key in _KNOWN:
            try:
                settings[key] = _in_kafkas_units(key, text)
            except ValueError as error:
                block.refuse(key, str(error))
        elif problem := _misspelling(key):
            block.refuse(key, problem)
        else:
            block.report.note(block.where(key), "Apache Kafka has no such setting; it is passed on")
    return settings


def _in_kafkas_units(key: str, text: str) -> str:
    if re.fullmatch(r"-?[0-9]+", text):
        return text
    if key.endswith(".ms"):
        return str(round(parse_duration(text) * 1000))
    return str(parse_size(text)) if key.endswith(".bytes") else text


@functools.lru_cache(maxsize=256)
def _misspelling(key: str) -> str | None:
    if key in ("partitions", "replicas", "cluster", "bootstrap.servers", "managed"):
        return "belongs beside the topic { } block, not in it"
    # A vendor's own settings are dotted, and not as close as this to one of Kafka's.
    if "." not in key or difflib.get_close_matches(key.lower(), _KNOWN, cutoff=0.88):
        return f"unknown topic setting{did_you_mean(key, ('name', *_KNOWN))}"
    return None
