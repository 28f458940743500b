"""One record, as the commands handle it."""

from collections.abc import Sequence
from typing import NamedTuple


class Message(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    # Set on one that was read.
    partition: int = -1
    offset: int = -1
    timestamp: int = -1
