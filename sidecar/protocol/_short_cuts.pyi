from collections.abc import Iterable
from typing import TypeVar

from sidecar.records import Columns

_One = TypeVar("_One")

def write_batch(batch_id: int, inlet: str, partition: int, records: Columns) -> bytes: ...
def write_answer(
    batch_id: int, emits: Iterable[tuple[str, bytes, Columns]], ack: bool
) -> bytes: ...
def read(
    data: bytes, One: type[_One], Emits: type | None, max_entries: int
) -> _One | list[_One] | None: ...
