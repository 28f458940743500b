"""Modes, verdicts and findings, and the version bump that follows from them."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

# For each direction. Past this, more findings tell nobody anything.
MAX_FINDINGS = 50


class Direction(StrEnum):
    """Backward: a reader on the new schema reads all old data. Forward is the reverse."""

    BACKWARD = "backward"
    FORWARD = "forward"

    @property
    def writer(self) -> str:
        return "old" if self is Direction.BACKWARD else "new"

    @property
    def reader(self) -> str:
        return "new" if self is Direction.BACKWARD else "old"


class Verdict(StrEnum):
    COMPATIBLE = "compatible"
    BACKWARD_COMPATIBLE = "backward-compatible"
    FORWARD_COMPATIBLE = "forward-compatible"
    BREAKING = "breaking"
    UNPROVEN = "unproven"


class Mode(StrEnum):
    BACKWARD = "BACKWARD"
    FORWARD = "FORWARD"
    FULL = "FULL"
    NONE = "NONE"

    @property
    def directions(self) -> tuple[Direction, ...]:
        """The directions that this mode promises."""
        return tuple(way for way in Direction if self is Mode.FULL or way.name == self.name)

    def __or__(self, other: "Mode") -> "Mode":
        """The mode that keeps the promises of both."""
        promised = {*self.directions, *other.directions}
        return next(mode for mode in Mode if set(mode.directions) == promised)


class Bump(StrEnum):
    PATCH = "patch"
    MINOR = "minor"
    MAJOR = "major"


@dataclass(frozen=True)
class Finding:
    """One reason why a direction does not hold or, when not `proven`, could not be shown to hold.

    `path` reads `$.items[].sku`, where `$` is the record. `example` is a record as JSON text, so
    that the record `null` differs from having none. A real validator or decoder has confirmed it.
    """

    direction: Direction
    path: str
    reason: str
    example: str | None = None
    proven: bool = True


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. A direction holds only if it has no finding."""

    findings: tuple[Finding, ...]
    shape_changed: bool

    def holds(self, direction: Direction) -> bool:
        return all(finding.direction is not direction for finding in self.findings)

    @property
    def verdict(self) -> Verdict:
        if not self.findings:
            return Verdict.COMPATIBLE
        if self.holds(Direction.BACKWARD):
            return Verdict.BACKWARD_COMPATIBLE
        if self.holds(Direction.FORWARD):
            return Verdict.FORWARD_COMPATIBLE
        refuted = {finding.direction for finding in self.findings if finding.proven}
        return Verdict.BREAKING if len(refuted) == len(Direction) else Verdict.UNPROVEN

    def allowed_by(self, mode: Mode) -> bool:
        return all(self.holds(direction) for direction in mode.directions)

    def bump(self, mode: Mode) -> Bump:
        """The smallest version step that this change needs."""
        if not self.allowed_by(mode) or self.verdict in (Verdict.BREAKING, Verdict.UNPROVEN):
            return Bump.MAJOR
        return Bump.MINOR if self.shape_changed else Bump.PATCH

    @property
    def upgrade_first(self) -> str | None:
        """Who must move first after a one-way change: "readers" or "writers"."""
        order = {Verdict.BACKWARD_COMPATIBLE: "readers", Verdict.FORWARD_COMPATIBLE: "writers"}
        return order.get(self.verdict)

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values. A finding has the key `example` only if it has one."""
        return {
            "verdict": self.verdict.value,
            "shape_changed": self.shape_changed,
            "upgrade_first": self.upgrade_first,
            "findings": [
                {
                    "direction": finding.direction.value,
                    "path": finding.path,
                    "reason": finding.reason,
                    "proven": finding.proven,
                }
                | ({} if finding.example is None else {"example": json.loads(finding.example)})
                for finding in self.findings
            ],
        }
