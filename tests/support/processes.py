"""Child processes whose output is kept, and which never outlive their test."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from sidecar.local.ports import free_port
from sidecar.local.tether import TetheredProcess
from tests.support.wait import wait_until

__all__ = ["FLOW", "SIDECAR", "Child", "Processes", "descendants", "free_port", "is_alive"]

FLOW = [str(Path(sys.executable).with_name("flow"))]
SIDECAR = [sys.executable, "-m", "sidecar"]


def is_alive(pid):
    """Whether a process runs. One that has ended but is not yet reaped does not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def descendants(pid):
    """{pid: command line}"""
    listing = subprocess.check_output(["ps", "-Awwo", "pid=,ppid=,args="], text=True)
    rows = [line.split(maxsplit=2) for line in listing.splitlines()]
    found, parents = {}, {pid}
    while children := {int(row[0]): row[2] for row in rows if int(row[1]) in parents}:
        found |= children
        parents = children.keys()
    return found


class Child:
    """One process, with stdout and stderr together in `output`."""

    def __init__(self, command, name, log, env, cwd):
        self.name = name
        self.log = log
        with log.open("wb") as output:
            self._child = TetheredProcess(
                [str(word) for word in command], stdout=output, env=env, cwd=cwd
            )
        self.pid = self._child.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self._child.running

    @property
    def returncode(self):
        return self._child.process.poll()

    def signal(self, number):
        """Signal this process alone, and not what it started."""
        self._child.process.send_signal(number)

    def wait(self, timeout=60):
        wait_until(lambda: not self.running, f"{self.name} to exit", timeout, interval=0.02)
        return self.returncode

    def wait_for_output(self, text, timeout=60, count=1):
        def printed():
            running = self.running
            found = self.output.count(text) >= count
            assert found or running, f"{self.name} exited with {self.returncode} before {text!r}"
            return found

        wait_until(printed, f"{self.name} to print {text!r}", timeout)

    def stop(self, timeout=60):
        """SIGTERM, then give the exit code. Fails if it does not exit."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL, for it and all that it started."""
        return self._child.kill()


class Processes:
    """The `processes` fixture. Use it in a `with` for a wider scope."""

    # Those in use, so that the report of a failed test can show what they printed.
    active = []  # noqa: RUF012

    def __init__(self, folder):
        self._folder = folder
        self.children = []

    def start(self, command, *, name=None, env=None, cwd=None):
        """`env` adds to our environment less its FLOW_ variables. A value of None unsets."""
        name = name or Path(str(command[0])).name
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOW_")}
        merged = {**inherited, "PYTHONUNBUFFERED": "1", **(env or {})}
        environment = {k: str(v) for k, v in merged.items() if v is not None}
        child = Child(command, name, self._folder / f"{len(self.children)}.log", environment, cwd)
        self.children.append(child)
        return child

    def run(self, command, *, timeout=60, **options):
        """Start a process and wait for its end."""
        child = self.start(command, **options)
        child.wait(timeout)
        return child

    def __enter__(self):
        self.active.append(self)
        return self

    def __exit__(self, *_):
        self.active.remove(self)
        for child in reversed(self.children):
            child.kill()
