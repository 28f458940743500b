"""Frames over a transport: each is its size, and then that many bytes."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_SIZE = struct.Struct(">i")
# Holds most answers whole, so that they take one read.
_SMALL_BUFFER_BYTES = 4096
_FIRST_STEP_BYTES = 16 * 1024 * 1024
_MAX_SPARE_BYTES = 8 * 1024 * 1024
# Below this, one copy costs less than a write of many pieces.
_JOIN_BELOW_BYTES = 64 * 1024
# Zeroing a new buffer costs as much as a copy, so all connections share the last large one.
_spare: deque[memoryview] = deque(maxlen=1)


def _large_buffer(size: int) -> memoryview:
    with suppress(IndexError):
        if len(spare := _spare.pop()) >= size:
            return spare[:size]
    return memoryview(bytearray(size))


class Framing(asyncio.BufferedProtocol):
    """Takes over an open transport. A frame is valid only until `on_frame` returns."""

    def __init__(
        self,
        transport: asyncio.Transport,
        on_frame: Callable[[memoryview], None],
        on_lost: Callable[[Exception | None], None],
    ) -> None:
        self._transport = transport
        self._on_frame = on_frame
        self._on_lost = on_lost
        self._small = self._buffer = memoryview(bytearray(_SMALL_BUFFER_BYTES))
        self._filled = 0
        self._is_attached = True
        transport.set_protocol(self)

    def write(self, pieces: list[bytes]) -> None:
        if self._transport.is_closing():
            return  # `connection_lost` is on its way.
        size = sum(map(len, pieces))
        pieces.insert(0, _SIZE.pack(size))
        if size < _JOIN_BELOW_BYTES:
            self._transport.write(b"".join(pieces))
        else:
            self._transport.writelines(pieces)

    def detach(self) -> None:
        """Report nothing more."""
        self._is_attached = False

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        buffer, filled = self._buffer, self._filled + nbytes
        start = needed = 0
        while self._is_attached and filled - start >= _SIZE.size:
            needed = _SIZE.size + _SIZE.unpack_from(buffer, start)[0]
            if needed < _SIZE.size:
                self.connection_lost(ValueError("a frame has a negative size"))
            elif needed <= filled - start:
                self._on_frame(buffer[start + _SIZE.size : start + needed].toreadonly())
                start, needed = start + needed, 0
            else:
                break
        self._filled = filled - start if self._is_attached else 0
        if needed <= _SMALL_BUFFER_BYTES or not self._is_attached:
            self._buffer = self._small
        elif start or filled == len(buffer):
            # By steps, so that a false size cannot take gigabytes.
            self._buffer = _large_buffer(min(needed, max(2 * filled, _FIRST_STEP_BYTES)))
        if self._filled and (start or self._buffer is not buffer):
            self._buffer[: self._filled] = buffer[start:filled]
        if buffer is not self._buffer and _SMALL_BUFFER_BYTES < len(buffer) <= _MAX_SPARE_BYTES:
            _spare.append(memoryview(buffer.obj))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._is_attached:
            self._is_attached = False
            self._on_lost(exc)
