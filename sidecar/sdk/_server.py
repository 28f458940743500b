"""`serve`: a streamlet's life, from its start hook to its stop hook."""

import contextlib
import inspect
import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sidecar.descriptor import Descriptor
from sidecar.sdk import _forks
from sidecar.sdk._address import listen_address, require_free
from sidecar.sdk._compiled import COMPILED
from sidecar.sdk._host import Host, ThisProcess
from sidecar.sdk._runner import Runner
from sidecar.sdk._service import Service
from sidecar.sdk._streamlet import Streamlet
from sidecar.sdk._threads import require_other_thread, wait_for
from sidecar.sdk._tuning import set_up_process

log = logging.getLogger("sidecar.sdk")

# Leaves the stop hook a third of the 30 s that Kubernetes allows by default.
_SIGNAL_GRACE_SECONDS = 20.0
_SIGNAL_CHECK_SECONDS = 1.0
_NOT_COMPILED = (
    "the SDK in %s has no compiled code, and handles records at less than half its speed. "
    "If that is a checkout, import the installed package instead. Otherwise install a C compiler "
    "and Python's headers and then reinstall streamlet-sidecar, or set FLOW_KERNEL=python to "
    "accept that speed"
)
_PROCESSES_IGNORED = (
    "%s defines `process`, so its attribute `processes` is left to it, and it runs in one process. "
    "For worker processes, use serve(processes=%d) or --processes %d"
)


class Server:
    """A streamlet that is being served. `serve` makes these."""

    def __init__(self, descriptor: Descriptor, host: Host, address: str) -> None:
        # As FLOW_PROCESS_ADDRESS spells it.
        self.address = address
        # 0 on a Unix socket.
        self.port = 0
        self._name = descriptor.name
        self._host = host
        self._service = Service(descriptor, host)
        self._stopping = threading.Lock()
        self._stopped = threading.Event()

    def _start(self) -> None:
        if not COMPILED and os.environ.get("FLOW_KERNEL", "").strip().lower() != "python":
            log.warning(_NOT_COMPILED, Path(__file__).parents[1])
        _forks.allow_forks()
        try:
            self._host.start()
            self.port = wait_for(self._service.listen(self.address))
        except Exception:
            self.stop()
            raise
        if self.port:
            self.address = f"{self.address.rpartition(':')[0]}:{self.port}"
        log.info("streamlet %s is listening on %s", self._name, self.address)

    def stop(self, grace: float | None = 2.0) -> None:
        """Give running batches `grace` seconds to be answered, then run the stop hook."""
        require_other_thread()
        with self._stopping:
            if self._stopped.is_set():
                return
            try:
                wait_for(self._service.stop(grace))
                self._host.stop()
            finally:
                self._stopped.set()

    def wait(self) -> None:
        """Block until the server has stopped."""
        # A signal that another thread takes does not end a wait, and is handled only after it.
        while not self._stopped.wait(_SIGNAL_CHECK_SECONDS):
            pass


def serve(
    streamlet: Streamlet,
    port: int | None = None,
    block: bool = True,
    workers: int = 32,
    processes: int | None = None,
) -> Server:
    """Run the start hook, then listen on loopback for the sidecar.

    Without `port`, it listens where FLOW_PROCESS_ADDRESS or FLOW_PROCESS_PORT says, or on 9010.
    With `block`, it returns once SIGTERM or Ctrl-C has stopped it cleanly. `workers` is the most
    batches that a synchronous streamlet runs at once in a process. With `processes` over 1, each
    of them gets a copy of `streamlet`, by pickle.
    """
    server = new_server(streamlet, partial(_itself, streamlet), port, workers, processes)
    if block:
        serve_until_stopped(server)
    else:
        server._start()
    return server


def _itself(streamlet: Streamlet) -> Streamlet:
    return streamlet


def new_server(
    streamlet: Streamlet,
    make_another: Callable[[], Streamlet],
    port: int | None,
    workers: int,
    processes: int | None,
) -> Server:
    for name, count in (("workers", workers), ("processes", processes)):
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    _require_a_guard()
    runner = Runner(streamlet)
    declared = inspect.getattr_static(streamlet, "processes", None)
    if processes is None and not runner.is_by_record and type(declared) is int and declared > 1:
        log.warning(_PROCESSES_IGNORED, type(streamlet).__name__, declared, declared)
    processes = processes or runner.declared_processes
    address = listen_address(port, os.environ)
    require_free(address)
    if processes == 1:
        return Server(runner.descriptor, ThisProcess(runner, workers), address)
    from sidecar.sdk._pool import Pool  # Here, so that no other streamlet loads multiprocessing.

    return Server(runner.descriptor, Pool(runner, make_another, processes, workers), address)


def _require_a_guard() -> None:
    """A spawned process first runs its parent's main module, under another name."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__mp_main__":
            raise SystemExit(
                f"{frame.f_code.co_filename} calls serve() again in each process that it starts: "
                'put the call under `if __name__ == "__main__":`'
            )


def serve_until_stopped(server: Server) -> None:
    set_up_process()
    with _interrupted_by_sigterm():
        with contextlib.suppress(KeyboardInterrupt):
            server._start()
            server.wait()
        try:
            log.info("stopping")
            server.stop(_SIGNAL_GRACE_SECONDS)
        except KeyboardInterrupt:
            raise SystemExit("stopped by a second signal, without finishing") from None


@contextlib.contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C does, unless the author has a handler of their own."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    _forks.handle_sigterm(signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
