"""Each batch as an OpenTelemetry span, from its sending to its answer.

A span has no key, value or error text: the streamlet's errors may quote a record, and traces are
read by more people than logs.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from itertools import chain, islice, repeat

import structlog
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Span, SpanContext, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sidecar import __version__
from sidecar.config.settings import Settings
from sidecar.delivery.commands import Send
from sidecar.delivery.events import BatchEnded, Outcome
from sidecar.delivery.types import Failure
from sidecar.observability.journal import Throttle
from sidecar.records import Columns, split_column
from sidecar.records.layout import read_int32s
from sidecar.runtime.events import Event, Reconfigured

logger = structlog.get_logger()

_TRACEPARENT = b"traceparent"
_LONGEST_TRACEPARENT = 512
_LONGEST_FLUSH = 2.0
# A span with 128 links takes 100 kB, so the library's queue of 2,048 could take 200 MB.
_MAX_QUEUED, _MAX_EXPORTED = 256, 128
_W3C = TraceContextTextMapPropagator()


class Spans:
    """An observer. Spans are exported by a thread, from a bounded queue that drops when full."""

    def __init__(self, settings: Settings, exporter: str, protocol: str) -> None:
        library_log = logging.getLogger("opentelemetry")
        library_log.handlers, library_log.propagate = [_ThrottledHandler()], False
        limits = SpanLimits()
        self._provider = TracerProvider(
            resource=_resource(settings), span_limits=limits, shutdown_on_exit=False
        )
        self._provider.add_span_processor(_processor(_exporter(exporter, protocol)))
        self._tracer = self._provider.get_tracer("streamlet-sidecar", __version__)
        self._max_links = limits.max_links
        self._inlets = {inlet.name: inlet for inlet in settings.inlets}
        self._flush_time = min(
            _LONGEST_FLUSH, (settings.shutdown_timeout - settings.drain_time) / 2
        )
        self._open: dict[int, Span] = {}

    def observe(self, event: Event) -> None:
        match event:
            case Send() if not event.timer:
                self._start(event)
            case Reconfigured(settings):
                self._inlets = {inlet.name: inlet for inlet in settings.inlets}
            case BatchEnded(batch_id, _, outcome, _, failure) if batch_id in self._open:
                _end(self._open.pop(batch_id), outcome, failure)

    def close(self) -> None:
        """Export what is left, but do not wait long for a collector that is away."""
        for span in self._open.values():
            _end(span, Outcome.INTERRUPTED, None)
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(self._flush_time)
        if flushing.is_alive():
            logger.warning("the last spans were not exported in time")

    def _start(self, send: Send) -> None:
        inlet, records = self._inlets[send.partition.inlet], send.records
        for_the_sampler = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": inlet.topic,
            "messaging.destination.partition.id": str(send.partition.number),
            "messaging.consumer.group.name": inlet.group,
        }
        span = self._tracer.start_span(
            f"process {inlet.topic}", kind=SpanKind.CONSUMER, attributes=for_the_sampler
        )
        if not span.is_recording():
            return
        span.set_attributes(
            {
                "messaging.client.id": inlet.connection.client_id,
                "messaging.batch.message_count": len(records),
                "flow.inlet": inlet.name,
                "flow.batch.first_offset": records.offset_at(0),
                "flow.batch.last_offset": records.offset_at(-1),
                "flow.batch.redelivery": send.is_redelivery,
            }
        )
        for index, header in islice(_traceparents(records), self._max_links):
            if (context := _parse(header)).is_valid:
                span.add_link(context, {"messaging.kafka.offset": records.offset_at(index)})
        self._open[send.batch_id] = span


def _end(span: Span, outcome: Outcome, failure: Failure | None) -> None:
    span.set_attribute("flow.batch.outcome", outcome.value)
    if failure or outcome is Outcome.INTERRUPTED:
        span.set_attribute("error.type", failure.fault.value if failure else outcome.value)
        span.set_status(StatusCode.ERROR)
    if failure and failure.offset is not None:
        span.set_attribute("flow.batch.failed_offset", failure.offset)
    span.end()


def _traceparents(records: Columns) -> Iterator[tuple[int, bytes]]:
    """Each distinct header, with the index of the first record that has it."""
    if _TRACEPARENT not in records.header_keys:
        return
    counts = enumerate(read_int32s(records.header_counts))
    owners = chain.from_iterable(repeat(index, count) for index, count in counts)
    names = split_column(records.header_key_lengths, records.header_keys)
    values = split_column(records.header_value_lengths, records.header_values)
    seen = set()
    for index, name, value in zip(owners, names, values, strict=True):
        if name == _TRACEPARENT and value and value not in seen:
            seen.add(value)
            yield index, value


def _parse(header: bytes) -> SpanContext:
    carrier = {"traceparent": header[:_LONGEST_TRACEPARENT].decode("latin-1")}
    return get_current_span(_W3C.extract(carrier)).get_span_context()


def _resource(settings: Settings) -> Resource:
    ours = {"service.name": f"{settings.pipeline}.{settings.streamlet}"}
    if settings.pod_name and settings.pod_namespace:
        ours |= {"k8s.pod.name": settings.pod_name, "k8s.namespace.name": settings.pod_namespace}
    return Resource.create({**ours, **OTELResourceDetector().detect().attributes})


def _processor(exporter: SpanExporter) -> BatchSpanProcessor:
    if os.getenv("OTEL_BSP_MAX_QUEUE_SIZE") or os.getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"):
        return BatchSpanProcessor(exporter)
    return BatchSpanProcessor(exporter, _MAX_QUEUED, max_export_batch_size=_MAX_EXPORTED)


def _exporter(name: str, protocol: str) -> SpanExporter:
    """Each reads its endpoint, headers and certificates from the standard variables."""
    if name == "console":
        return ConsoleSpanExporter(out=sys.stdout)
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name}")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol}")


class _ThrottledHandler(logging.Handler):
    """With the collector away, the library complains of every retry and every dropped span."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._throttle = Throttle()

    def emit(self, record: logging.LogRecord) -> None:
        if self._throttle.allows((record.pathname, record.lineno)):
            # Its complaint about a malformed header would quote the header, which is often a key.
            is_about_a_header = "header" in str(record.msg).lower()
            said = str(record.msg) if is_about_a_header else record.getMessage()
            logger.warning("tracing error", error=said)
