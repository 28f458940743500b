"""The store's own files: its format mark, each version's lock, and each dataset's notices."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sidecar.contracts.errors import ContractError, reading_files
from sidecar.contracts.model import Contract, Deprecation, Status
from sidecar.contracts.naming import Reference, Version
from sidecar.contracts.schemas import read_document
from sidecar.text.files import UnreadableFile, is_within, read_text
from sidecar.text.yaml_text import to_yaml

FORMAT = 1
# A dataset's name cannot start with an underscore, so none can collide with this.
MARK_FILE = "_store.json"
MARK_TEXT = json.dumps({"format": FORMAT}, indent=2) + "\n"
LOCK_FILE = "_lock.json"
NOTICES_FILE = "notices.json"
CONTRACT_FILE = "contract.odcs.yaml"

RESTORE = "restore it from version control"


@dataclass(frozen=True)
class Lock:
    """What a version held when it was published, and which version was the latest before it."""

    digests: Mapping[str, str]
    published_at: datetime
    follows: Version | None

    @property
    def digest(self) -> str:
        return _digest(json.dumps(dict(self.digests), sort_keys=True))


@dataclass(frozen=True)
class Notice:
    target: Reference
    status: Status
    deprecation: Deprecation


def check_mark(root: Path) -> None:
    with _own_file(root / MARK_FILE) as mark:
        found = int(mark["format"])
    if found != FORMAT:
        raise ContractError(
            f"{root} is a store of format {found}, and this flow reads format {FORMAT}; upgrade it"
        )


def published_files(contract: Contract) -> dict[str, str]:
    """The texts that make up a version, by their paths in its folder."""
    folder = contract.path.parent
    files = {CONTRACT_FILE: to_yaml({**contract.document, "status": Status.ACTIVE.value})}
    own = () if contract.inline_schema else (contract.schema_path, *contract.schema.files[1:])
    for path in own:
        name = _name_within(path, folder)
        if name.casefold() in (CONTRACT_FILE, LOCK_FILE):
            raise ContractError(f"{path}: the store keeps the name {name} for itself; rename it")
        files[name] = _text(path)
    return files


def _name_within(path: Path, folder: Path) -> str:
    # As it was referred to if possible, so that a link keeps the name that others know it by.
    for resolve in (os.path.abspath, os.path.realpath):
        if (found := Path(resolve(path))).is_relative_to(resolve(folder)):
            return found.relative_to(resolve(folder)).as_posix()
    raise ContractError(f"{path} lies outside the contract's folder")


def digests(files: Mapping[str, str]) -> dict[str, str]:
    return {name: _digest(text) for name, text in sorted(files.items())}


def lock_text(lock: Lock) -> str:
    return _json(
        {
            "digest": lock.digest,
            "published": lock.published_at.isoformat(),
            "follows": lock.follows and str(lock.follows),
            "files": dict(lock.digests),
        }
    )


def verified_lock(folder: Path, root: Path) -> Lock:
    """The version's lock, if the files are still what it says."""
    _require_inside(folder / LOCK_FILE, root)
    with _own_file(folder / LOCK_FILE) as found:
        follows = Version.parse(found["follows"]) if found["follows"] else None
        lock = Lock(dict(found["files"]), datetime.fromisoformat(found["published"]), follows)
        if lock.digest != found["digest"] or CONTRACT_FILE not in lock.digests:
            raise ValueError
    problems = []
    for name, digest in lock.digests.items():
        path = folder / name
        _require_inside(path, folder)
        if not path.is_file():
            problems.append(f"{path} was published and is now missing; {RESTORE}")
        # Digests are of the text, so they hold when git converts line endings.
        elif _digest(_text(path)) != digest:
            problems.append(
                f"{path} was edited after it was published; {RESTORE}, and publish the change "
                "as a new version"
            )
    if problems:
        raise ContractError(problems)
    return lock


def read_notices(folder: Path) -> list[Notice]:
    if not (folder / NOTICES_FILE).exists():
        return []
    _require_inside(folder / NOTICES_FILE, folder)
    with _own_file(folder / NOTICES_FILE) as entries:
        return [
            Notice(
                Reference.parse(entry["target"]),
                Status(entry["status"]),
                Deprecation(
                    reason=str(entry["reason"]),
                    successor=entry["successor"] and str(entry["successor"]),
                    since=datetime.fromisoformat(entry["since"]),
                ),
            )
            for entry in entries
        ]


def notices_text(notices: Sequence[Notice]) -> str:
    return _json(
        [
            {
                "target": str(notice.target),
                "status": notice.status.value,
                "reason": notice.deprecation.reason,
                "successor": notice.deprecation.successor,
                "since": notice.deprecation.since.isoformat(),
            }
            for notice in notices
        ]
    )


@contextmanager
def _own_file(path: Path) -> Iterator[Any]:
    """The file's JSON. Any surprise in using it means that someone else has changed it."""
    try:
        yield read_document(path).value
    except UnreadableFile as error:
        raise ContractError(f"{error}; {RESTORE}") from None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ContractError(f"{path} was edited or is damaged; {RESTORE}") from None


def _require_inside(path: Path, folder: Path) -> None:
    if not is_within(path, folder):
        raise ContractError(f"{path} leads outside {folder}; a store holds plain files only")


def _text(path: Path) -> str:
    with reading_files():
        return read_text(path)


def _digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def _json(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    # An argument that was not UTF-8 leaves lone surrogates, which JSON can only hold escaped.
    return text.encode(errors="backslashreplace").decode() + "\n"
