"""A data contract as plain values."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from sidecar.contracts.commitments import Commitment
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Expectation
from sidecar.contracts.naming import Version
from sidecar.contracts.schemas import Schema, SchemaError, load_schema


class Status(StrEnum):
    PROPOSED = "proposed"
    DRAFT = "draft"
    ACTIVE = "active"
    DEPRECATED = "deprecated"
    RETIRED = "retired"


@dataclass(frozen=True, kw_only=True)
class Deprecation:
    reason: str
    successor: str | None
    since: datetime

    def __str__(self) -> str:
        return f"{self.reason}; use {self.successor}" if self.successor else self.reason


@dataclass(frozen=True, kw_only=True)
class Contract:
    """One version of what stands behind a schema name. `str` gives `orders@1.2.0`."""

    dataset: str
    version: Version
    status: Status
    owner: str
    mode: Mode
    description: str
    topic: str | None
    expectations: tuple[Expectation, ...]
    # Quality entries that say nothing about a single record, so that nothing here checks them.
    unchecked: tuple[str, ...]
    commitments: tuple[Commitment, ...]
    # Whose sidecars the alerts watch: `pipeline.streamlet.port`, and `pipeline.streamlet` upstream.
    writers: tuple[str, ...]
    readers: tuple[str, ...]
    upstream: tuple[str, ...]

    path: Path
    schema_path: Path
    # The whole ODCS file, as JSON values.
    document: Mapping[str, Any] = field(repr=False, compare=False)

    # These three are set on a contract that comes from a store.
    digest: str | None = None
    published_at: datetime | None = None
    deprecation: Deprecation | None = None

    @property
    def schema_name(self) -> str:
        return f"{self.dataset}.v{self.version.major}"

    @cached_property
    def schema(self) -> Schema:
        """Loaded when first used. None of its files may lie outside the contract's folder."""
        folder = Path(os.path.abspath(self.path.parent))
        if not is_within(self.schema_path, folder):
            raise ContractError(
                f"{self.path}: its schema lies outside {folder}; keep the schema, and every file "
                "it refers to, beside the contract or in a folder below"
            )
        return open_schema(self.schema_path, folder)

    def commitment(self, name: str) -> Commitment | None:
        return next((found for found in self.commitments if found.name == name), None)

    def __str__(self) -> str:
        return f"{self.dataset}@{self.version}"


def current_of(versions: Iterable[Contract]) -> Contract:
    """The latest active one, or else the latest that is not retired, or else the latest."""
    order = [Status.RETIRED, Status.DEPRECATED, Status.ACTIVE]
    return max(versions, key=lambda contract: (order.index(contract.status), contract.version))


def open_schema(path: Path, root: Path | None = None) -> Schema:
    try:
        return load_schema(path, root=root)
    except SchemaError as error:
        raise ContractError(error.problems) from None


def is_within(path: Path, folder: Path) -> bool:
    """Links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
