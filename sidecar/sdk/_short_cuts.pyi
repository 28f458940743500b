from collections.abc import Iterable, Sequence
from typing import TypeVar

_Record = TypeVar("_Record")
_Function = TypeVar("_Function")

def records(
    Record: type[_Record],
    delivery: object,
    offsets: Sequence[int],
    timestamps: Sequence[int],
    keys: list[bytes | None],
    values: list[bytes | None],
) -> list[_Record]: ...
def emitter(
    general: _Function, Record: type, Emit: type, UNCHANGED: tuple[object, ...]
) -> _Function: ...
def add_all(
    answer: object, emits: Iterable[object], Record: type, Emit: type, UNCHANGED: tuple[object, ...]
) -> None: ...
