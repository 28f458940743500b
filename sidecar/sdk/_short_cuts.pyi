from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sidecar.records import Columns

_Record = TypeVar("_Record")
_Function = TypeVar("_Function")

class RecordSlots: ...

def add_records(
    made: list[_Record], Record: type[_Record], delivery: object, columns: Columns
) -> None: ...
def Loop(records: list[_Record]) -> Iterator[_Record]: ...
def detach_kept(records: list[Any]) -> None: ...
def emitter(
    general: _Function, Record: type, Emit: type, UNCHANGED: tuple[object, ...]
) -> _Function: ...
def adder(
    Emit: type, UNCHANGED: tuple[object, ...]
) -> Callable[[object, Iterable[object]], None]: ...
