"""Stopping a process in its tracks, and letting it go on."""

import contextlib
import os
import signal
import subprocess

from tests.support.wait import wait_until


def freeze(pid):
    _signal_and_see(pid, signal.SIGSTOP, is_stopped=True)


def thaw(pid):
    _signal_and_see(pid, signal.SIGCONT, is_stopped=False)


@contextlib.contextmanager
def frozen(pid):
    freeze(pid)
    yield
    thaw(pid)


def _signal_and_see(pid, number, is_stopped):
    os.kill(pid, number)
    ask = ["ps", "-o", "stat=", "-p", str(pid)]
    wait_until(
        lambda: subprocess.check_output(ask).strip().startswith(b"T") == is_stopped,
        f"process {pid} to act on {number.name}",
    )
