"""Requests and answers over a connection that aiokafka has opened and signed in.

aiokafka's own `send` copies a request or an answer half a dozen times, and passes each through two
more tasks. Here a request's pieces go to the socket as they are, and an answer is read in place.
"""

import asyncio
import math
import struct
import time
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import CorrelationIdError, IncompatibleBrokerVersion, KafkaConnectionError
from aiokafka.protocol.types import String

# Load balancers forget a connection after as little as four idle minutes, and tell neither end.
_MAX_IDLE = 180.0
_SIZE = struct.Struct(">i")
_REQUEST_START = struct.Struct(">ihhi")
# Holds most answers whole, so that they take one read.
_FIRST_READ_BYTES = 4096
_FIRST_STEP_BYTES = 16 * 1024 * 1024


class Encoded(NamedTuple):
    """A request that is bytes already, in a version without tagged fields."""

    api_key: int
    version: int
    pieces: Sequence[bytes]
    parse: Callable[[memoryview], Any]


class Pipe(asyncio.BufferedProtocol):
    """One request at a time. After any error, or a cancellation, it must be closed."""

    def __init__(self, opened: AIOKafkaConnection, client_id: str, timeout: float) -> None:
        if opened._writer is None or opened._writer.is_closing():
            raise KafkaConnectionError("the connection closed as it was opened")
        self._opened = opened
        self._versions: dict[int, tuple[int, int]] = opened._versions
        self._transport: asyncio.Transport = opened._writer.transport
        self._transport.set_protocol(self)
        self._client_id = String().encode(client_id)
        self._timeout = timeout
        self._usable_until = time.monotonic() + _MAX_IDLE
        self._requests_sent = 0
        self._answer: asyncio.Future[memoryview] | None = None
        self._expect_next_answer()

    async def send(self, request: Any) -> Any:
        """Takes an `Encoded`, or one of aiokafka's requests."""
        if isinstance(request, Encoded):
            oldest, newest = self._versions.get(request.api_key, (0, -1))
            if not oldest <= request.version <= newest:
                raise IncompatibleBrokerVersion("it must speak the protocol of Kafka 2.1")
            answer = await self._exchange(request.api_key, request.version, request.pieces)
            return request.parse(answer[_SIZE.size :])
        chosen = request.prepare(self._versions)
        # In the newer versions, both headers end with tagged fields. We send none.
        tags = b"\0" if chosen.SCHEMA.has_tagged_fields else b""
        answer = await self._exchange(chosen.API_KEY, chosen.API_VERSION, [tags + chosen.encode()])
        stream = BytesIO(answer)
        chosen.parse_response_header(stream)
        return chosen.RESPONSE_TYPE.decode(stream)

    def close(self) -> None:
        self._opened.close()
        self.connection_lost(None)

    async def _exchange(self, api_key: int, version: int, pieces: Sequence[bytes]) -> memoryview:
        """The answer, which begins with the request's number."""
        if time.monotonic() > self._usable_until or self._transport.is_closing():
            raise KafkaConnectionError("the connection is closed")
        number = self._requests_sent = (self._requests_sent + 1) % 2**31
        size = _REQUEST_START.size - _SIZE.size + len(self._client_id) + sum(map(len, pieces))
        start = _REQUEST_START.pack(size, api_key, version, number)
        self._transport.writelines([start, self._client_id, *pieces])

        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        alarm = loop.call_later(self._timeout, self._fail, TimeoutError())
        try:
            answer = await self._answer
        finally:
            alarm.cancel()
            self._answer = None
        if _SIZE.unpack_from(answer)[0] != number:
            raise CorrelationIdError("the answer is to another request")
        self._usable_until = time.monotonic() + _MAX_IDLE
        return answer

    def _fail(self, error: Exception) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(error)

    def _expect_next_answer(self) -> None:
        self._buffer, self._filled = memoryview(bytearray(_FIRST_READ_BYTES)), 0

    # What the transport calls.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < _SIZE.size:
            return
        end = _SIZE.size + _SIZE.unpack_from(self._buffer)[0]
        if self._answer is None or self._answer.done() or self._filled > end:
            # Nobody asked for these bytes, so nothing that follows them can be trusted.
            self._expect_next_answer()
            self._transport.abort()
        elif self._filled == end:
            self._answer.set_result(self._buffer[_SIZE.size : end])
            self._expect_next_answer()
        elif self._filled == len(self._buffer):
            # By steps, so that a false size cannot take gigabytes.
            larger = memoryview(bytearray(min(end, max(2 * self._filled, _FIRST_STEP_BYTES))))
            larger[: self._filled] = self._buffer
            self._buffer = larger

    def connection_lost(self, exc: Exception | None) -> None:
        self._usable_until = -math.inf
        error = KafkaConnectionError("the connection was closed")
        error.__cause__ = exc
        self._fail(error)
