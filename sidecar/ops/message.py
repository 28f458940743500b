"""One record, as the commands handle it."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Decoded(NamedTuple):
    """A value that was read by its schema in a registry, as JSON can hold it."""

    schema_id: int | str
    value: Any


class Message(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    # Set on one that was read.
    partition: int = -1
    offset: int = -1
    timestamp: int = -1
    decoded: Decoded | None = None
