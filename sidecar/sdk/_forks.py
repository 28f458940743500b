"""Lets a streamlet fork, as `multiprocessing.Pool` does by default on Linux.

gRPC's fork handlers try to keep it usable in the child, and abort the child if another thread was
inside gRPC, as one of ours always may be. A child that leaves gRPC alone needs none of that.
"""

import functools
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

_Handler = Callable[[int, FrameType | None], object]

_our_handlers: set[object] = set()
_forking = threading.local()


@functools.cache
def allow_forks() -> None:
    """Call this before gRPC's first channel or server, which is when it reads the variable."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.register_at_fork(before=_hold_sigterm, after_in_parent=_release, after_in_child=_in_child)


def handle_sigterm(handler: _Handler) -> None:
    """In this process alone. A pool ends its children with SIGTERM, and waits for them to die."""
    _our_handlers.add(handler)
    signal.signal(signal.SIGTERM, handler)


def _hold_sigterm() -> None:
    # One that reached the child before its handler is reset would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    if signal.getsignal(signal.SIGTERM) in _our_handlers:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _release()
