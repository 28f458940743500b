"""Changing a store so that neither a crash nor a second writer leaves it half written.

Each change is prepared under a hidden name and takes effect with one rename, so readers need no
lock. Writers take turns by locking the folder itself, which leaves no lock file behind for git
to pick up, and which the kernel releases when its holder dies.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_STAGING = ".flow-staging"


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Be the only writer. Folders made just for this go again if nothing was written."""
    made = [folder for folder in (root, *root.parents) if not folder.exists()]
    descriptor = _lock(root)
    try:
        # Whatever is here was left by a writer that died.
        _discard(root / _STAGING)
        yield
    finally:
        _discard(root / _STAGING)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
        os.close(descriptor)


def _discard(staging: Path) -> None:
    # A link is removed and never followed.
    with suppress(OSError):
        staging.unlink()
    shutil.rmtree(staging, ignore_errors=True)


def _lock(root: Path) -> int:
    while True:
        root.mkdir(parents=True, exist_ok=True)
        # The writer before us may remove the folder, if it made it and then wrote nothing.
        with suppress(FileNotFoundError):
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if root.exists() and os.path.samestat(os.fstat(descriptor), root.stat()):
                return descriptor
            os.close(descriptor)


def stage(root: Path, files: Mapping[str, str]) -> Path:
    """Write texts, by their paths in the store, to a hidden folder of the same layout."""
    staging = root / _STAGING
    staging.mkdir()
    (staging / ".gitignore").write_bytes(b"*\n")
    for name, text in files.items():
        path = staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
    for folder, _, _ in os.walk(staging):
        _sync(Path(folder))
    return staging


def commit(root: Path, name: str) -> None:
    """Move one staged file or folder into place, with any folder above it that is new."""
    path = Path(name)
    while not (root / path.parent).is_dir():
        path = path.parent
    os.replace(root / _STAGING / path, root / path)
    _sync(root / path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
