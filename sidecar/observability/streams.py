"""Stand-ins for stdout and stderr that never block and never raise.

A thread does the writing. Lines that it cannot write, or has no room to keep, are dropped and
counted. O_NONBLOCK would not do: it is shared with other processes, and files ignore it.
"""

import contextlib
import io
import os
import select
import sys
import threading
import time
from typing import Literal

_MAX_WAITING_BYTES = 1 << 20
_DRAIN_TIMEOUT = 2.0

_streams: list["_Stream"] = []


def make_nonblocking(name: Literal["stdout", "stderr"]) -> None:
    _streams.append(_Stream(name))
    setattr(sys, name, _streams[-1])


def dropped_lines() -> int:
    return sum(stream.dropped for stream in _streams)


def drain() -> None:
    """Before an exit: give the last lines a moment to be written."""
    deadline = time.monotonic() + _DRAIN_TIMEOUT
    for stream in _streams:
        stream.drain(deadline - time.monotonic())


class _Stream(io.TextIOBase):
    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0
        self._reported = 0
        self._descriptor = 1 if name == "stdout" else 2
        # Reentrant, as it must be: a finalizer may log in the middle of a write.
        self._changed = threading.Condition()
        self._unfinished_line = ""
        self._waiting = bytearray()
        self._is_writing = False
        self._is_mid_line = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        with self._changed:
            lines, newline, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
            data = (lines + newline).encode(errors="backslashreplace")
            # The thread's own line, which reports a gap, always has room.
            is_report = threading.current_thread() is self._thread
            if is_report or len(self._waiting) < _MAX_WAITING_BYTES:
                self._waiting += data
                self._changed.notify_all()
            else:
                self.dropped += data.count(b"\n")
        return len(text)

    def drain(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._is_writing), timeout)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                data, self._waiting, self._is_writing = self._waiting, bytearray(), True
            if lost := self._write_out(data):
                with self._changed:
                    self.dropped += lost
            elif self.dropped > self._reported:
                self._report()

    def _write_out(self, data: bytearray) -> int:
        """Gives the number of lines that could not be written."""
        with contextlib.suppress(OSError):
            # A full disk may have cut a line short. That must not spoil the next one.
            while self._is_mid_line:
                self._write_some(bytearray(b"\n"))
            while data:
                self._write_some(data)
        return data.count(b"\n")

    def _write_some(self, data: bytearray) -> None:
        try:
            count = os.write(self._descriptor, data)
        except BlockingIOError:
            select.select([], [self._descriptor], [])
        else:
            self._is_mid_line = data[count - 1 : count] != b"\n"
            del data[:count]

    def _report(self) -> None:
        # Imported late, since stderr is replaced before any library loads.
        import structlog

        lines = self.dropped - self._reported
        self._reported += lines
        # Until it is configured, structlog prints to stdout.
        if structlog.is_configured():
            structlog.get_logger().warning("log lines were dropped", stream=self.name, lines=lines)
