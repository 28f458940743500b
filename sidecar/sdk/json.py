"""JSON on bytes, which is what a record holds."""

import contextlib
import json
from typing import Any

from sidecar.registry import wire

__all__ = ["dumps", "loads"]

# What `raw_decode` calls. It gives up on a registry's prefix without building an error message.
_decode_prefix = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def loads(data: bytes | str) -> Any:
    """The same results and errors as the standard library's `json.loads`.

    It also reads the JSON behind a schema registry's prefix.
    """
    if type(data) is bytes:
        # Nearly every value is bare UTF-8. Not looking for other encodings, or for white space
        # around the value, saves a third of the time on a small one.
        try:
            text = data.decode()
            value, end = _decode_prefix(text, 0)
            if end == len(text):
                return value
        except (ValueError, StopIteration):
            pass
    if isinstance(data, bytes) and wire.is_framed(data):
        body = wire.json_body(data)
        if len(body) > 1 and 0 not in body:
            return loads(body)
        # UTF-16 and UTF-32 can start with the byte 0 too.
        with contextlib.suppress(ValueError):
            return json.loads(data)
        return json.loads(body.decode())
    return json.loads(data)


def dumps(obj: Any) -> bytes:
    """Compact UTF-8."""
    return _encode(obj).encode()
