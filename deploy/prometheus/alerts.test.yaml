# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy sidecar, with a steady backlog and one failed write
    interval: 1m
    input_series:
      - &router
        series: 'flow_build_info{job="flow", instance="a:2050", pipeline="carts", streamlet="router", version="1"}'
        values: 1x120
      - series: 'up{job="flow", instance="a:2050"}'
        values: 1x120
      - series: 'flow_ready{job="flow", instance="a:2050"}'
        values: 0 1x119
      - series: 'flow_partition_lag{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 50000x120
      - series: 'flow_partition_stalled_seconds{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0x10 40 0x100
      - series: 'flow_write_failures_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0x10 1x100
      - series: 'flow_lost_offsets_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0x120
      - series: 'flow_offset_resets_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0x120
    promql_expr_test:
      - expr: &firing group by (alertname, streamlet) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: a stall is one alert, though its lag grows
    interval: 1m
    input_series:
      - *router
      - series: 'flow_partition_stalled_seconds{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0+60x40 0x10
      - series: 'flow_partition_lag{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0+5000x40 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FlowPartitionStalled", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 42m
        exp_samples: []
    alert_rule_test:
      - alertname: FlowPartitionStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels:
              {severity: critical, job: flow, instance: "a:2050", pipeline: carts, streamlet: router, inlet: in, partition: "2"}
            exp_annotations:
              summary: "carts.router: partition 2 of inlet in has been stalled for 6m 0s"
              description: "For the record and the cause: flow status a:2050"
              runbook_url: docs/runbook.md#a-partition-is-stalled

  - name: lag grows, and then shrinks
    interval: 1m
    input_series:
      - *router
      - series: 'flow_partition_stalled_seconds{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0x60
      - series: 'flow_partition_lag{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0+2000x30 58000-2000x25
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="FlowLagGrowing", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 42m
        exp_samples: []

  - name: lag that grows but is small
    interval: 1m
    input_series:
      - *router
      - series: 'flow_partition_lag{job="flow", instance="a:2050", inlet="in", partition="2"}'
        values: 0+10x60
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples: []

  - name: not ready, but for a moment between crashes
    interval: 1m
    input_series:
      - *router
      - series: 'flow_ready{job="flow", instance="a:2050"}'
        values: 0 0 0 1 0 0 0 1 0 0 0 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FlowNotReady", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: the only sidecar dies
    interval: 1m
    input_series:
      - series: 'flow_build_info{job="flow", instance="a:2050", pipeline="carts", streamlet="router"}'
        values: 1x5 stale
      - series: 'up{job="flow", instance="a:2050"}'
        values: 1x5 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FlowSidecarDown", streamlet="router"}', value: 1}
          - {labels: '{alertname="FlowStreamletAbsent", streamlet="router"}', value: 1}

  - name: one of two sidecars dies
    interval: 1m
    input_series:
      - *router
      - series: 'flow_build_info{job="flow", instance="b:2050", pipeline="carts", streamlet="router"}'
        values: 1x5 stale
      - series: 'up{job="flow", instance="b:2050"}'
        values: 1x5 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FlowSidecarDown", streamlet="router"}', value: 1}

  - name: a pod is replaced, and something that is no sidecar is down
    interval: 1m
    input_series:
      - *router
      - series: 'flow_build_info{job="flow", instance="b:2050", pipeline="carts", streamlet="router"}'
        values: 1x5 stale
      - series: 'up{job="flow", instance="b:2050"}'
        values: 1x5 stale
      - series: 'up{job="node", instance="c:9100"}'
        values: 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: every pod is removed
    interval: 1m
    input_series:
      - series: 'flow_build_info{job="flow", instance="a:2050", pipeline="carts", streamlet="router"}'
        values: 1x5 stale
      - series: 'up{job="flow", instance="a:2050"}'
        values: 1x5 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FlowStreamletAbsent", streamlet="router"}', value: 1}

  - name: writes fail, and later commits
    interval: 1m
    input_series:
      - *router
      - series: 'flow_write_failures_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0+2x10 20x50
      - series: 'flow_commit_failures_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0x20 2+2x40
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FlowWritesFailing", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FlowWritesFailing", streamlet="router"}', value: 1}

  - name: a few transactions abort, and later they keep aborting
    interval: 1m
    input_series:
      - *router
      - series: 'flow_transactions_total{job="flow", instance="a:2050", outcome="committed"}'
        values: 0+600x60
      - series: 'flow_transactions_total{job="flow", instance="a:2050", outcome="aborted"}'
        values: 0 1 3x28 4+2x30
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="FlowTransactionsAborting", streamlet="router"}', value: 1}

  - name: records are lost before the first scrape, and again later
    interval: 1m
    input_series:
      - *router
      - series: 'flow_lost_offsets_total{job="flow", instance="a:2050", inlet="in"}'
        values: 40x90 45x30
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="FlowDataLost", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []
      - expr: *firing
        eval_time: 95m
        exp_samples:
          - {labels: '{alertname="FlowDataLost", streamlet="router"}', value: 1}

  - name: the offsets vanish
    interval: 1m
    input_series:
      - *router
      - series: 'flow_offset_resets_total{job="flow", instance="a:2050", inlet="in"}'
        values: 0x5 1x115
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="FlowOffsetsReset", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: old records are replayed before the first scrape, and again later
    interval: 1m
    input_series:
      - *router
      - series: 'flow_emits_near_expiry_total{job="flow", instance="a:2050", outlet="out"}'
        values: 500x90 600x30
      - series: 'flow_emits_near_expiry_total{job="flow", instance="a:2050", outlet="other"}'
        values: 0x120
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="FlowEmitsExpiring", streamlet="router"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []
      - expr: *firing
        eval_time: 95m
        exp_samples:
          - {labels: '{alertname="FlowEmitsExpiring", streamlet="router"}', value: 1}
