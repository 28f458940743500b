apiVersion: 1
providers:
  - name: flow
    options: {path: /etc/dashboards}
