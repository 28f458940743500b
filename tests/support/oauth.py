"""An OAuth token endpoint on loopback, whose tokens Kafka's development validator accepts."""

import base64
import json
import ssl
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus


def unsigned_token(subject, lifetime=3600):
    now = time.time()
    claims = {"sub": subject, "iat": now - 7200, "exp": now + lifetime, "jti": uuid.uuid4().hex}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint:
    """`identity` is a PEM file with its certificate and key. `answer` replaces its own."""

    def __init__(self, client_id, secret, lifetime=3600, identity=None):
        self.client = (client_id, secret)
        self.lifetime = lifetime
        self.answer = None
        self.forms = []
        self.issued = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self._server.server_port}/token"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, client, form):
        self.forms.append(form)
        if self.answer:
            return self.answer
        if client != self.client or form["grant_type"] != ["client_credentials"]:
            # Some servers repeat what they were sent.
            return 401, json.dumps({"error": "invalid_client", "error_description": str(client)})
        self.issued.append(token := unsigned_token(client[0], self.lifetime))
        return 200, json.dumps({"access_token": token, "expires_in": self.lifetime})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        basic = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client = tuple(map(unquote_plus, basic.split(":")))
        status, body = self.server.endpoint.respond(client, form)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
