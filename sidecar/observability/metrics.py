"""Counts the runtime's events, a batch at a time, and reads gauges only when scraped."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from sidecar import __version__
from sidecar.config.settings import Settings
from sidecar.delivery import events as delivery
from sidecar.delivery.commands import Send
from sidecar.delivery.types import TIMERS, Reason
from sidecar.observability.metric_table import Metric
from sidecar.observability.streams import dropped_lines
from sidecar.records import KERNEL
from sidecar.runtime import events
from sidecar.runtime.stores import StoreStatus
from sidecar.runtime.supervisor import Runtime

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_FENCING = (Reason.PRODUCER_FENCED, Reason.REBALANCING, Reason.FENCED_INSTANCE)


class _Histogram:
    def __init__(self) -> None:
        # Not cumulative. The last is for all that is past the largest bound.
        self.counts = [0] * (len(_BUCKETS) + 1)
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.sum += seconds


class _Counted(Collector):
    """Plain numbers, which only the event loop touches. The library's take a lock each time."""

    def __init__(self, settings: Settings) -> None:
        # By a label's value, or by a tuple of them where there is not just one.
        self.series: dict[Metric, defaultdict[Any, Any]] = {}
        self.add_series(settings)

    def add_series(self, settings: Settings) -> None:
        inlets = [inlet.name for inlet in settings.inlets]
        if settings.store and settings.store.declared.timers:
            inlets.append(TIMERS)
        # Each series is there from the start, or `increase()` would miss its first event.
        known: dict[tuple[str, ...], list[Any]] = {
            (): [()],
            ("inlet",): inlets,
            ("outlet",): [outlet.name for outlet in settings.outlets],
            ("inlet", "outcome"): [(i, outcome) for i in inlets for outcome in delivery.Outcome],
            ("outcome",): ["committed", "aborted"],
        }
        absent = {Metric.THROTTLED, Metric.LOG_DROPPED, Metric.RESTORED}
        if not settings.is_exactly_once:
            absent |= {Metric.TRANSACTIONS, Metric.FENCED}
        for metric in Metric:
            _, kind, labels, _ = metric.value
            if kind != "gauge" and metric not in absent:
                new = _Histogram if kind == "histogram" else int
                series = self.series.setdefault(metric, defaultdict(new))
                series |= {each: new() for each in known[labels] if each not in series}

    def collect(self) -> Iterator[CounterMetricFamily | HistogramMetricFamily]:
        bounds = [*map(floatToGoString, _BUCKETS), "+Inf"]
        for metric, series in self.series.items():
            name, kind, labels, help_text = metric.value
            counters = CounterMetricFamily(name, help_text, labels=labels)
            histograms = HistogramMetricFamily(name, help_text, labels=labels)
            for key, value in series.items():
                values = key if isinstance(key, tuple) else (key,)
                if kind == "counter":
                    counters.add_metric(values, value)
                else:
                    buckets = list(zip(bounds, accumulate(value.counts), strict=True))
                    histograms.add_metric(values, buckets, value.sum)
            yield counters if kind == "counter" else histograms


class Metrics:
    def __init__(self, runtime: Runtime) -> None:
        self._counted = counted = _Counted(runtime.settings)
        self._series = series = counted.series
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(_Gauges(runtime))
        prometheus.ProcessCollector(registry=self._registry)
        self._registry.register(counted)
        # Every batch counts in these.
        self._records_in, self._bytes_in = series[Metric.RECORDS_IN], series[Metric.BYTES_IN]
        self._records_out, self._bytes_out = series[Metric.RECORDS_OUT], series[Metric.BYTES_OUT]
        self._batches, self._streamlet_time = series[Metric.BATCHES], series[Metric.STREAMLET_TIME]
        self._produce_time = series[Metric.PRODUCE_TIME]

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def observe(self, event: events.Event) -> None:
        of = self._series
        match event:
            case Send():
                inlet, records = event.partition.inlet, event.records
                if event.left_over:
                    records = records.slice(event.left_over, records.count)
                self._records_in[inlet] += records.count
                self._bytes_in[inlet] += records.payload_bytes
                if event.is_redelivery:
                    of[Metric.REDELIVERIES][inlet] += 1
            case delivery.BatchEnded():
                inlet = event.partition.inlet
                self._batches[inlet, event.outcome] += 1
                if event.outcome is not delivery.Outcome.INTERRUPTED:
                    self._streamlet_time[inlet].observe(event.seconds)
            case events.Written():
                self._produce_time[event.inlet].observe(event.seconds)
                for outlet, records in event.emits.items():
                    self._records_out[outlet] += records.count
                    self._bytes_out[outlet] += records.payload_bytes
            case events.Committed(inlet, seconds, None):
                of[Metric.COMMIT_TIME][inlet].observe(seconds)
            case events.Committed(inlet):
                of[Metric.COMMIT_FAILURES][inlet] += 1
            case delivery.TransactionEnded(failure):
                of[Metric.TRANSACTIONS]["aborted" if failure else "committed"] += 1
                of[Metric.FENCED][()] += failure is not None and failure.reason in _FENCING
            case events.WriteFailed(inlet, reason) if reason is not Reason.QUOTA:
                of[Metric.WRITE_FAILURES][inlet] += 1
            case delivery.Discarded(outlet, count):
                of[Metric.DISCARDED][outlet] += count
            case events.EmitsNearExpiry(outlet, _, count):
                of[Metric.NEAR_EXPIRY][outlet] += count
            case events.NullsFlattened(inlet, count):
                of[Metric.NULLS][inlet] += count
            case delivery.HeaderKeysRepaired(inlet, count):
                of[Metric.HEADER_KEYS][inlet] += count
            case delivery.LossPassed(partition, offset, resumed_at) if resumed_at > offset:
                of[Metric.LOST][partition.inlet] += resumed_at - offset
            case delivery.LossPassed(partition):
                of[Metric.OFFSET_RESETS][partition.inlet] += 1
            case delivery.RecordSkipped(partition):
                of[Metric.SKIPPED][partition.inlet] += 1
            case events.OffsetsVanished(inlet):
                of[Metric.OFFSET_RESETS][inlet] += 1
            case events.Rebalanced(inlet):
                of[Metric.REBALANCES][inlet] += 1
            case events.Connected(is_reconnect=True):
                of[Metric.RECONNECTS][()] += 1
            case events.Reconfigured(settings):
                self._counted.add_series(settings)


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
        if settings.store and (status := runtime.store_status()):
            yield from _store_samples(status, has_timers=bool(settings.store.declared.timers))
        inlets = {inlet.name: inlet for inlet in settings.inlets}
        for lane in snapshot.lanes:
            number = str(lane.partition.number)
            labels = (lane.partition.inlet, number)
            in_flight = lane.is_in_flight
            stalled = snapshot.taken_at - lane.stall.since if lane.stall else 0
            yield Metric.IN_FLIGHT, labels, in_flight
            yield Metric.STALLED, labels, stalled
            if lane.stall:
                yield Metric.STALL_REASON, (*labels, lane.stall.failure.reason.value), 1
            if (inlet := inlets.get(lane.partition.inlet)) is None:
                continue
            if lane.lag is not None:
                yield Metric.LAG, labels, lane.lag
            if settings.jvm_metrics:
                yield Metric.JVM_IN_FLIGHT, labels, in_flight
                yield Metric.JVM_STALLED, labels, stalled
                if lane.lag is not None:
                    topic = inlet.topic.replace(".", "_")
                    yield Metric.JVM_LAG, (inlet.connection.client_id, topic, number), lane.lag


def _store_samples(
    status: StoreStatus, *, has_timers: bool
) -> Iterator[tuple[Metric, tuple[str, ...], float]]:
    yield Metric.STORE_BYTES, (), status.nbytes
    for name, count in status.records_read.items():
        yield Metric.RESTORED, (name,), count
    for task in status.tasks:
        labels = (str(task.number),)
        yield Metric.RESTORING, labels, task.is_restoring
        if task.remaining is not None:
            yield Metric.RESTORE_REMAINING, labels, task.remaining
        if has_timers and not task.is_restoring:
            yield Metric.TIMER_LATENESS, labels, task.timer_lateness
