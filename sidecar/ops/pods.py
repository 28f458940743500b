"""Asking sidecars for their `/status`, wherever they are."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sidecar.config.settings import Connection
from sidecar.ops import sessions, web
from sidecar.ops.errors import CommandError
from sidecar.ops.status import PartitionStatus, Stall, Status, parse_status
from sidecar.ops.target import DEFAULT_BLUEPRINT, connection_to, find_topic

_DEFAULT_PORT = 2050
# A sidecar whose event loop is stuck says so after 5 s.
_TIMEOUT = 7.0
_AT_ONCE = 32
_OF_THE_STORE = ("store_failed", "changelog_unusable", "state_lost", "partition_count")


@dataclass(frozen=True, slots=True)
class Pod:
    """Where a sidecar answers."""

    # As it was given, for messages and for commands to type.
    url: str
    is_https: bool
    host: str
    port: int
    path: str

    @classmethod
    def at(cls, url: str) -> "Pod":
        """From `host`, `host:port` or a URL, which may have a proxy's path. Raises `ValueError`."""
        if "@" in url.partition("//")[2].partition("/")[0] or "@" in url.partition("/")[0]:
            raise ValueError("a sidecar's URL takes no user or password")
        has_scheme = "://" in url
        try:
            parts = urlsplit(url if has_scheme else f"http://{url}")
            usual_port = {"http": 80 if has_scheme else _DEFAULT_PORT, "https": 443}[parts.scheme]
            port = usual_port if parts.port is None else parts.port
            if not parts.hostname or " " in url or not url.isprintable():
                raise ValueError
        except (ValueError, KeyError):
            raise ValueError(f"{url!r} is neither HOST:PORT nor an http or https URL") from None
        prefix = parts.path.rstrip("/").removesuffix("/status").removesuffix("/metrics")
        return cls(url, parts.scheme == "https", parts.hostname, port, f"{prefix}/status")

    def flow_run(self) -> sessions.Session | None:
        """The `flow run` on this machine that started it, if one did."""
        address = f"{'127.0.0.1' if self.host == 'localhost' else self.host}:{self.port}"
        return next((run for run in sessions.running() if address in run.sidecars), None)


class Stalled(NamedTuple):
    pod: Pod
    status: Status
    partition: PartitionStatus
    stall: Stall

    def connection(
        self, blueprint: Path | None, confs: Sequence[Path], kafka: str | None
    ) -> Connection:
        """To the brokers that have its records."""
        if kafka is None and (run := self.pod.flow_run()):
            return connection_to(run.brokers, local=run.owns_brokers)
        # A broker on this machine may well have a topic of the same name, with other records.
        return find_topic(self.partition.topic, blueprint, confs, kafka, or_local=False)[1]

    @property
    def has_records(self) -> bool:
        """If not, it is the timers or the store that fail, whatever the input holds."""
        return not self.partition.is_timers and self.stall.reason not in _OF_THE_STORE

    @property
    def is_skippable(self) -> bool:
        """Whether passing over a record could clear it."""
        stall = self.stall
        if not self.has_records:
            return False
        if stall.fault == "limit":
            # A Kafka batch that is too large to open hides all its records from the sidecar.
            return stall.reason != "buffer_full" and "FLOW_DECOMPRESS_MAX_BYTES" not in stall.error
        return stall.fault != "broker"


@dataclass(frozen=True, slots=True)
class Answer:
    """A pod's status, also as it was sent, or else the reason why there is none."""

    pod: Pod
    status: Status | None = None
    document: Any = None
    problem: str | None = None

    def stalls(self) -> Iterator[Stalled]:
        for partition in self.status.partitions if self.status else ():
            if self.status and partition.stall:
                yield Stalled(self.pod, self.status, partition, partition.stall)


def local_pods() -> list[Pod]:
    """The sidecars of this folder's `flow run`, or else of every one on this machine."""
    runs = sessions.running_blueprint(DEFAULT_BLUEPRINT) or sessions.running()
    if not (pods := [Pod.at(address) for run in runs for address in run.sidecars]):
        raise CommandError(
            f"no flow run is running: give a sidecar's URL, such as localhost:{_DEFAULT_PORT}"
        )
    return pods


def ask(pods: Sequence[Pod]) -> list[Answer]:
    """All at once, so that one that is silent does not delay the others."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(_ask, pods))


def _ask(pod: Pod) -> Answer:
    host = f"[{pod.host}]" if ":" in pod.host else pod.host
    url = f"{'https' if pod.is_https else 'http'}://{host}:{pod.port}{pod.path}"
    try:
        code, reason, body = web.get(url, _TIMEOUT)
    except web.NotHttp:
        return Answer(pod, problem=f"{pod.url} does not speak HTTP: is that FLOW_METRICS_PORT?")
    except web.Unreachable as cause:
        return Answer(pod, problem=f"cannot reach {pod.url}: {cause}")
    if code != 200:
        said = body[:200].decode(errors="replace").strip().partition("\n")[0]
        problem = f"{pod.url} answered {code} for {pod.path}: {said or reason}"
        return Answer(pod, problem=problem)
    try:
        document = json.loads(body)
        return Answer(pod, parse_status(document), document)
    except (ValueError, LookupError, TypeError, RecursionError):
        return Answer(pod, problem=f"{pod.url} answered, but not with a sidecar's status")
