"""Dataset names, versions, and the schema names that join them to ports."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from sidecar.contracts.compatibility import Bump
from sidecar.contracts.errors import ContractError

_NUMBER = r"(0|[1-9][0-9]{0,8})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")
_SCHEMA_NAME = re.compile(rf"(.+)\.v{_NUMBER}")
# A dataset's name becomes a folder's, so this is also what keeps it inside the store.
_DATASET = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")
_DATASET_MAX_LENGTH = 200


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _VERSION.fullmatch(text)
        if match is None:
            raise ContractError(
                f"the version {text!r} is not MAJOR.MINOR.PATCH, three numbers such as 1.10.0"
            )
        return cls(*map(int, match.groups()))

    def after(self, bump: Bump) -> "Version":
        """The smallest later version that makes this step."""
        if bump is Bump.MAJOR:
            return Version(self.major + 1, 0, 0)
        if bump is Bump.MINOR:
            return Version(self.major, self.minor + 1, 0)
        return Version(self.major, self.minor, self.patch + 1)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


class Reference(NamedTuple):
    """A dataset (`orders`), one major of it (`orders.v1`) or one version (`orders@1.2.0`)."""

    dataset: str
    major: int | None = None
    version: Version | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, at, rest = text.partition("@")
        if at and re.fullmatch(_NUMBER, rest):
            return cls(checked_dataset(name), int(rest))
        if at:
            version = Version.parse(rest)
            return cls(checked_dataset(name), version.major, version)
        if match := _SCHEMA_NAME.fullmatch(name):
            return cls(checked_dataset(match[1]), int(match[2]))
        return cls(checked_dataset(name))

    def covers(self, version: Version) -> bool:
        return self.major in (None, version.major) and self.version in (None, version)

    def __str__(self) -> str:
        if self.version is not None:
            return f"{self.dataset}@{self.version}"
        return self.dataset if self.major is None else f"{self.dataset}.v{self.major}"


def split_fragment(path: Path) -> tuple[Path, str]:
    """A file, and what follows its `#`, unless the file's own name has one."""
    name, _, fragment = str(path).rpartition("#")
    return (Path(name), fragment) if name and not os.path.lexists(path) else (path, "")


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


def is_dataset(name: str) -> bool:
    is_plain = len(name) <= _DATASET_MAX_LENGTH and _DATASET.fullmatch(name) is not None
    return is_plain and not _SCHEMA_NAME.fullmatch(name)


def checked_dataset(name: str) -> str:
    if is_dataset(name):
        return name
    if (match := _SCHEMA_NAME.fullmatch(name)) and is_dataset(match[1]):
        cause = f"its dataset is {match[1]!r}, and the version gives the .v{match[2]}"
        raise ContractError(f"{name!r} is a schema name: {cause}")
    raise ContractError(
        f"{name!r} cannot name a dataset: use up to {_DATASET_MAX_LENGTH} letters, digits, "
        "'-', '_' and single dots, starting with a letter or a digit"
    )


def split_schema_name(schema_name: str) -> tuple[str, int]:
    """The dataset and the major behind a port's schema name."""
    match = _SCHEMA_NAME.fullmatch(schema_name)
    if match is None:
        raise ContractError(
            f"the schema name {schema_name!r} does not end in a major version, as orders.v1 does"
        )
    return checked_dataset(match[1]), int(match[2])
