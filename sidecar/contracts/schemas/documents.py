"""The one reader of JSON and YAML that people write.

It returns plain JSON values, and never guesses: `no` and `2024-01-31` stay text, `1.10` remembers
how it was spelled, and a key given twice is an error. Every error names its line.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import yaml

from sidecar.text.files import UnreadableFile, read_text

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 200_000

Location = tuple[str | int, ...]

_JSON_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}\[\],\n]|[^\s{}\[\],:"]+')
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_YAML_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_YAML_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_YAML_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_MAX_NUMBER_LENGTH = 400


class SpelledFloat(float):
    """A YAML number that Python would print differently, such as `1.10`. `str` gives it back."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Document:
    """A parsed file, and the line on which each of its values starts."""

    source: str
    value: Any
    lines: dict[Location, int]

    def line(self, *location: str | int) -> int:
        """The line of the value at `location`, or of the nearest value that holds it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)


def read_document(path: Path | str) -> Document:
    """Read YAML if the name ends in .yaml or .yml, and JSON otherwise. Raises UnreadableFile."""
    path = Path(path)
    text = read_text(path, max_bytes=MAX_BYTES)
    parse = parse_yaml if path.suffix.lower() in (".yaml", ".yml") else parse_json
    return parse(text, str(path))


def parse_json(text: str, source: str) -> Document:
    """Parse JSON. `source` names the text in errors. Raises UnreadableFile."""
    if not text.strip():
        _refuse(source, 1, "the file is empty")
    # The scan comes first because it enforces the limits that keep the real parser safe.
    lines = _scan_json(text, source)
    try:
        return Document(source, json.loads(text), lines)
    except json.JSONDecodeError as error:
        _refuse(source, error.lineno, f"not valid JSON: {_json_mistake(text, error)}")


def parse_yaml(text: str, source: str) -> Document:
    """Parse one YAML document. `source` names the text in errors. Raises UnreadableFile."""
    builder = _YamlBuilder(text, source)
    try:
        return Document(source, builder.document(), builder.lines)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        if "\t" in "".join(text.split("\n")[line - 1 : line]):
            cause += " (YAML is indented with spaces, never tabs)"
        _refuse(source, line, f"not valid YAML: {cause}")
    except yaml.reader.ReaderError as error:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        _refuse(source, line, f"not valid YAML: {error.reason}")


def _refuse(source: str, line: int, cause: str) -> NoReturn:
    raise UnreadableFile(f"{source}, line {line}: {cause}") from None


def _check_limits(source: str, line: int, depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        _refuse(source, line, f"nested more than {MAX_DEPTH} levels deep")
    if values > MAX_VALUES:
        _refuse(source, line, f"holds more than {MAX_VALUES:,} values")


def _check_number(source: str, line: int, text: str) -> None:
    if len(text) > _MAX_NUMBER_LENGTH or math.isinf(float(text)):
        _refuse(source, line, f"the number {text[:20]} is too large")


def _scan_json(text: str, source: str) -> dict[Location, int]:
    lines: dict[Location, int] = {}
    # For each open bracket, the index or key being read. None stands for "a key comes next".
    trail: list[Any] = []
    line, values = 1, 0
    for match in _JSON_TOKEN.finditer(text):
        token = match.group()
        if token == "\n":
            line += 1
        elif token in ("}", "]"):
            del trail[-1:]
        elif token == ",":
            if trail:
                trail[-1] = trail[-1] + 1 if isinstance(trail[-1], int) else None
        elif trail and trail[-1] is None:
            try:
                trail[-1] = key = json.loads(token if token[0] == '"' else "")
            except ValueError:
                break  # The parser stops here too, and explains why.
            if first := lines.get(tuple(trail)):
                _refuse(source, line, f"the key {key!r} is given twice (first on line {first})")
            lines[tuple(trail)] = line
        else:
            lines.setdefault(tuple(trail), line)
            values += 1
            if token in ("{", "["):
                trail.append(None if token == "{" else 0)
            elif token in ("NaN", "Infinity", "-Infinity"):
                _refuse(source, line, f"not valid JSON: {token} is not a JSON number")
            elif _DECIMAL.fullmatch(token):
                _check_number(source, line, token)
            _check_limits(source, line, len(trail), values)
    return lines


def _json_mistake(text: str, error: json.JSONDecodeError) -> str:
    rest = text[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if rest.startswith(("}", "]")) and text[: error.pos].rstrip().endswith(","):
        return f"remove the comma before {rest[0]}"
    if rest.startswith(("'", "“", "”", "‘")):
        return 'text goes in straight double quotes (")'
    return f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"


class _YamlBuilder:
    """Builds values from the parser's events, so that limits apply while the file is read."""

    def __init__(self, text: str, source: str) -> None:
        self.lines: dict[Location, int] = {}
        self._source = source
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, Any] = {}
        self._values = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), ())
                if found is None:
                    found = value
                elif value is not None:
                    self._refuse(event, "a second YAML document starts here; keep one in a file")
        if found is None:
            _refuse(self._source, 1, "the file is empty")
        return found

    def _refuse(self, event: Any, cause: str) -> NoReturn:
        _refuse(self._source, event.start_mark.line + 1, cause)

    def _count(self, event: Any, depth: int) -> None:
        self._values += 1
        _check_limits(self._source, event.start_mark.line + 1, depth, self._values)

    def _value(self, event: Any, location: Location) -> Any:
        self.lines.setdefault(location, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(event, f"*{event.anchor} names no finished anchor above it")
            return self._copy(self._anchors[event.anchor], event, len(location))
        self._count(event, len(location))
        if event.tag not in (None, "!", *_PLAIN_TAGS):
            self._refuse(event, f"the tag {event.tag.replace(_YAML_TAG, '!!')} is not supported")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(location)
        else:
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*location, len(value))))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _copy(self, value: Any, alias: Any, depth: int) -> Any:
        """Expand an alias. Each copy counts, which is what stops an alias bomb."""
        self._count(alias, depth)
        if isinstance(value, dict):
            return {key: self._copy(item, alias, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, alias, depth + 1) for item in value]
        if isinstance(value, str):
            self._values += len(value) // 100
        return value

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.tag in ("!", _YAML_TAG + "str") or (event.style and not event.tag):
            return text
        if not _DECIMAL.fullmatch(text):
            return _YAML_WORDS.get(text, text)
        if len(text) > _MAX_NUMBER_LENGTH or math.isinf(float(text)):
            return text  # Such as a digest that happens to read 12e4567.
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if repr(float(text)) == text else SpelledFloat(text)

    def _mapping(self, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(event, "a key must be plain text (quote a value that starts with {)")
            key, here = event.value, (*location, event.value)
            if key in own:
                first = self.lines[here]
                self._refuse(event, f"the key {key!r} is given twice (first on line {first})")
            self.lines[here] = event.start_mark.line + 1  # type: ignore[union-attr]
            value = self._value(next(self._events), here)
            if key == "<<" and not event.style:
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        self._refuse(event, "<< merges only mappings")
                    merged = part | merged
            else:
                own[key] = value
        return merged | own
