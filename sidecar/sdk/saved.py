"""Records saved to a file, by `flow inspect` or `flow skip`, for `Harness.replay` or `flow send`.

The file is JSON Lines: a line that names the format and its version, then one for each record.
"""

import base64
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from sidecar.records import Columns, Row
from sidecar.sdk._batch import Batch
from sidecar.text.files import UnreadableFile, read_text
from sidecar.text.names import did_you_mean

__all__ = ["UnreadableFile", "read_batches", "write_batches"]

_FORMAT = "flow.records"
_VERSION = 1
_FIELDS = ("inlet", "partition", "offset", "timestamp_ms", "key", "headers", "value")
_MAX_FILE_BYTES = 1024**3

# Packed numbers are often valid UTF-8, but they are not text.
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def write_batches(path: str | os.PathLike[str], batches: Iterable[Batch]) -> int:
    """Replace the file, whole or not at all, sync it, and return the number of records in it.

    Only its owner can read it, since it may hold production data. Raises `OSError`.
    """
    target, count = Path(path), 0
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        draft = Path(folder, "records")
        draft.touch(0o600)
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.write(_line({"format": _FORMAT, "version": _VERSION}))
            for batch in batches:
                file.writelines(_lines(batch))
                count += batch.columns.count
            file.flush()
            os.fsync(file.fileno())
        if target.exists() and not target.is_file():
            raise OSError(f"{target} is not a regular file")
        draft.replace(target)
    return count


def append_batch(path: str | os.PathLike[str], batch: Batch) -> int:
    """As `write_batches`, but after what the file holds, and unless it holds all of these already.

    Raises `UnreadableFile` for a file of another kind, and leaves it as it is.
    """
    target = Path(os.path.realpath(path))
    batches = _read(path) if target.is_file() else []
    is_there = set(_lines(batch)) <= {line for each in batches for line in _lines(each)}
    return write_batches(target, batches if is_there else [*batches, batch])


def _lines(batch: Batch) -> Iterator[str]:
    for row in batch.columns.rows():
        headers = [[name, _spelled(value)] for name, value in row.headers]
        place = batch.inlet, batch.partition, row.offset, row.timestamp
        parts = _spelled(row.key), headers, _spelled(row.value)
        yield _line(dict(zip(_FIELDS, place + parts, strict=True)))


def _line(fields: dict[str, Any]) -> str:
    text = json.dumps(fields, ensure_ascii=False)
    # Escape what could split the line in an editor, or steer a terminal that shows the file.
    return (text if text.isprintable() else json.dumps(fields)) + "\n"


def _spelled(data: bytes | None) -> str | dict[str, str] | None:
    if data is None:
        return None
    try:
        if not _CONTROL_BYTES.search(data):
            return data.decode()
    except UnicodeDecodeError:
        pass
    return {"base64": base64.b64encode(data).decode()}


def read_batches(path: str | os.PathLike[str]) -> list[Batch]:
    """Neighbouring records of one inlet and partition form a batch. Raises `UnreadableFile`."""
    # Replaying nothing would be a test that cannot fail.
    if not (batches := _read(path)):
        raise UnreadableFile(f"{os.fspath(path)}: holds no records")
    return batches


def is_heading(line: str) -> bool:
    """Whether such a file starts with this line. Raises `ValueError` for another version."""
    try:
        fields = _object(line)
    except ValueError:
        return False
    if fields.get("format") != _FORMAT:
        return False
    _check_heading(fields)
    return True


def read_row(line: str) -> tuple[str, Row]:
    """Any later line, with its inlet. Raises `ValueError`."""
    (inlet, _), row = _record(_object(line))
    return inlet, row


def _read(path: str | os.PathLike[str]) -> list[Batch]:
    records: list[tuple[tuple[str, int], Row]] = []
    has_heading = False
    for number, line in enumerate(read_text(path, _MAX_FILE_BYTES).split("\n"), start=1):
        try:
            if not line.strip():
                continue
            if has_heading:
                records.append(_record(_object(line)))
            else:
                _check_heading(_object(line))
                has_heading = True
        except ValueError as error:
            raise UnreadableFile(f"{os.fspath(path)}, line {number}: {error}") from None
    return [
        Batch.from_columns(inlet, partition, Columns.from_rows(row for _, row in run))
        for (inlet, partition), run in groupby(records, key=lambda record: record[0])
    ]


def _object(line: str) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (json.JSONDecodeError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("each line must be one whole JSON object")
    return fields


def _check_heading(fields: dict[str, Any]) -> None:
    if fields.get("format") != _FORMAT:
        heading = json.dumps({"format": _FORMAT, "version": _VERSION})
        raise ValueError(f"a file of saved records starts with {heading}")
    if fields.get("version") != _VERSION:
        raise ValueError(f"this SDK reads version {_VERSION}, not {fields.get('version')!r}")


def _record(fields: dict[str, Any]) -> tuple[tuple[str, int], Row]:
    for name in fields:
        if name not in _FIELDS:
            raise ValueError(f"unknown field {name!r}{did_you_mean(name, _FIELDS)}")
    for name in ("inlet", "partition", "offset", "value"):
        if name not in fields:
            raise ValueError(f"{name} is missing")
    if not isinstance(fields["inlet"], str):
        raise ValueError("inlet must be text")
    row = Row(
        _number("offset", fields["offset"]),
        _number("timestamp_ms", fields.get("timestamp_ms", -1)),
        _data("key", fields.get("key")),
        _data("value", fields["value"]),
        _headers(fields.get("headers", [])),
    )
    return (fields["inlet"], _number("partition", fields["partition"])), row


def _number(name: str, number: object) -> int:
    if type(number) is not int or not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} must be a 64-bit integer")
    return number


def _headers(headers: object) -> list[tuple[str, bytes | None]]:
    if not isinstance(headers, list) or not all(
        isinstance(header, list) and len(header) == 2 and isinstance(header[0], str)
        for header in headers
    ):
        raise ValueError("headers must be a list of [name, value] pairs")
    # The round trip refuses a lone surrogate here, where the line is known.
    return [(name.encode().decode(), _data("a header's value", value)) for name, value in headers]


def _data(name: str, spelled: object) -> bytes | None:
    match spelled:
        case None:
            return None
        case str():
            return spelled.encode()
        case {"base64": str(text), **others} if not others:
            try:
                return base64.b64decode(text, validate=True)
            except ValueError:
                raise ValueError(f"{name} is not valid Base64") from None
    raise ValueError(f'{name} must be text in quotes, {{"base64": "..."}} or null')
