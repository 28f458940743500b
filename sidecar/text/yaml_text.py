"""YAML as plain JSON values. `no` and `2024-01-31` stay text, and `1.10` keeps its spelling."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import yaml

from sidecar.text.json_text import DECIMAL, Document, Location, check_limits, is_too_large, refuse

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_YAML_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_YAML_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_YAML_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_FLOAT = _YAML_TAG + "float"


class SpelledFloat(float):
    """A YAML number that Python would print differently, such as `1.10`. `str` gives it back."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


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
        refuse(source, line, f"not valid YAML: {cause}")
    except yaml.reader.ReaderError as error:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        refuse(source, line, f"not valid YAML: {error.reason}")


def to_yaml(document: Mapping[str, Any]) -> str:
    """Text that reads back the same under YAML 1.1, under 1.2, and in our own reader."""
    return yaml.dump(
        dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf
    )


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
            refuse(self._source, 1, "the file is empty")
        return found

    def _refuse(self, event: Any, cause: str) -> NoReturn:
        refuse(self._source, event.start_mark.line + 1, cause)

    def _count(self, event: Any, depth: int) -> None:
        self._values += 1
        check_limits(self._source, event.start_mark.line + 1, depth, self._values)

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
        if not DECIMAL.fullmatch(text):
            return _YAML_WORDS.get(text, text)
        if is_too_large(text):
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


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Only double quotes keep the line breaks other than \n from being folded away.
    style = "|" if "\n" in text else None
    if not text.replace("\n", "").isprintable():
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
# The reader's floats remember how they were spelled, and `1.10` must stay that.
_Dumper.add_multi_representer(float, lambda dumper, n: dumper.represent_scalar(_FLOAT, str(n)))
# PyYAML takes 1e3 and 09 for text, and would leave such text unquoted for others to misread.
_Dumper.add_implicit_resolver(
    _FLOAT, re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"), list("-+.0123456789")
)
