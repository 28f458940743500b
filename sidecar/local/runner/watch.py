"""Noticing that a streamlet's source has changed."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

# Not every file: a log or a database in the same folder would restart the streamlet for ever.
_SOURCE = {".py", ".go", ".java", ".kt", ".scala", ".clj", ".rs", ".js", ".mjs", ".cjs", ".ts"}
_SOURCE |= {".rb", ".php", ".ex", ".exs", ".cs", ".fs", ".c", ".cc", ".cpp", ".h", ".hpp", ".sh"}
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages", "build", "dist", "target", "obj"}

_Snapshot = dict[Path, tuple[int, int]]


class Watcher:
    """Watches the source files under a folder, and the program itself if it is given by path."""

    def __init__(self, folder: Path, command: Sequence[str]) -> None:
        self._folder = folder
        self._program = [folder / command[0]] if os.sep in command[0] else []
        self._reported = self._last_seen = self._snapshot()

    def changed(self) -> Path | None:
        """A file that has changed, once two calls agree: an editor saves in several steps."""
        seen, before = self._snapshot(), self._last_seen
        self._last_seen = seen
        if seen != before or seen == self._reported:
            return None
        differing = seen.items() ^ self._reported.items()
        self._reported = seen
        return min(path for path, _ in differing)

    def _snapshot(self) -> _Snapshot:
        snapshot = {}
        for path in (*self._sources(), *self._program):
            with contextlib.suppress(OSError):
                found = path.stat()
                snapshot[path] = (found.st_mtime_ns, found.st_size)
        return snapshot

    def _sources(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self._folder):
            folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_SOURCE]
            for name in files:
                if name[0] != "." and os.path.splitext(name)[1] in _SOURCE:
                    yield Path(parent, name)
