"""A read-only HTTP server on threads, so that no client can hold up the event loop.

Pages are made on the loop, where the state is. A loop that is stuck makes every page a 503.
"""

import asyncio
import concurrent.futures
import contextlib
import io
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

import structlog

logger = structlog.get_logger()

_LOOP_TIMEOUT = 5.0
_CLIENT_TIMEOUT = 10.0
_MAX_CLIENTS = 32
# Python's own limits would let each client make us hold 6 MB of headers.
_MAX_REQUEST_BYTES = 64 * 1024


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class PageServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, host: str | None, port: int, pages: Mapping[str, Callable[[], Page]]
    ) -> None:
        """Binds at once, and raises `OSError` if it cannot."""
        self._pages = pages
        self._loop = asyncio.get_running_loop()
        self._clients: dict[socket.socket, None] = {}
        if host is None:
            host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        if ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)

    def start(self) -> None:
        # It serves until the process exits, so it need not wake to look for a shutdown.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def page(self, path: str) -> Page:
        if path not in self._pages:
            return Page(HTTPStatus.NOT_FOUND, f"try {', '.join(self._pages)}\n".encode())

        async def make() -> Page:
            return self._pages[path]()

        made = asyncio.run_coroutine_threadsafe(make(), self._loop)
        try:
            return made.result(_LOOP_TIMEOUT)
        except (TimeoutError, concurrent.futures.CancelledError):
            made.cancel()
            return Page(HTTPStatus.SERVICE_UNAVAILABLE, b"the event loop is not running\n")

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        # The oldest go, not the newest, so that slow clients cannot lock the probes out.
        for oldest in list(self._clients)[: -_MAX_CLIENTS + 1]:
            self._clients.pop(oldest, None)
            with contextlib.suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._clients[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.exception("cannot make an HTTP page")


class _Capped(io.RawIOBase):
    """A client's stream, which ends once it has said enough."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._left = _MAX_REQUEST_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._left <= 0:
            raise ConnectionAbortedError("the request is too long")
        count = self._client.recv_into(buffer)
        self._left -= count
        return count


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = _CLIENT_TIMEOUT
    server_version, sys_version = "streamlet-sidecar", ""

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(_Capped(self.connection))

    def handle(self) -> None:
        # A client that goes away is its own concern.
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        self.wfile.write(self._send_head().body)

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> Page:
        page = self.server.page(self.path.partition("?")[0])
        self.send_response(page.status)
        self.send_header("Content-Type", page.content_type)
        self.send_header("Content-Length", str(len(page.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        return page

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: a scraper or a scanner would fill the log."""
