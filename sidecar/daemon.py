"""The `sidecar` command: wiring, signals and exit codes."""

import argparse
import asyncio
import gc
import os
import signal
import sys
import threading
import time
from importlib.util import find_spec
from typing import NoReturn

import structlog
import uvloop

from sidecar import __version__, config
from sidecar.config.settings import Settings
from sidecar.descriptor import Descriptor
from sidecar.kafka.log import KafkaLog
from sidecar.kafka.transactional_log import open_log
from sidecar.observability import streams
from sidecar.observability.journal import Journal, Throttle
from sidecar.observability.logs import configure_logging
from sidecar.observability.metrics import Metrics
from sidecar.observability.pages import pages
from sidecar.observability.pod_events import PodEvents
from sidecar.observability.probes import Probes
from sidecar.observability.server import PageServer
from sidecar.observability.tracing import start_tracing
from sidecar.process import GrpcStreamlet
from sidecar.records import KERNEL
from sidecar.records.allocator import reuse_large_buffers
from sidecar.runtime.events import Event, Observer, Reconfigured
from sidecar.runtime.log import LogRefused
from sidecar.runtime.stores import Stores
from sidecar.runtime.streamlet import StateDeclared, StreamletRefused
from sidecar.runtime.supervisor import Runtime
from sidecar.text.terminal import printable

logger = structlog.get_logger()

STOPPED, REFUSED, BAD_CONFIGURATION, CRASHED = 0, 1, 2, 70
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_NO_KERNEL = (
    "the compiled kernel is missing, and plain Python handles records at about 1/18 of the speed. "
    "Install a C compiler and Python's headers and then reinstall streamlet-sidecar, "
    "or set FLOW_KERNEL=python to accept that speed"
)
_NO_ENGINE = "states, timers and tables need the extra `state`: pip install '.[state]'"


def main() -> NoReturn:
    arguments = _parse_arguments()
    kernel_errors, kernel_warnings = _check_kernel()
    try:
        settings, warnings = _load_settings()
    except config.ConfigError as error:
        _reject([*error.problems, *kernel_errors], error.warnings)
    if kernel_errors:
        _reject(kernel_errors, warnings)
    warnings = [*warnings, *kernel_warnings]
    if arguments.check:
        # End quietly, as other commands do, when the reader is `head` or `grep -q`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        _tell("warning", warnings)
        streams.drain()
        print(config.describe(settings), flush=True)
        _exit(STOPPED)

    streams.make_nonblocking("stdout")
    configure_logging(settings.log_level, settings.log_format)
    for warning in warnings:
        logger.warning(warning)
    # What is loaded by now lives for ever, so the collector need not look at it again.
    gc.freeze()
    reuse_large_buffers()
    uvloop.run(_run_and_exit(settings, warnings))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sidecar",
        description="Runs beside a streamlet and does its Kafka work. Variables configure it.",
        epilog=config.help_text(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sidecar {__version__}")
    parser.add_argument(
        "--check", action="store_true", help="validate and print the settings, then exit"
    )
    return parser.parse_args()


def _load_settings(discovered: Descriptor | None = None) -> tuple[Settings, list[str]]:
    settings, warnings = config.load_settings(os.environ, discovered=discovered)
    if settings.store and not find_spec("rocksdict"):
        raise config.ConfigError([_NO_ENGINE], warnings)
    return settings, warnings


def _check_kernel() -> tuple[list[str], list[str]]:
    """The errors and the warnings."""
    wanted = os.environ.get("FLOW_KERNEL", "").strip().lower()
    if KERNEL == "compiled" or wanted == "python":
        return [], []
    if wanted == "compiled":
        return [f"FLOW_KERNEL: is compiled, but {_NO_KERNEL}"], []
    return [], [_NO_KERNEL]


async def _run_and_exit(settings: Settings, warned_of: list[str]) -> NoReturn:
    try:
        code = await _run(settings, warned_of)
    except Exception:
        logger.exception("the sidecar has crashed; nothing uncommitted is lost")
        code = CRASHED
    _exit(code)


def _open_stores(settings: Settings, log: KafkaLog) -> Stores | None:
    if settings.store is None:
        return None
    # Loaded on demand, since most streamlets keep nothing.
    from sidecar.state.rocksdb import RocksDb
    from sidecar.state.stores import KafkaStores

    directory = settings.store.directory / f"{settings.pipeline}.{settings.streamlet}"
    return KafkaStores(settings, log, lambda: RocksDb(directory), time.monotonic)


async def _run(settings: Settings, warned_of: list[str]) -> int:
    log = open_log(settings)
    stores = _open_stores(settings, log)
    runtime = Runtime(settings, log, GrpcStreamlet(settings), time.monotonic, stores)
    metrics = Metrics(runtime)
    probes = Probes(settings.state_dir, lambda: [each.message for each in runtime.not_ready()])
    try:
        served = pages(runtime, metrics, probes)
        PageServer(settings.metrics_host, settings.metrics_port, served).start()
    except OSError as error:
        where = f"{settings.metrics_host or '*'}:{settings.metrics_port}"
        _tell("error", [f"FLOW_METRICS_HOST, FLOW_METRICS_PORT: cannot listen on {where}: {error}"])
        return BAD_CONFIGURATION
    _stop_on_signals(runtime)
    logger.info(
        "starting",
        version=__version__,
        kernel=KERNEL,
        pipeline=settings.pipeline,
        streamlet=settings.streamlet,
    )

    pod = PodEvents(settings.pod_name, settings.pod_namespace, settings.streamlet)
    observers: list[Observer] = [metrics.observe, Journal(settings, pod.enqueue).observe]
    if spans := start_tracing(settings):
        observers.append(spans.observe)

    async with asyncio.TaskGroup() as tasks:
        helpers = [tasks.create_task(probes.run()), tasks.create_task(pod.run())]
        try:
            await _deliver(runtime, _isolated(observers), warned_of)
        except config.ConfigError as error:
            logger.error("the settings do not fit the streamlet", problems=error.problems)
            return BAD_CONFIGURATION
        except StreamletRefused as refusal:
            logger.error("the streamlet is refused", problems=refusal.problems)
            return REFUSED
        except LogRefused as refusal:
            logger.error("the cluster is refused", problem=str(refusal))
            return BAD_CONFIGURATION
        finally:
            for helper in helpers:
                helper.cancel()
            # The probe files go first, since the spans may take all the time that is left.
            await asyncio.wait(helpers)
            if spans:
                spans.close()
    logger.info("stopped")
    return STOPPED


async def _deliver(runtime: Runtime, observe: Observer, warned_of: list[str]) -> None:
    """With no descriptor deployed, only discovery tells what the streamlet keeps."""
    while not runtime.is_asked_to_stop:
        try:
            await runtime.run(observe)
        except StateDeclared as declared:
            settings, warnings = _load_settings(declared.descriptor)
            for warning in (each for each in warnings if each not in warned_of):
                logger.warning(warning)
            log = open_log(settings)
            runtime.load(settings, log, GrpcStreamlet(settings), _open_stores(settings, log))
            observe(Reconfigured(settings))


def _isolated(observers: list[Observer]) -> Observer:
    """A bug in one observer reaches neither delivery nor the other observers."""
    throttle = Throttle()

    def observe(event: Event) -> None:
        for observer in observers:
            try:
                observer(event)
            except Exception:
                if throttle.allows((observer, type(event).__name__)):
                    logger.exception("an observer failed; delivery goes on")

    return observe


def _stop_on_signals(runtime: Runtime) -> None:
    loop = asyncio.get_running_loop()
    # The runtime keeps its own deadlines. This is for when the loop itself is stuck, and is why the
    # handler is Python's and not the loop's.
    last_resort = threading.Timer(runtime.settings.shutdown_timeout * 0.96, os._exit, [STOPPED])

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        last_resort.start()
        loop.call_soon_threadsafe(runtime.stop)

    for number in _STOP_SIGNALS:
        # Only SIGHUP can be ignored by now, under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)


def _reject(errors: list[str], warnings: list[str]) -> NoReturn:
    _tell("error", errors)
    _tell("warning", warnings)
    _exit(BAD_CONFIGURATION)


def _tell(severity: str, lines: list[str]) -> None:
    for line in lines:
        print(f"{severity}: {printable(line)}", file=sys.stderr)


def _exit(code: int) -> NoReturn:
    streams.drain()
    # Python's own exit waits for threads, and one may be stuck in a DNS lookup or a token request.
    os._exit(code)
