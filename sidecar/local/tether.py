"""Processes and folders that cannot outlive this process, even when it dies of SIGKILL.

Each has a guard: a shell that waits for the end of a pipe that only we write to. However we end,
the kernel closes the pipe and the guard cleans up. Unlike `PR_SET_PDEATHSIG` this reaches
grandchildren, does not depend on the thread that started the child, and works on macOS.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO


def _guard(cleanup: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {cleanup}", "flow-guard", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


class TetheredProcess:
    """A child in a process group of its own, so a terminal's Ctrl-C reaches only its owner."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        stdout: int | IO[bytes],
        stderr: int | IO[bytes] = subprocess.STDOUT,
        stdin: int | IO[bytes] = subprocess.DEVNULL,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        # The guard comes first and leads the group, so the child is never unguarded.
        self._guard = _guard("kill -KILL 0")
        try:
            self.process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                process_group=self._guard.pid,
            )
        except BaseException:
            self._guard.communicate()
            raise

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def terminate(self) -> None:
        """Ask the child to stop, and what it started too: a wrapper may not pass signals on."""
        self._signal_group(signal.SIGTERM)
        self._signal_group(signal.SIGCONT)

    def stop(self, grace: float) -> int:
        """Terminate, wait up to `grace` seconds, kill what is left, and give the exit code."""
        try:
            self.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        finally:
            code = self.kill()
        return code

    def kill(self) -> int:
        self._signal_group(signal.SIGKILL)
        self.process.kill()  # It may have left the group.
        if self._guard.returncode is None:
            self._guard.communicate()
        return self.process.wait()

    def _signal_group(self, number: signal.Signals) -> None:
        # Until we reap the guard, no other group can be given its id.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)


@contextlib.contextmanager
def scratch_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder that is removed however this process ends."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    # The pause lets the other guards kill whatever still writes there.
    guard = _guard('sleep 1; rm -rf -- "$1"', str(folder))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        guard.kill()
        guard.communicate()
