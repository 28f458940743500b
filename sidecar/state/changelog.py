"""The changelog's records. docs/state.md specifies them, and every release must read them.

    key      "state/<name>/" or "timer/<name>/", and then the key of the input record
    value    the version, in a byte; a time, as a big-endian int64; and then the state's own bytes

The time is when a timer fires or a state expires, in milliseconds since the epoch. A state that
never expires has 0. A null value deletes the key.
"""

import struct

VERSION = 1
STATE, TIMER = b"state/", b"timer/"
HEADER_BYTES = 9

_HEADER = struct.Struct(">Bq")
# What the value of a state that never expires begins with.
FOR_EVER = _HEADER.pack(VERSION, 0)


def prefix(kind: bytes, name: str) -> bytes:
    return kind + name.encode() + b"/"


def header(time_ms: int) -> bytes:
    return _HEADER.pack(VERSION, time_ms)


def time_of(value: bytes) -> int:
    time_ms: int = _HEADER.unpack_from(value)[1]
    return time_ms


def split_key(key: bytes) -> tuple[bytes, str, bytes]:
    """The kind, the name and the input's key, of a key in which `find_flaw` finds none."""
    kind, name, record_key = key.split(b"/", 2)
    return kind + b"/", name.decode(errors="replace"), record_key


def find_flaw(key: bytes | None, value: bytes | None) -> str | None:
    """Why this release cannot read a record, in words that follow "the record"."""
    if key is None or not key.startswith((STATE, TIMER)) or key.find(b"/", len(STATE)) < 0:
        return "was not written by a sidecar"
    if value is not None and (len(value) < HEADER_BYTES or value[0] < VERSION):
        return "was not written by a sidecar"
    if value is not None and value[0] > VERSION:
        return f"is in version {value[0]} of the format, and this sidecar reads version {VERSION}"
    return None
