from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sidecar.records import Columns

_Record = TypeVar("_Record")
_Function = TypeVar("_Function")

class RecordSlots: ...
class Watched: ...

def add_records(
    made: list[_Record], Record: type[_Record], delivery: object, columns: Columns
) -> None: ...
def Loop(records: list[_Record]) -> Iterator[_Record]: ...
def detach_kept(records: list[Any]) -> None: ...
def emitter(
    general: _Function, Record: type, Emit: type, UNCHANGED: tuple[object, ...]
) -> _Function: ...

class Adder:
    def __init__(self, answer: object, Emit: type, UNCHANGED: tuple[object, ...]) -> None: ...
    def add_all(self, emits: Iterable[object]) -> None: ...
    def call_in_turn(
        self,
        run: object,
        handler: Callable[[Any], object],
        records: list[Any],
        end: int,
        gather: Callable[[object], None],
        throw_into: Callable[[object, Exception], None],
    ) -> None: ...
