"""Messages between the serving process and one worker process: pickled tuples, on a socket pair."""

import asyncio
import contextlib
import pickle
import socket
import struct
from collections.abc import AsyncIterator
from typing import Any

_LENGTH = struct.Struct("<Q")


class Link:
    """Use it from the event loop. What waits to be sent is bounded by the batches in flight."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []

    def send(self, *message: object) -> None:
        """It is dropped if the other end has gone, which `messages` is the one to report."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._unsent += (_LENGTH.pack(len(data)), data)
        self._flush()

    async def messages(self) -> AsyncIterator[tuple[Any, ...]]:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        try:
            self._flush()
            with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                    yield pickle.loads(await reader.readexactly(length))
        finally:
            self._writer.close()

    def stop_reading(self) -> None:
        """End `messages` after what has arrived, even if a forked child still has the other end."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def _flush(self) -> None:
        if self._writer is not None:
            unsent, self._unsent = self._unsent, []
            if not self._writer.is_closing():
                self._writer.writelines(unsent)
