"""What the machine asks the runtime to do."""

from dataclasses import dataclass

from sidecar.delivery.types import Emits, Entries, Partition, Skips
from sidecar.records import Columns


@dataclass(slots=True)
class Fetch:
    """Replaces any earlier fetch of the partition, and stands until there is data."""

    partition: Partition
    offset: int
    max_bytes: int


@dataclass(slots=True)
class Send:
    batch_id: int
    partition: Partition
    records: Columns
    is_redelivery: bool
    # How many of the first records a partial acknowledgement left over. They were counted before.
    left_over: int = 0
    entries: Entries = ()
    # The name of the timer, if the partition is one of `TIMERS`.
    timer: str = ""


@dataclass(slots=True)
class Drain:
    """Tell the streamlet that the partition is leaving, and how long its batch has."""

    partition: Partition
    seconds: float


@dataclass(slots=True)
class DropAnswer:
    """Hold nothing more for a batch that is still running. Its end must still be reported."""

    batch_id: int


@dataclass(slots=True)
class Write:
    """A partition has one write at a time, which is what keeps its emits in order."""

    partition: Partition
    emits: Emits


@dataclass(slots=True)
class CancelWrite:
    """The machine must hear no more of the partition's write."""

    partition: Partition


@dataclass(slots=True)
class Commit:
    inlet: str
    # All by partition number.
    offsets: dict[int, int]
    epochs: dict[int, int]
    # They are stored with the offset, for the partition's later owners.
    skips: dict[int, Skips]


@dataclass(slots=True)
class CommitTransaction:
    """Every write has ended."""

    commits: list[Commit]


@dataclass(slots=True)
class AbortTransaction:
    """And find out where the group has these partitions, each of which is named with its epoch."""

    epochs: dict[Partition, int]


@dataclass(slots=True)
class ReadSkips:
    """Find out whether an operator has named a record of these stalled partitions."""

    inlet: str
    numbers: list[int]


@dataclass(slots=True)
class Restore:
    """Bring a task's store up to date. It replaces any earlier state or restore of the task."""

    number: int


@dataclass(slots=True)
class CloseTask:
    """The machine must hear no more of its store."""

    number: int


Command = (
    Fetch
    | Send
    | Drain
    | DropAnswer
    | Write
    | CancelWrite
    | Commit
    | CommitTransaction
    | AbortTransaction
    | ReadSkips
    | Restore
    | CloseTask
)
