"""A data contract as plain values."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.contracts.commitments import Commitment
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Expectation
from sidecar.contracts.naming import Version
from sidecar.contracts.schemas import Field, Schema, load_schema
from sidecar.text.files import is_within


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


class Rule(NamedTuple):
    """A rule as the file has it. `str` gives it for people, with its limits.

    `subject` is what it measures, if that is known. It allows results from `low` to `high`.
    """

    text: str
    subject: str = ""
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    is_advisory: bool = False
    is_checked: bool = False

    def __str__(self) -> str:
        return self.text + " (advisory)" * self.is_advisory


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
    # It is `path` if the file's own properties are the schema.
    schema_path: Path
    # The whole ODCS file, as JSON values.
    document: Mapping[str, Any] = field(repr=False, compare=False)

    owners: tuple[str, ...] = ()
    team: str = ""
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    # The name of its entry in the file's `schema`, and that entry's properties by their paths.
    entry: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    # If the file has several entries, a contract for each. This one then has the first's schema.
    datasets: tuple["Contract", ...] = field(default=(), repr=False)
    # What cannot be understood, and what is absent. The standard allows both; publishing does not.
    flaws: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    inline_schema: Schema | None = field(default=None, repr=False, compare=False)
    message: str = field(default="", repr=False)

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
        return self.inline_schema or open_beside(self.path, self.schema_path, self.message)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The schema's, with the descriptions that the ODCS file gives them too."""

        def described(one: Field) -> Field:
            texts = one.description, str(self.properties.get(one.path, {}).get("description", ""))
            return replace(one, description=" ".join(dict.fromkeys(map(str.strip, texts))).strip())

        return tuple(map(described, self.schema.fields))

    def commitment(self, name: str) -> Commitment | None:
        """The strictest of that name."""
        named = (found for found in self.commitments if found.name == name)
        return max(named, key=lambda found: found.strength or -math.inf, default=None)

    def require_one_dataset(self) -> None:
        if names := [each.entry for each in self.datasets]:
            raise ContractError(
                f"{self.path} has {', '.join(names)}: choose one, as in {self.path}#{names[0]}"
            )

    def __str__(self) -> str:
        return f"{self.dataset}@{self.version}"


def current_of(versions: Iterable[Contract]) -> Contract:
    """The latest active one, or else the latest that is not retired, or else the latest."""
    order = [Status.RETIRED, Status.DEPRECATED, Status.ACTIVE]
    return max(versions, key=lambda contract: (order.index(contract.status), contract.version))


def open_beside(contract: Path, schema: Path, message: str) -> Schema:
    folder = Path(os.path.abspath(contract.parent))
    if not is_within(schema, folder):
        raise ContractError(
            f"{contract}: its schema lies outside {folder}; keep the schema, and every file "
            "it refers to, beside the contract or in a folder below"
        )
    return load_schema(schema, root=folder, message=message)
