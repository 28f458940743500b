"""The input of `flow send`: one record a line."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from sidecar.config.settings import MIB
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.sdk import saved
from sidecar.text.files import UnreadableFile, read_text
from sidecar.text.names import did_you_mean

FILE_MAX_BYTES = 256 * MIB
_LINE_MAX_BYTES = 64 * MIB
_PROBLEMS_SHOWN = 10
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_RECORD_FIELDS = ("key", "key_base64", "value", "value_base64", "headers")
# `flow tail --json` prints these. A record gets new ones when it is sent.
_POSITION_FIELDS = ("partition", "offset", "timestamp")
# And these, given a registry. What is sent is the value itself.
_DECODED_FIELDS = ("schema_id", "decoded")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    RECORDS = "records"

    @classmethod
    def likely(cls, file: Path | None, key_field: str | None) -> "Format":
        named_json = file is not None and file.suffix.lower() in _JSON_SUFFIXES
        return cls.JSON if key_field or named_json else cls.TEXT


@dataclass(slots=True, kw_only=True)
class LineReader:
    """For one input."""

    format: Format
    # Whether it is what `--save` wrote, whatever `format` says. None lets its first line decide.
    is_saved: bool | None = False
    # For records that bring no key.
    key: bytes | None = None
    key_field: str | None = None
    # Added to every record.
    headers: Sequence[tuple[str, bytes | None]] = ()
    # What the lines of a saved file have named so far.
    saved_inlet: str | None = None

    @classmethod
    def of(cls, file: Path | None, format: Format | None, key_field: str | None) -> "LineReader":
        """For what --format and --key-field say, if anything."""
        return cls(
            format=format or Format.likely(file, key_field),
            is_saved=None if format in (None, Format.RECORDS) and not key_field else False,
            key_field=key_field,
        )

    def read_file(self, path: Path) -> list[Message]:
        """All of the file or, if a line is bad, none of it."""
        try:
            text = read_text(path, FILE_MAX_BYTES)
        except UnreadableFile as error:
            raise CommandError(str(error)) from None
        messages, problems = [], []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                messages += self._read_line(line)
            except ValueError as error:
                problems.append(f"{path}, line {number}: {error}")
        if problems and self.format is not Format.TEXT and _is_one_document(text):
            problems = [f"{path}: is one JSON document, not one a line; jq -c can convert it"]
        if (hidden := len(problems) - _PROBLEMS_SHOWN) > 0:
            problems[_PROBLEMS_SHOWN:] = [f"{path}: {hidden} more lines have problems"]
        if problems:
            raise CommandError(*problems)
        return messages

    def read_stream(self, stream: io.BufferedIOBase) -> Iterator[list[Message]]:
        """Records as they arrive, up to the first bad line."""
        number = 0
        for lines in _arriving_lines(stream):
            messages = []
            for line in lines:
                number += 1
                try:
                    messages += self._read_line(_decoded(line))
                except ValueError as error:
                    yield messages
                    raise CommandError(f"standard input, line {number}: {error}") from None
            yield messages

    def _read_line(self, line: str) -> list[Message]:
        # Files that were joined have a byte order mark where each began.
        line = line.lstrip("\ufeff")
        if not line.strip():
            return []
        if self.is_saved is not False:
            is_heading = saved.is_heading(line)
            self.is_saved = self.is_saved or is_heading
            if is_heading:
                return []
        try:
            message = self._message(line)
        except RecursionError:
            raise ValueError("is nested too deeply") from None
        except UnicodeEncodeError:
            raise ValueError("has half of a surrogate pair, which is not text") from None
        key = self.key if message.key is None else message.key
        return [Message(message.value, key, [*message.headers, *self.headers])]

    def _message(self, line: str) -> Message:
        if self.is_saved:
            inlet, row = saved.read_row(line)
            if self.saved_inlet not in (None, inlet):
                raise ValueError(
                    f"is from inlet {inlet!r}, and earlier lines from {self.saved_inlet!r}. "
                    "Send each inlet's lines on their own, after the file's first line"
                )
            self.saved_inlet = inlet
            return Message(row.value, row.key, row.headers)
        if self.format is Format.TEXT:
            return Message(line.encode())
        document = _parse(line)
        if self.format is Format.RECORDS:
            return _record(document)
        key = _key(document, self.key_field) if self.key_field else None
        return Message(line.strip().encode(), key)


def _arriving_lines(stream: io.BufferedIOBase) -> Iterator[Iterable[bytes]]:
    unfinished = bytearray()
    while chunk := stream.read1(MIB):
        finished, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield bytes(unfinished + finished).split(b"\n")
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > _LINE_MAX_BYTES:
            raise CommandError(
                f"standard input: a line is longer than {_LINE_MAX_BYTES // MIB} MiB"
            )
    yield [bytes(unfinished)]


def _decoded(line: bytes) -> str:
    if b"\0" in line or json.detect_encoding(line) == "utf-16":
        raise ValueError("is UTF-16 or binary; pipe UTF-8, or give the file by its name")
    try:
        return line.removesuffix(b"\r").decode()
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text") from None


class _Number(str):
    """A number as it was written. A float would change `1.10`, and round a long decimal."""


def _parse(text: str) -> object:
    def refuse(constant: str) -> None:
        raise ValueError(f"is not JSON, which has no {constant}")

    try:
        return json.loads(text, parse_int=_Number, parse_float=_Number, parse_constant=refuse)
    except json.JSONDecodeError as error:
        cause = error.msg.lower().removesuffix(" at")
        raise ValueError(f"is not JSON: {cause} at column {error.colno}") from None


def _is_one_document(text: str) -> bool:
    try:
        _parse(text)
    except (ValueError, RecursionError):
        return False
    return "\n" in text.strip()


def _as_json(value: object) -> str:
    match value:
        case _Number():
            return value
        case list():
            return f"[{','.join(map(_as_json, value))}]"
        case dict():
            return f"{{{','.join(f'{_as_json(k)}:{_as_json(v)}' for k, v in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


def _as_bytes(value: object) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else _as_json(value)).encode()


def _key(document: object, path: str) -> bytes | None:
    """The field at `path`, where a dot reaches into an object unless a field has that name."""
    if not isinstance(document, dict):
        raise ValueError(f"has no field '{path}', because it is not an object")
    if path in document:
        return _as_bytes(document[path])
    first, _, rest = path.partition(".")
    if rest and first in document:
        return _key(document[first], rest)
    raise ValueError(f"has no field '{first}'{did_you_mean(first, document)}")


def _record(document: object) -> Message:
    if not isinstance(document, dict):
        raise ValueError('is not a record such as {"key": "k", "value": "v"}')
    for name in document:
        if name not in _RECORD_FIELDS + _POSITION_FIELDS + _DECODED_FIELDS:
            raise ValueError(f"a record has no field '{name}'{did_you_mean(name, _RECORD_FIELDS)}")
    if "value" not in document and "value_base64" not in document:
        raise ValueError("has no value; a tombstone's is null")
    headers = _headers(document.get("headers"))
    return Message(_part(document, "value"), _part(document, "key"), headers)


def _part(document: dict[str, object], name: str) -> bytes | None:
    if f"{name}_base64" not in document:
        return _as_bytes(document.get(name))
    if name in document:
        raise ValueError(f"has both {name} and {name}_base64")
    try:
        return base64.b64decode(_as_bytes(document[f"{name}_base64"]) or b"", validate=True)
    except ValueError:
        raise ValueError(f"{name}_base64 is not Base64") from None


def _headers(written: object) -> list[tuple[str, bytes | None]]:
    if isinstance(written, dict):
        written = [{"key": name, "value": value} for name, value in written.items()]
    shapes = ({"key", "value"}, {"key", "value_base64"})
    if not isinstance(written, list | None) or not all(
        isinstance(each, dict) and each.keys() in shapes for each in written or ()
    ):
        raise ValueError('headers must be an object, or a list of {"key": ..., "value": ...}')
    return [((_part(h, "key") or b"").decode(), _part(h, "value")) for h in written or ()]
