"""How long the adapter waits between attempts."""

import asyncio
import contextlib

MAX_RETRY_BACKOFF = 1.0


def next_backoff(backoff: float) -> float:
    """Doubles up to the ceiling. A `retry.backoff.ms` that starts above it stays as it is."""
    return max(backoff, min(backoff * 2, MAX_RETRY_BACKOFF))


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
