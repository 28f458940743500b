"""A read-only HTTP server on a thread of its own, so that no client can hold up delivery.

Pages are made on the daemon's event loop, where the state is. A loop that is stuck makes every page
a 503. Clients get a bounded share of the file descriptors, of that loop's time, and of the GIL.
"""

import asyncio
import contextlib
import math
import re
import resource
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple

import structlog

from sidecar.observability.journal import Throttle

logger = structlog.get_logger()

_LOOP_TIMEOUT = 5.0
_CLIENT_TIMEOUT = 20.0
_MAX_CLIENTS = 64
_MAX_REQUEST_BYTES = 64 * 1024
# Each request takes the GIL from delivery. Clients above this rate wait in the listen backlog.
_ACCEPT_INTERVAL = 0.005
# When every slot is taken, a client that has kept us waiting this long is disconnected.
_EVICT_AFTER = 0.1
# The part of the daemon's loop that making one page again and again may take.
_LOOP_SHARE = 0.1
# Possessive, because a match holds the GIL, and backtracking over a long line takes seconds.
_REQUEST_LINE = re.compile(rb"(\S++) ++([^\s?]++)\S*+(?: ++HTTP/1\.\d)? *+\r?\n")


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


MakePage = Callable[[], Page | Awaitable[Page]]


class PageServer:
    def __init__(self, host: str | None, port: int, pages: Mapping[str, MakePage]) -> None:
        """Binds at once, and raises `OSError` if it cannot."""
        self._routes = {path: _Route(make) for path, make in pages.items()}
        has_both = socket.has_dualstack_ipv6()
        if host is None:
            host = "::" if has_both else "0.0.0.0"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server(
            (host, port), family=family, backlog=128, dualstack_ipv6=has_both and ":" in host
        )
        self._listener.setblocking(False)
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Kafka and gRPC need the rest.
        self._max_clients = max(2, min(_MAX_CLIENTS, descriptors // 10))
        # Since when we have waited for each client. Infinite while it waits for us.
        self._clients: dict[asyncio.Task[None], float] = {}

    def start(self) -> None:
        serve = asyncio.SelectorEventLoop().run_until_complete
        threading.Thread(target=serve, args=(self._accept(),), name="http", daemon=True).start()

    async def _accept(self) -> None:
        while True:
            await asyncio.sleep(_ACCEPT_INTERVAL)
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                # Out of descriptors, or the client has already gone.
                self._evict()
                continue
            while len(self._clients) >= self._max_clients:
                self._evict()
                await asyncio.sleep(_ACCEPT_INTERVAL)
            task = asyncio.create_task(self._serve(client))
            self._clients[task] = time.monotonic()
            task.add_done_callback(self._clients.pop)

    def _evict(self) -> None:
        """The slowest client goes, not the newest, so that idle ones cannot lock a probe out."""
        slowest = min(self._clients, key=self._clients.__getitem__, default=None)
        if slowest and time.monotonic() - self._clients[slowest] > _EVICT_AFTER:
            slowest.cancel()

    async def _serve(self, client: socket.socket) -> None:
        task = asyncio.current_task()
        assert task is not None
        # A client that goes away or times out is not logged: a scanner would fill the log.
        with client, contextlib.suppress(OSError):
            async with asyncio.timeout(_CLIENT_TIMEOUT):
                request = await _read_request(client)
                self._clients[task] = math.inf
                page = await self._page(request)
                self._clients[task] = time.monotonic()
                body = b"" if request.startswith(b"HEAD ") else page.body
                await asyncio.get_running_loop().sock_sendall(client, _head(page) + body)

    async def _page(self, request: bytes) -> Page:
        if not (line := _REQUEST_LINE.match(request)):
            return Page(HTTPStatus.BAD_REQUEST, b"not an HTTP/1 request\n")
        if line[1] not in (b"GET", b"HEAD"):
            return Page(HTTPStatus.NOT_IMPLEMENTED, b"only GET and HEAD are served\n")
        if not (route := self._routes.get("/" + line[2].decode("latin-1").lstrip("/"))):
            return Page(HTTPStatus.NOT_FOUND, f"try {', '.join(self._routes)}\n".encode())
        try:
            return await asyncio.wait_for(route.next_page(), _LOOP_TIMEOUT)
        except TimeoutError:
            return Page(HTTPStatus.SERVICE_UNAVAILABLE, b"the event loop is not running\n")


class _Route:
    """One path. Requests that wait together share a page, made after the last of them came."""

    def __init__(self, make: MakePage) -> None:
        self._make = make
        self._daemon_loop = asyncio.get_running_loop()
        self._next: asyncio.Task[Page] | None = None
        self._making = asyncio.Lock()
        self._not_before = 0.0
        self._errors = Throttle()

    def next_page(self) -> Awaitable[Page]:
        self._next = self._next or asyncio.create_task(self._make_when_due())
        return asyncio.shield(self._next)

    async def _make_when_due(self) -> Page:
        async with self._making:
            await asyncio.sleep(self._not_before - time.monotonic())
            self._next = None
            made = asyncio.run_coroutine_threadsafe(self._make_on_daemon_loop(), self._daemon_loop)
            return await asyncio.wrap_future(made)

    async def _make_on_daemon_loop(self) -> Page:
        try:
            started = time.thread_time()
            page = self._make()
            # Capped, since a garbage collection may fall into the time measured.
            pause = min(1.0, (time.thread_time() - started) / _LOOP_SHARE)
            self._not_before = time.monotonic() + pause
            return page if isinstance(page, Page) else await page
        except Exception as error:
            if self._errors.allows(type(error).__name__):
                logger.exception("cannot make an HTTP page")
            return Page(HTTPStatus.INTERNAL_SERVER_ERROR, b"see the sidecar's log\n")


async def _read_request(client: socket.socket) -> bytes:
    request = b""
    while b"\n\r\n" not in request and b"\n\n" not in request:
        if len(request) > _MAX_REQUEST_BYTES:
            raise ConnectionAbortedError("the request is too long")
        if request:
            # A request that comes a byte at a time must not keep this thread busy.
            await asyncio.sleep(_ACCEPT_INTERVAL * 4)
        if not (more := await asyncio.get_running_loop().sock_recv(client, _MAX_REQUEST_BYTES)):
            break
        request += more
    return request


def _head(page: Page) -> bytes:
    return (
        f"HTTP/1.0 {page.status.value} {page.status.phrase}\r\n"
        "Server: streamlet-sidecar\r\n"
        f"Date: {formatdate(usegmt=True)}\r\n"
        f"Content-Type: {page.content_type}\r\n"
        f"Content-Length: {len(page.body)}\r\n"
        "X-Content-Type-Options: nosniff\r\n\r\n"
    ).encode()
