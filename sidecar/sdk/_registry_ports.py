"""What the ports that use a schema registry share. It is asked when a value first needs it."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sidecar.registry import wire
from sidecar.sdk import _schemas as schemas
from sidecar.sdk._batch import Batch
from sidecar.sdk._emit import KEEP, Emit, Keep, checked_headers, without_inherited
from sidecar.sdk._ports import Outlet
from sidecar.sdk._record import Header, Record, is_schema_header, schema_headers

if TYPE_CHECKING:
    from sidecar.registry.values import WriterSchema

_BYTES = (bytes, bytearray, memoryview)


class RegistryOutlet(Outlet):
    """Writes with a schema, which it finds or registers under `subject`, or else `schema_name`."""

    _schema: "WriterSchema"
    # What a format puts between the id and the body.
    _after_id = b""
    # Of the last value that it encoded.
    _head: bytes | None = None

    def __init__(self, name: str, *, schema_name: str, subject: str | None) -> None:
        super().__init__(name, schema_name=schema_name)
        if subject is not None and not (isinstance(subject, str) and subject.strip()):
            raise ValueError(f"port {name!r}: subject must be a name, such as 'orders-value'")
        self._subject = subject or schema_name

    def encode(self, value: object) -> bytes:
        """Raises `ValueError` for a value that does not fit, or else `RegistryError`."""
        return self._with_head(self._body(value))

    async def encode_async(self, value: object) -> bytes:
        """The same, without blocking the event loop while the schema's id is fetched."""
        if not schemas.is_known(key := (self._subject, self._schema)):
            await asyncio.to_thread(lambda: schemas.current().id_of(*key))
        return self.encode(value)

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
        """As any outlet's, but `value` is encoded, and bytes must be in the outlet's format."""
        source = record if isinstance(record, Record) else None
        if not tombstone and (value is not None or (source and not source.tombstone)):
            value, headers = self._outgoing(source, value, headers)
        return super().emit(
            record,
            value=value,
            key=key,
            headers=headers,
            timestamp_ms=timestamp_ms,
            tombstone=tombstone,
        )

    def _body(self, value: object) -> bytes:
        raise NotImplementedError

    def _passed_on(self, value: bytes, headers: wire.Headers) -> bytes:
        """The same bytes if they name a schema. Any others get a head, or are refused."""
        raise NotImplementedError

    def _with_head(self, body: bytes) -> bytes:
        schema_id = schemas.current().id_of(self._subject, self._schema)
        head = self._head = wire.head(schema_id) + self._after_id
        return head + body

    def _outgoing(
        self, record: Record | None, value: object, headers: Iterable[Any] | None
    ) -> tuple[bytes | None, list[Header] | None]:
        """An emit's value and headers, with those that name a schema true of that value."""
        given = None if headers is None else checked_headers(headers)
        old, own = (record.value, schema_headers(record)) if record else (None, [])
        data = old if value is None else bytes(value) if isinstance(value, _BYTES) else None
        inherited = checked_headers(record.headers) if record and own else []
        present = list(filter(is_schema_header, inherited if given is None else given))
        was_delivered = data == old and record is not None and record._delivery is not None
        naming: list[Header] = []
        if data is None:
            data = self.encode(value)
        elif was_delivered or not (self._head and data.startswith(self._head)):
            # Without its header, a value that is kept could not be read.
            naming = (present or own) if data == old else without_inherited(present, own)
            data = self._passed_on(data, naming)
        if naming != present:
            others = record.headers if given is None and record else given or []
            given = [header for header in others if not is_schema_header(header)] + naming
        return None if data is old else data, given

    def _forwarded(
        self, batch: Batch, chosen: Sequence[int], values: Iterable[object] | None
    ) -> Iterable[object] | None:
        in_batch = batch.values()
        kept = [in_batch[index] for index in chosen]
        given: Sequence[object] = kept if values is None else list(values)
        if len(given) != len(kept):
            return given
        records = batch._in_order if batch._may_name_schemas() else None
        passed: list[bytes | None] = []
        for index, old, value in zip(chosen, kept, given, strict=True):
            if isinstance(value, _BYTES):
                naming = schema_headers(records[index]) if records and value == old else []
                passed.append(self._passed_on(bytes(value), naming))
            else:
                passed.append(None if value is None else self.encode(value))
        return None if values is None and passed == kept else passed


async def fetch_schema(schema_id: wire.SchemaId) -> None:
    """On a thread, so that decoding then has no need to wait."""
    if not schemas.is_known(schema_id):
        await asyncio.to_thread(lambda: schemas.written(schema_id))
