"""Passes on the sidecar's `/streamletz`, as the streamlet's liveness probe.

The kubelet counts a refused connection as a failure. A probe aimed straight at the sidecar would
kill a healthy streamlet whenever the sidecar is not yet started or is restarting, and no delay
covers a crash loop. Here only the sidecar's own word fails the probe.
"""

import contextlib
import signal
import socket
import sys
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Well inside the probe's own timeout.
_ASK_SECONDS = 2


def _is_hung(sidecar_port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", sidecar_port, timeout=_ASK_SECONDS)
    with contextlib.suppress(OSError, HTTPException), contextlib.closing(connection):
        connection.request("GET", "/streamletz")
        return connection.getresponse().status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return False


def relay(host: str, port: int, sidecar_port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            hung = _is_hung(sidecar_port)
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if hung else HTTPStatus.OK)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """A line for each probe would be noise."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    return Server((host, port), Handler)


if __name__ == "__main__":
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    relay(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])).serve_forever()
