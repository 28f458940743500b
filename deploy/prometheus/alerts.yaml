# Each runbook_url is a path in this repository. Put the address of your copy before it.
groups:
  - name: flow
    rules:
      # Only flow_build_info names the pipeline and the streamlet, so the rules join with this.
      # They need no labels of the target but job and instance.
      - record: flow:sidecar:info
        expr: group without (version, kernel) (flow_build_info)

      # Stalled partitions are left out, because they have an alert of their own.
      - record: flow:moving_lag:sum
        expr: |
          sum by (namespace, pipeline, streamlet, inlet) (
            max by (namespace, pipeline, streamlet, inlet, partition) (
              (flow_partition_lag unless flow_partition_stalled_seconds > 60)
              * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
            )
          )

      # By default, records that retention removed unread are a stall too, and fire this.
      - alert: FlowPartitionStalled
        expr: |
          (flow_partition_stalled_seconds > 300)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: partition {{ $labels.partition }} of
            inlet {{ $labels.inlet }} has been stalled for {{ $value | humanizeDuration }}
          description: "For the record and the cause: flow status {{ $labels.instance }}"
          runbook_url: docs/runbook.md#a-partition-is-stalled

      - alert: FlowLagGrowing
        expr: flow:moving_lag:sum > 1000 and deriv(flow:moving_lag:sum[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: inlet {{ $labels.inlet }} is
            {{ $value | humanize }} records behind, and falling further
          runbook_url: docs/runbook.md#lag-is-growing

      # An average, so that a streamlet that is up for a moment between crashes does not clear it.
      - alert: FlowNotReady
        expr: |
          (avg_over_time(flow_ready[2m]) < 0.5)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}.{{ $labels.streamlet }}: a sidecar is not ready"
          description: "For the reason: flow status {{ $labels.instance }}"
          runbook_url: docs/runbook.md#a-sidecar-is-not-ready

      # A dead sidecar exports nothing, which silences every other rule. These two go by what was
      # there in the last day.
      - alert: FlowSidecarDown
        expr: |
          last_over_time(flow:sidecar:info[1d]) and ignoring (pipeline, streamlet) up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: the sidecar at {{ $labels.instance }}
            does not answer
          runbook_url: docs/runbook.md#a-sidecar-is-down

      - alert: FlowStreamletAbsent
        expr: |
          group by (namespace, pipeline, streamlet) (last_over_time(flow:sidecar:info[1d]))
          unless group by (namespace, pipeline, streamlet) (flow_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}.{{ $labels.streamlet }} has no sidecar left"
          runbook_url: docs/runbook.md#a-sidecar-is-down

      - alert: FlowWritesFailing
        expr: |
          (increase(flow_write_failures_total[2m]) > 0 or increase(flow_commit_failures_total[2m]) > 0)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: writes or commits for inlet
            {{ $labels.inlet }} keep failing
          description: "For the broker's error: flow status {{ $labels.instance }}"
          runbook_url: docs/runbook.md#writes-are-failing

      # A few aborts are the normal price of a broker's restart, or a rebalance after a crash.
      - alert: FlowTransactionsAborting
        expr: |
          (increase(flow_transactions_total{outcome="aborted"}[3m]) > 0)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}.{{ $labels.streamlet }}: transactions keep aborting"
          description: "For the cause, see 'transaction aborted' in the log of {{ $labels.instance }}"
          runbook_url: docs/runbook.md#transactions-are-aborting

      # Not increase(): a sidecar usually meets the loss as it starts, before its first scrape.
      - alert: FlowDataLost
        expr: |
          (flow_lost_offsets_total > 0 unless flow_lost_offsets_total == flow_lost_offsets_total offset 1h)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: inlet {{ $labels.inlet }} passed records
            that Kafka had deleted
          runbook_url: docs/runbook.md#data-was-lost

      - alert: FlowOffsetsReset
        expr: |
          (flow_offset_resets_total > 0 unless flow_offset_resets_total == flow_offset_resets_total offset 1h)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: inlet {{ $labels.inlet }} lost its place
            and started again
          runbook_url: docs/runbook.md#data-was-lost

      # Not increase(): a replay of old records may be over before the first scrape.
      - alert: FlowEmitsExpiring
        expr: |
          (flow_emits_near_expiry_total > 0 unless flow_emits_near_expiry_total == flow_emits_near_expiry_total offset 1h)
          * on (job, instance) group_left (pipeline, streamlet) flow:sidecar:info
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.pipeline }}.{{ $labels.streamlet }}: outlet {{ $labels.outlet }} gets records
            so old that its retention deletes them at once or soon
          runbook_url: docs/runbook.md#emits-expire-at-once
