"""Parameters as a streamlet declares them, and their values as it reads them."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, ClassVar, Generic, TypeVar, cast

from sidecar import descriptor
from sidecar.descriptor import ParameterType
from sidecar.descriptor.parameter import signed_duration
from sidecar.text.names import did_you_mean
from sidecar.text.units import parse_size

T = TypeVar("T")


class Parameter(Generic[T]):
    """A value that is set at deployment. One with no default, or an empty one, is required."""

    _type: ClassVar[ParameterType]

    def __init__(self, key: str, *, default: T | str | None = None, description: str = "") -> None:
        self.key = key
        self.description = description
        self.default_value = "" if default is None else self._spell(default)
        if self.default_value:
            self._read(self.default_value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.key!r})"

    def _declared(self) -> descriptor.Parameter:
        return descriptor.Parameter(self.key, self._type, self.default_value, self.description)

    def _spell(self, value: object) -> str:
        """The text in the descriptor, which must be what every other SDK would write."""
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _plain(self, value: object) -> str | int | float | bool:
        """The form that the sidecar sends."""
        return self._declared().parse(self._spell(value) if isinstance(value, timedelta) else value)

    def _read(self, value: object) -> T:
        try:
            return self._typed(self._plain(value))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"parameter {self.key!r}: {error}") from None

    def _typed(self, value: str | int | float | bool) -> T:
        return cast(T, value)


class StringParameter(Parameter[str]):
    _type = ParameterType.STRING


class IntegerParameter(Parameter[int]):
    _type = ParameterType.INTEGER


class DoubleParameter(Parameter[float]):
    _type = ParameterType.DOUBLE


class BooleanParameter(Parameter[bool]):
    _type = ParameterType.BOOLEAN


class DurationParameter(Parameter[timedelta]):
    """Written `500ms`, `30s` or `5m`."""

    _type = ParameterType.DURATION

    def _spell(self, value: object) -> str:
        if not isinstance(value, timedelta):
            return super()._spell(value)
        microseconds = value // timedelta(microseconds=1)
        return f"{microseconds} us" if microseconds % 1000 else f"{microseconds // 1000} ms"

    def _typed(self, value: str | int | float | bool) -> timedelta:
        return timedelta(seconds=signed_duration(str(value)))


class MemorySizeParameter(Parameter[int]):
    """Written `512 KiB` or `10 MB`, and read as a number of bytes."""

    _type = ParameterType.MEMORY_SIZE

    def _typed(self, value: str | int | float | bool) -> int:
        return parse_size(str(value))


class Config:
    """The typed values of a streamlet's parameters: `self.config[self.threshold]`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, parameter: Parameter[T]) -> T:
        try:
            value: T = self._values[parameter.key]
        except KeyError:
            raise KeyError(f"parameter {parameter.key!r} has no value and no default") from None
        except AttributeError:
            raise TypeError("index config with a Parameter, or use config.get(key)") from None
        return value

    def get(self, key: str) -> Any:
        """The value for a parameter's key, or None."""
        return self._values.get(key)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)


class ConfigNotYetKnown(Config):
    """Stands in during `on_start`, where a default would pass for the deployed value."""

    def __init__(self) -> None:
        pass

    @property
    def _values(self) -> dict[str, Any]:  # type: ignore[override]
        raise RuntimeError(
            "parameters arrive from the sidecar after on_start; "
            "to act on them, override configure(values) and call super().configure(values) first"
        )


def resolve(parameters: Iterable[Parameter[Any]], values: Mapping[str, object]) -> Config:
    declared = {parameter.key: parameter for parameter in parameters}
    for key in values:
        if key not in declared:
            raise KeyError(f"parameter {key!r} is not declared{did_you_mean(key, declared)}")
    defaults = {key: each.default_value for key, each in declared.items() if each.default_value}
    return Config(
        {key: declared[key]._read(value) for key, value in {**defaults, **values}.items()}
    )
