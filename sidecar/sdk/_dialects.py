"""The two protocols, behind one face, so that one conversation speaks either."""

import logging
import sys
from collections.abc import Sequence
from typing import Protocol

from google.protobuf.message import DecodeError

from sidecar.protocol import ANKKA, PACKED, MalformedMessage, packed
from sidecar.protocol.generated import ankka_pb2
from sidecar.records import Columns, Row, resolve_emits
from sidecar.sdk._raised import Raised

log = logging.getLogger("sidecar.sdk")

_Output = Sequence[packed.Emits | packed.Changes]


class Dialect(Protocol):
    name: str

    def decode(self, data: bytes) -> packed.ToProcess:
        """Raises `MalformedMessage`."""

    def offer(self, start: bytes) -> packed.Offer:
        """What came with a `Start`."""

    def ready(self, features: list[str]) -> list[bytes]:
        """The reply to a `Start` that was accepted."""

    def acknowledge(
        self, batch: packed.Batch, emits: _Output, max_bytes: int, first: int = 0
    ) -> list[bytes]:
        """The batch, or only its `first` records. Only a message with a single emit can be larger
        than `max_bytes`."""

    def fail(self, batch_id: int, failure: Raised) -> bytes: ...


class Packed:
    name = PACKED

    def decode(self, data: bytes) -> packed.ToProcess:
        return packed.decode_to_process(data)

    def offer(self, start: bytes) -> packed.Offer:
        return packed.decode_offer(start)

    def ready(self, features: list[str]) -> list[bytes]:
        return [packed.encode_ready(features)]

    def acknowledge(
        self, batch: packed.Batch, emits: _Output, max_bytes: int, first: int = 0
    ) -> list[bytes]:
        return list(packed.encode_answers(batch.batch_id, emits, max_bytes, first))

    def fail(self, batch_id: int, failure: Raised) -> bytes:
        return packed.encode_fail(
            batch_id, failure.message, failure.offset, failure.trace, failure.retry_after
        )


class Ankka:
    name = ANKKA

    def __init__(self) -> None:
        self._warned_of_nulls = False

    def decode(self, data: bytes) -> packed.ToProcess:
        try:
            message = ankka_pb2.ToProcess.FromString(data)
        except DecodeError:
            raise MalformedMessage("a message that cannot be parsed") from None
        if message.HasField("batch"):
            batch = message.batch
            records = Columns.from_rows([_row(each) for each in batch.records])
            return packed.Batch(batch.batch_id, batch.inlet, batch.partition, records)
        if message.HasField("start"):
            return message.start
        if message.HasField("stop"):
            return message.stop
        raise MalformedMessage("an empty message")

    def offer(self, start: bytes) -> packed.Offer:
        return packed.Offer()

    def ready(self, features: list[str]) -> list[bytes]:
        return []

    def acknowledge(
        self, batch: packed.Batch, emits: _Output, max_bytes: int, first: int = 0
    ) -> list[bytes]:
        assert not first, "it would be taken for the whole batch"
        messages = []
        for outlet, sources, parts in emits:
            records = resolve_emits(batch.records, sources, parts, sys.maxsize)
            if not self._warned_of_nulls and records.null_values():
                self._warned_of_nulls = True
                log.warning("%s has no null, so tombstones and null headers go out empty", ANKKA)
            for row in records.rows():
                headers = [ankka_pb2.Header(key=key, value=value) for key, value in row.headers]
                record = ankka_pb2.Record(key=row.key, headers=headers, value=row.value)
                emit = ankka_pb2.Emit(batch_id=batch.batch_id, outlet=outlet, record=record)
                messages.append(ankka_pb2.FromProcess(emit=emit).SerializeToString())
        ack = ankka_pb2.FromProcess(ack=ankka_pb2.Ack(batch_id=batch.batch_id))
        return [*messages, ack.SerializeToString()]

    def fail(self, batch_id: int, failure: Raised) -> bytes:
        where = "" if failure.offset is None else f" (at offset {failure.offset})"
        error = ankka_pb2.Error(message=failure.message + where)
        fail = ankka_pb2.Fail(batch_id=batch_id, error=error)
        return ankka_pb2.FromProcess(fail=fail).SerializeToString()


def _row(delivered: ankka_pb2.InputRecord) -> Row:
    record = delivered.record
    key = record.key if record.HasField("key") else None
    headers = [(header.key, header.value) for header in record.headers]
    return Row(delivered.offset, delivered.timestamp_ms, key, record.value, headers)
