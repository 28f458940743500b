"""Checking a sample of records against a contract."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sidecar.contracts.checking import FORMAT_CHECK, SCHEMA_CHECK, Checker
from sidecar.contracts.commitments import Commitment
from sidecar.contracts.expectations import as_time, values_at
from sidecar.contracts.freshness import age_limits
from sidecar.contracts.model import Contract
from sidecar.contracts.schemas.records import RecordValidator, as_json

_EXAMPLES = 3
_EXCERPT_BYTES = 200


class Sample(NamedTuple):
    """One Kafka value, or None for a tombstone. `place` says where it is, for people."""

    place: str
    value: bytes | None
    timestamp_ms: int | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()


class Example(NamedTuple):
    place: str
    reason: str
    # The start of the record.
    excerpt: str


@dataclass
class CheckResult:
    """`checked` leaves out tombstones and, for every check but the format, what did not parse."""

    checked: int = 0
    failed: int = 0
    examples: list[Example] = field(default_factory=list)
    is_advisory: bool = False


class Age(NamedTuple):
    """The newest record's, in seconds. `is_kept` is None if the sample cannot tell."""

    limit: Commitment
    seconds: float | None
    is_kept: bool | None


@dataclass
class SampleReport:
    """`checks` has `format`, `schema` and each expectation.

    `age` is the newest record's, in seconds. `fresh` is None if the contract promises no
    freshness, or if the sample has no times. `ages` has the same for each such promise.
    """

    checks: dict[str, CheckResult]
    records: int = 0
    tombstones: int = 0
    bad: int = 0
    age: float | None = None
    fresh: bool | None = None
    ages: list[Age] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """An empty sample shows nothing, so it does not pass."""
        return self.records > 0 and self.bad == 0 and self.fresh is not False


def check_sample(
    contract: Contract, samples: Iterable[Sample], *, decode: Callable[[bytes], Any] | None = None
) -> SampleReport:
    """The whole sample counts as one batch.

    `decode` turns a value into a record or raises `ValueError`, with a message that reads well
    after "the value". By default it is that of the contract's schema.
    """
    read = decode or RecordValidator(contract.schema).decode
    return check_records(contract, samples, lambda sample: read(sample.value or b""))


def check_records(
    contract: Contract, samples: Iterable[Sample], read: Callable[[Sample], Any]
) -> SampleReport:
    """As `check_sample`, for a reader that needs the headers too."""
    contract.require_one_dataset()
    checker = Checker(contract.schema, contract.expectations)
    batch = checker.new_batch()
    checks = {FORMAT_CHECK: CheckResult(), SCHEMA_CHECK: CheckResult()}
    checks |= {str(x): CheckResult(is_advisory=x.is_advisory) for x in contract.expectations}
    report, limits = SampleReport(checks), list(age_limits(contract))
    # By the field that holds them. Kafka's own are under "".
    times: dict[str | None, list[float]] = {"": [], **{clock: [] for _, clock in limits}}
    for sample in samples:
        report.records += 1
        if sample.timestamp_ms is not None and sample.timestamp_ms >= 0:
            times[""].append(sample.timestamp_ms / 1000)
        if sample.value is None:
            report.tombstones += 1
            continue
        record, breaches = checker.check(sample, batch, lambda sample: as_json(read(sample)))
        for path in filter(None, times):
            times[path] += filter(None, (as_time(value) for _, value in values_at(record, path)))
        report.bad += not all(breach.is_advisory for breach in breaches)
        for check, reason in {breach.check: breach.reason for breach in breaches[::-1]}.items():
            result = checks[check]
            result.failed += 1
            if len(result.examples) < _EXAMPLES:
                result.examples.append(Example(sample.place, reason, _excerpt(sample.value)))
    values = report.records - report.tombstones
    for name, result in checks.items():
        result.checked = values if name == FORMAT_CHECK else values - checks[FORMAT_CHECK].failed
    ages = {clock: max(0.0, time.time() - max(each)) for clock, each in times.items() if each}
    report.age = ages.get("")
    for limit, clock in limits:
        age = ages.get(clock)
        is_kept = (False if clock else None) if age is None else age <= (limit.amount or 0)
        report.ages.append(Age(limit, age, is_kept))
        if is_kept is not None and report.fresh is not False:
            report.age, report.fresh = age, is_kept
    return report


def _excerpt(value: bytes) -> str:
    text = re.sub(r"\n\s*", " ", value[:_EXCERPT_BYTES].decode(errors="backslashreplace"))
    return text + "..." if len(value) > _EXCERPT_BYTES else text
