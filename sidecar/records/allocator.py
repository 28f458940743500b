"""Keeping the C allocator from undoing the work of moving records in large buffers."""

import contextlib
import ctypes
import os

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MIB = 1024 * 1024


def reuse_large_buffers() -> None:
    """Call this once, in a process that we own. It does nothing without glibc.

    glibc gives each freed megabyte back to the kernel, and the next batch then pays a page fault
    for every 4 KiB of every copy. With this it keeps up to 32 MiB of each heap for reuse.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * _MIB)
