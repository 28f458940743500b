"""`serve`: a streamlet's life, from its start hook to its stop hook."""

import contextlib
import gc
import logging
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from sidecar.records.allocator import reuse_large_buffers
from sidecar.sdk._address import listen_address, require_free
from sidecar.sdk._compiled import COMPILED
from sidecar.sdk._runner import Runner
from sidecar.sdk._service import Service
from sidecar.sdk._streamlet import Streamlet
from sidecar.sdk._threads import require_other_thread, wait_for

log = logging.getLogger("sidecar.sdk")

# Leaves the stop hook a third of the 30 s that Kubernetes allows by default.
_SIGNAL_GRACE_SECONDS = 20.0
_NOT_COMPILED = (
    "the SDK in %s has no compiled code, and handles records at less than half its speed. "
    "If that is a checkout, import the installed package instead. Otherwise install a C compiler "
    "and Python's headers and then reinstall streamlet-sidecar, or set FLOW_KERNEL=python to "
    "accept that speed"
)


class Server:
    """A streamlet that is being served. `serve` makes these."""

    def __init__(self, runner: Runner, address: str, workers: int) -> None:
        # As FLOW_PROCESS_ADDRESS spells it.
        self.address = address
        # 0 on a Unix socket.
        self.port = 0
        self._runner = runner
        self._service = Service(runner, workers)
        self._start_hook_finished = False
        self._stopping = threading.Lock()
        self._stopped = threading.Event()

    def _start(self) -> None:
        if not COMPILED and os.environ.get("FLOW_KERNEL", "").strip().lower() != "python":
            log.warning(_NOT_COMPILED, Path(__file__).parents[1])
        self._runner.start()
        self._start_hook_finished = True
        try:
            self.port = wait_for(self._service.listen(self.address))
        except Exception:
            self.stop()
            raise
        if self.port:
            self.address = f"{self.address.rpartition(':')[0]}:{self.port}"
        log.info("streamlet %s is listening on %s", self._runner.descriptor.name, self.address)

    def stop(self, grace: float | None = 2.0) -> None:
        """Give running batches `grace` seconds to be answered, then run the stop hook."""
        require_other_thread()
        with self._stopping:
            if self._stopped.is_set():
                return
            try:
                wait_for(self._service.stop(grace))
                if self._start_hook_finished:
                    self._runner.stop()
            finally:
                self._stopped.set()

    def wait(self) -> None:
        """Block until the server has stopped."""
        self._stopped.wait()


def serve(
    streamlet: Streamlet, port: int | None = None, block: bool = True, workers: int = 32
) -> Server:
    """Run the start hook, then listen on loopback for the sidecar.

    Without `port`, it listens where FLOW_PROCESS_ADDRESS or FLOW_PROCESS_PORT says, or on 9010.
    With `block`, it returns once SIGTERM or Ctrl-C has stopped it cleanly. `workers` is the most
    batches that a synchronous `process` runs at once.
    """
    if workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    runner = Runner(streamlet)
    address = listen_address(port, os.environ)
    require_free(address)
    server = Server(runner, address, workers)
    if not block:
        server._start()
        return server
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    reuse_large_buffers()
    _quieten_garbage_collector()
    with _interrupted_by_sigterm():
        with contextlib.suppress(KeyboardInterrupt):
            server._start()
            server.wait()
        try:
            log.info("stopping")
            server.stop(_SIGNAL_GRACE_SECONDS)
        except KeyboardInterrupt:
            raise SystemExit("stopped by a second signal, without finishing") from None
    return server


@contextlib.contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C does, unless the author has a handler of their own."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _quieten_garbage_collector() -> None:
    """A batch is thousands of objects that die together, and none of them is in a cycle.

    By default the collector would visit each of them several times before then.
    """
    young, *older = gc.get_threshold()
    if 0 < young < 20_000:
        gc.set_threshold(20_000, *older)
