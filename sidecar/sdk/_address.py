"""Where the server listens. It is never reachable from outside the pod."""

import logging
import os
import re
import socket
import stat
from collections.abc import Mapping

log = logging.getLogger("sidecar.sdk")

DEFAULT_PORT = 9010


def listen_address(port: int | None, environ: Mapping[str, str]) -> str:
    """`HOST:PORT` on loopback, or `unix:PATH`. Raises `ValueError`."""
    if port is not None:
        return f"127.0.0.1:{_port('the port', str(port))}"
    address = environ.get("FLOW_PROCESS_ADDRESS", "").strip()
    if address.startswith("unix:"):
        path = re.sub(r"^unix:(//(?=/))?", "", address)
        if not path:
            raise ValueError("FLOW_PROCESS_ADDRESS has no path after 'unix:'")
        return f"unix:{path}"
    host, _, address_port = address.rpartition(":")
    if not re.fullmatch(r"127(\.[0-9]+){3}|\[::1\]", host):
        host = "127.0.0.1"
    own_port = environ.get("FLOW_PROCESS_PORT", "").strip()
    if "://" in own_port:
        log.warning("ignoring FLOW_PROCESS_PORT, which Kubernetes has set for a Service")
    elif own_port:
        return f"{host}:{_port('FLOW_PROCESS_PORT', own_port)}"
    if address:
        return f"{host}:{_port('the port in FLOW_PROCESS_ADDRESS', address_port)}"
    return f"{host}:{DEFAULT_PORT}"


def _port(what: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise ValueError(f"{what} must be a number from 0 to 65535, not {text!r}")
    return int(text)


def require_free(address: str) -> None:
    """Raise `OSError` with the cause, which gRPC would not give."""
    try:
        if address.startswith("unix:"):
            _try_path(address.removeprefix("unix:"))
        else:
            host, _, port = address.rpartition(":")
            family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
            with socket.socket(family) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host.strip("[]"), int(port)))
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror or error}") from None


def _try_path(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as trial:
        if not os.path.lexists(path):
            trial.bind(path)
            os.unlink(path)
        elif not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError("that file exists and is not a socket")
        # gRPC replaces an old socket file even if a living server is behind it.
        elif trial.connect_ex(path) == 0:
            raise OSError("Address already in use")
