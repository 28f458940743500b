"""What an operator sees: metrics, logs, probes, the status page, pod events and traces."""
