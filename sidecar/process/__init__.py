"""The streamlet in its own process, reached over gRPC: discovery and the conversation."""

from sidecar.process.streamlet import GrpcStreamlet

__all__ = ["GrpcStreamlet"]
