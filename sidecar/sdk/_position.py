"""Which record was being processed when `process` raised?

The answer sends someone to look at one record, so a wrong one is worse than none. A record is
a suspect when the exception ended a loop over the batch that had it in a variable, or when it
is an argument of a call in the traceback. The offset is known if there is exactly one suspect.
"""

import inspect
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

from sidecar.sdk._compiled import COMPILED, short_cuts
from sidecar.sdk._record import Delivery, Record


class WatchedRecords(list[Record]):
    """A list that notes where each loop over it was left early."""

    __slots__ = ("left_at",)

    def __init__(self, records: list[Record]) -> None:
        super().__init__(records)
        self.left_at: dict[tuple[CodeType, int], list[Record]] = {}

    def __iter__(self) -> Iterator[Record]:
        return short_cuts.Loop(self) if COMPILED else self._loop()

    def _loop(self) -> Iterator[Record]:
        try:
            for record in super().__iter__():
                yield record
        except GeneratorExit:
            self.note_left(record, 2)
            raise

    def note_left(self, record: Record, frames_up: int) -> None:
        # Python drops a loop's iterator on the line that leaves the loop. That is a `break`,
        # a `return` or the line that raised, and only the last will be in the traceback.
        try:
            caller = sys._getframe(frames_up)
        except ValueError:
            return
        if any(each is record for each in caller.f_locals.values()):
            self.left_at.setdefault((caller.f_code, caller.f_lineno), []).append(record)

    def __reduce__(self) -> tuple[type[list[Record]], tuple[list[Record]]]:
        return list, (self.copy(),)


def offset_being_processed(
    error: BaseException, records: WatchedRecords, delivery: Delivery
) -> int | None:
    suspects = {
        suspect.offset
        for each in related_errors(error)
        for frame, line in traceback.walk_tb(each.__traceback__)
        for suspect in (*records.left_at.get((frame.f_code, line), ()), *_arguments(frame))
        if type(suspect) is Record and suspect._delivery is delivery
    }
    return suspects.pop() if len(suspects) == 1 else None


def related_errors(error: BaseException) -> Iterator[BaseException]:
    """`error`, and the exceptions that led to it or that it groups."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        current = waiting.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            waiting += (current.__cause__, current.__context__)
            if isinstance(current, BaseExceptionGroup):
                waiting += current.exceptions


def _arguments(frame: FrameType) -> list[object]:
    code = frame.f_code
    # A generator expression is a frame whose own variables are all loop variables. So is a
    # comprehension, before Python 3.12.
    is_loop = code.co_varnames[:1] == (".0",)
    names = code.co_varnames + code.co_cellvars if is_loop else inspect.getargs(code).args
    variables = frame.f_locals
    return [variables.get(name) for name in names]
