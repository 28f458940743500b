"""One process that the runner keeps running."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from sidecar.local.tether import TetheredProcess

_FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 10.0
# After running this long, a crash is a new one and the backoff starts again.
_STEADY_AFTER = 10.0
_READ_BYTES = 64 * 1024

Log = Callable[[list[tuple[str, str]]], None]


class Child:
    """Started again, with backoff, whenever it exits. Nothing here waits: `tend` does the work."""

    def __init__(
        self,
        label: str,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        *,
        log: Log,
        note: Callable[[str], None],
        final_codes: Collection[int] = (),
    ) -> None:
        self.label = label
        # An exit code after which starting it again would not help.
        self.final_code: int | None = None
        self._command, self._env, self._cwd = command, env, cwd
        self._log, self._note = log, note
        self._final_codes = final_codes
        self._child: TetheredProcess | None = None
        self._unfinished_line = b""
        self._output_ended = False
        self._start_at: float | None = 0.0
        self._kill_at: float | None = None
        self._started_at = 0.0
        self._backoff = _FIRST_BACKOFF

    @property
    def running(self) -> bool:
        return self._child is not None

    @property
    def stopping(self) -> bool:
        return self.running and self._kill_at is not None

    def tend(self) -> None:
        now = time.monotonic()
        if self._child is None:
            if self._start_at is not None and now >= self._start_at:
                self._start()
            return
        self._pass_on_output()
        if self._kill_at is None:
            if not self._child.running:
                code = self.kill()
                self._exited(code, f"{self.label} {_ending(code)}")
        # `go run` dies of SIGTERM at once. Its program holds the pipe until it has stopped too.
        elif self._output_ended and not self._child.running:
            self.kill()
        elif now >= self._kill_at:
            self._note(f"{self.label} did not stop in time, and was killed")
            self.kill()

    def stop(self, grace: float) -> None:
        self._start_at = None
        if self._child is not None and self._kill_at is None:
            self._kill_at = time.monotonic() + grace
            self._child.terminate()

    def restart(self, grace: float) -> None:
        self.stop(grace)
        self._start_at, self._backoff, self.final_code = 0.0, _FIRST_BACKOFF, None

    def kill(self) -> int | None:
        if self._child is None:
            return None
        code = self._child.kill()
        self._pass_on_output()
        self._print([self._unfinished_line] if self._unfinished_line else [])
        self._pipe().close()
        self._child, self._unfinished_line, self._output_ended = None, b"", False
        return code

    def _start(self) -> None:
        self._start_at, self._kill_at, self._started_at = None, None, time.monotonic()
        try:
            self._child = TetheredProcess(
                self._command, stdout=subprocess.PIPE, env=self._env, cwd=self._cwd
            )
        except (OSError, ValueError) as error:
            self._exited(None, f"{self.label} cannot be started: {error}")
        else:
            os.set_blocking(self._pipe().fileno(), False)

    def _pipe(self) -> IO[bytes]:
        assert self._child is not None and self._child.process.stdout is not None
        return self._child.process.stdout

    def _exited(self, code: int | None, what: str) -> None:
        if code in self._final_codes:
            self.final_code = code
            return
        now = time.monotonic()
        if now - self._started_at > _STEADY_AFTER:
            self._backoff = _FIRST_BACKOFF
        self._note(f"{what}; starting it again in {self._backoff:g} s")
        self._start_at = now + self._backoff
        self._backoff = min(self._backoff * 2, _MAX_BACKOFF)

    def _pass_on_output(self) -> None:
        try:
            data = os.read(self._pipe().fileno(), _READ_BYTES)
        except BlockingIOError:
            return
        self._output_ended = not data
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        if len(self._unfinished_line) >= _READ_BYTES:
            lines.append(self._unfinished_line)
            self._unfinished_line = b""
        self._print(lines)

    def _print(self, lines: list[bytes]) -> None:
        texts = (line.removesuffix(b"\r").decode(errors="backslashreplace") for line in lines)
        self._log([(self.label, text) for text in texts])


def _ending(code: int | None) -> str:
    if code is not None and code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with {code}"
