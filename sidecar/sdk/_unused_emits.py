"""Warns of an emit that is made and then dropped. Its record is committed, with nothing written."""

import dis
import logging
import sys
from types import CodeType, FrameType

from sidecar.text.terminal import printable

log = logging.getLogger("sidecar.sdk")

_DISCARD = dis.opmap["POP_TOP"]
# The functions into which a streamlet's method returns, and its variables are freed.
_CALLERS = ("run", "run_async", "add_all", "gather_async", "_call_in_turn", "_with_what_it_returns")

_is_watching = False
_warned_of: set[tuple[CodeType, int] | str] = set()


def start_watching() -> None:
    """Until a streamlet is run, an emit is an object like any other."""
    global _is_watching
    _is_watching = True


def dropped(outlet: str, frames_up: int) -> None:
    """Called as an unused emit is freed, which is at once if nothing refers to it."""
    try:
        frame = sys._getframe(frames_up + 1)
    except ValueError:
        return
    if _is_watching and (where := _where(frame, outlet)):
        log.warning(
            "an emit to outlet %r was made and dropped %s, so it is not written: "
            "`yield` it, or `return` it",
            outlet,
            printable(where),
        )


def _where(frame: FrameType, outlet: str) -> str | None:
    """None if this is no news, or if it may be no mistake, as when the call has failed."""
    code, place = frame.f_code, (frame.f_code, frame.f_lineno)
    if frame.f_globals.get("__package__") == __package__:
        if code.co_name in _CALLERS and outlet not in _warned_of:
            _warned_of.add(outlet)
            return "when the streamlet's method ended"
    elif place not in _warned_of and code.co_code[frame.f_lasti] == _DISCARD:
        _warned_of.add(place)
        return f"at {code.co_filename}, line {frame.f_lineno}"
    return None
