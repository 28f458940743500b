"""The gRPC server: discovery, and one conversation at a time. It lives on the event loop."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc

from sidecar.descriptor import Descriptor
from sidecar.protocol import ANKKA, PACKED
from sidecar.protocol.generated.ankka_pb2 import Problems
from sidecar.protocol.spec import to_spec
from sidecar.sdk._conversation import Conversation
from sidecar.sdk._dialects import Ankka, Dialect, Packed
from sidecar.sdk._host import Host
from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")

_EMPTY = b""

_OPTIONS = [
    # The sidecar sets the limits, and a second opinion here could only end the stream.
    ("grpc.max_receive_message_length", -1),
    # gRPC would otherwise let two streamlets share a port, and the sidecar reach either.
    ("grpc.so_reuseport", 0),
    # A sidecar may ping as often as it likes.
    ("grpc.http2.max_ping_strikes", 0),
    # On loopback there is no bandwidth to estimate. The pings that do it cost a wake-up for each
    # batch, and a small window or frame costs several for a large one.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * 1024 * 1024),
    ("grpc.http2.max_frame_size", 2**24 - 1),
]


class Service:
    def __init__(self, descriptor: Descriptor, host: Host) -> None:
        self._descriptor = descriptor
        self._host = host
        self._conversation: Conversation | None = None
        self._server: grpc.aio.Server | None = None

    async def listen(self, address: str) -> int:
        """Returns the TCP port, or 0 for a Unix socket."""
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        services: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = {
            f"{ANKKA}.Discovery": {
                "Discover": unary(self._discover),
                "ReportError": unary(self._report_error, Problems.FromString),
            },
            f"{ANKKA}.Streamlet": {"Run": stream(partial(self._converse, Ankka))},
            f"{PACKED}.Streamlet": {
                "Probe": unary(self._probe),
                "Run": stream(partial(self._converse, Packed)),
            },
        }
        handlers = [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        server = grpc.aio.server(handlers=handlers, options=_OPTIONS)
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise OSError(f"cannot listen on {address}") from None
        if address.startswith("unix:"):
            # The sidecar's container may run as another user of the pod's group.
            os.chmod(address.removeprefix("unix:"), 0o660)
            port = 0
        await server.start()
        self._server = server
        return port

    async def stop(self, grace: float | None) -> None:
        if self._conversation is not None:
            self._conversation.stop(grace)
        if self._server is not None:
            await self._server.stop(grace)

    async def _discover(self, request: bytes, call: object) -> bytes:
        return to_spec(self._descriptor).SerializeToString()

    async def _probe(self, request: bytes, call: object) -> bytes:
        return _EMPTY

    async def _report_error(self, request: Problems, call: object) -> bytes:
        for problem in request.problems:
            log.error("the sidecar refused this streamlet: %s", printable(problem.message))
        return _EMPTY

    async def _converse(
        self,
        dialect: Callable[[], Dialect],
        requests: object,
        call: "grpc.aio.ServicerContext[bytes, bytes]",
    ) -> None:
        # A sidecar that calls again has given up on its last call, even if that still looks open.
        if self._conversation is not None:
            self._conversation.end()
        conversation = Conversation(call, dialect(), self._descriptor, self._host)
        self._conversation = conversation
        await conversation.run()
