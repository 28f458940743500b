"""The gRPC channel to the streamlet, and what its errors mean."""

import grpc

from sidecar.config.settings import MIB, Settings
from sidecar.process.untrusted import clipped

# The stock Python SDK ignores `max_message_bytes`, and sends up to this much.
_STOCK_SDK_SEND_BYTES = 16 * MIB
_LARGEST_GRPC_LIMIT = 2**31 - 1
_LARGEST_HTTP2_FRAME = 2**24 - 1


def open_channel(settings: Settings) -> grpc.aio.Channel:
    options = {
        # Otherwise `http_proxy` captures even loopback.
        "grpc.enable_http_proxy": 0,
        # Find a restarted streamlet at once. gRPC's own backoff grows to two minutes, and by
        # default outlives the channel in a pool that the whole process shares.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 200,
        "grpc.use_local_subchannel_pool": 1,
        "grpc.service_config_disable_resolution": 1,
        # The retry layer keeps sent messages for replay, and redelivery is our job.
        "grpc.enable_retries": 0,
        "grpc.max_receive_message_length": _receive_limit(settings),
        # A fixed window that holds a whole message. The alternative is sized by pings, which cost
        # a wake-up each. There are no keepalive pings either: the stock SDK hangs up on them.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": min(settings.message_max_bytes, 16 * MIB),
        "grpc.http2.max_frame_size": _LARGEST_HTTP2_FRAME,
    }
    return grpc.aio.insecure_channel(settings.process_address, list(options.items()))


def _receive_limit(settings: Settings) -> int:
    """Far above our own limit, which fails one batch. This one ends every batch's stream."""
    largest = max(settings.message_max_bytes, settings.emits_max_bytes, _STOCK_SDK_SEND_BYTES)
    return min(largest + MIB, _LARGEST_GRPC_LIMIT)


def is_failed_write(code: grpc.StatusCode, details: str) -> bool:
    """After one, grpc.aio replaces the call's real status with this."""
    return code is grpc.StatusCode.INTERNAL and details.startswith("Internal error from Core")


def explain(error: grpc.aio.AioRpcError) -> str:
    code, details = error.code(), clipped(error.details() or "no details")
    if is_failed_write(code, details):
        return "the stream closed while a message was being sent"
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        details += "; both ends must keep to FLOW_MESSAGE_MAX_BYTES and accept that much"
    return f"{code.name}: {details}"
