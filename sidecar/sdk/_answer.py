"""Gathering a batch's emits into columns, one set for each outlet."""

from collections.abc import Collection, Iterable
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from sidecar.protocol.packed import Emits
from sidecar.records import SAME, Columns, pack_column
from sidecar.records.layout import pack_int32s, pack_int64s
from sidecar.sdk._batch import Batch
from sidecar.sdk._emit import KEEP, UNCHANGED, Changes, Emit, Forward, changes_to, filled_in
from sidecar.sdk._record import NULL, Record

_NO_SOURCE = -1


class BadEmit(Exception):
    """`process` gave something that cannot be written."""


class Answer:
    def __init__(self, batch: Batch, outlets: Collection[str]) -> None:
        self._delivery = batch._delivery
        self._declared = outlets
        # By outlet. `_changes` is only as long as it must be: the emits past its end are unchanged.
        self._sources: dict[str, list[int]] = {}
        self._changes: dict[str, list[Changes]] = {}

    def add_all(self, emits: Iterable[object]) -> None:
        delivery, sources = self._delivery, self._sources
        for emit in emits:
            # A short cut through `add` for a record of this batch that is passed on as it is.
            if type(emit) is Emit and emit._changes is UNCHANGED:
                record: Any = emit._source
                if record._delivery is delivery and emit.outlet in sources:
                    sources[emit.outlet].append(record._index)
                    continue
            self.add(emit)

    def add(self, emit: object) -> None:
        if isinstance(emit, Emit):
            self._add_one(emit.outlet, emit._source, emit._changes or changes_to(emit._source))
        elif isinstance(emit, Forward):
            self._add_many(emit)
        else:
            raise BadEmit(
                f"process gave {_a(emit)} where an Emit was expected; "
                "make one with an outlet's emit()"
            )

    def _add_one(self, outlet: str, record: Record | None, changes: Changes) -> None:
        sources = self._sources.get(outlet) or self._open(outlet)
        earlier = self._changes[outlet]
        if len(earlier) < len(sources):
            earlier.extend(repeat(UNCHANGED, len(sources) - len(earlier)))
        if record is not None and record._delivery is self._delivery:
            sources.append(record._index)
            earlier.append(changes)
        else:
            sources.append(_NO_SOURCE)
            earlier.append(changes if record is None else filled_in(record, changes))

    def _add_many(self, forward: Forward) -> None:
        outlet, batch = forward.outlet, forward._batch
        sources = self._open(outlet)
        if batch._delivery is not self._delivery:
            batch._build_records()
            for index, changes in zip(
                forward._indexes, forward._changes or repeat(UNCHANGED), strict=False
            ):
                self._add_one(outlet, batch._in_order[index], changes)
            return
        if forward._changes:
            earlier = self._changes[outlet]
            earlier.extend(repeat(UNCHANGED, len(sources) - len(earlier)))
            earlier += forward._changes
        sources += forward._indexes

    def _open(self, outlet: str) -> list[int]:
        if outlet not in self._declared:
            declared = ", ".join(self._declared) or "none"
            raise BadEmit(f"emit to the undeclared outlet {outlet!r} (declared: {declared})")
        self._changes.setdefault(outlet, [])
        return self._sources.setdefault(outlet, [])

    def finish(self) -> list[Emits]:
        return [
            Emits(outlet, pack_int32s(sources), _parts(len(sources), self._changes[outlet]))
            for outlet, sources in self._sources.items()
            if sources
        ]


def _a(thing: object) -> str:
    return "None" if thing is None else f"an object of type {type(thing).__name__}"


def _parts(count: int, changes: list[Changes]) -> Columns:
    """A column in which every part is kept is left empty."""
    columns: dict[str, bytes] = {}
    if changes:
        changes.extend(repeat(UNCHANGED, count - len(changes)))
        keys, values, headers, timestamps = (list(map(part, changes)) for part in _PARTS)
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


_PARTS = [itemgetter(position) for position in range(len(UNCHANGED))]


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
