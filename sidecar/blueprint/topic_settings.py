"""The settings with which a managed topic is created."""

import contextlib
import difflib
import functools
import re
from collections.abc import Callable

from sidecar.blueprint.block import Block
from sidecar.text.names import did_you_mean
from sidecar.text.units import parse_duration, parse_size

_INT, _LONG = 2**31 - 1, 2**63 - 1

# Raises `ValueError` for a value that Kafka refuses.
_Check = Callable[[str], None]


def _whole(least: int, most: int = _LONG) -> _Check:
    def check(text: str) -> None:
        if not re.fullmatch(r"-?[0-9]{1,19}", text) or not least <= int(text) <= most:
            raise ValueError(f"must be a whole number from {least} to {most}, not {text!r}")

    return check


def _one_of(*choices: str) -> _Check:
    def check(text: str) -> None:
        if text not in choices:
            hint = did_you_mean(text, choices) or f"; use {', '.join(choices)}"
            raise ValueError(f"cannot be {text!r}{hint}")

    return check


def _cleanup_policy(text: str) -> None:
    for policy in text.split(",") if text else ():
        _one_of("compact", "delete")(policy.strip())


def _gzip_level(text: str) -> None:
    if text != "-1":
        _whole(1, 9)(text)


def _boolean(text: str) -> None:
    _one_of("true", "false")(text.lower())


def _ratio(text: str) -> None:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return
    raise ValueError(f"must be a number from 0 to 1, not {text!r}")


# Apache Kafka's. Other brokers add their own, so an unknown name is not always a mistake.
# Where Kafka 3 and 4 differ, the wider limit stands.
_KNOWN: dict[str, _Check | None] = {
    "cleanup.policy": _cleanup_policy,
    "compression.gzip.level": _gzip_level,
    "compression.lz4.level": _whole(1, 17),
    "compression.type": _one_of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
    "compression.zstd.level": _whole(-131072, 22),
    "delete.retention.ms": _whole(0),
    "file.delete.delay.ms": _whole(0),
    "flush.messages": _whole(1),
    "flush.ms": _whole(0),
    "follower.replication.throttled.replicas": None,
    "index.interval.bytes": _whole(0, _INT),
    "leader.replication.throttled.replicas": None,
    "local.retention.bytes": _whole(-2),
    "local.retention.ms": _whole(-2),
    "max.compaction.lag.ms": _whole(1),
    "max.message.bytes": _whole(0, _INT),
    "message.downconversion.enable": _boolean,
    "message.format.version": None,
    "message.timestamp.after.max.ms": _whole(0),
    "message.timestamp.before.max.ms": _whole(0),
    "message.timestamp.difference.max.ms": _whole(0),
    "message.timestamp.type": _one_of("CreateTime", "LogAppendTime"),
    "min.cleanable.dirty.ratio": _ratio,
    "min.compaction.lag.ms": _whole(0),
    "min.insync.replicas": _whole(1, _INT),
    "preallocate": _boolean,
    "remote.log.copy.disable": _boolean,
    "remote.log.delete.on.disable": _boolean,
    "remote.storage.enable": _boolean,
    "retention.bytes": _whole(-_LONG - 1),
    "retention.ms": _whole(-1),
    "segment.bytes": _whole(14, _INT),
    "segment.index.bytes": _whole(4, _INT),
    "segment.jitter.ms": _whole(0),
    "segment.ms": _whole(1),
    "unclean.leader.election.enable": _boolean,
}


def read_topic_settings(block: Block) -> dict[str, str]:
    settings = block.settings()
    for key, text in settings.items():
        if key in _KNOWN:
            try:
                settings[key] = _in_kafkas_units(key, text)
                if check := _KNOWN[key]:
                    check(settings[key].strip())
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
