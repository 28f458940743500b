"""The one reader of JSON that people write. A key given twice is an error. Errors name lines."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from sidecar.text.files import UnreadableFile

MAX_DEPTH = 100
MAX_VALUES = 200_000
DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

Location = tuple[str | int, ...]

_JSON_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}\[\],\n]|[^\s{}\[\],:"]+')
_MAX_NUMBER_LENGTH = 400
_MISTAKES = {
    ("//", "/*", "#"): "JSON has no comments",
    ("<<<<<<<", "=======", ">>>>>>>"): "a merge conflict is not resolved",
    ("```",): "remove the Markdown fence (```) around it",
    ("'", "‘", "’", "“", "”"): 'text goes in straight double quotes (")',
}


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


def parse_json(text: str, source: str) -> Document:
    """Parse JSON. `source` names the text in errors. Raises UnreadableFile."""
    if not text.strip():
        refuse(source, 1, "the file is empty")
    # The scan comes first because it enforces the limits that keep the real parser safe.
    lines = _scan_json(text, source)
    try:
        return Document(source, json.loads(text), lines)
    except json.JSONDecodeError as error:
        refuse(source, error.lineno, f"not valid JSON: {_json_mistake(text, error)}")


def refuse(source: str, line: int, cause: str) -> NoReturn:
    raise UnreadableFile(f"{source}, line {line}: {cause}") from None


def check_limits(source: str, line: int, depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        refuse(source, line, f"nested too deeply: more than {MAX_DEPTH} levels")
    if values > MAX_VALUES:
        refuse(source, line, f"holds more than {MAX_VALUES:,} values")


def is_too_large(number: str) -> bool:
    return len(number) > _MAX_NUMBER_LENGTH or math.isinf(float(number))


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
                refuse(source, line, f"the key {key!r} is given twice (first on line {first})")
            lines[tuple(trail)] = line
        else:
            lines.setdefault(tuple(trail), line)
            values += 1
            if token in ("{", "["):
                trail.append(None if token == "{" else 0)
            elif token in ("NaN", "Infinity", "-Infinity"):
                refuse(source, line, f"not valid JSON: {token} is not a JSON number")
            elif DECIMAL.fullmatch(token) and is_too_large(token):
                refuse(source, line, f"the number {token[:20]} is too large")
            check_limits(source, line, len(trail), values)
    return lines


def _json_mistake(text: str, error: json.JSONDecodeError) -> str:
    before, rest = text[: error.pos].rstrip(), text[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        return "the file ends too early, or a string does not end"
    if (before.endswith(",") and rest[0] in "]}") or "trailing comma" in error.msg:
        return "a comma may not come before a closing bracket"
    cause = next((cause for starts, cause in _MISTAKES.items() if rest.startswith(starts)), None)
    if error.msg == "Extra data":
        return cause or "more follows the first value, and a file holds only one"
    return cause or f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
