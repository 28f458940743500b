"""How long the client waits between attempts, and for one attempt before it starts another."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from sidecar.kafka.protocol.errors import BrokerError, KafkaError

T = TypeVar("T")
Choice = TypeVar("Choice")

MAX_RETRY_BACKOFF = 1.0


def next_backoff(backoff: float) -> float:
    """Doubles up to the ceiling. A `retry.backoff.ms` that starts above it stays as it is."""
    return max(backoff, min(backoff * 2, MAX_RETRY_BACKOFF))


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def first_success(
    choices: Sequence[Choice], attempt: Callable[[Choice], Awaitable[T]], stagger: float
) -> tuple[Choice, T]:
    """Tries the choices in order. One that takes `stagger` seconds goes on beside the next.

    Raises the first error if all fail, and at once if a broker refuses for good.
    """
    if len(choices) == 1:
        return choices[0], await attempt(choices[0])
    successes: list[tuple[Choice, T]] = []
    errors: list[KafkaError] = []
    ended = asyncio.Event()

    async def run(choice: Choice) -> None:
        try:
            successes.append((choice, await attempt(choice)))
        except KafkaError as error:
            errors.append(error)
        ended.set()

    def refusal() -> KafkaError | None:
        return next(
            (e for e in errors if isinstance(e, BrokerError) and not e.code.retriable), None
        )

    async with asyncio.TaskGroup() as group:
        tasks: list[asyncio.Task[None]] = []
        while not (successes or refusal()) and len(errors) < len(choices):
            ended.clear()
            if len(tasks) < len(choices):
                tasks.append(group.create_task(run(choices[len(tasks)])))
                await wait_at_most(ended, stagger)
            else:
                await ended.wait()
        for task in tasks:
            task.cancel()
    if successes:
        return successes[0]
    raise refusal() or errors[0]
