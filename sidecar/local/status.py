"""Asking the sidecars that `flow run` started for their `/status` and probes."""

import json

from sidecar.ops import web
from sidecar.ops.status import Status, parse_status

_TIMEOUT = 1.0


def get(address: str, path: str) -> tuple[int, bytes] | None:
    """The code and body, or None without an answer."""
    try:
        page = web.get(f"http://{address}{path}", _TIMEOUT)
    except web.Unreachable:
        return None
    return page.code, page.body


def read_status(address: str) -> Status | None:
    """None when no sidecar answers at this `host:port`."""
    answer = get(address, "/status")
    try:
        return parse_status(json.loads(answer[1])) if answer else None
    except (ValueError, LookupError, TypeError):
        return None
