"""Decides from the `OTEL_` variables whether to trace. Only then is OpenTelemetry imported."""

import os
from typing import TYPE_CHECKING

import structlog

from sidecar.config.settings import Settings

if TYPE_CHECKING:
    from sidecar.observability.spans import Spans

logger = structlog.get_logger()

_DESTINATIONS = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def start_tracing(settings: Settings) -> "Spans | None":
    """Tracing that cannot start is one warning. It is no reason to stop delivering."""
    given = {
        name: value.strip().lower()
        for name, value in os.environ.items()
        if name.startswith("OTEL_") and value.strip()
        # Kubernetes sets such variables for a Service named, say, otel-collector.
        if "_SERVICE_HOST" not in name and "_PORT" not in name
    }
    exporter = given.get("OTEL_TRACES_EXPORTER", "otlp")
    if not given or exporter == "none" or given.get("OTEL_SDK_DISABLED") == "true":
        return None
    if not any(name in given for name in _DESTINATIONS):
        logger.warning("tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT is not set")
        return None
    protocol = given.get("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    protocol = given.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol)
    try:
        from sidecar.observability.spans import Spans

        spans = Spans(settings, exporter, protocol)
    except ImportError:
        logger.warning(
            "tracing is off: OTEL_ variables are set, but the otel extra is not installed",
            hint="in the checkout, run pip install '.[otel]'",
        )
    except Exception as error:
        logger.warning("tracing is off: an OTEL_ variable is not valid", error=str(error))
    else:
        logger.info("tracing is on", exporter=exporter, protocol=protocol)
        return spans
    return None
