# For compose.yaml. Any Prometheus that scrapes the sidecars can load alerts.yaml as it is.
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: flow
    static_configs:
      - targets: ["router-sidecar:2050", "invoicer-sidecar:2050"]
