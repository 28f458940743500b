"""Kafka's protocol: versions, framing and errors."""
