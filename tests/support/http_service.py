"""An HTTP service on loopback, for the recipes to call."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    body: object
    idempotency_key: str
    time: float


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    retry_after: str | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = Call(body, self.headers["Idempotency-Key"], time.monotonic())
        self.server.calls.append(call)
        reply = self.server.answer(call)
        self.send_response(reply.status)
        if reply.retry_after is not None:
            self.send_header("Retry-After", reply.retry_after)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, *_):
        pass


class HttpService(ThreadingHTTPServer):
    """`answer` makes a `Reply` of each `Call`."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.calls = answer, []
        url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"SCORES_URL": url, "INVOICES_URL": url, "no_proxy": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
