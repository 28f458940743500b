"""A Kafka sidecar for streamlets, and the tools around it."""

__version__ = "0.1.0"
