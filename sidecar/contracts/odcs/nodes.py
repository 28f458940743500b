"""Walking a document that may have any shape, and saying where its problems are."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from sidecar.contracts.errors import ContractError
from sidecar.contracts.schemas import Document


class Kind(Enum):
    """Of a problem. Only a refusal stops a file from being read: see `Contract.flaws`."""

    REFUSAL = auto()
    FLAW = auto()
    LACK = auto()


@dataclass(frozen=True)
class Node:
    """A place in a document. What is missing, or of the wrong shape, reads as empty.

    Wrong shapes are reported once, by the check against the standard.
    """

    document: Document
    # Shared by all nodes of the document: each problem with its line.
    found: list[tuple[int, Kind, str]]
    value: Any
    location: tuple[str | int, ...] = ()

    def __getitem__(self, step: str | int) -> "Node":
        if isinstance(self.value, list) and isinstance(step, int):
            value = self.value[step] if step < len(self.value) else None
        else:
            value = self.mapping.get(step)
        return replace(self, value=value, location=(*self.location, step))

    def __iter__(self) -> Iterator["Node"]:
        count = len(self.value) if isinstance(self.value, list) else 0
        return (self[index] for index in range(count))

    def at(self, steps: Iterable[str | int]) -> "Node":
        return functools.reduce(Node.__getitem__, steps, self)

    @property
    def is_3_0(self) -> bool:
        return str(self.document.value.get("apiVersion")).lstrip("v").startswith("3.0")

    @property
    def mapping(self) -> dict[Any, Any]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def text(self) -> str:
        """A scalar as it was written."""
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return str(self.value).strip() if isinstance(self.value, str | int | float) else ""

    def report(self, message: str, kind: Kind = Kind.FLAW) -> None:
        self.found.append((self.document.line(*self.location), kind, message))

    @contextmanager
    def reporting(self, kind: Kind = Kind.FLAW) -> Iterator[None]:
        """Report a `ContractError` here, and carry on."""
        try:
            yield
        except ContractError as error:
            for problem in error.problems:
                self.report(problem, kind)

    def problems(self, *kinds: Kind) -> tuple[str, ...]:
        ordered = sorted(dict.fromkeys(self.found), key=lambda problem: problem[0])
        source = self.document.source
        return tuple(f"{source}, line {n}: {text}" for n, kind, text in ordered if kind in kinds)
