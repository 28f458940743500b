"""Sets up the log: one line an event, on stderr."""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from sidecar.text.terminal import printable


def configure_logging(level: str = "info", style: str = "auto") -> None:
    is_terminal = sys.stderr.isatty()
    rendering: list[Processor] = [structlog.processors.JSONRenderer()]
    if style == "console" or (style == "auto" and is_terminal):
        rendering = [_escape, structlog.dev.ConsoleRenderer(colors=is_terminal, sort_keys=False)]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            *rendering,
            _write,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.ReturnLoggerFactory(),
    )
    # Whatever our own level: aiokafka's DEBUG lines hold record values and SASL exchanges.
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.captureWarnings(True)
    # aiokafka also complains once for each connection, where we explain the cause once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def _write(_logger: Any, _method: str, line: Any) -> str:
    """structlog's own writers hold a lock, on which a finalizer that logs would deadlock."""
    sys.stderr.write(f"{line}\n")
    return ""


def _escape(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """A streamlet's error text must not break the line or drive the terminal."""
    if "exception" in event:
        event["traceback"] = event.pop("exception")
    return {key: printable(v) if isinstance(v, str) else v for key, v in event.items()}


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger = structlog.get_logger()
        log = logger.error if record.levelno >= logging.ERROR else logger.warning
        try:
            message = record.getMessage()
        except Exception:
            # A library's bad format string must not raise in the code that logged it.
            message = str(record.msg)
        log(message, logger=record.name, exc_info=record.exc_info)
