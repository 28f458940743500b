"""The files that make up one schema. Every reference passes through here, and none is fetched."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from sidecar.contracts.schemas.model import SchemaError
from sidecar.text.files import UnreadableFile, is_within, read_text
from sidecar.text.json_text import Document, parse_json
from sidecar.text.units import format_size
from sidecar.text.yaml_text import parse_yaml

MAX_FILES = 200
MAX_BYTES = 4 * 1024 * 1024


def read_document(path: Path | str) -> Document:
    """Read YAML if the name ends in .yaml or .yml, and JSON otherwise. Raises UnreadableFile."""
    return _parse(read_text(path, MAX_BYTES), str(Path(path)))


def _parse(text: str, name: str) -> Document:
    return (parse_yaml if name.lower().endswith((".yaml", ".yml")) else parse_json)(text, name)


class Sources:
    """Reads each file once. With a `root`, no file may lie outside that folder."""

    def __init__(self, path: Path, root: Path | None = None, message: str = "") -> None:
        self.path = Path(os.path.abspath(path))
        # The one that is the record, of a Protobuf file's.
        self.message = message
        self._given = path
        self._root = root
        self._texts: dict[Path, str] = {}
        self._documents: dict[Path, Document] = {}
        self._in_memory = False

    @classmethod
    def in_memory(cls, text: str, name: str) -> "Sources":
        sources = cls(Path(name))
        sources._texts[sources.path] = text
        sources._in_memory = True
        return sources

    @property
    def files(self) -> tuple[Path, ...]:
        return () if self._in_memory else tuple(self._texts)

    def name(self, path: Path) -> str:
        """The path as the user would write it."""
        return os.path.normpath(self._given.parent / os.path.relpath(path, self.path.parent))

    def allows(self, path: Path) -> bool:
        return self._root is None or is_within(path, self._root)

    def follow(self, reference: str, origin: Path) -> Path:
        """The file that a reference in `origin` names. Raises UnreadableFile."""
        if self._in_memory:
            raise UnreadableFile("a schema that is not a file cannot refer to files")
        if urlsplit(reference).scheme or reference.startswith(("/", "\\")):
            raise UnreadableFile(
                "nothing is fetched; keep a copy beside the schema and give its relative path"
            )
        path = Path(os.path.normpath(origin.parent / reference))
        if not os.path.isfile(path):
            raise UnreadableFile(f"there is no file {self.name(path)}")
        return path

    def text(self, path: Path) -> str:
        if path not in self._texts:
            if not self.allows(path):
                raise UnreadableFile(f"{self.name(path)}: lies outside {self._root}")
            if len(self._texts) == MAX_FILES:
                raise SchemaError(f"{self._given}: is made of more than {MAX_FILES} files")
            self._texts[path] = read_text(self.name(path), MAX_BYTES)
            if sum(map(len, self._texts.values())) > MAX_BYTES:
                raise SchemaError(f"{self._given}: its files exceed {format_size(MAX_BYTES)}")
        return self._texts[path]

    def document(self, path: Path) -> Document:
        if path not in self._documents:
            self._documents[path] = _parse(self.text(path), self.name(path))
        return self._documents[path]


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Validators use a dozen frames a level, so Python's default ends short of our depth limit."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 4_000))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
