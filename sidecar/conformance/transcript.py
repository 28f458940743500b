"""What went over the stream, kept so that a failed check can show it."""

import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from sidecar.protocol import PACKED
from sidecar.protocol.generated import ankka_pb2, packed_pb2

# Enough for every emit of a full batch, in the protocol that has a message for each.
_KEPT_MESSAGES = 20_000
_KEPT_BYTES = 32 * 1024 * 1024
_SHOWN_MESSAGES = 4
_SHOWN_ITEMS = 4
_SHOWN_CHARACTERS = 60


class _Latest(deque[bytes]):
    """Drops its oldest messages, since a streamlet may emit without end."""

    nbytes = 0

    def append(self, message: bytes) -> None:
        while self and (len(self) == _KEPT_MESSAGES or self.nbytes > _KEPT_BYTES):
            self.nbytes -= len(self.popleft())
        self.nbytes += len(message)
        super().append(message)


class Transcript:
    def __init__(self, protocol: str) -> None:
        self._types: Any = packed_pb2 if protocol == PACKED else ankka_pb2
        self.sent, self.received = _Latest(), _Latest()

    def kinds_sent(self) -> set[str]:
        return {self._types.ToProcess.FromString(each).WhichOneof("message") for each in self.sent}

    def kinds_received(self) -> set[str]:
        parse = self._types.FromProcess.FromString
        return {parse(each).WhichOneof("message") for each in self.received}

    def excerpt(self, batch_id: int | None) -> tuple[list[str], list[str]]:
        """The last few messages each way. Given a batch that was sent, only those about it."""
        sent = _excerpt(self.sent, self._types.ToProcess, batch_id)
        if batch_id is not None and not sent:
            return self.excerpt(None)
        return sent, _excerpt(self.received, self._types.FromProcess, batch_id)


class RecordedCall:
    """Stands in for a conversation's gRPC call, and passes everything on to it."""

    def __init__(
        self,
        call: "grpc.aio.StreamStreamCall[bytes, bytes]",
        transcript: Transcript,
        on_write: Callable[[], None],
    ) -> None:
        self._call = call
        self._transcript = transcript
        self._on_write = on_write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    async def write(self, message: bytes) -> None:
        self._transcript.sent.append(message)
        await self._call.write(message)
        self._on_write()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for message in self._call:
            self._transcript.received.append(message)
            yield message


def _excerpt(messages: deque[bytes], kind: type[Message], batch_id: int | None) -> list[str]:
    lines: list[str] = []
    for data in reversed(messages):
        try:
            message = kind.FromString(data)
        except DecodeError:
            line = f"{len(data)} bytes that are no {kind.__name__}: {_shown(data)}"
        else:
            if batch_id is not None and batch_id not in _batch_ids(message):
                continue
            line = one_line(message) or "an empty message"
        if len(lines) == _SHOWN_MESSAGES:
            lines.append("...")
            break
        lines.append(line)
    return lines[::-1]


def _batch_ids(message: Message) -> Iterator[int]:
    for field, value in message.ListFields():
        if field.name == "batch_id":
            yield value
        elif field.message_type and field.name not in ("records", "emits", "changes"):
            for inner in value if field.is_repeated else [value]:
                yield from _batch_ids(inner)


def one_line(message: Message) -> str:
    """Much as protobuf's text format has it, with long bytes, texts and lists cut short."""
    fields = []
    for field, value in message.ListFields():
        if field.is_repeated:
            fields.append(f"{field.name}: {_listed(value)}")
        else:
            fields.append(f"{field.name}{'' if field.message_type else ':'} {_shown(value)}")
    return " ".join(fields)


def _listed(values: Sequence[object]) -> str:
    items = list(map(_shown, values[:_SHOWN_ITEMS]))
    if len(values) > _SHOWN_ITEMS:
        items.append(f"... {len(values)} in all")
    return f"[{', '.join(items)}]"


def _shown(value: object) -> str:
    if isinstance(value, Message):
        return f"{{ {one_line(value)} }}"
    if not isinstance(value, str | bytes):
        return json.dumps(value)
    start = repr(value[:_SHOWN_CHARACTERS]).removeprefix("b")
    return start if len(value) <= _SHOWN_CHARACTERS else f"{start}... ({len(value)} in all)"
