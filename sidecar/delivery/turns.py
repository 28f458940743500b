"""The streamlet's slots, and which partition sends next."""

from collections.abc import Collection

from sidecar.delivery.lane import Blame, Flight, Lane, Span
from sidecar.delivery.policy import GRACE
from sidecar.delivery.terms import Partition


class Turns:
    """Ready lanes go first come, first served, each with at most one batch out.

    A suspect of breaking the conversation goes alone, so that a second break proves its guilt.
    Nobody waits on a batch for longer than `GRACE`, or one slow batch would stop them all.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, Flight] = {}
        # A slot outlives its assignment: a running batch cannot be taken back.
        self._by_partition: dict[Partition, Flight] = {}
        self._last_id = 0
        self._ready: dict[Lane, None] = {}
        self._suspects: dict[Lane, None] = {}
        self._alone: Flight | None = None

    @property
    def flights(self) -> Collection[Flight]:
        return self._by_id.values()

    def flight(self, batch_id: int) -> Flight:
        return self._by_id[batch_id]

    def slot(self, partition: Partition) -> Flight | None:
        return self._by_partition.get(partition)

    def offer(self, lane: Lane) -> None:
        is_suspect = lane.redelivery is not None and lane.redelivery.blame is Blame.SUSPECT
        (self._suspects if is_suspect else self._ready)[lane] = None

    def withdraw(self, lane: Lane) -> None:
        self._ready.pop(lane, None)
        self._suspects.pop(lane, None)

    def candidates(self, now: float) -> Collection[Lane]:
        if self._alone is not None and now - self._alone.sent_at < GRACE:
            return ()
        if self._suspects:
            is_clear = all(now - flight.sent_at >= GRACE for flight in self._by_id.values())
            return self._suspects if is_clear else ()
        return self._ready

    def take_off(self, lane: Lane, span: Span, nbytes: int, now: float) -> Flight:
        self._last_id += 1
        flight = Flight(self._last_id, lane.partition, span, nbytes, now)
        self._by_id[flight.id] = self._by_partition[lane.partition] = flight
        if lane in self._suspects:
            self._alone = flight
        return flight

    def land(self, batch_id: int) -> Flight:
        flight = self._by_id.pop(batch_id)
        del self._by_partition[flight.partition]
        if flight is self._alone:
            self._alone = None
        return flight
