"""What the `flow` command does to a running cluster and its sidecars, on the one Kafka client."""
