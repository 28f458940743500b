"""Run a streamlet in a test, with no Kafka and no network."""

import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Self

from sidecar.records import Columns, Row, resolve_emits
from sidecar.sdk import _avro, _avro_schemas
from sidecar.sdk._answer import Limits
from sidecar.sdk._batch import Batch
from sidecar.sdk._batch_run import BatchRun, Outcome
from sidecar.sdk._emit import changes_to, filled_in
from sidecar.sdk._memory import Known
from sidecar.sdk._parameters import Parameter, resolve
from sidecar.sdk._ports import Inlet
from sidecar.sdk._raised import Raised
from sidecar.sdk._record import Record, from_row, to_row
from sidecar.sdk._record_run import RecordRun
from sidecar.sdk._runner import Runner
from sidecar.sdk._streamlet import Streamlet, members
from sidecar.sdk._threads import Workers, event_loop, wait_for
from sidecar.sdk.saved import read_batches

__all__ = ["BatchFailed", "Harness"]

_LIMITS = Limits(batch_seconds=math.inf)


class BatchFailed(Exception):
    """In production this batch would stall its partition. `__cause__` is what was raised.

    `written` has the emits of the records that were acknowledged before it.
    """

    def __init__(self, message: str, inlet: str, partition: int, offset: int | None) -> None:
        where = "" if offset is None else f" at offset {offset}"
        super().__init__(f"inlet {inlet!r} partition {partition} failed{where}: {message}")
        self.inlet = inlet
        self.partition = partition
        self.offset = offset
        self.written: dict[str, list[Record]] = {}


class Harness:
    """Starts and configures a streamlet as the server would. `close`, or `with`, stops it.

    Avro ports use a registry in memory. `schemas` adds those of recorded values, by their ids.
    """

    def __init__(
        self,
        streamlet: Streamlet,
        parameters: Mapping[str, object] | None = None,
        *,
        schemas: Mapping[int, _avro_schemas.SchemaSource] | None = None,
    ) -> None:
        self._registry = _avro_schemas.StandIn(schemas or {})
        self._runner = Runner(streamlet)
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
            if self._runner.concurrency > 1:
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

    def encode(
        self,
        value: object,
        *,
        inlet: Inlet | str | None = None,
        schema: _avro_schemas.SchemaSource | None = None,
    ) -> bytes:
        """An Avro value for `run`, written with `schema`, or by default with the inlet's own."""
        name = self._inlet_name(inlet)
        port = next(port for port in self._runner.streamlet.inlets() if port.name == name)
        own = port._schema if isinstance(port, _avro.AvroInlet) else None
        writer = own if schema is None else _avro_schemas.load(schema)
        if writer is None:
            raise ValueError(f"inlet {name!r} has no Avro schema, so give one as schema=")
        with self._registry.in_use():
            return _avro.encode(value, port.schema_name, writer)

    def decode(self, record: Record | bytes, *, into: type | None = None) -> Any:
        """What an Avro outlet wrote, as a dict or as `into`. None for a tombstone."""
        with self._registry.in_use():
            return _avro.decode(record, None, into)

    def _deliver(self, batches: list[Batch]) -> dict[str, list[Record]]:
        if self._closed:
            raise RuntimeError("this harness is closed")
        written: dict[str, list[Record]] = {
            port.name: [] for port in self._runner.descriptor.outlets
        }
        for batch in batches:
            self._inlet_name(batch.inlet)
            with self._registry.in_use():
                _, emits, failures = self._process(batch)
            for outlet, sources, parts in emits:
                rows = resolve_emits(batch.columns, sources, parts, sys.maxsize).rows()
                # "When written" reads as 0, as it does in a record built without a timestamp.
                written[outlet] += [
                    from_row(row._replace(timestamp=max(row.timestamp, 0))) for row in rows
                ]
            if failures:
                first = failures[0]
                if isinstance(first.error, KeyboardInterrupt):
                    raise first.error  # Here it is someone stopping the tests.
                failed = BatchFailed(first.message, batch.inlet, batch.partition, first.offset)
                failed.written = written
                raise failed from first.error
        return written

    def _process(self, batch: Batch) -> Outcome:
        """Nothing is retried or remembered, so a test sees every call and every failure."""
        runner = self._runner
        run = (
            RecordRun(runner, batch, _LIMITS, Known({}, {}), self._workers)
            if runner.is_by_record
            else BatchRun(runner, batch, _LIMITS)
        )
        if runner.concurrency > 1:
            wait_for(run.run_async())
        else:
            run.run()
        try:
            return run.outcome()
        except Exception as error:
            return Outcome(0, [], [Raised(error)])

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
