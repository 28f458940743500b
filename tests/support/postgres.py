"""A PostgreSQL server of a test's own, on loopback."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import sys
from pathlib import Path

import psycopg

from sidecar.local.tether import scratch_folder
from tests.support.kafka import skip_or_fail
from tests.support.processes import Processes, free_port
from tests.support.wait import wait_until

_AS_USER = """
import os, sys
os.setgroups([])
os.setgid(int(sys.argv[2]))
os.setuid(int(sys.argv[1]))
os.execv(sys.argv[3], sys.argv[3:])
"""


def _programs():
    """Debian keeps the server's programs off PATH."""
    found = shutil.which("postgres") or max(
        Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=None
    )
    return Path(found or skip_or_fail("this needs a PostgreSQL server installed")).resolve().parent


class Postgres:
    def __init__(self, processes, folder):
        self._processes, self._folder, self._programs = processes, folder, _programs()
        self._prefix, self._port, self._server = [], free_port(), None
        password = secrets.token_hex()
        self.url = f"postgresql://test:{password}@127.0.0.1:{self._port}/postgres"
        (folder / "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            self._prefix = [sys.executable, "-c", _AS_USER, user.pw_uid, user.pw_gid]
            for path in folder, folder / "password":
                os.chown(path, user.pw_uid, user.pw_gid)
        login = "--username=test", "--pwfile=password", "--auth=scram-sha-256"
        initdb = self._start("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        assert initdb.wait() == 0, initdb.output

    def _start(self, program, *arguments):
        command = [*self._prefix, self._programs / program, "-D", "data", *arguments]
        return self._processes.start(command, name=program, cwd=self._folder)

    def start(self, *settings):
        own = f"--port={self._port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="
        # The kernel keeps what was written, since only the server ever crashes.
        self._server = self._start("postgres", *own, "--fsync=off", *settings)
        wait_until(self._answers, "PostgreSQL to answer")

    def _answers(self):
        assert self._server.running, self._server.output
        with contextlib.suppress(psycopg.OperationalError):
            return self.query("SELECT 1")

    def crash(self):
        """With no checkpoint, so the next start recovers from the write-ahead log."""
        if self._server and self._server.running:
            self._server.signal(signal.SIGQUIT)
            self._server.wait()

    def connect(self):
        return psycopg.connect(self.url)

    def query(self, sql):
        with self.connect() as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def postgres_server(logs, *settings):
    # Not under pytest's folder, which only its owner can enter.
    with scratch_folder("flow-postgres-") as folder, Processes(logs) as processes:
        server = Postgres(processes, folder)
        try:
            server.start(*settings)
            yield server
        finally:
            server.crash()  # SIGKILL would leave its shared memory behind.
