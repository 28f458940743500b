"""The words that the state machine shares with everything around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sidecar.records import Columns

# A batch's output, by outlet.
Emits = Mapping[str, Columns]


class Partition(NamedTuple):
    inlet: str
    number: int


class Fault(StrEnum):
    """Who must act for a stall to clear."""

    STREAMLET = "streamlet"
    BROKER = "broker"
    LIMIT = "limit"


@dataclass(frozen=True, slots=True)
class Failure:
    fault: Fault
    message: str
    # The input record at fault, when that is known.
    offset: int | None = None
    # The streamlet's own stack trace.
    trace: str = ""
