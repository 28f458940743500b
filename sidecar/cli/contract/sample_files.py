"""For `flow contract test --file`: reading a file of records."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from sidecar.contracts import Contract, ContractError, Sample, SampleReport, check_sample
from sidecar.contracts.errors import reading_files
from sidecar.contracts.schemas import RecordValidator
from sidecar.ops.lines import FILE_MAX_BYTES
from sidecar.text.files import read_text

# Files that were joined have a byte order mark where each began.
_GAP = re.compile(r"[\s\ufeff]*")


def check_file(contract: Contract, path: Path) -> SampleReport:
    """The file holds JSON, whatever the schema: a record a line, or indented, or in one array."""
    top, validator = contract.schema.document, RecordValidator(contract.schema)
    arrays_are_records = isinstance(top, dict) and top.get("type") == "array"
    return check_sample(contract, _read(path, arrays_are_records), decode=validator.decode_json)


def _read(path: Path, arrays_are_records: bool) -> list[Sample]:
    with reading_files():
        text = read_text(path, FILE_MAX_BYTES)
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
