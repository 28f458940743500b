"""The tasks' stores, as the runtime sees them. `sidecar.state` has the real ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from sidecar.delivery.task import TaskState
from sidecar.delivery.types import Emits, Failure
from sidecar.records import Columns, pack_column

# Until `to_changelog`, a batch's changes are among its emits, under one of these and their name.
# They have the keys and offsets of their records. A timer's have their times as timestamps.
OF_A_STATE, OF_A_TIMER = "state/", "timer/"


class TaskStatus(NamedTuple):
    number: int
    is_restoring: bool
    # Offsets of the changelog and the tables that are still to be read, if that is known.
    remaining: int | None
    # How long its oldest due timer has been due.
    timer_lateness: float
    failure: Failure | None


class StoreStatus(NamedTuple):
    nbytes: int
    tasks: Sequence[TaskStatus]
    # Since the start, by table, or "changelog".
    records_read: Mapping[str, int]


class StoresListener(Protocol):
    def restore_delayed(self, number: int, failure: Failure | None) -> None:
        """The restore is held up, and still stands. None says that it moves once more."""

    def restored(self, number: int, state: TaskState) -> None:
        """It has all that was committed, and the tables to their ends."""

    def state_lost(self, number: int, failure: Failure | None) -> None:
        """What `restored` gave is not sound any more, and needs another restore."""


class Stores(Protocol):
    async def run(self, listener: StoresListener) -> None:
        """Serve the calls below, until cancelled."""

    def restore(self, number: int) -> None:
        """It waits until every inlet has that partition, and then tries for ever."""

    def close_task(self, number: int) -> None: ...

    def to_changelog(self, emits: Emits) -> Emits:
        """The same, with all the changes as the changelog's records, under `CHANGELOG`."""

    def not_ready(self) -> list[Failure]: ...

    def status(self) -> StoreStatus: ...


def entry_columns(keys: Sequence[bytes], values: Sequence[bytes]) -> Columns:
    """What a state or a table holds for a batch's keys, as the batch carries it."""
    (key_lengths, all_keys), (value_lengths, all_values) = pack_column(keys), pack_column(values)
    return Columns(
        len(keys),
        key_lengths=key_lengths,
        value_lengths=value_lengths,
        keys=all_keys,
        values=all_values,
    )
