"""The `sidecar` command: wiring, signals and exit codes."""

import argparse
import asyncio
import gc
import os
import signal
import sys
import threading
import time
from typing import NoReturn

import structlog
import uvloop

from sidecar import __version__, config
from sidecar.config.settings import Settings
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
from sidecar.runtime.events import Event, Observer
from sidecar.runtime.log import LogRefused
from sidecar.runtime.streamlet import StreamletRefused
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


def main() -> NoReturn:
    arguments = _parse_arguments()
    kernel_errors, kernel_warnings = _check_kernel()
    try:
        settings, warnings = config.load_settings(os.environ)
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
    uvloop.run(_run_and_exit(settings))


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


def _check_kernel() -> tuple[list[str], list[str]]:
    """The errors and the warnings."""
    wanted = os.environ.get("FLOW_KERNEL", "").strip().lower()
    if KERNEL == "compiled" or wanted == "python":
        return [], []
    if wanted == "compiled":
        return [f"FLOW_KERNEL: is compiled, but {_NO_KERNEL}"], []
    return [], [_NO_KERNEL]


async def _run_and_exit(settings: Settings) -> NoReturn:
    try:
        code = await _run(settings)
    except Exception:
        logger.exception("the sidecar has crashed; nothing uncommitted is lost")
        code = CRASHED
    _exit(code)


async def _run(settings: Settings) -> int:
    runtime = Runtime(settings, open_log(settings), GrpcStreamlet(settings), time.monotonic)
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
            await runtime.run(_isolated(observers))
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
