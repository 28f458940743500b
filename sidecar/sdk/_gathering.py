"""From whatever a streamlet's method gives back, to the emits in an `Answer`."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Generator, Iterable
from types import GeneratorType

from sidecar.sdk._answer import Answer, BadEmit
from sidecar.sdk._emit import Emit
from sidecar.sdk._method import Method
from sidecar.sdk._threads import wait_for


def gather(result: object, answer: Answer, method: Method) -> None:
    """For a call that was made on a thread, or by `@quick`."""
    if result is None:
        return
    # The first test only spares the commonest case the second, which is slow.
    if type(result) is not GeneratorType and isinstance(result, Awaitable | AsyncIterable):
        if method.is_quick:
            name = method.name
            raise TypeError(
                f"{name} returned something to await; write `async def {name}`, or remove @quick"
            )
        if (error := wait_for(_error_of(gather_async(result, answer, method)))) is not None:
            raise error
        return
    emits = _emits_in(result, method)
    try:
        answer.add_all(emits)
    except Exception as error:
        throw_into(emits, error)
        raise


def throw_into(emits: object, error: Exception) -> None:
    """If the generator is still suspended, what it yielded was refused.

    Raising that at its `yield` runs its clean-up, and puts the line and the record in the
    traceback. The call fails whatever the generator makes of it.
    """
    if isinstance(emits, Generator) and getattr(emits, "gi_frame", None):
        with contextlib.suppress(Exception):
            emits.throw(error)


def _emits_in(result: object, method: Method) -> Iterable[object]:
    if method.is_by_record and isinstance(result, Emit):
        return (result,)
    if method.is_by_record and isinstance(result, GeneratorType):
        return _with_what_it_returns(result, method)
    is_a_value = method.is_by_record and isinstance(result, bytes | str | dict)
    if is_a_value or not isinstance(result, Iterable):
        one = "an emit, " if method.is_by_record else ""
        raise BadEmit(
            f"{method.name} returned one {type(result).__name__}; "
            f"yield emits, or return {one}a list of them or None"
        )
    return result


def _with_what_it_returns(
    generator: Generator[object, None, object], method: Method
) -> Generator[object, None, None]:
    if (returned := (yield from generator)) is not None:
        yield from _emits_in(returned, method)


async def gather_async(result: object, answer: Answer, method: Method) -> None:
    while isinstance(result, Awaitable):
        result = await result
    if not isinstance(result, AsyncIterable):
        gather(result, answer, method)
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
