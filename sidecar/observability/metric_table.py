"""Every metric. This table is also their documentation: `docs/metrics.md` is checked against it."""

from enum import Enum
from typing import Literal, NamedTuple


class Definition(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


_INLET, _OUTLET, _PARTITION = ("inlet",), ("outlet",), ("inlet", "partition")


class Metric(Enum):
    value: Definition

    LAG = Definition(
        "flow_partition_lag",
        "gauge",
        _PARTITION,
        "Consumer lag: the end offset, at most 3 s old, minus the committed offset.",
    )
    STALLED = Definition(
        "flow_partition_stalled_seconds",
        "gauge",
        _PARTITION,
        "Time since the partition was first blocked at its committed offset. 0 while healthy.",
    )
    STALL_REASON = Definition(
        "flow_partition_stall_reason",
        "gauge",
        (*_PARTITION, "reason"),
        "1 while the partition is stalled for this reason. The runbook lists the reasons.",
    )
    IN_FLIGHT = Definition(
        "flow_batches_in_flight", "gauge", _PARTITION, "Batches with the streamlet: 0 or 1."
    )
    RECORDS_IN = Definition(
        "flow_records_in_total",
        "counter",
        _INLET,
        "Records sent to the streamlet, redeliveries included. What a partial acknowledgement "
        "leaves over counts once.",
    )
    BYTES_IN = Definition(
        "flow_bytes_in_total", "counter", _INLET, "Their keys, values and headers, in bytes."
    )
    RECORDS_OUT = Definition(
        "flow_records_out_total",
        "counter",
        _OUTLET,
        "Emits that the broker confirmed, even if their transaction was then aborted.",
    )
    BYTES_OUT = Definition(
        "flow_bytes_out_total",
        "counter",
        _OUTLET,
        "Their keys, values and headers, in bytes before compression.",
    )
    DISCARDED = Definition(
        "flow_records_discarded_total", "counter", _OUTLET, "Emits to an outlet that has no topic."
    )
    NEAR_EXPIRY = Definition(
        "flow_emits_near_expiry_total",
        "counter",
        _OUTLET,
        "Emits whose timestamp is so old that the outlet's retention deletes them at once or soon.",
    )
    BATCHES = Definition(
        "flow_batches_total",
        "counter",
        ("inlet", "outcome"),
        "Batches by outcome: acknowledged, partial (only its first records were), failed, "
        "interrupted (the gRPC stream ended), dropped (the partition had moved, or an abort had "
        "taken it back) or deferred (its emits found no room).",
    )
    REDELIVERIES = Definition(
        "flow_redeliveries_total", "counter", _INLET, "Batches that were sent again."
    )
    STREAMLET_TIME = Definition(
        "flow_streamlet_seconds", "histogram", _INLET, "Time from sending a batch to its answer."
    )
    PRODUCE_TIME = Definition(
        "flow_produce_seconds",
        "histogram",
        _INLET,
        "Time for the broker to confirm all of a batch's emits.",
    )
    COMMIT_TIME = Definition(
        "flow_commit_seconds", "histogram", _INLET, "Time for the broker to store a commit."
    )
    WRITE_FAILURES = Definition(
        "flow_write_failures_total",
        "counter",
        _INLET,
        "Failed attempts to write a batch's emits. Each is tried again.",
    )
    COMMIT_FAILURES = Definition(
        "flow_commit_failures_total", "counter", _INLET, "Failed attempts to commit."
    )
    TRANSACTIONS = Definition(
        "flow_transactions_total",
        "counter",
        ("outcome",),
        "With exactly-once: transactions that were committed or aborted.",
    )
    FENCED = Definition(
        "flow_transactions_fenced_total",
        "counter",
        (),
        "With exactly-once: the aborted ones that had lost a partition or their producer epoch.",
    )
    RESTORING = Definition(
        "flow_restoring",
        "gauge",
        ("partition",),
        "With a store: 1 while the partition waits for its changelog and tables to be read.",
    )
    RESTORE_REMAINING = Definition(
        "flow_restore_remaining_offsets",
        "gauge",
        ("partition",),
        "With a store: offsets of the changelog and the tables that are still to be read.",
    )
    RESTORED = Definition(
        "flow_restored_records_total",
        "counter",
        ("store",),
        "With a store: records read into it, from the changelog or from the table of that name.",
    )
    STORE_BYTES = Definition("flow_store_bytes", "gauge", (), "With a store: its size on the disk.")
    TIMER_LATENESS = Definition(
        "flow_timer_lateness_seconds",
        "gauge",
        ("partition",),
        "With timers: how long the oldest that has not fired has been due.",
    )
    THROTTLED = Definition(
        "flow_throttled_seconds_total",
        "counter",
        ("port", "quota"),
        "Time that a broker's quota made the port wait: produce, fetch or request.",
    )
    LOST = Definition(
        "flow_lost_offsets_total",
        "counter",
        _INLET,
        "Offsets that Kafka no longer had, passed under FLOW_ON_DATA_LOSS=continue.",
    )
    SKIPPED = Definition(
        "flow_records_skipped_total", "counter", _INLET, "Records skipped by `flow skip`."
    )
    OFFSET_RESETS = Definition(
        "flow_offset_resets_total",
        "counter",
        _INLET,
        "Times that committed offsets vanished, or their log was recreated or truncated.",
    )
    NULLS = Definition(
        "flow_nulls_flattened_total",
        "counter",
        _INLET,
        "Null values and header values delivered as empty over ankka.flow.v1.",
    )
    HEADER_KEYS = Definition(
        "flow_header_keys_replaced_total",
        "counter",
        _INLET,
        "Header keys that were null or not UTF-8.",
    )
    REBALANCES = Definition(
        "flow_rebalances_total", "counter", _INLET, "Assignments received, the first included."
    )
    RECONNECTS = Definition(
        "flow_reconnects_total", "counter", (), "Reconnections to the streamlet."
    )
    LOG_DROPPED = Definition(
        "flow_log_lines_dropped_total",
        "counter",
        (),
        "Lines that stderr or stdout did not take: a pipe was full or closed, or a disk full.",
    )
    BUFFERED = Definition(
        "flow_buffered_bytes",
        "gauge",
        (),
        "Bytes fetched, decompressed, with the streamlet, emitted, or waiting to be written.",
    )
    READY = Definition("flow_ready", "gauge", (), "1 while /readyz succeeds.")
    NOT_READY_REASON = Definition(
        "flow_not_ready_reason", "gauge", ("reason",), "1 while /readyz fails for this reason."
    )
    TASKS = Definition("flow_tasks", "gauge", (), "The daemon's asyncio tasks.")
    BUILD = Definition(
        "flow_build_info",
        "gauge",
        ("version", "kernel", "pipeline", "streamlet"),
        "Always 1. The kernel is compiled or python.",
    )

    JVM_IN_FLIGHT = Definition(
        "ankka_flow_sidecar_in_flight",
        "gauge",
        _PARTITION,
        "flow_batches_in_flight, by the JVM sidecar's name.",
    )
    JVM_STALLED = Definition(
        "ankka_flow_sidecar_stalled_seconds",
        "gauge",
        _PARTITION,
        "flow_partition_stalled_seconds, by the JVM sidecar's name.",
    )
    JVM_LAG = Definition(
        "kafka_consumer_consumer_fetch_manager_metrics_records_lag",
        "gauge",
        ("client_id", "topic", "partition"),
        "flow_partition_lag, by the JVM sidecar's name. The topic has _ for each dot.",
    )
