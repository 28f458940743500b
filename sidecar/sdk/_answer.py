"""Gathering a batch's emits into columns, one set for each outlet."""

import sys
from array import array
from collections.abc import Collection, Iterable
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from sidecar.protocol.packed import Emits
from sidecar.records import HEADER_OVERHEAD, RECORD_OVERHEAD, SAME, Columns, pack_column
from sidecar.records.layout import pack_int32s, pack_int64s
from sidecar.sdk._batch import Batch
from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._emit import KEEP, UNCHANGED, Changes, Emit, Forward, changes_to, filled_in
from sidecar.sdk._record import NULL

_NO_SOURCE = -1

if COMPILED:
    _add_all = short_cuts.adder(Emit, UNCHANGED)


class BadEmit(Exception):
    """`process` gave something that cannot be written."""


class Answer:
    def __init__(self, batch: Batch, outlets: Collection[str], max_bytes: int) -> None:
        self._delivery = batch._delivery
        self._declared = outlets
        # Emits are held until `process` ends, so one that never ends must be stopped here.
        self._room = max_bytes
        # By outlet: each emit's index in the batch, and the changes of those that have any.
        self._sources: dict[str, array[int]] = {}
        self._changes: dict[str, dict[int, Changes]] = {}

    def add_all(self, emits: Iterable[object]) -> None:
        if COMPILED:
            _add_all(self, emits)
        else:
            for emit in emits:
                self.add(emit)

    def add(self, emit: object) -> None:
        if not isinstance(emit, Emit):
            self._add_forward(emit)
            return
        record, changes = emit._source, emit._changes or changes_to(emit._source)
        sources = self._sources.get(emit.outlet) or self._open(emit.outlet)
        if record is None:
            index = _NO_SOURCE
        elif record._delivery is self._delivery:
            index = record._index
        else:
            index, changes = _NO_SOURCE, filled_in(record, changes)
        if changes != UNCHANGED:
            self._changes[emit.outlet][len(sources)] = changes
        sources.append(index)
        self._room -= RECORD_OVERHEAD + _new_bytes(changes)
        if self._room < 0:
            raise _too_many()

    def _add_forward(self, forward: object) -> None:
        if not isinstance(forward, Forward):
            given = "None" if forward is None else f"an object of type {type(forward).__name__}"
            raise BadEmit(f"process gave {given}, not an Emit; make one with an outlet's emit()")
        batch, indexes, changes = forward._batch, forward._indexes, forward._changes
        if batch._delivery is not self._delivery:
            batch._build_records()
            records = [batch._in_order[index] for index in indexes]
            changes = list(map(filled_in, records, changes or repeat(UNCHANGED)))
            indexes = [_NO_SOURCE] * len(indexes)
        sources = self._open(forward.outlet)
        self._changes[forward.outlet].update(enumerate(changes, start=len(sources)))
        sources.extend(indexes)
        self._room -= RECORD_OVERHEAD * len(indexes) + sum(map(_new_bytes, changes))
        if self._room < 0:
            raise _too_many()

    def _open(self, outlet: str) -> "array[int]":
        if outlet not in self._declared:
            declared = ", ".join(self._declared) or "none"
            raise BadEmit(f"emit to the undeclared outlet {outlet!r} (declared: {declared})")
        self._changes.setdefault(outlet, {})
        return self._sources.setdefault(outlet, array("i"))

    def finish(self) -> list[Emits]:
        return [
            Emits(outlet, _packed(sources), _parts(len(sources), self._changes[outlet]))
            for outlet, sources in self._sources.items()
            if sources
        ]


def _packed(numbers: "array[int]") -> bytes:
    return numbers.tobytes() if sys.byteorder == "little" else pack_int32s(numbers)


def _too_many() -> BadEmit:
    return BadEmit(
        "the emits of one batch are far past the sidecar's FLOW_EMITS_MAX_BYTES. "
        "If they are meant, raise it, or lower FLOW_BATCH_MAX_RECORDS"
    )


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
