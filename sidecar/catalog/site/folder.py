"""Writing the site into a folder that may hold other people's files.

A ledger there lists what was written, with digests. Nothing else is replaced or removed.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from sidecar.catalog.errors import CatalogError

LEDGER = ".flow-catalog.json"
_OWN_NAME = re.compile(r"[a-z][a-z0-9._-]*\.(html|css|js)")

# The digests that each file may have: two while a build is under way.
_Ledger = dict[str, list[str]]


def write_site(files: Mapping[str, str], folder: Path) -> list[str]:
    """Gives notes on files that were left alone. A build that was cut short can be run again."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return _update({name: text.encode() for name, text in files.items()}, folder)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise CatalogError(f"cannot write {error.filename or folder}: {cause}") from None


def _update(files: Mapping[str, bytes], folder: Path) -> list[str]:
    old = _read_ledger(folder / LEDGER)
    new = {name: [_digest(content)] for name, content in files.items()}
    either = {name: [*old.get(name, ()), *new.get(name, ())] for name in sorted({*old, *new})}
    found = {name: _found(folder / name) for name in either if os.path.lexists(folder / name)}
    foreign = [name for name, digest in found.items() if digest not in either[name]]
    if in_the_way := [name for name in foreign if name in new]:
        raise CatalogError(
            f"{folder / name} {'was changed since' if name in old else 'is not from'} an earlier "
            "build, so nothing was written: move it, or choose another --output"
            for name in in_the_way
        )
    _write_ledger(folder, either)
    for name, content in files.items():
        if [found.get(name)] != new[name]:
            _replace(folder / name, content)
    for name in found.keys() - new.keys() - set(foreign):
        (folder / name).unlink()
    _write_ledger(folder, new)
    return [f"kept {folder / name}: it is out of date, but someone changed it" for name in foreign]


def _digest(content: bytes) -> str:
    # Git may convert the line endings of a site that is checked in.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _found(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _read_ledger(path: Path) -> _Ledger:
    if not os.path.lexists(path):
        return {}
    try:
        ledger: _Ledger = json.loads(path.read_bytes())["files"]
        if all(_OWN_NAME.fullmatch(name) and isinstance(v, list) for name, v in ledger.items()):
            return ledger
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise CatalogError(f"{path} is damaged: restore it, or build into an empty folder")


def _write_ledger(folder: Path, ledger: _Ledger) -> None:
    text = json.dumps({"files": ledger}, indent=1, sort_keys=True) + "\n"
    _replace(folder / LEDGER, text.encode())


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{LEDGER}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
