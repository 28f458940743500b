"""Waiting for a condition instead of sleeping."""

import time


def wait_until(condition, what, timeout=60.0, interval=0.05):
    """Poll until `condition()` is true, and give its value.

    `what` completes "timed out waiting for ...". It may be a function, to tell the state then.
    """
    deadline = time.monotonic() + timeout
    while True:
        if value := condition():
            return value
        if time.monotonic() > deadline:
            described = what() if callable(what) else what
            raise AssertionError(f"timed out after {timeout:g} s waiting for {described}")
        time.sleep(interval)
