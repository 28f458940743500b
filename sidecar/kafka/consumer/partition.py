"""What the fetcher knows of one partition, and tells the listener about it."""

from collections.abc import Callable
from dataclasses import dataclass

from sidecar.kafka.client.metadata import NO_EPOCH, Leader
from sidecar.kafka.consumer.epochs import EpochHistory
from sidecar.kafka.consumer.listener import FetchListener
from sidecar.kafka.consumer.offsets import Position
from sidecar.kafka.protocol.errors import KafkaError


@dataclass(slots=True, eq=False)
class PendingFetch:
    """An answer counts only while this very object is its partition's `pending`."""

    offset: int
    max_bytes: int
    in_long_poll: bool = False
    # After an error, until the next metadata refresh.
    is_backing_off: bool = False
    # The broker said that the offset is out of range, and that is being checked.
    is_in_doubt: bool = False
    is_too_small: bool = False
    # It was last answered as at the end of the log, with nothing behind that to wait for.
    is_idle: bool = False

    @property
    def is_free(self) -> bool:
        """Whether a poller may take it."""
        return not (self.in_long_poll or self.is_backing_off or self.is_in_doubt)


class PartitionState:
    def __init__(
        self,
        number: int,
        start: Position,
        leader: Leader,
        listener: FetchListener,
        request_refresh: Callable[[], None],
    ) -> None:
        self.number = number
        self.epochs = EpochHistory(start)
        self.leader = leader
        self.pending: PendingFetch | None = None
        # Whether the present leader's log is known to hold what we have read.
        self.is_validated = False
        # Set when that leader has no record of the epoch that we last read: where that began.
        self.may_diverge_at: int | None = None
        # An offset that was past the log's end. Growing back past it does not make the log whole.
        self.past_the_end: int | None = None
        # The replica that the leader has sent us to, and until when (KIP-392).
        self.replica: tuple[int, float] | None = None
        # Where to fetch from.
        self.node = leader.node
        self.end: int | None = None
        self.end_moved_at = self.heard_at = 0.0
        self.high_watermark = 0
        # How often in a row its fetch has ended before the broker had read its records.
        self.unfinished_reads = 0
        self._is_delayed = False
        self._is_closed = False
        self._listener = listener
        self._request_refresh = request_refresh

    @property
    def is_at_end(self) -> bool:
        return self.pending is not None and self.end is not None and self.pending.offset >= self.end

    @property
    def is_behind(self) -> bool:
        return self.end is not None and not self.is_at_end

    def close(self) -> None:
        """Nothing that is still under way reaches the listener."""
        self.pending, self._is_closed = None, True

    def needs_validation(self, offset: int) -> bool:
        if not self.is_validated and NO_EPOCH in (self.leader.epoch, self.epochs.before(offset)):
            # With nothing to compare, as for an offset that was committed without an epoch.
            self.is_validated = True
        return not self.is_validated

    def follow(self, leader: Leader) -> None:
        if leader.epoch != self.leader.epoch:
            self.is_validated, self.may_diverge_at = False, None
        self.leader = leader
        self.use_replica(None)

    def use_replica(self, replica: tuple[int, float] | None) -> None:
        self.replica, self.node = replica, replica[0] if replica else self.leader.node
        # An answer that is still to come from where we fetched before must not count.
        if self.pending is not None:
            self.pending = PendingFetch(self.pending.offset, self.pending.max_bytes)

    def see_end(self, end: int, asked_at: float, now: float) -> None:
        self.heard_at = now
        # A follower hears of the end after its leader, and answers on two connections can cross.
        may_be_old = self.replica or asked_at < self.end_moved_at
        is_old_news = may_be_old and self.end is not None and end < self.end
        if end != self.end and not (is_old_news or self._is_closed):
            self.end, self.end_moved_at = end, now
            self._listener.end_seen(self.number, end)

    def report(self, error: KafkaError | None) -> None:
        """The listener may replace the pending fetch before this returns."""
        if error is not None and self.pending is not None:
            self.pending.is_idle = False
        if error is not None or self._is_delayed:
            self._is_delayed = error is not None
            self._listener.fetch_delayed(self.number, error)

    def back_off(self, pending: PendingFetch, error: KafkaError) -> None:
        """Until the next metadata refresh, and then from the leader."""
        if self.pending is pending:
            self.replica, self.node = None, self.leader.node
            pending.is_backing_off, pending.is_in_doubt = True, False
            self._request_refresh()
            self.report(error)

    def settle(self, pending: PendingFetch) -> bool:
        """End a fetch, if it still stands. The caller then gives the listener its answer."""
        if self.pending is pending:
            self.report(None)
        if self.pending is not pending:
            return False
        self.pending = None
        return True
