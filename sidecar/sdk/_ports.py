"""Inlets and outlets. A format is a subclass of each, which may add its own decoding."""

import operator
from collections.abc import Iterable, Sequence
from functools import wraps
from itertools import repeat
from typing import ClassVar

from sidecar.descriptor import fingerprint
from sidecar.sdk._batch import Batch
from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._emit import (
    KEEP,
    UNCHANGED,
    Changes,
    Emit,
    Forward,
    Keep,
    changes_to,
    checked_bytes,
    checked_record,
)
from sidecar.sdk._record import Record


class Port:
    format: ClassVar[str]

    def __init__(self, name: str, *, schema_name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a port's name must be a str, not {type(name).__name__}")
        if not schema_name or not isinstance(schema_name, str):
            raise ValueError(f"port {name!r} needs a schema_name, such as 'orders.v1'")
        self.name = name
        self.schema_name = schema_name

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.schema_name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, schema_name={self.schema_name!r})"

    def _declared_schema(self) -> object:
        """As JSON values, for `flow verify --contracts`. None if the port has none of its own."""
        return None


class Inlet(Port):
    """Where records come from. `record.inlet` and `batch.inlet` are its `name`."""


class Outlet(Port):
    """Where emits go."""

    def emit(
        self,
        record: Record | None = None,
        *,
        value: object = None,
        key: bytes | Keep | None = KEEP,
        headers: Iterable[tuple[str, bytes | None]] | None = None,
        timestamp_ms: int | None = None,
        tombstone: bool = False,
    ) -> Emit:
        """`record` with the given parts replaced, or a new record. Yield the result.

        `key=None` clears the key, while `value=None` keeps the value. `tombstone=True` writes a
        null value.
        """
        if record is not None:
            checked_record(record)
        elif value is None and not tombstone:
            raise ValueError("emit needs a record, a value or tombstone=True")
        if tombstone and value is not None:
            raise ValueError("a tombstone has no value: give value or tombstone=True, not both")
        new_value = KEEP if value is None and not tombstone else self._encoded(value)
        changes = changes_to(record, key, new_value, headers, timestamp_ms)
        emit = Emit.__new__(Emit)
        emit.outlet, emit._source, emit._changes = self.name, record, changes
        return emit

    if COMPILED:
        emit = wraps(emit)(short_cuts.emitter(emit, Record, Emit, UNCHANGED))

    def forward(
        self,
        batch: Batch,
        indexes: Iterable[int] | None = None,
        *,
        keys: Iterable[bytes | None] | None = None,
        values: Iterable[object] | None = None,
    ) -> Forward:
        """The whole batch, or its records at `indexes`, with no object for each. Yield the result.

        `keys` and `values` replace those parts, one for each record forwarded. None is a null.
        """
        if not isinstance(batch, Batch):
            raise TypeError(f"forward takes a Batch, not {type(batch).__name__}")
        count = batch.columns.count
        chosen = range(count) if indexes is None else _checked_indexes(indexes, count)
        new_keys = _checked_column("key", keys, len(chosen))
        values = self._forwarded(batch, chosen, values)
        new_values = _checked_column("value", values, len(chosen))
        changes: list[Changes] = []
        if (
            batch._delivery is None
            or (values is not None and batch._may_name_schemas())
            or batch._delivery.headers_were_read
        ):
            records = [batch._in_order[index] for index in chosen]
            changes = list(map(changes_to, records, new_keys, new_values))
        elif keys is not None or values is not None:
            changes = list(zip(new_keys, new_values, repeat(KEEP), repeat(KEEP)))
        return Forward(self.name, batch, chosen, changes)

    def _encoded(self, value: object) -> object:
        """A format's chance to make bytes of a value that is not."""
        return value

    def _forwarded(
        self, batch: Batch, chosen: Sequence[int], values: Iterable[object] | None
    ) -> Iterable[object] | None:
        """The same for `forward`, where None keeps the values of the chosen records."""
        if values is None:
            return None
        return [each if type(each) is bytes else self._encoded(each) for each in values]


class BytesInlet(Inlet):
    """For values in any other format. The streamlet reads `record.value` itself."""

    format = "bytes"


class BytesOutlet(Outlet):
    """Writes the bytes that it is given."""

    format = "bytes"


def _checked_indexes(indexes: Iterable[int], count: int) -> Sequence[int]:
    chosen = list(indexes)
    kinds = set(map(type, chosen))
    if bool in kinds:
        # A mask would otherwise forward records 0 and 1 over and over.
        raise TypeError("forward takes the indexes of records, not a True or False for each")
    if kinds != {int}:
        chosen = list(map(operator.index, chosen))
    if chosen and not 0 <= min(chosen) <= max(chosen) < count:
        raise IndexError(f"an index into this batch must be from 0 to {count - 1}")
    return chosen


def _checked_column(
    part: str, column: Iterable[object] | None, count: int
) -> Iterable[bytes | Keep | None]:
    if column is None:
        return repeat(KEEP, count)
    checked = [
        each if type(each) is bytes or each is None else checked_bytes(part, each)
        for each in column
    ]
    if len(checked) != count:
        raise ValueError(f"got {len(checked)} {part}s for {count} records")
    return checked
