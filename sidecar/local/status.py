"""Reading a sidecar's `/status` and probes."""

import contextlib
import http.client
import json
from dataclasses import dataclass
from typing import Any

_TIMEOUT = 1.0


@dataclass(frozen=True, slots=True)
class Stall:
    first_offset: int | None
    last_offset: int | None
    # The record at fault, when the streamlet named one.
    offset: int | None
    attempts: int
    seconds: float
    error: str


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    inlet: str
    topic: str
    partition: int
    state: str
    committed_offset: int | None
    lag: int | None
    records_in: int
    stall: Stall | None


@dataclass(frozen=True, slots=True)
class Status:
    ready: bool
    not_ready: tuple[str, ...]
    partitions: tuple[PartitionStatus, ...]


def get(address: str, path: str) -> tuple[int, bytes] | None:
    """The code and body, or None without an answer. Unlike urllib, it ignores `http_proxy`."""
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=_TIMEOUT)) as client:
            client.request("GET", path)
            response = client.getresponse()
            return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return None


def read_status(address: str) -> Status | None:
    """None when no sidecar answers at this `host:port`."""
    answer = get(address, "/status")
    try:
        return parse_status(json.loads(answer[1])) if answer else None
    except (ValueError, LookupError, TypeError):
        return None


def parse_status(document: dict[str, Any]) -> Status:
    partitions = tuple(map(_partition, document["partitions"]))
    return Status(document["ready"], tuple(document["not_ready"]), partitions)


def _partition(entry: dict[str, Any]) -> PartitionStatus:
    fields: dict[str, Any] = {name: entry[name] for name in PartitionStatus.__match_args__}
    if stall := fields["stall"]:
        fields["stall"] = Stall(*(stall[name] for name in Stall.__match_args__))
    return PartitionStatus(**fields)
