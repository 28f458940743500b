"""For `flow contract test`: taking a sample of a topic, and reporting on one."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sidecar.cli._local import reporting
from sidecar.contracts import Contract, Sample, SampleReport
from sidecar.ops.client import Client
from sidecar.ops.reading import read
from sidecar.ops.target import find_topic
from sidecar.ops.words import counted
from sidecar.text.units import format_duration


def latest(
    topic: str, count: int, blueprint: Path | None, confs: Sequence[Path] | None, kafka: str | None
) -> Iterator[Sample]:
    """Up to `count` records from the ends of the partitions. It joins no group."""
    with reporting():
        found, connection = find_topic(topic, blueprint, confs or (), kafka)
        with Client(connection) as client:
            opened = client.open(found.name)
            for messages in read(opened, last_offsets(opened.offsets(), count)):
                for message in messages:
                    place = f"partition {message.partition} offset {message.offset}"
                    yield Sample(place, message.value, message.timestamp, tuple(message.headers))


def last_offsets(held: Mapping[int, range], count: int) -> dict[int, range]:
    """An equal share for each partition. What a short one cannot use goes to the others."""
    chosen = {}
    for index, partition in enumerate(sorted(held, key=lambda number: len(held[number]))):
        offsets = held[partition]
        share = min(len(offsets), count // (len(held) - index))
        chosen[partition] = range(offsets.stop - share, offsets.stop)
        count -= share
    return chosen


def report_lines(contract: Contract, report: SampleReport) -> Iterator[str]:
    if not report.records:
        yield f"failed: there are no records to check against {contract}"
        return
    for name, result in report.checks.items():
        if not result.checked:
            yield f"skipped {name} (no record to check)"
            continue
        if not result.failed:
            yield f"ok      {name}"
            continue
        label = "warning" if result.is_advisory else "FAILED"
        yield f"{label:8}{name} ({counted(result.failed, 'record')})"
        for example in result.examples:
            yield f"          {example.place}: {example.reason}"
            yield f"            {example.excerpt}"
    for promised, seconds, is_kept in report.ages:
        label = {True: "ok", False: "FAILED", None: "skipped"}[is_kept]
        found = "no record has a time"
        if seconds is not None:
            found = f"the newest record is {_rounded(seconds)} old"
        yield f"{label:8}{promised} ({found})"
    yield from (f"skipped {text}" for text in contract.unchecked)
    tombstones = f", {counted(report.tombstones, 'tombstone')}" if report.tombstones else ""
    counts = f"{counted(report.records, 'record')}, {report.bad} bad{tombstones}"
    yield f"{'passed' if report.passed else 'failed'}: {counts}, against {contract}"


def report_json(contract: Contract, report: SampleReport) -> dict[str, Any]:
    return {
        "contract": str(contract),
        "passed": report.passed,
        "records": report.records,
        "bad": report.bad,
        "tombstones": report.tombstones,
        "checks": [
            {
                "check": name,
                "checked": one.checked,
                "failed": one.failed,
                "advisory": one.is_advisory,
                "examples": [example._asdict() for example in one.examples],
            }
            for name, one in report.checks.items()
        ],
        "fresh": report.fresh,
        "age_seconds": report.age,
        "unchecked": contract.unchecked,
    }


def _rounded(seconds: float) -> str:
    step = next((step for step in (86_400, 3600, 60) if seconds >= 10 * step), 1)
    return format_duration(round(seconds / step) * step)
