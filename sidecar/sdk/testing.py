"""Run a streamlet in a test, with no Kafka and no network."""

import json
import math
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from google.protobuf.message import Message

from sidecar.protocol import packed
from sidecar.records import Columns, Row, resolve_emits
from sidecar.registry import protobuf, wire
from sidecar.registry.errors import RegistryError
from sidecar.registry.values import identify, read_protobuf
from sidecar.sdk import _avro, _schemas
from sidecar.sdk._answer import Limits
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_run import BatchRun, Outcome
from sidecar.sdk._batch_state import BatchState
from sidecar.sdk._emit import changes_to, checked_bytes, filled_in
from sidecar.sdk._harness_store import Store
from sidecar.sdk._json_ports import from_json, to_json
from sidecar.sdk._memory import Known
from sidecar.sdk._parameters import Parameter, resolve
from sidecar.sdk._ports import Inlet
from sidecar.sdk._protobuf import ProtobufOutlet
from sidecar.sdk._raised import Raised
from sidecar.sdk._record import Record, from_row, schema_headers, to_row, value_of
from sidecar.sdk._record_run import RecordRun
from sidecar.sdk._runner import Runner
from sidecar.sdk._state import (
    EPOCH,
    MILLISECOND,
    JsonTable,
    Keyed,
    State,
    Timer,
    duration_ms,
    time_ms,
)
from sidecar.sdk._streamlet import Streamlet, members
from sidecar.sdk._threads import Workers, event_loop, wait_for
from sidecar.sdk.saved import read_batches

__all__ = ["BatchFailed", "Harness"]

_LIMITS = Limits(batch_seconds=math.inf)
_START = datetime(2025, 1, 1, tzinfo=UTC)
# For one key's timer, while the clock stands still.
_MOST_FIRINGS = 1000

_Written = dict[str, list[Record]]
_Kept = State[Any] | Timer | JsonTable[Any] | str


class BatchFailed(Exception):
    """In production this batch would stall its partition. `__cause__` is what was raised.

    `written` has the emits of the records that were acknowledged before it. If `on_timer`
    failed, `timer` is the timer's name, and there is no `inlet` or `offset`.
    """

    def __init__(
        self, message: str, inlet: str, partition: int, offset: int | None, timer: str = ""
    ) -> None:
        where = "" if offset is None else f" at offset {offset}"
        source = f"timer {timer!r}" if timer else f"inlet {inlet!r}"
        super().__init__(f"{source} partition {partition} failed{where}: {message}")
        self.inlet = inlet
        self.partition = partition
        self.offset = offset
        self.timer = timer
        self.written: dict[str, list[Record]] = {}


class Harness:
    """Starts and configures a streamlet as the server would. `close`, or `with`, stops it.

    Ports use a registry in memory. `schemas` adds those of recorded values, by their ids.
    States, timers and tables are kept in memory, by a clock that starts at `now`.
    """

    def __init__(
        self,
        streamlet: Streamlet,
        parameters: Mapping[str, object] | None = None,
        *,
        schemas: Mapping[Any, _schemas.SchemaSource | type[Message]] | None = None,
        now: datetime = _START,
    ) -> None:
        self._registry = _schemas.StandIn(schemas or {})
        self._runner = Runner(streamlet)
        self._store = Store(self._runner.descriptor, time_ms("now", now))
        self._next_offsets: dict[tuple[str, int], int] = {}
        self._closed = False
        self._workers = Workers(sys.maxsize)
        values = self._as_the_sidecar_sends(parameters or {})
        with self._registry.in_use():
            self._runner.start()
            try:
                self._runner.configure(values)
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._runner.most_concurrency > 1:
                event_loop().call_soon_threadsafe(self._workers.close)
            with self._registry.in_use():
                self._runner.stop()

    def run(
        self,
        records: Iterable[Record | bytes],
        *,
        inlet: Inlet | str | None = None,
        partition: int = 0,
    ) -> dict[str, list[Record]]:
        """Deliver one batch, and return what would be written to each outlet, by its name.

        Bytes stand for a record with that value, and records without an offset are numbered.
        `inlet` is needed when there are several. Raises `BatchFailed`.
        """
        if isinstance(records, Record | bytes | str):
            raise TypeError("run takes a list of records")
        place = self._inlet_name(inlet), partition
        offset = self._next_offsets.get(place, 0)
        rows = []
        for row in map(_checked_row, records):
            offset = offset if row.offset < 0 else row.offset
            rows.append(row._replace(offset=offset))
            offset += 1
        written = self._deliver([Batch.from_columns(*place, Columns.from_rows(rows))])
        self._next_offsets[place] = offset
        return written

    def replay(self, path: str | os.PathLike[str]) -> dict[str, list[Record]]:
        """Deliver the records in a file from `flow inspect --save`, as `run` would."""
        return self._deliver(read_batches(path))

    @property
    def now(self) -> datetime:
        """Only `advance` moves it."""
        return EPOCH + self._store.now_ms * MILLISECOND

    def advance(self, by: float | timedelta) -> dict[str, list[Record]]:
        """Move the clock by seconds or a `timedelta`, and return what the timers emit on the way.

        Each fires with the clock at its own time. `BatchFailed` leaves the clock there.
        """
        if (step := duration_ms("the time to advance by", by)) < 0:
            raise ValueError("the clock cannot go back")
        store, written = self._store, self._nothing_written()
        end = store.now_ms + step
        firings: Counter[tuple[str, int, bytes]] = Counter()
        while due := store.next_due(end):
            if due.time_ms > store.now_ms:
                store.now_ms = due.time_ms
                firings.clear()
            fired = [(due.timer, due.partition, key) for key in due.keys]
            firings.update(fired)
            if max(map(firings.__getitem__, fired)) > _MOST_FIRINGS:
                raise RuntimeError(
                    f"timer {due.timer!r} has fired {_MOST_FIRINGS} times for one key while the "
                    "clock stood still: on_timer keeps setting it for a time that has come"
                )
            rows = [Row(index, due.time_ms, key, b"") for index, key in enumerate(due.keys)]
            batch = Batch.from_columns("", due.partition, Columns.from_rows(rows))
            self._deliver_one(batch, written, due.timer)
        store.now_ms = end
        return written

    def get(self, kept: _Kept, key: bytes, default: object = None, *, partition: int = 0) -> Any:
        """A key's value in a state or a table, or the `datetime` for which its timer is set."""
        member = self._member(kept)
        value = self._store.get(member.name, partition, checked_bytes("key", key))
        if value is None:
            return default
        return EPOCH + value * MILLISECOND if isinstance(value, int) else member._decoded(value)

    def set(self, kept: _Kept, key: bytes, value: object, *, partition: int = 0) -> None:
        """Set what `get` gives. A table takes encoded bytes too, and all partitions share it."""
        stored: bytes | int
        if isinstance(member := self._member(kept), Timer):
            stored = max(time_ms("a timer's time", value), 0)
        elif isinstance(member, State):
            stored = member._encoded(value)
        else:
            stored = value if isinstance(value, bytes) else to_json(value)
        self._store.set(member.name, partition, checked_bytes("key", key), stored)

    def delete(self, kept: _Kept, key: bytes, *, partition: int = 0) -> None:
        """Delete a key from a state or a table, or cancel its timer."""
        self._store.set(self._member(kept).name, partition, checked_bytes("key", key), None)

    def encode(
        self,
        value: object,
        *,
        inlet: Inlet | str | None = None,
        schema: _schemas.SchemaSource | None = None,
    ) -> bytes:
        """A value for `run`, as a registry's serializer writes it.

        A Protobuf message is written as what it is. Avro is written with `schema`, or by default
        with the inlet's own.
        """
        name = self._inlet_name(inlet)
        port = next(port for port in self._runner.streamlet.inlets() if port.name == name)
        with self._registry.in_use():
            if isinstance(value, Message):
                return ProtobufOutlet(name, schema_name=name, message=type(value)).encode(value)
            if port.format == "protobuf":
                raise TypeError(f"inlet {name!r} takes a message, not {type(value).__name__}")
            if schema is None and (own := port._declared_schema()) is not None:
                schema = json.dumps(own)
            if schema is None:
                raise ValueError(f"inlet {name!r} has no Avro schema, so give one as schema=")
            return _avro.AvroOutlet(name, schema_name=name, schema=schema).encode(value)

    def decode(self, record: Record | bytes, *, into: type | None = None) -> Any:
        """What an outlet wrote: a Protobuf message, a dict, or an `into`. None for a tombstone."""
        if (value := value_of(record)) is None:
            return None
        headers, lookup = schema_headers(record), self._registry.written
        if _schemas.is_message_class(into):
            return protobuf.parse(into.DESCRIPTOR, wire.protobuf_frame(value, headers).body)
        try:
            kind = identify(lookup, value, headers)[1]
        except RegistryError:
            if not wire.looks_like_json(wire.json_body(value)):
                raise
            kind = "JSON"
        if kind == "PROTOBUF":
            return read_protobuf(lookup, value, headers)
        with self._registry.in_use():
            return from_json(value, into) if kind == "JSON" else _avro.decode(record, None, into)

    def _nothing_written(self) -> _Written:
        if self._closed:
            raise RuntimeError("this harness is closed")
        return {port.name: [] for port in self._runner.descriptor.outlets}

    def _deliver(self, batches: list[Batch]) -> _Written:
        written = self._nothing_written()
        for batch in batches:
            self._inlet_name(batch.inlet)
            self._deliver_one(batch, written)
        return written

    def _deliver_one(self, batch: Batch, written: _Written, timer: str = "") -> None:
        with self._registry.in_use():
            done, output, failures = self._process(batch, timer)
        if timer:
            for key in batch.keys()[:done]:
                self._store.set(timer, batch.partition, key, None)
        for each in output:
            if isinstance(each, packed.Changes):
                self._store.apply(batch, each)
                continue
            rows = resolve_emits(batch.columns, each.sources, each.parts, sys.maxsize).rows()
            # "When written" reads as 0, as it does in a record built without a timestamp.
            written[each.outlet] += [
                from_row(row._replace(timestamp=max(row.timestamp, 0))) for row in rows
            ]
        if failures:
            first = failures[0]
            if isinstance(first.error, KeyboardInterrupt):
                raise first.error  # Here it is someone stopping the tests.
            offset = None if timer else first.offset
            failed = BatchFailed(first.message, batch.inlet, batch.partition, offset, timer)
            failed.written = written
            raise failed from first.error

    def _process(self, batch: Batch, timer: str) -> Outcome:
        """Nothing is retried or remembered, so a test sees every call and every failure."""
        method, declared, store = self._runner.methods[timer], self._runner.descriptor, self._store
        state = None
        if declared.needs_store:
            state = BatchState(declared, batch, store.entries(batch), _LIMITS, lambda: store.now_ms)
        run = (
            RecordRun(method, batch, state, _LIMITS, Known({}, {}), self._workers)
            if method.is_by_record
            else BatchRun(method, batch, state, _LIMITS)
        )
        if method.concurrency > 1:
            wait_for(run.run_async())
        else:
            run.run()
        try:
            return run.outcome()
        except Exception as error:
            return Outcome(0, [], [Raised(error)])

    def _member(self, kept: _Kept) -> Keyed:
        declared = {each.name: each for each in members(type(self._runner.streamlet), Keyed)}
        if (name := kept.name if isinstance(kept, Keyed) else kept) not in declared:
            raise ValueError(
                f"there is no state, timer or table {name!r}; "
                f"the streamlet has: {', '.join(declared) or 'none'}"
            )
        return declared[name]

    def _inlet_name(self, inlet: Inlet | str | None) -> str:
        names = [port.name for port in self._runner.descriptor.inlets]
        if inlet is None and len(names) == 1:
            return names[0]
        name = inlet.name if isinstance(inlet, Inlet) else inlet
        if name is None or name not in names:
            problem = "say which inlet to use" if name is None else f"there is no inlet {name!r}"
            raise ValueError(f"{problem}; the streamlet has: {', '.join(names) or 'none'}")
        return name

    def _as_the_sidecar_sends(self, given: Mapping[str, object]) -> dict[str, object]:
        """Every declared parameter, in its JSON form."""
        declared = members(type(self._runner.streamlet), Parameter)
        resolve(declared, given)
        values: dict[str, object] = {}
        for parameter in declared:
            if parameter.key not in given and not parameter.default_value:
                raise ValueError(f"parameter {parameter.key!r} has no default, so it must be given")
            values[parameter.key] = parameter._plain(
                given.get(parameter.key, parameter.default_value)
            )
        return values


def _checked_row(given: Record | bytes) -> Row:
    record = given if isinstance(given, Record) else Record(given)
    key, value, headers, _ = filled_in(record, changes_to(record))
    return to_row(from_row(Row(record.offset, record.timestamp_ms, key, value, headers)))
