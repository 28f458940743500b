"""The states and table values that came with one batch, and the changes that its records make.

Nothing is ever undone. No record runs after a failed one of its key, so none sees what that one
changed, and an answer takes the changes of the acknowledged records only.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sidecar.descriptor import Descriptor, Port, State, Timer
from sidecar.protocol import packed
from sidecar.records import Columns, pack_column, split_column
from sidecar.records.layout import pack_int32s, pack_int64s
from sidecar.sdk._answer import Answer, Limits
from sidecar.sdk._batch import Batch
from sidecar.text.units import format_size

# A timer's change is a time or this, and a state's is bytes or None.
CANCELLED = -1

# More than an answer adds to one change.
_CHANGE_FRAMING = 256
_CHANGE_OBJECT_BYTES = 150

_ByKey = dict[bytes | None, Any]


def wall_clock_ms() -> float:
    return time.time() * 1000


def label(kind: str, name: str) -> str:
    return f"{kind} {name!r}"


class Effect(NamedTuple):
    """Of a record that has finished."""

    # The digest of its key's states and table values, as the record found them.
    saw: int
    # By label.
    changes: dict[str, Any]

    @property
    def nbytes(self) -> int:
        values = self.changes.values()
        return sum(_CHANGE_OBJECT_BYTES + (len(x) if type(x) is bytes else 0) for x in values)


class Values:
    """Of one state, timer or table."""

    __slots__ = ("batch", "by_key", "changes", "delivered", "is_timer", "name")

    def __init__(self, batch: "BatchState", kind: str, name: str, entries: Columns | None) -> None:
        self.batch, self.name, self.is_timer = batch, name, kind == "timer"
        self.delivered: _ByKey = {}
        if entries is not None:
            keys = split_column(entries.key_lengths, entries.keys)
            values = split_column(entries.value_lengths, entries.values)
            self.delivered = dict(zip(keys, values, strict=True))
        self.by_key = self.delivered.copy()
        # The index, key and value of each record's last change, by its index. In `process`, which
        # is acknowledged whole, they go by key.
        self.changes: dict[int | bytes, tuple[int, bytes, Any]] = {}


class BatchState:
    """Its batch's records reach it through their `Delivery`, until `close`."""

    def __init__(
        self,
        descriptor: Descriptor,
        batch: Batch,
        entries: Sequence[tuple[str, Columns]],
        limits: Limits,
        clock_ms: Callable[[], float] = wall_clock_ms,
    ) -> None:
        given = dict(entries)
        declared: dict[str, Sequence[State | Timer | Port]] = {
            "state": descriptor.states,
            "timer": descriptor.timers,
            "table": descriptor.tables,
        }
        self.by_label = {
            label(kind, each.name): Values(self, kind, each.name, given.get(each.name))
            for kind, members in declared.items()
            for each in members
        }
        self.clock_ms = clock_ms
        self.largest_value = limits.message_bytes - _CHANGE_FRAMING
        # `when_full` is called once changes have used this up. Emits have a share of their own.
        self.room = limits.enough_emit_bytes // 2
        self.when_full: Callable[[], None] | None = None
        # By index, the answer that takes each record's emits: the record is running while that is
        # `done` up to it. It stays empty in `process`, which may use any record at any time.
        self.answers: list[Answer] = []
        self._batch = batch
        assert batch._delivery is not None
        self._delivery = batch._delivery
        self._delivery.state = self.by_label

    def check_size(self, changed: str, size: int) -> None:
        """For a value that is over `largest_value`, or has used up `room`."""
        if size > self.largest_value:
            raise ValueError(
                f"{changed}: a value of {format_size(size)} does not fit the sidecar's limit "
                "for one message (FLOW_MESSAGE_MAX_BYTES)"
            )
        if self.when_full:
            self.when_full()

    def close(self) -> None:
        """This also breaks the cycles that would keep the batch in memory."""
        self._delivery.state, self.when_full, self.answers = {}, None, []
        for values in self.by_label.values():
            del values.batch

    def finish(self, done: int) -> list[packed.Changes]:
        """Each key's last changes by the first `done` records. Later ones may still be running."""
        finished = []
        for values in self.by_label.values():
            last = {each[1]: each for each in list(values.changes.values()) if each[0] < done}
            if last:
                sources, _, new = zip(*last.values(), strict=True)
                if values.is_timer:
                    parts = Columns(len(new), timestamps=pack_int64s(new))
                else:
                    lengths, contents = pack_column(list(new))
                    parts = Columns(len(new), value_lengths=lengths, values=contents)
                finished.append(packed.Changes(values.name, pack_int32s(sources), parts))
        return finished

    def effects(self, finished: Collection[int]) -> dict[int, Effect]:
        """Of the records with these indexes. It is worked out here since few batches need it."""
        seen = {name: x.delivered.copy() for name, x in self.by_label.items() if not x.is_timer}
        effects = {}
        for index, key in enumerate(self._batch.keys()[: max(finished, default=-1) + 1]):
            changes = {
                name: values.changes[index][2]
                for name, values in self.by_label.items()
                if index in values.changes
            }
            if index in finished:
                effects[index] = Effect(_digest(seen.values(), key), changes)
            for name in changes.keys() & seen.keys():
                seen[name][key] = changes[name]
        return effects

    def restore(self, index: int, key: bytes, effect: Effect) -> bool:
        """Make a record's changes again, unless its key's state is no longer what it saw."""
        if effect.saw != _digest((x.by_key for x in self.by_label.values() if not x.is_timer), key):
            return False
        for name, value in effect.changes.items():
            self.by_label[name].by_key[key] = value
            self.by_label[name].changes[index] = index, key, value
        return True


def _digest(readable: Iterable[_ByKey], key: bytes | None) -> int:
    return hash(tuple(by_key.get(key) for by_key in readable))
