"""States, timers and tables: what the sidecar keeps for each key, and sends with each batch."""

import math
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, Generic, TypeVar, overload

from sidecar.sdk._batch_state import CANCELLED, Values, label
from sidecar.sdk._classes import is_record_class
from sidecar.sdk._emit import checked_bytes
from sidecar.sdk._json_ports import from_json, to_json
from sidecar.sdk._ports import Port
from sidecar.sdk._record import Record

T = TypeVar("T")
Default = TypeVar("Default")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
_LATEST_MS = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MILLISECOND


class Keyed:
    """Whatever goes by a record's key."""

    _into: Any = None

    def __init__(self, kind: str, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name must be a str, not {type(name).__name__}")
        self.name = name
        self._label = label(kind, name)

    def _values(self, record: Any) -> Values:
        try:
            values: Values = record._delivery.state[self._label]
            index = record._index
        except (AttributeError, TypeError, KeyError):
            raise self._misuse(record) from None
        if (answers := values.batch.answers) and answers[index].done != index:
            raise self._misuse(record)
        return values

    def _change(self, record: Record, value: bytes | int | None) -> None:
        values = self._values(record)
        if (key := record.key) is None:
            raise self._no_key()
        batch, index = values.batch, record._index
        if type(value) is bytes:
            batch.room -= (size := len(value))
            if batch.room < 0 or size > batch.largest_value:
                batch.check_size(self._label, size)
        values.by_key[key] = value
        values.changes[index if batch.answers else key] = index, key, value

    def _misuse(self, record: object) -> Exception:
        if not isinstance(record, Record):
            return TypeError(f"{self._label} takes a Record, not {type(record).__name__}")
        if (delivery := record._delivery) is None:
            return ValueError(
                f"{self._label} takes the record that is being processed, "
                "not one that the streamlet built or copied"
            )
        if delivery.state is not None and (not delivery.state or self._label in delivery.state):
            return ValueError(
                f"{self._label} takes the record that is being processed, "
                "not one that was kept from an earlier call"
            )
        return ValueError(
            f"{self._label} is not declared: make it a class attribute of the streamlet"
        )

    def _no_key(self) -> ValueError:
        return ValueError(
            f"{self._label} was used with a record that has no key, and state belongs to a key. "
            "Check for `record.key is None` first, or pass over the record with `flow skip`"
        )

    def _decoded(self, data: bytes) -> Any:
        if self._into is bytes:
            return data
        try:
            return from_json(data, self._into)
        except ValueError as error:
            # pydantic's own message quotes the value.
            problems = error.errors() if hasattr(error, "errors") else []
            fields = [": ".join([*map(str, each["loc"][:1]), each["type"]]) for each in problems]
            wanted = "JSON" if self._into is None else self._into.__name__
            reason = ", ".join(fields) or error
            raise ValueError(f"{self._label} cannot be read as {wanted}: {reason}") from None


class State(Keyed, Generic[T]):
    """A JSON value for each key. With `into`, it is a dataclass, a pydantic model or `bytes`.

    `ttl`, in seconds or a `timedelta`, is how long a value lasts after it was last set.
    """

    @overload
    def __init__(
        self: "State[Any]", name: str, *, ttl: float | timedelta | None = None
    ) -> None: ...
    @overload
    def __init__(
        self, name: str, *, ttl: float | timedelta | None = None, into: type[T]
    ) -> None: ...
    def __init__(
        self, name: str, *, ttl: float | timedelta | None = None, into: type[T] | None = None
    ) -> None:
        super().__init__("state", name)
        if into is not None and into is not bytes and not is_record_class(into):
            raise TypeError(f"{self._label}: into must be a dataclass, a pydantic model or bytes")
        self._into = into
        self._ttl_ms = 0 if ttl is None else duration_ms(f"{self._label}: ttl", ttl)
        if ttl is not None and self._ttl_ms <= 0:
            raise ValueError(f"{self._label}: ttl must be more than 0; leave it out for no limit")

    def __repr__(self) -> str:
        return f"State({self.name!r})"

    @overload
    def get(self, record: Record) -> T | None: ...
    @overload
    def get(self, record: Record, default: Default) -> T | Default: ...
    def get(self, record: Record, default: object = None) -> Any:
        """The value for the record's key. It is a copy, so `set` it after changing it."""
        data = self._values(record).by_key.get(record.key)
        if data is None:
            if record.key is None:
                raise self._no_key()
            return default
        # Counters are common, and this is several times faster than a JSON parser.
        return int(data) if self._into is None and data.isdigit() else self._decoded(data)

    def set(self, record: Record, value: T) -> None:
        """It takes effect when the record is acknowledged. Later records see it at once."""
        is_a_count = type(value) is int and self._into is None
        self._change(record, f"{value}".encode() if is_a_count else self._encoded(value))

    def delete(self, record: Record) -> None:
        self._change(record, None)

    def _encoded(self, value: object) -> bytes:
        if self._into is bytes:
            return checked_bytes(f"value of {self._label}", value)
        # Anything else could not be read back, and would stall the key's next record.
        if self._into is not None and not isinstance(value, self._into):
            wanted, given = self._into.__name__, type(value).__name__
            raise TypeError(f"{self._label} holds a {wanted}, not {given}")
        if isinstance(value, bytes):
            raise TypeError(f"{self._label} holds JSON; for bytes, declare it with into=bytes")
        return to_json(value)


class Timer(Keyed):
    """A time for each key, at which the streamlet's `on_timer(timer, record)` is called once."""

    def __init__(self, name: str) -> None:
        super().__init__("timer", name)

    def __repr__(self) -> str:
        return f"Timer({self.name!r})"

    def set(
        self, record: Record, *, after: float | timedelta | None = None, at: datetime | None = None
    ) -> None:
        """Replace the key's time. `after` is in seconds or a `timedelta`, and `at` has a time zone.

        A time that has passed fires at once.
        """
        if at is not None and after is None:
            due = time_ms(f"{self._label}: at", at)
        elif after is not None and at is None:
            now = math.ceil(self._values(record).batch.clock_ms())
            due = now + duration_ms(f"{self._label}: after", after)
        else:
            raise TypeError(f"{self._label}: set takes either after= or at=")
        if due > _LATEST_MS:
            raise ValueError(f"{self._label}: the time is past the year 9999")
        self._change(record, max(due, 0))

    def cancel(self, record: Record) -> None:
        self._change(record, CANCELLED)


class JsonTable(Port, Keyed, Generic[T]):
    """The latest value for each key of a compacted topic, decoded as by a `JsonInlet`."""

    format = "json"

    @overload
    def __init__(self: "JsonTable[Any]", name: str, *, schema_name: str) -> None: ...
    @overload
    def __init__(self, name: str, *, schema_name: str, into: type[T]) -> None: ...
    def __init__(self, name: str, *, schema_name: str, into: type[T] | None = None) -> None:
        Port.__init__(self, name, schema_name=schema_name)
        Keyed.__init__(self, "table", name)
        if into is not None and not is_record_class(into):
            raise TypeError(f"{self._label}: into must be a dataclass or a pydantic model")
        self._into = into

    @overload
    def get(self, record: Record) -> T | None: ...
    @overload
    def get(self, record: Record, default: Default) -> T | Default: ...
    def get(self, record: Record, default: object = None) -> Any:
        """The value for the record's key. A record without a key has none."""
        data = self._values(record).by_key.get(record.key)
        return default if data is None else self._decoded(data)


def duration_ms(what: str, duration: object) -> int:
    """Rounded up, from whole microseconds: as floats, 1.1 seconds are over 1,100 ms."""
    if isinstance(duration, timedelta):
        return -(duration // -MILLISECOND)
    if not isinstance(duration, Real) or isinstance(duration, bool):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(duration).__name__}")
    try:
        return duration_ms(what, timedelta(seconds=float(duration)))
    except (ValueError, OverflowError):
        raise ValueError(f"{what} is NaN, or out of range") from None


def time_ms(what: str, time: object) -> int:
    """Since the epoch, and rounded up."""
    if not isinstance(time, datetime):
        raise TypeError(f"{what} must be a datetime, not {type(time).__name__}")
    if time.utcoffset() is None:
        raise ValueError(f"{what} must have a time zone, as datetime.now(UTC) does")
    return duration_ms(what, time - EPOCH)
