"""What verification has to say. It goes on after a problem, so that one run shows them all."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Place(NamedTuple):
    file: Path
    key: str

    def at(self, key: str) -> "Place":
        return Place(self.file, f"{self.key}.{key}" if self.key else key)

    def __str__(self) -> str:
        return f"{self.file}: {self.key}" if self.key else str(self.file)


class Problem(NamedTuple):
    file: Path
    # Empty for a problem with the whole file. The message then names the file itself.
    key: str
    message: str
    # A mismatch has a fixed form that people search for, so it gets a line to itself.
    own_line: bool = False

    def lines(self) -> list[str]:
        if self.own_line:
            return [f"{self.file}: {self.key}: the contracts differ:", self.message]
        return [f"{self.file}: {self.key}: {self.message}" if self.key else self.message]


class BlueprintError(Exception):
    """Everything that is wrong: `problems` as lines to print, and `details` as data."""

    def __init__(self, details: list[Problem]) -> None:
        self.details = details
        self.problems = [line for problem in details for line in problem.lines()]
        super().__init__("\n".join(self.problems))


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refuse(self, place: Place, message: str) -> None:
        self.problems.append(Problem(*place, message))

    def refuse_file(self, file: Path, message: str) -> None:
        self.problems.append(Problem(file, "", message))

    def note(self, place: Place, message: str) -> None:
        self.notes.append(f"{place}: {message}")

    def raise_problems(self) -> None:
        if self.problems:
            raise BlueprintError(list(dict.fromkeys(self.problems)))
