"""Reading HOCON. This is the only module that touches zig-hocon.

Left alone, that library fetches URL includes, quotes source lines in its errors, and takes all
the memory there is for a few lines of substitutions that double one another. So:

- It is first given text with no folder to include from. It then stops at each include and says
  where it is, however it is spelt. We read that file ourselves, in the same way, and the library
  only ever includes our checked copies.
- Anything but a small, plain file is parsed in a child process with limited memory and time.
"""

import contextlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sidecar.text.files import UnreadableFile, read_text
from sidecar.text.terminal import printable

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 64
MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 32

# The library needs up to about 250 bytes for each character of an honest file.
_CHILD_MEMORY_BYTES = 256 * 1024 * 1024
_CHILD_MEMORY_PER_CHARACTER = 256
_CHILD_CPU_SECONDS = 20
_CHILD_WALL_SECONDS = 60
_PLAIN_MAX_CHARACTERS = 64 * 1024
# The child's exit code when its output is a message for the user.
_REFUSED = 3

_INCLUDE = re.compile(
    r"""include [\s\ufeff]*
        (?P<required> required\( [\s\ufeff]* )?
        (?: (?P<kind> file|url|classpath ) \( [\s\ufeff]* )?
        (?P<name> \"{3} .*? \"{3,} | " (?: [^"\\] | \\. )* " )
        (?(kind) [\s\ufeff]* \) )
        (?(required) [\s\ufeff]* \) )""",
    re.VERBOSE | re.DOTALL,
)
_URL = re.compile(r"\s*[a-zA-Z][a-zA-Z0-9+.-]+:")

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_TOO_LARGE = "takes too much memory or time to read; look for substitutions that repeat each other"
_CAUSES = {
    "UnexpectedToken": "syntax error; check brackets and quotes, and quote values with : or @",
    "MalformedKey": "syntax error: a key has an empty part",
    "InvalidEscape": "syntax error: a bad escape; in a quoted string, write \\\\ for a backslash",
    "UnsupportedConcatenation": "syntax error: text, lists and objects cannot be joined together",
    "Unresolved": "a substitution names neither a key nor an environment variable",
    "SubstitutionCycle": "substitutions refer to each other in a circle",
    "TooDeep": "nesting, or a chain of substitutions, goes too deep",
    "OutOfMemory": _TOO_LARGE,
}


def read_hocon(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's keys, with includes and substitutions resolved. Raises `UnreadableFile`."""
    file = Path(path)
    text = read_text(file, MAX_BYTES)
    plain = len(text) <= _PLAIN_MAX_CHARACTERS and not re.search(r"\$\{|\+=|include", text)
    resolved = _resolve(text, file) if plain else _resolve_in_child(text, file)
    try:
        tree = json.loads(resolved, parse_float=_Decimal, parse_int=_integer)
    except RecursionError:
        raise _unreadable(file, _TOO_DEEP) from None
    if not isinstance(tree, dict):
        raise _unreadable(file, "holds a list, where keys and values are expected")
    _check_tree(tree, file)
    return tree


class _Decimal(float):
    """Prints as it was written, so that `version = 1.10` is not read as the text 1.1."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __repr__(self) -> str:
        return self._written


def _integer(written: str) -> int | str:
    # Python refuses to convert thousands of digits, and nobody means them as a number.
    return int(written) if len(written) < 100 else written


def _check_tree(tree: dict[str, Any], file: Path) -> None:
    level: list[Any] = [tree]
    for _ in range(MAX_DEPTH + 1):
        text = "".join(value for value in level if isinstance(value, str))
        if re.search("[\0\ud800-\udfff]", text):
            raise _unreadable(file, "a \\u escape stands for NUL, or for half of a character")
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                below += [*value, *value.values()]
            elif isinstance(value, list):
                below += value
        if not below:
            return
        level = below
    raise _unreadable(file, _TOO_DEEP)


def _resolve(text: str, file: Path) -> bytes:
    """The document as JSON."""
    import zig_hocon

    with contextlib.ExitStack() as cleanup:
        includes = _Includes(cleanup)
        text = includes.redirect(text, file, parents=())
        try:
            document = zig_hocon.ConfigFactory.parse_string(text, basedir=includes.folder)
            resolved: bytes = document.to_json()
        except zig_hocon.ConfigException as error:
            raise _refusal(
                error, includes.originals.get(Path(error.file or "").name, file)
            ) from None
    if len(resolved) > 4 * MAX_BYTES:
        raise _unreadable(file, _TOO_LARGE)
    return resolved


class _Includes:
    """Checked copies of the included files, in a private temporary folder."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.folder: str | None = None
        self.originals: dict[str, Path] = {}
        self._cleanup = cleanup
        self._count = 0

    def redirect(self, text: str, file: Path, parents: tuple[str, ...]) -> str:
        """The text, with each include pointing at a checked copy. Line numbers do not move."""
        parents = (*parents, os.path.realpath(file))
        pieces, copied_to, blanked = [], 0, text
        while found := _first_include(blanked, file):
            start, end = found.span()
            where = f"{file}:{text.count(chr(10), 0, start) + 1}"
            self._count += 1
            if self._count > MAX_INCLUDES:
                raise _unreadable(where, f"there are more than {MAX_INCLUDES} includes")
            copies = [self._copy(target, where, parents) for target in _targets(found, file, where)]
            # An include of nothing keeps the commas around it legal.
            statement = ", ".join(f'include "{name}"' for name in copies or [self._write("")])
            pieces += [text[copied_to:start], statement, "\n" * found[0].count("\n")]
            copied_to = end
            # A field of the same length and on the same lines lets the parser go on to the next.
            filler = re.sub(r"[^\n]", " ", found[0])
            blanked = f"{blanked[:start]}x={filler[2:-1]}0{blanked[end:]}"
        return "".join([*pieces, text[copied_to:]])

    def _copy(self, target: Path, where: str, parents: tuple[str, ...]) -> str:
        if os.path.realpath(target) in parents:
            raise _unreadable(where, f"{target} includes itself")
        if len(parents) > MAX_INCLUDE_DEPTH:
            raise _unreadable(where, f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        name = self._write(self.redirect(read_text(target, MAX_BYTES), target, parents))
        self.originals[name] = target
        return name

    def _write(self, text: str) -> str:
        if self.folder is None:
            self.folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flow-"))
        descriptor, path = tempfile.mkstemp(suffix=".conf", dir=self.folder)
        with open(descriptor, "w", encoding="utf-8") as copy:
            copy.write(text)
        return os.path.basename(path)


def _first_include(text: str, file: Path) -> re.Match[str] | None:
    import zig_hocon

    if "include" not in text:
        return None
    try:
        zig_hocon.ConfigFactory.parse_string(text, resolve=False)
    except zig_hocon.ConfigException as error:
        if error.name in ("IncludeNeedsFile", "UnsupportedInclude") and error.line and error.column:
            rest = text.split("\n", error.line - 1)[-1]
            if found := _INCLUDE.match(text, len(text) - len(rest) + error.column - 1):
                return found
        raise _refusal(error, file) from None
    return None


def _targets(include: re.Match[str], file: Path, where: str) -> list[Path]:
    """The files that an include stands for, in the order in which they are merged."""
    quoted = include["name"]
    name = quoted[3:-3] if quoted.startswith('"""') else json.loads(quoted, strict=False)
    if include["kind"] == "url" or (include["kind"] is None and _URL.match(name)):
        raise _unreadable(where, "URL includes are refused; save the file, and include it by path")
    if include["kind"] == "classpath" or name.endswith(".properties"):
        raise _unreadable(where, "only HOCON and JSON files can be included, by their path")
    suffixes = [""] if name.endswith((".conf", ".json")) else [".json", ".conf", ""]
    candidates = (file.parent / (name + suffix) for suffix in suffixes)
    targets = [candidate for candidate in candidates if os.path.isfile(candidate)]
    if include["required"] and not targets:
        raise _unreadable(where, f"the required include {file.parent / name} is not a file")
    return targets


def _resolve_in_child(text: str, file: Path) -> bytes:
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, file],
            input=text.encode(),
            capture_output=True,
            timeout=_CHILD_WALL_SECONDS,
            # The child finds this package wherever its parent did.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except subprocess.TimeoutExpired:
        raise _unreadable(file, _TOO_LARGE) from None
    except OSError as error:
        raise _unreadable(file, f"cannot start the parser: {error.strerror}") from None
    if child.returncode == _REFUSED:
        raise UnreadableFile(child.stdout.decode())
    if child.returncode != 0:
        raise _unreadable(file, _TOO_LARGE)
    return child.stdout


def _child(file: Path) -> int:
    text = sys.stdin.buffer.read().decode()
    characters = MAX_BYTES if "include" in text else len(text)
    for kind, limit in (
        (resource.RLIMIT_AS, _CHILD_MEMORY_BYTES + _CHILD_MEMORY_PER_CHARACTER * characters),
        (resource.RLIMIT_CPU, _CHILD_CPU_SECONDS),
        (resource.RLIMIT_CORE, 0),
    ):
        # A lower limit may be in force already, and macOS has none on memory.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    try:
        sys.stdout.buffer.write(_resolve(text, file))
        return 0
    except UnreadableFile as error:
        refusal = error
    except OSError as error:
        refusal = _unreadable(file, f"includes need a temporary folder: {error.strerror}")
    sys.stdout.buffer.write(str(refusal).encode())
    return _REFUSED


def _refusal(error: Any, file: Path) -> UnreadableFile:
    """The library's error, without the source line: that line may hold a secret."""
    where = f"{file}:{error.line}:{error.column}" if error.line else file
    return _unreadable(where, _CAUSES.get(error.name, f"is not valid HOCON ({error.name})"))


def _unreadable(where: str | Path, cause: str) -> UnreadableFile:
    return UnreadableFile(printable(f"{where}: {cause}"))


if __name__ == "__main__":
    sys.exit(_child(Path(sys.argv[1])))
