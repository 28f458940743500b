"""What a streamlet's code raised, as the log and the sidecar are told of it."""

import traceback
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real

from sidecar.sdk._position import related_errors

_MESSAGE_MAX_LENGTH = 2_000
_TRACE_MAX_LENGTH = 16_000
_LONGEST_WAIT = timedelta(days=1).total_seconds()


class Retry(Exception):
    """Fails like any exception, but is expected: it logs no traceback, and can set the wait.

    `after` is in seconds or a `timedelta`, up to a day. Without it, the usual backoff applies.
    """

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        if not isinstance(message, str):
            raise TypeError("Retry takes a message; give the wait as Retry(after=...)")
        if isinstance(after, timedelta):
            after = after.total_seconds()
        if after is not None and not isinstance(after, Real):
            raise TypeError(f"after must be seconds or a timedelta, not {type(after).__name__}")
        if after is not None and not after <= _LONGEST_WAIT:
            raise ValueError(f"after must be at most a day, not {after} seconds")
        # A time that is worked out from a deadline may just have passed.
        self.after = None if after is None else max(float(after), 0.0)
        super().__init__(message or ("" if self.after is None else f"after {self.after:g} s"))


@dataclass(frozen=True)
class Raised:
    error: BaseException
    # Of the record being processed, when that is known.
    offset: int | None = None

    @property
    def errors(self) -> list[BaseException]:
        """The error itself, or those inside it, if it is a group such as a `TaskGroup` raises."""
        found, waiting = [], [self.error]
        while waiting:
            if isinstance(error := waiting.pop(), BaseExceptionGroup):
                waiting += reversed(error.exceptions)
            else:
                found.append(error)
        return found

    @property
    def kind(self) -> type[BaseException]:
        return type(self._worst_first()[0])

    @property
    def is_expected(self) -> bool:
        return issubclass(self.kind, Retry)

    @property
    def retry_after(self) -> float | None:
        waits = [getattr(each, "after", None) for each in self.errors if isinstance(each, Retry)]
        return max((wait for wait in waits if wait is not None), default=None)

    @property
    def message(self) -> str:
        distinct = dict.fromkeys(map(_described, self._worst_first()))
        return _shortened("; ".join(distinct), _MESSAGE_MAX_LENGTH)

    @property
    def trace(self) -> str:
        if self.is_expected:
            return ""
        return _shortened("".join(traceback.format_exception(self.error)), _TRACE_MAX_LENGTH)

    def release(self) -> None:
        """Drop the tracebacks. Their frames hold the batch, usually in a reference cycle, so a
        stall would pile up one copy for each attempt until the garbage collector next ran.
        """
        for error in related_errors(self.error):
            # Not by assignment, which a frozen dataclass refuses.
            BaseException.with_traceback(error, None)

    def _worst_first(self) -> list[BaseException]:
        return sorted(self.errors, key=lambda error: isinstance(error, Retry))


def _described(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    name = type(error).__name__
    return f"{name}: {text}" if text else name


def _shortened(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    # An exception's text can hold lone surrogates, which neither protobuf nor a log file can.
    return text.encode(errors="backslashreplace").decode()
