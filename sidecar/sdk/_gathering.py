"""From whatever a streamlet's method gives back, to the emits in an `Answer`."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Generator, Iterable
from types import GeneratorType

from sidecar.sdk._answer import Answer, BadEmit
from sidecar.sdk._emit import Emit
from sidecar.sdk._runner import Runner
from sidecar.sdk._threads import wait_for


def emits_in(result: object, answer: Answer, runner: Runner) -> Iterable[object]:
    """For a call that was made on a thread, or by `@quick`."""
    if isinstance(result, Awaitable | AsyncIterable):
        if runner.is_quick:
            name = runner.method
            raise TypeError(
                f"{name} returned something to await; write `async def {name}`, or remove @quick"
            )
        if error := wait_for(_error_of(gather_async(result, answer, runner))):
            raise error
        return ()
    if result is None:
        return ()
    if runner.is_by_record and isinstance(result, Emit):
        return (result,)
    if runner.is_by_record and isinstance(result, GeneratorType):
        return _with_what_it_returns(result, answer, runner)
    is_a_value = runner.is_by_record and isinstance(result, bytes | str | dict)
    if is_a_value or not isinstance(result, Iterable):
        cure = (
            "an emit, a list of them or None" if runner.is_by_record else "a list of them or None"
        )
        kind = type(result).__name__
        raise BadEmit(f"{runner.method} returned one {kind}; yield emits, or return {cure}")
    return result


def _with_what_it_returns(
    generator: Generator[object, None, object], answer: Answer, runner: Runner
) -> Generator[object, None, None]:
    yield from emits_in((yield from generator), answer, runner)


def gather(emits: Iterable[object], answer: Answer) -> None:
    try:
        answer.add_all(emits)
    except Exception as error:
        # If the generator is still suspended, what it yielded was refused. Raising that at its
        # `yield` runs its clean-up, and puts the line and the record in the traceback. The call
        # fails whatever the generator makes of it, so one of ours around it must not go on.
        while _is_ours(emits):
            emits = getattr(emits, "gi_yieldfrom", None) or ()
        if isinstance(emits, Generator) and getattr(emits, "gi_frame", None):
            with contextlib.suppress(Exception):
                emits.throw(error)
        raise


def _is_ours(emits: object) -> bool:
    frame = emits.gi_frame if isinstance(emits, GeneratorType) else None
    return frame is not None and frame.f_globals.get("__package__") == __package__


async def gather_async(result: object, answer: Answer, runner: Runner) -> None:
    while isinstance(result, Awaitable):
        result = await result
    if not isinstance(result, AsyncIterable):
        gather(emits_in(result, answer, runner), answer)
        return
    try:
        async for emit in result:
            answer.add(emit)
    except Exception as error:
        if isinstance(result, AsyncGenerator) and getattr(result, "ag_frame", None):
            with contextlib.suppress(Exception):
                await result.athrow(error)
        raise


async def _error_of(call: Awaitable[None]) -> BaseException | None:
    """A future cannot carry every exception between threads as it is."""
    try:
        await call
    except BaseException as error:
        return error
    return None
