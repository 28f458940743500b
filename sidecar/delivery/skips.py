"""The records that an operator has named to be skipped, and when to ask for new ones.

Batches are cut around a named record, so it reaches neither the streamlet nor an outlet. It is
named by its timestamp as well as its offset, because a truncation can give the offset to another.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from sidecar.delivery.commands import ReadSkips
from sidecar.delivery.types import Fault, Partition, Reason, Skips, Span, Stall

# They must fit in a commit's metadata, which is 4 KiB by default.
_MAX_NAMED = 50
_SHOWN = 10
# Each refusal is a line in the broker's log.
_POLL_BACKOFF = 5.0


@dataclass(slots=True)
class LaneSkips:
    # Each stays until the commit is past it.
    named: dict[int, int]
    skipped: deque[int] = field(default_factory=lambda: deque(maxlen=_SHOWN))
    # Offsets that turned out to hold another record.
    _void: set[int] = field(default_factory=set)

    def add(self, skips: Skips, confirmed: int) -> bool:
        """Whether that changed anything."""
        new = {x: at for x, at in skips.items() if x >= confirmed and self.named.get(x) != at}
        if not new or len(self.named) >= _MAX_NAMED:
            return False
        self.named |= new
        self._void -= new.keys()
        return True

    def next_from(self, position: int) -> int | None:
        ahead = (each for each in self.named if each >= position and each not in self._void)
        return min(ahead, default=None)

    def any_in(self, span: Span) -> bool:
        offset = self.next_from(span.start)
        return offset is not None and offset < span.end

    def is_the_record(self, offset: int, timestamp: int) -> bool:
        if self.named.get(offset) != timestamp:
            self._void.add(offset)
        return offset not in self._void

    def note_skipped(self, offset: int) -> bool:
        """False for one that is met again after a rewind."""
        if is_new := offset not in self.skipped:
            self.skipped.append(offset)
        return is_new

    def to_store(self, committing: int) -> Skips:
        return {offset: at for offset, at in self.named.items() if offset >= committing}

    def forget_before(self, committed: int) -> None:
        self.named = dict(self.to_store(committed))
        self._void &= self.named.keys()


@dataclass(slots=True)
class SkipPoll:
    """One inlet's. Nothing is asked while no partition is stalled at a record."""

    inlet: str
    error: str | None = None
    _is_asking: bool = False
    _not_before: float = 0.0

    def start(self, stalls: Iterable[tuple[Partition, Stall]], now: float) -> ReadSkips | None:
        numbers = [
            partition.number
            for partition, stall in stalls
            if partition.inlet == self.inlet
            and stall.failure.fault is not Fault.BROKER
            and stall.failure.reason not in (Reason.BUFFER_FULL, Reason.STORE_FAILED)
        ]
        if not numbers or self._is_asking or now < self._not_before:
            return None
        self._is_asking = True
        return ReadSkips(self.inlet, numbers)

    def finish(self, error: str | None, now: float) -> None:
        self.error, self._is_asking = error, False
        self._not_before = now + (_POLL_BACKOFF if error else 0.0)
