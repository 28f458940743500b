"""Checking a sample of records against a contract."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sidecar.contracts.checking import FORMAT_CHECK, SCHEMA_CHECK, Checker, Decode, json_decoder
from sidecar.contracts.commitments import FRESHNESS
from sidecar.contracts.errors import ContractError
from sidecar.contracts.freshness import time_field, times_in
from sidecar.contracts.model import Contract
from sidecar.text.files import UnreadableFile, read_text

_FILE_MAX_BYTES = 256 * 1024 * 1024
_EXAMPLES = 3
_EXCERPT_BYTES = 200
# Files that were joined have a byte order mark where each began.
_GAP = re.compile(r"[\s\ufeff]*")


class Sample(NamedTuple):
    """One Kafka value, or None for a tombstone. `place` says where it is, for people."""

    place: str
    value: bytes | None
    timestamp_ms: int | None = None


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


@dataclass
class SampleReport:
    """`checks` has `format`, `schema` and each expectation.

    `age` is the newest record's, in seconds. `fresh` is None if the contract promises no
    freshness, or if the sample has no times.
    """

    checks: dict[str, CheckResult]
    records: int = 0
    tombstones: int = 0
    bad: int = 0
    age: float | None = None
    fresh: bool | None = None

    @property
    def passed(self) -> bool:
        """An empty sample shows nothing, so it does not pass."""
        return self.records > 0 and self.bad == 0 and self.fresh is not False


def check_sample(
    contract: Contract, samples: Iterable[Sample], *, decode: Decode | None = None
) -> SampleReport:
    """The whole sample counts as one batch.

    `decode` turns a value into a record or raises `ValueError`, with a message that reads well
    after "the value". By default it is that of the contract's schema.
    """
    checker = Checker(contract.schema, contract.expectations, decode)
    batch = checker.new_batch()
    names = (FORMAT_CHECK, SCHEMA_CHECK, *map(str, contract.expectations))
    report = SampleReport({name: CheckResult() for name in names})
    clock = time_field(contract)
    times: list[float] = []
    for sample in samples:
        report.records += 1
        if clock is None and sample.timestamp_ms is not None and sample.timestamp_ms >= 0:
            times.append(sample.timestamp_ms / 1000)
        if sample.value is None:
            report.tombstones += 1
            continue
        record, breaches = checker.check(sample.value, batch)
        times += times_in(record, clock) if clock else ()
        report.bad += bool(breaches)
        for check, reason in {breach.check: breach.reason for breach in breaches[::-1]}.items():
            result = report.checks[check]
            result.failed += 1
            if len(result.examples) < _EXAMPLES:
                result.examples.append(Example(sample.place, reason, _excerpt(sample.value)))
    values = report.records - report.tombstones
    parsed = values - report.checks[FORMAT_CHECK].failed
    for name, result in report.checks.items():
        result.checked = values if name == FORMAT_CHECK else parsed
    if times:
        report.age = max(0.0, time.time() - max(times))
    promised = contract.commitment(FRESHNESS)
    if promised and promised.amount and (times or clock):
        report.fresh = report.age is not None and report.age <= promised.amount
    return report


def check_file(contract: Contract, path: Path) -> SampleReport:
    """The file holds JSON, whatever the schema: a record a line, or indented, or in one array."""
    top = contract.schema.document
    arrays_are_records = isinstance(top, dict) and top.get("type") == "array"
    return check_sample(contract, _read(path, arrays_are_records), decode=json_decoder())


def _read(path: Path, arrays_are_records: bool) -> list[Sample]:
    try:
        text = read_text(path, _FILE_MAX_BYTES)
    except UnreadableFile as error:
        raise ContractError(str(error)) from None
    try:
        samples = list(_documents(text))
        if len(samples) == 1 and not arrays_are_records and text.lstrip().startswith("["):
            items = enumerate(json.loads(samples[0].value or b""), 1)
            return [Sample(f"record {number}", json.dumps(item).encode()) for number, item in items]
        return samples
    except (ValueError, RecursionError) as error:
        lines = [line.lstrip("\ufeff").strip() for line in text.split("\n")]
        opening = next((line for line in lines if line.startswith(("{", "["))), "")
        # Line by line, one slip in an indented file would make every line a bad record.
        is_indented = opening == "{" or (opening.startswith("[") and not arrays_are_records)
        if is_indented and isinstance(error, json.JSONDecodeError):
            cause = error.msg.removesuffix(" at").lower()
            raise ContractError(f"{path}, line {error.lineno}: not valid JSON: {cause}") from None
    return [Sample(f"line {n}", line.encode()) for n, line in enumerate(lines, 1) if line]


def _documents(text: str) -> Iterator[Sample]:
    decoder = json.JSONDecoder()
    counted, line = 0, 1
    start = _skip_gap(text, 0)
    while start < len(text):
        end = decoder.raw_decode(text, start)[1]
        line += text.count("\n", counted, start)
        yield Sample(f"line {line}", text[start:end].encode())
        counted, start = start, _skip_gap(text, end)
        if start < len(text) and "\n" not in text[end:start]:
            raise json.JSONDecodeError("more follows on the same line", text, start)


def _skip_gap(text: str, position: int) -> int:
    match = _GAP.match(text, position)
    return match.end() if match else position


def _excerpt(value: bytes) -> str:
    text = re.sub(r"\n\s*", " ", value[:_EXCERPT_BYTES].decode(errors="backslashreplace"))
    return text + "..." if len(value) > _EXCERPT_BYTES else text
