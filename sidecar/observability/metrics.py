"""Counts the runtime's events, a batch at a time, and reads gauges only when scraped."""

import asyncio
from collections.abc import Iterator
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from sidecar import __version__
from sidecar.delivery import events as delivery
from sidecar.delivery.commands import Send
from sidecar.delivery.types import Reason
from sidecar.observability.metric_table import Metric
from sidecar.observability.streams import dropped_lines
from sidecar.records import KERNEL
from sidecar.runtime import events
from sidecar.runtime.supervisor import Runtime

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, runtime: Runtime) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(_Gauges(runtime))
        prometheus.ProcessCollector(registry=self._registry)
        self._families: dict[Metric, Any] = {}
        self._series: dict[tuple[Metric, tuple[str, ...]], Any] = {}
        inlets = [inlet.name for inlet in runtime.settings.inlets]
        # Each series is there from the start, or `increase()` would miss its first event.
        known: dict[tuple[str, ...], list[tuple[str, ...]]] = {
            (): [()],
            ("inlet",): [(inlet,) for inlet in inlets],
            ("outlet",): [(outlet.name,) for outlet in runtime.settings.outlets],
            ("inlet", "outcome"): [(i, outcome) for i in inlets for outcome in delivery.Outcome],
        }
        for metric in Metric:
            name, kind, labels, help_text = metric.value
            if kind == "gauge" or metric in (Metric.THROTTLED, Metric.LOG_DROPPED):
                continue
            self._families[metric] = (
                prometheus.Counter(name, help_text, labels, registry=self._registry)
                if kind == "counter"
                else prometheus.Histogram(
                    name, help_text, labels, registry=self._registry, buckets=_BUCKETS
                )
            )
            for values in known[labels]:
                self._of(metric, *values)

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def observe(self, event: events.Event) -> None:
        of = self._of
        match event:
            case Send(partition=partition, records=records):
                of(Metric.RECORDS_IN, partition.inlet).inc(len(records))
                of(Metric.BYTES_IN, partition.inlet).inc(records.payload_bytes)
                if event.is_redelivery:
                    of(Metric.REDELIVERIES, partition.inlet).inc()
            case delivery.BatchEnded(_, partition, outcome, seconds):
                of(Metric.BATCHES, partition.inlet, outcome).inc()
                if outcome is not delivery.Outcome.INTERRUPTED:
                    of(Metric.STREAMLET_TIME, partition.inlet).observe(seconds)
            case events.Written(inlet, emits, seconds):
                of(Metric.PRODUCE_TIME, inlet).observe(seconds)
                for outlet, records in emits.items():
                    of(Metric.RECORDS_OUT, outlet).inc(len(records))
                    of(Metric.BYTES_OUT, outlet).inc(records.payload_bytes)
            case events.Committed(inlet, seconds, None):
                of(Metric.COMMIT_TIME, inlet).observe(seconds)
            case events.Committed(inlet):
                of(Metric.COMMIT_FAILURES, inlet).inc()
            case events.WriteFailed(inlet, reason) if reason is not Reason.QUOTA:
                of(Metric.WRITE_FAILURES, inlet).inc()
            case delivery.Discarded(outlet, count):
                of(Metric.DISCARDED, outlet).inc(count)
            case events.EmitsNearExpiry(outlet, _, count):
                of(Metric.NEAR_EXPIRY, outlet).inc(count)
            case events.NullsFlattened(inlet, count):
                of(Metric.NULLS, inlet).inc(count)
            case delivery.HeaderKeysRepaired(inlet, count):
                of(Metric.HEADER_KEYS, inlet).inc(count)
            case delivery.LossPassed(partition, offset, resumed_at) if resumed_at > offset:
                of(Metric.LOST, partition.inlet).inc(resumed_at - offset)
            case delivery.LossPassed(partition):
                of(Metric.OFFSET_RESETS, partition.inlet).inc()
            case delivery.RecordSkipped(partition):
                of(Metric.SKIPPED, partition.inlet).inc()
            case events.OffsetsVanished(inlet):
                of(Metric.OFFSET_RESETS, inlet).inc()
            case events.Rebalanced(inlet):
                of(Metric.REBALANCES, inlet).inc()
            case events.Connected(is_reconnect=True):
                of(Metric.RECONNECTS).inc()

    def _of(self, metric: Metric, *labels: str) -> Any:
        series = self._series.get((metric, labels))
        if series is None:
            family = self._families[metric]
            series = self._series[metric, labels] = family.labels(*labels) if labels else family
        return series


class _Gauges(Collector):
    """Made afresh from the machine at each scrape, so a revoked partition's series are gone."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[GaugeMetricFamily | CounterMetricFamily]:
        families: dict[Metric, GaugeMetricFamily | CounterMetricFamily] = {}
        for metric, labels, value in self._samples():
            if metric not in families:
                name, kind, label_names, help_text = metric.value
                family = GaugeMetricFamily if kind == "gauge" else CounterMetricFamily
                families[metric] = family(name, help_text, labels=label_names)
            families[metric].add_metric(labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[tuple[Metric, tuple[str, ...], float]]:
        runtime = self._runtime
        settings, snapshot = runtime.settings, runtime.snapshot()
        yield Metric.BUILD, (__version__, KERNEL, settings.pipeline, settings.streamlet), 1
        not_ready = sorted({each.reason.value for each in runtime.not_ready()})
        yield Metric.READY, (), not not_ready
        for reason in not_ready:
            yield Metric.NOT_READY_REASON, (reason,), 1
        for throttle in runtime.throttles():
            yield Metric.THROTTLED, (throttle.port, throttle.quota), throttle.total_seconds
        yield Metric.BUFFERED, (), snapshot.buffered_bytes
        yield Metric.LOG_DROPPED, (), dropped_lines()
        yield Metric.TASKS, (), len(asyncio.all_tasks())
        inlets = {inlet.name: inlet for inlet in settings.inlets}
        for lane in snapshot.lanes:
            inlet, number = inlets[lane.partition.inlet], str(lane.partition.number)
            labels = (inlet.name, number)
            in_flight = lane.is_in_flight
            stalled = snapshot.taken_at - lane.stall.since if lane.stall else 0
            yield Metric.IN_FLIGHT, labels, in_flight
            yield Metric.STALLED, labels, stalled
            if lane.stall:
                yield Metric.STALL_REASON, (*labels, lane.stall.failure.reason.value), 1
            if lane.lag is not None:
                yield Metric.LAG, labels, lane.lag
            if settings.jvm_metrics:
                yield Metric.JVM_IN_FLIGHT, labels, in_flight
                yield Metric.JVM_STALLED, labels, stalled
                if lane.lag is not None:
                    topic = inlet.topic.replace(".", "_")
                    yield Metric.JVM_LAG, (inlet.connection.client_id, topic, number), lane.lag
