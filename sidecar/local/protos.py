"""Writing out the protocol's .proto files."""

from pathlib import Path

from sidecar.ops.errors import CommandError

_PACKAGE = Path(__file__).parents[1]
# setup.py copies them to the first. An editable install has only the checkout's.
_SOURCES = (_PACKAGE / "protocol/proto", _PACKAGE.parent / "proto")


def _protos() -> dict[Path, bytes]:
    for folder in _SOURCES:
        if (folder / "ankka/flow/v1/ankka.proto").is_file():
            found = sorted(folder.rglob("*.proto"))
            return {path.relative_to(folder): path.read_bytes() for path in found}
    raise CommandError(f"{_SOURCES[0]} lacks the .proto files: install streamlet-sidecar again")


def write_protos(folder: Path, *, force: bool) -> dict[Path, bool]:
    """Each file's path, and whether it had to be written. If one differs, none is, unforced."""
    wanted = {folder / path: text for path, text in _protos().items()}
    try:
        if folder.exists() and not folder.is_dir():
            raise CommandError(f"{folder} is a file")
        present = {path: path.read_bytes() for path in wanted if path.exists()}
        differing = [path for path, text in present.items() if text != wanted[path]]
        if differing and not force:
            raise CommandError(
                *(f"{path} differs from this version's" for path in differing),
                "nothing was written: give --force to overwrite",
            )
        stale = {path: present.get(path) != text for path, text in wanted.items()}
        for path, text in wanted.items():
            if stale[path]:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text)
    except OSError as error:
        raise CommandError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return stale
