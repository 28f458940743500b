"""One connection to one broker: opened when needed, with any number of requests in flight."""

import asyncio
import copy
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from sidecar.kafka.client.connect import Address, Socket, explain, name_of
from sidecar.kafka.client.quotas import ClientId
from sidecar.kafka.protocol.apis import Api, Codec, Fields, Versions
from sidecar.kafka.protocol.errors import KafkaError, NetworkError
from sidecar.kafka.protocol.framing import Framing

Response = TypeVar("Response")
Connect = Callable[[Address, str, float], Awaitable[Socket]]

_CONNECT_TIMEOUT = 10.0
# A broker that is this late may be frozen, and its partitions may have moved.
_SLOW_AFTER = 1.0
# Load balancers forget a connection after as little as four idle minutes, and tell neither end.
_MAX_IDLE = 180.0


@dataclass(slots=True)
class _Request:
    api: Api[Any]
    fields: Fields
    client_id: ClientId
    timeout: float
    wait: float
    may_resend: bool
    answer: asyncio.Future[Any]


class Connection:
    """Requests are written in the order of `send`, and the broker answers them in that order.

    So a long poll needs a connection of its own, and a request's time runs from its turn.
    """

    def __init__(self, address: Address, connect: Connect, on_slow: Callable[[], None]) -> None:
        self.address = address
        self._connect = connect
        self._on_slow = on_slow
        self._loop = asyncio.get_running_loop()
        self._opening: asyncio.Task[None] | None = None
        self._open: tuple[Socket, Framing] | None = None
        self._unsent: deque[_Request] = deque()
        self._in_flight: deque[tuple[_Request, Codec, int]] = deque()
        self._correlation_id = 0
        self._has_answered = False
        # When the present wait began: to connect, for the oldest answer, or for a request.
        self._since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        # A broker reads nothing from a connection that it has throttled (KIP-219).
        self.muted_until = 0.0
        self.is_slow = False
        self.versions: Versions = {}

    def send(self, request: _Request) -> None:
        self._unsent.append(request)
        self._flush()

    def close(self, why: str = "is no longer used") -> None:
        """Fails what is under way. A later request opens it again."""
        self._fail(NetworkError(f"{name_of(self.address)} {why}"))

    def _flush(self) -> None:
        now = self._loop.time()
        if self._open is None:
            if self._opening is None and self._unsent:
                self._since = now
                self._opening = self._loop.create_task(self._open_socket(self._unsent[0]))
        elif now >= self.muted_until:
            if not self._in_flight:
                self._since = now
            while self._unsent:
                self._write(self._unsent.popleft(), *self._open)
        self._set_timer(now)

    def _write(self, request: _Request, socket: Socket, framing: Framing) -> None:
        if request.answer.done():
            return
        try:
            codec = request.api.negotiate(socket.versions)
            number = self._correlation_id = (self._correlation_id + 1) % 2**31
            pieces = codec.encode(request.fields, number, request.client_id.name)
        except Exception as error:
            # Anything but `UnsupportedVersion` is a bug, which must reach the sender's task.
            request.answer.set_exception(error)
            return
        self._in_flight.append((request, codec, number))
        framing.write(pieces)

    async def _open_socket(self, first: _Request) -> None:
        timeout = min(_CONNECT_TIMEOUT, first.timeout)
        try:
            socket = await self._connect(self.address, first.client_id.name, timeout)
        except Exception as error:
            self._opening = None
            self._fail(error)
        else:
            self._opening, self.is_slow, self.versions = None, False, socket.versions
            self._open = socket, Framing(socket.transport, self._receive, self._lost)
            self._flush()

    def _receive(self, frame: memoryview) -> None:
        try:
            request, codec, number = self._in_flight[0]
            response = codec.decode(frame, number)
        except Exception as error:
            self._fail(explain(self.address, ValueError(error)))
            return
        self._in_flight.popleft()
        now = self._since = self._loop.time()
        self._has_answered, self.is_slow = True, False
        if throttle := getattr(response, "throttle_time", None):
            seconds = throttle.total_seconds()
            if codec.version >= request.api.client_throttles_from:
                self.muted_until = now + seconds
                request.client_id.throttled(request.api.quota, now, seconds)
            else:
                request.client_id.throttled(request.api.quota, now - seconds, seconds)
        if not request.answer.done():
            request.answer.set_result(response)
        if self._in_flight:
            self._set_timer(now)

    def _lost(self, cause: Exception | None) -> None:
        # Brokers close idle connections and expired SASL sessions unasked, so that is no error.
        waiting = self._waiting()
        if self._has_answered and all(request.may_resend for request in waiting):
            self._reset()
            for request in waiting:
                request.may_resend = False
            self._unsent.extend(waiting)
            self._flush()
        else:
            self._fail(explain(self.address, cause or ConnectionResetError()))

    def _fail(self, error: Exception) -> None:
        waiting = self._waiting()
        self._reset()
        for request in waiting:
            # A copy each, or one traceback would grow with every raise and keep all their frames.
            own = copy.copy(error) if isinstance(error, KafkaError) else error
            request.answer.set_exception(own)

    def _waiting(self) -> list[_Request]:
        requests = [*(request for request, _, _ in self._in_flight), *self._unsent]
        return [request for request in requests if not request.answer.done()]

    def _reset(self) -> None:
        if self._opening is not None:
            self._opening.cancel()
        if self._timer is not None:
            self._timer.cancel()
        if self._open is not None:
            socket, framing = self._open
            framing.detach()
            socket.close()
        self._opening = self._timer = self._open = None
        self._in_flight.clear()
        self._unsent.clear()
        self._has_answered = self.is_slow = False

    def _answer_due(self) -> float:
        """When the broker can first be expected to have answered, or to have let us in."""
        wait = self._in_flight[0][0].wait if self._in_flight else 0.0
        return max(self._since, self.muted_until) + wait

    def _set_timer(self, now: float) -> None:
        """One timer serves every deadline. It may come early, so most requests need not set it."""
        if self._opening or self._in_flight:
            due = self._answer_due()
            at = (now if self.is_slow else due) + _SLOW_AFTER
            if self._in_flight:
                at = min(at, due + self._in_flight[0][0].timeout)
        elif self._open:
            at = self._since + _MAX_IDLE
        else:
            return
        if self._open and self._unsent:
            at = min(at, self.muted_until)
        if self._timer is None or at < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            # Timers are only good to a millisecond, and waking early would spin.
            self._timer, self._timer_at = self._loop.call_at(at + 0.001, self._on_timer), at

    def _on_timer(self) -> None:
        self._timer = None
        now = self._loop.time()
        late = now - self._answer_due()
        if self._in_flight and late >= self._in_flight[0][0].timeout:
            self._fail(explain(self.address, TimeoutError()))
        elif self._opening or self._in_flight:
            self.is_slow = late >= _SLOW_AFTER
            self._flush()
            if self.is_slow:
                self._on_slow()
        elif self._unsent:
            self._flush()
        elif now >= self._since + _MAX_IDLE:
            self._reset()
        else:
            self._set_timer(now)


class Broker(NamedTuple):
    """A connection, as one client id uses it."""

    connection: Connection
    client_id: ClientId
    timeout: float

    @property
    def name(self) -> str:
        return name_of(self.connection.address)

    def request(
        self, api: Api[Response], fields: Fields, *, wait: float = 0.0, may_resend: bool = True
    ) -> asyncio.Future[Response]:
        """The response, or a `KafkaError`. `wait` is how long the broker may hold it on purpose.

        Unless `may_resend` is off, the request must be safe to send twice.
        """
        answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self.connection.send(
            _Request(api, fields, self.client_id, self.timeout, wait, may_resend, answer)
        )
        return answer
