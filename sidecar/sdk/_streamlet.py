"""The class that a streamlet's author extends, and the descriptor that it declares."""

import functools
from abc import ABC
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any, ClassVar, TypeVar

from sidecar import __version__, descriptor
from sidecar.sdk._batch import Batch
from sidecar.sdk._emit import Emit, Forward
from sidecar.sdk._parameters import Config, Parameter, resolve
from sidecar.sdk._ports import Inlet, Outlet, Port
from sidecar.sdk._state import JsonTable, Keyed, State, Timer

SDK_NAME = "streamlet-sidecar-python"

_Emits = Iterable[Emit | Forward] | None
_Member = TypeVar("_Member")
_Method = TypeVar("_Method", bound=Callable[..., object])


def quick(method: _Method) -> _Method:
    """Says that a plain `def process`, `process_record` or `on_timer` never waits for anything.

    It then runs on the event loop, where a batch that blocks holds up every partition.
    """
    vars(method)["_is_quick"] = True
    return method


def is_quick(method: object) -> bool:
    return getattr(method, "_is_quick", False) is True


class Streamlet(ABC):  # noqa: B024
    """One stage of a pipeline. Its ports, parameters, states and timers are class attributes.

    Define `process_record(self, record)`, as `def` or `async def`. It yields emits, or returns one,
    a list of them or None. If it raises, its emits are dropped, and the record comes again.
    Two more attributes go with it:

    - `concurrency`, an int or an `IntegerParameter`: the most records of a partition that run at
      once. Those of one key still run in turn.
    - `processes`: how many worker processes to run in.

    A class that defines `process` gets whole batches instead, and those three names are its own.

    One that declares a `Timer` also defines `on_timer(self, timer, record)`, in the same way as
    `process_record`.
    """

    name: ClassVar[str] = ""
    description: ClassVar[str] = ""

    def process(self, batch: Batch) -> _Emits | Awaitable[_Emits] | AsyncIterable[Emit | Forward]:
        """Yield emits, or return a list of them or None. It may be `async def`.

        Returning acknowledges the batch. Raising fails it: nothing is written, and it comes again.
        Batches of different partitions run at the same time, on threads or as asyncio tasks.
        """
        if handler_name(type(self)) != "process":
            raise TypeError("it has no `process`; to run it in a test, use sidecar.sdk.testing")
        return None

    def on_start(self) -> Awaitable[None] | None:
        """Runs once, before the server listens. It may be `async def`."""
        return None

    def on_stop(self) -> Awaitable[None] | None:
        """Runs once, after the last batch, if `on_start` succeeded. It may be `async def`."""
        return None

    def configure(self, values: dict[str, object]) -> None:
        """Runs each time the sidecar connects, before its first batch, and sets `config`."""
        self.config = resolve(members(type(self), Parameter), values)

    @functools.cached_property
    def config(self) -> Config:
        """The parameters' values. Until `configure` has run, only the defaults."""
        return resolve(members(type(self), Parameter), {})

    @classmethod
    def inlets(cls) -> list[Inlet]:
        return members(cls, Inlet)

    @classmethod
    def outlets(cls) -> list[Outlet]:
        return members(cls, Outlet)

    @classmethod
    def parameters(cls) -> list[Parameter[Any]]:
        return members(cls, Parameter)


def handler_name(cls: type[Streamlet]) -> str | None:
    """The method that is given the records, if there is one."""
    if cls.process is not Streamlet.process:
        return "process"
    return "process_record" if callable(getattr(cls, "process_record", None)) else None


def members(cls: type, kind: type[_Member]) -> list[_Member]:
    by_attribute = {
        attribute: member
        for base in reversed(cls.__mro__)
        for attribute, member in vars(base).items()
        if isinstance(member, Port | Parameter | Keyed)
    }
    return [member for member in by_attribute.values() if isinstance(member, kind)]


def describe(streamlet: Streamlet | type[Streamlet]) -> descriptor.Descriptor:
    """What the class declares. Raises `sidecar.descriptor.DescriptorError` if that is illegal."""
    cls = streamlet if isinstance(streamlet, type) else type(streamlet)
    problems = [
        f"{attribute} must be a class attribute that is a str"
        for attribute in ("name", "description")
        if not isinstance(getattr(cls, attribute), str)
    ]
    if not problems:
        parameters = sorted(members(cls, Parameter), key=lambda parameter: parameter.key)
        states = sorted(members(cls, State), key=lambda state: state.name)
        timers = sorted(members(cls, Timer), key=lambda timer: timer.name)
        declared = descriptor.Descriptor(
            name=cls.name,
            description=cls.description,
            inlets=_declared(members(cls, Inlet)),
            outlets=_declared(members(cls, Outlet)),
            parameters=tuple(each._declared() for each in parameters),
            sdk_name=SDK_NAME,
            sdk_version=__version__,
            states=tuple(descriptor.State(each.name, each._ttl_ms) for each in states),
            timers=tuple(descriptor.Timer(each.name) for each in timers),
            tables=_declared(members(cls, JsonTable)),
        )
        # Which formats a pipeline accepts is the sidecar's to say.
        problems = descriptor.validate(declared, {port.format for port in members(cls, Port)})
    if problems:
        raise descriptor.DescriptorError([f"{cls.__name__}: {problem}" for problem in problems])
    return declared


def _declared(ports: Iterable[Port]) -> tuple[descriptor.Port, ...]:
    return tuple(
        descriptor.Port(
            port.name, descriptor.Contract(port.format, port.schema_name, port.fingerprint)
        )
        for port in sorted(ports, key=lambda port: port.name)
    )
