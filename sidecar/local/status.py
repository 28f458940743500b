"""Asking the sidecars that `flow run` started for their `/status` and probes."""

import contextlib
import http.client
import json

from sidecar.ops.status import Status, parse_status

_TIMEOUT = 1.0


def get(address: str, path: str) -> tuple[int, bytes] | None:
    """The code and body, or None without an answer. Unlike urllib, it ignores `http_proxy`."""
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=_TIMEOUT)) as client:
            client.request("GET", path)
            response = client.getresponse()
            return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return None


def read_status(address: str) -> Status | None:
    """None when no sidecar answers at this `host:port`."""
    answer = get(address, "/status")
    try:
        return parse_status(json.loads(answer[1])) if answer else None
    except (ValueError, LookupError, TypeError):
        return None
