"""Gathering a batch's emits into columns, one set for each outlet."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from sidecar.protocol.packed import Emits
from sidecar.records import HEADER_OVERHEAD, RECORD_OVERHEAD, SAME, Columns, pack_column
from sidecar.records.layout import pack_int32s, pack_int64s
from sidecar.sdk._batch import Batch
from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._emit import KEEP, UNCHANGED, Changes, Emit, Forward, changes_to, filled_in
from sidecar.sdk._record import NULL
from sidecar.text.units import format_size

_NO_SOURCE = -1
_EMIT_OBJECT_BYTES = 200


class BadEmit(Exception):
    """The streamlet gave something that cannot be written."""


class Limits(NamedTuple):
    """The sidecar's."""

    message_bytes: int = sys.maxsize
    emits_bytes: int = sys.maxsize
    # How long to go on starting a batch's records. None if it takes no partial acknowledgement.
    batch_seconds: float | None = None

    @property
    def enough_emit_bytes(self) -> int:
        """Past this, a batch had better end where it is."""
        return sys.maxsize if self.batch_seconds is None else self.emits_bytes // 2


# One record's emits, apart from any batch: each one's outlet, whether that record is its source,
# and its changes.
Result = list[tuple[str, bool, Changes]]


class Answer:
    """Given `first`, it is filled a record at a time from that index, and can give a part back.

    Emits are only ever appended, so `finish` is safe while another thread adds those of a later
    record.
    """

    def __init__(
        self,
        batch: Batch,
        outlets: Collection[str],
        limits: Limits,
        method: str,
        first: int | None = None,
    ) -> None:
        self._batch = batch
        self._delivery = batch._delivery
        self._declared = outlets
        self._limits = limits
        self._method = method
        # The index of the record whose emits come now, and what its call raised.
        self.done = first or 0
        self.error: BaseException | None = None
        # Emits are held until the call ends, so one that never ends must be stopped here. That is
        # only a backstop: short of it the sidecar judges, since it knows the exact size.
        most = min(2 * limits.emits_bytes, sys.maxsize)
        self._room = self._allowed = min(limits.enough_emit_bytes, most)
        self._reserve = most - self._room
        self.is_large = False
        # By outlet: each emit's index in the batch, the changes of those that have any, and the
        # index of the record whose call gave each.
        self._sources: dict[str, array[int]] = {}
        self._changes: dict[str, dict[int, Changes]] = {}
        self._owners: dict[str, array[int]] | None = None if first is None else {}

    @property
    def emitted_bytes(self) -> int:
        return self._allowed - self._room

    def add_all(self, emits: Iterable[object]) -> None:
        if COMPILED:
            short_cuts.Adder(self, Emit, UNCHANGED).add_all(emits)
        else:
            for emit in emits:
                self.add(emit)

    def add(self, emit: object) -> None:
        if not isinstance(emit, Emit):
            self._add_forward(emit)
            return
        emit._is_used = True
        record, changes = emit._source, emit._changes or changes_to(emit._source)
        if record is None:
            index = _NO_SOURCE
        elif record._delivery is self._delivery:
            index = record._index
        else:
            index, changes = _NO_SOURCE, filled_in(record, changes)
        size = _new_bytes(changes)
        if size > self._limits.message_bytes:
            raise too_large(size, self._limits.message_bytes)
        self._append(emit.outlet, index, changes)
        self._spend(RECORD_OVERHEAD + size)

    def restore(self, result: Result) -> None:
        """Take the next record's emits from an earlier call."""
        for outlet, has_source, changes in result:
            self._append(outlet, self.done if has_source else _NO_SOURCE, changes)
            self._take_room(RECORD_OVERHEAD + _new_bytes(changes))
        self.done += 1

    def results(self, start: int, end: int) -> dict[int, Result]:
        """Of the records with these indexes."""
        results: dict[int, Result] = {index: [] for index in range(start, end)}
        for outlet, owners in (self._owners or {}).items():
            for position in range(bisect_left(owners, start), bisect_left(owners, end)):
                owner, source = owners[position], self._sources[outlet][position]
                changes = self._changes[outlet].get(position, UNCHANGED)
                if source not in (owner, _NO_SOURCE):
                    changes = filled_in(self._batch.records[source], changes)
                results[owner].append((outlet, source == owner, changes))
        return results

    def finish(self, done: int | None = None) -> list[Emits]:
        """All the emits, or those of the first `done` records."""
        emits = []
        for outlet, sources in list(self._sources.items()):
            if self._owners is not None and done is not None:
                sources = sources[: bisect_left(self._owners[outlet], done)]
            if sources:
                parts = _parts(len(sources), self._changes[outlet])
                emits.append(Emits(outlet, _packed(sources), parts))
        return emits

    def _append(self, outlet: str, source: int, changes: Changes) -> None:
        sources = self._sources.get(outlet) or self._open(outlet)
        if changes != UNCHANGED:
            self._changes[outlet][len(sources)] = changes
        sources.append(source)
        if self._owners is not None:
            self._owners[outlet].append(self.done)

    def _add_forward(self, forward: object) -> None:
        if not isinstance(forward, Forward):
            given = "None" if forward is None else f"an object of type {type(forward).__name__}"
            cure = "make one with an outlet's emit()"
            raise BadEmit(f"{self._method} gave {given}, not an Emit; {cure}")
        object.__setattr__(forward, "_is_used", True)
        batch, indexes, changes = forward._batch, forward._indexes, forward._changes
        if batch._delivery is not self._delivery:
            batch._build_records()
            records = [batch._in_order[index] for index in indexes]
            changes = list(map(filled_in, records, changes or repeat(UNCHANGED)))
            indexes = [_NO_SOURCE] * len(indexes)
        sources = self._open(forward.outlet)
        self._changes[forward.outlet].update(enumerate(changes, start=len(sources)))
        sources.extend(indexes)
        if self._owners is not None:
            self._owners[forward.outlet].extend(repeat(self.done, len(indexes)))
        self._spend(RECORD_OVERHEAD * len(indexes) + sum(map(_new_bytes, changes)))

    def _open(self, outlet: str) -> "array[int]":
        if outlet not in self._declared:
            declared = ", ".join(self._declared) or "none"
            raise BadEmit(f"emit to the undeclared outlet {outlet!r} (declared: {declared})")
        self._changes.setdefault(outlet, {})
        if self._owners is not None:
            self._owners.setdefault(outlet, array("i"))
        return self._sources.setdefault(outlet, array("i"))

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0 and self._reserve:
            self._room, self._allowed = self._room + self._reserve, self._allowed + self._reserve
            self._reserve, self.is_large = 0, True

    def _spend(self, size: int) -> None:
        self._take_room(size)
        if self._room < 0:
            raise BadEmit(
                "the emits of one batch are far past the sidecar's FLOW_EMITS_MAX_BYTES. "
                "If they are meant, raise it, or lower FLOW_BATCH_MAX_RECORDS"
            )


def too_large(size: int, limit: int) -> BadEmit:
    return BadEmit(
        f"an emit of {format_size(size)} is over the sidecar's limit of "
        f"{format_size(limit)} for one message (FLOW_MESSAGE_MAX_BYTES)"
    )


def result_bytes(result: Result) -> int:
    """About what it takes in memory."""
    return sum(_EMIT_OBJECT_BYTES + _new_bytes(changes) for _, _, changes in result)


def _packed(numbers: "array[int]") -> bytes:
    return numbers.tobytes() if sys.byteorder == "little" else pack_int32s(numbers)


def _new_bytes(changes: Changes) -> int:
    key, value, headers, _ = changes
    size = len(value) if type(value) is bytes else 0
    if type(key) is bytes:
        size += len(key)
    if headers is not KEEP:
        size += sum(HEADER_OVERHEAD + len(header) for _, header in headers)
    return size


def _parts(count: int, changes: dict[int, Changes]) -> Columns:
    """A column in which every part is kept is left empty."""
    columns: dict[str, bytes] = {}
    if changes:
        every = list(map(changes.get, range(count), repeat(UNCHANGED)))
        keys, values, headers, timestamps = (list(map(part, every)) for part in _PARTS)
        if _any_changed(keys):
            columns["key_lengths"], columns["keys"] = _joined(keys)
        if _any_changed(values):
            columns["value_lengths"], columns["values"] = _joined(values)
        if _any_changed(headers):
            columns |= _header_columns(headers)
        if _any_changed(timestamps):
            numbers = [SAME if timestamp is KEEP else timestamp for timestamp in timestamps]
            columns["timestamps"] = pack_int64s(numbers)
    return Columns(count=count, **columns)


_PARTS: list[Any] = [itemgetter(position) for position in range(len(UNCHANGED))]


def _any_changed(parts: list[Any]) -> bool:
    return parts[0] is not KEEP or parts.count(KEEP) < len(parts)


def _joined(parts: list[Any]) -> tuple[bytes, bytes]:
    """The lengths of `parts`, and their bytes."""
    return pack_column([SAME if part is KEEP else part for part in parts])


def _header_columns(headers: list[Any]) -> dict[str, bytes]:
    pairs = list(chain.from_iterable(each for each in headers if each is not KEEP))
    key_lengths, keys = pack_column([name.encode() for name, _ in pairs])
    value_lengths, values = pack_column([None if value is NULL else value for _, value in pairs])
    return {
        "header_counts": pack_int32s([SAME if each is KEEP else len(each) for each in headers]),
        "header_key_lengths": key_lengths,
        "header_keys": keys,
        "header_value_lengths": value_lengths,
        "header_values": values,
    }
