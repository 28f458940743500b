"""Kafka's wire protocol: versions, framing and errors."""
