"""Who may hold how many bytes. Every byte of a record that the sidecar holds is counted here.

The buffer is cut in parts, so that no use of it can wait on another in a circle:

- *Shares*, an eighth. Each partition can always read a little, so a quiet one never queues behind
  a backlog.
- *Loans*, a quarter. A partition that is behind, or whose Kafka batches outsize its share, borrows
  in turn.
- *Opened* Kafka batches, an eighth. They were decompressed, and are partly delivered.
- *Batches*, a half. They are with the streamlet, and their emits are coming in or unconfirmed.

Sizes are known only afterwards, so a part gives out more for as long as it is not full, and its
last taker may pass it. Emits are the exception, because many batches emit at once: they are held
only if they fit, or if they are of the one batch that is *over budget*. That one can always finish.

Batches that are late are *stuck*. They cannot be dropped, and any batch may become one. So batches
start only while those that move take less than half of what the stuck ones leave, and they shrink
as the stuck ones pile up.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.delivery.batch import Flight
from sidecar.delivery.commands import Fetch
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import GRACE, Policy
from sidecar.delivery.types import TIMERS, Room, Span
from sidecar.records import Columns

# A fetch that takes longer than this has a failing broker, and must not keep others waiting.
_RESERVATION_SECONDS = 2.0


@dataclass(slots=True)
class _Holdings:
    read: int = 0
    # The part of `read` that is beyond the shares.
    borrowed: int = 0
    opened: int = 0
    # Batches and their emits are one of these three.
    moving: int = 0
    stuck: int = 0
    over_budget: int = 0
    # Emits that are still to come, going by each lane's last batch, and those on their way out.
    expected: int = 0
    being_written: int = 0


@dataclass(slots=True)
class _Account(_Holdings):
    # A lane reads a share when it holds less than one, so it can come to hold two.
    share: int = 1
    # How much to read at once in order to keep up, and the least that a broker would send.
    fetch_size: int = 0
    kafka_batch: int = 0
    asked_offset: int | None = None
    asked_at: float = 0.0
    reserved: int = 0
    is_stuck: bool = False


class Budget:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        eighth = max(1, policy.buffer_max_bytes // 8)
        self._for_shares, self._for_loans, self._for_opened = eighth, 2 * eighth, eighth
        self._for_batches = 4 * eighth
        self._accounts: dict[Lane, _Account] = {}
        self._total = _Holdings()
        self._reserved = 0
        self._borrowers: dict[Lane, None] = {}
        # Lanes that hold part of a redelivery. They could fill the loans and then wait on each
        # other, so the first may always borrow.
        self._half_fetched: dict[Lane, None] = {}
        self._over_budget: tuple[Lane, Span] | None = None

    @property
    def buffered_bytes(self) -> int:
        total = self._total
        return total.read + total.opened + total.moving + total.stuck + total.over_budget

    @property
    def is_crowded(self) -> bool:
        """Whether what one lane has read may be keeping another waiting."""
        return self._total.borrowed >= self._for_loans or not self.may_open

    def open(self, lane: Lane) -> None:
        self._accounts[lane] = _Account()

    def divide(self, inlet: str) -> list[Lane]:
        """Share anew among an inlet's lanes. Gives those that hold more than their share now."""
        limits, over = self._policy.batch_limits, []
        accounts = {lane: x for lane, x in self._accounts.items() if lane.partition.inlet == inlet}
        for lane, account in accounts.items():
            even = self._for_shares // (2 * len(limits) * len(accounts))
            earlier, account.share = account.share, max(1, min(even, 2 * limits[inlet].bytes))
            if account.share < earlier and account.read > 2 * account.share:
                over.append(lane)
        return over

    def close(self, lane: Lane) -> None:
        account = self._accounts.pop(lane)
        self._borrowers.pop(lane, None)
        self._half_fetched.pop(lane, None)
        self._reserve(account, 0)
        self._charge_reading(account, 0, 0)
        self._charge_batches(account, 0, 0, 0, 0, 0)
        if self._over_budget and self._over_budget[0] is lane:
            self._over_budget = None

    def recount(self, lane: Lane, now: float) -> None:
        self.recount_reading(lane)
        self.recount_batches(lane, now)

    def recount_reading(self, lane: Lane) -> None:
        account, queue = self._accounts[lane], lane.queue
        if queue.held_bytes or account.read:
            self._charge_reading(account, queue.held_bytes, queue.opened_bytes)
        if lane in self._half_fetched:
            is_overdrawn = account.borrowed and self._total.borrowed >= self._for_loans
            if not (is_overdrawn or (queue and lane.is_refetching)):
                del self._half_fetched[lane]

    # Batches.

    @property
    def may_open(self) -> bool:
        """Whether another Kafka batch may be decompressed."""
        return self._total.opened < self._for_opened

    @property
    def may_send(self) -> bool:
        total = self._total
        return 2 * (total.moving + total.expected) < self._for_batches - total.stuck

    def has_room_for(self, lane: Lane) -> bool:
        if self.lacks_room_for_emits(lane):
            return False
        # What is already decompressed can only be freed by delivering it.
        if self.may_open or self._accounts[lane].opened > 0 or lane.partition.inlet == TIMERS:
            return True
        return lane.redelivery is None and lane.queue.end_without_decompressing is not None

    def lacks_room_for_emits(self, lane: Lane) -> bool:
        return self._over_budget is not None and _needed_bytes(lane) > max(0, self._free)

    def is_shut_out(self, lane: Lane) -> bool:
        """Whether its next batch can have no room until a stuck one has ended."""
        room = self._for_batches - self._total.stuck
        if room <= 0 or self._over_budget is None:
            return room <= 0
        return _needed_bytes(lane) > room and self._accounts[self._over_budget[0]].is_stuck

    def batch_bytes(self, lane: Lane) -> int:
        # A batch is never cut below half its lane's share, so room is kept back for those.
        room = self._for_batches - self._for_shares - self._total.stuck
        limit = self._policy.batch_limits[lane.partition.inlet].bytes
        # Under the record limit too, so that a record past it always comes out alone.
        allowed = max(self._accounts[lane].share // 2, room // 8)
        return min(allowed, limit, self._policy.record_max_bytes)

    def batch_sent(self, lane: Lane, flight: Flight, now: float) -> None:
        account = self._accounts[lane]
        account.kafka_batch = lane.queue.largest_batch_bytes
        account.fetch_size = max(2 * flight.nbytes, account.kafka_batch)
        if lane.redelivery is not None:
            # A deferred batch gets its room beforehand, so that it is not deferred twice.
            self.recount(lane, now)
            self._grant(lane, flight, lane.redelivery.emitted_bytes, now)

    def leave_over(self, lane: Lane, flight: Flight, rest: Columns) -> None:
        """Move records from the batch's end to what the lane has read, if there is room there."""
        whole, flight.span = flight.span, flight.before(rest.offset_at(0))
        if self._over_budget and self._over_budget[1] is whole:
            self._over_budget = lane, flight.span
        lane.leave_over(rest, may_keep=self.may_keep(lane, rest))
        self.recount_reading(lane)

    def may_keep(self, lane: Lane, records: Columns) -> bool:
        """Whether records that were cut have room among what the lane has read."""
        account = self._accounts[lane]
        is_within_share = account.read + records.nbytes <= 2 * account.share
        return is_within_share or self._total.borrowed + records.nbytes <= self._for_loans

    def drop_if_overdrawn(self, lane: Lane) -> None:
        self.recount_reading(lane)
        if self._accounts[lane].borrowed and self._total.borrowed > self._for_loans:
            lane.rewind(lane.queue.position)

    # Emits.

    def room_for_emits(
        self, lane: Lane, flight: Flight, flights: Iterable[Flight], now: float
    ) -> Room:
        if self._grant(lane, flight, flight.emitted_bytes, now):
            return Room.HOLD
        # Every answer waits behind this one, and none must be taken for hung because of it.
        oldest, overdue = now - self._policy.longest_wait, now - self._policy.longest_batch
        is_urgent = any(overdue < each.sent_at <= oldest for each in flights)
        if self._total.being_written and flight.sent_at > oldest and not is_urgent:
            return Room.WAIT
        flight.is_deferred, flight.granted_bytes = True, 0
        self.recount(lane, now)
        return Room.DROP

    def _grant(self, lane: Lane, flight: Flight, nbytes: int, now: float) -> bool:
        """Whether the batch may hold this many bytes of emits in all."""
        if nbytes <= flight.granted_bytes:
            return True
        if nbytes - flight.granted_bytes > self._free:
            self._over_budget = self._over_budget or (lane, flight.span)
            if self._over_budget[1] is not flight.span:
                return False
        flight.granted_bytes = nbytes
        self.recount_batches(lane, now)
        return True

    @property
    def _free(self) -> int:
        return self._for_batches - self._total.moving - self._total.stuck

    def recount_batches(self, lane: Lane, now: float) -> None:
        account, flight, exception = self._accounts[lane], lane.flight, self._over_budget
        if not (flight or lane.outputs or exception or account.moving or account.is_stuck):
            return
        over_span = exception[1] if exception and exception[0] is lane else None
        held = over = expected = unconfirmed = 0
        is_stuck = bool(lane.outputs) and lane.outputs[0].is_late(now)
        for output in lane.outputs:
            unconfirmed += output.nbytes
            over += output.nbytes if output.span is over_span else 0
        if flight is not None:
            held = flight.nbytes + flight.granted_bytes
            over += flight.granted_bytes if flight.span is over_span else 0
            # Capped, so that one lane's guess alone holds up nobody.
            expected = max(0, min(lane.expected_emit_bytes, self._for_batches // 4) - held)
            is_stuck = is_stuck or now - flight.sent_at >= GRACE
        held += unconfirmed
        # The place over budget is free again once its batch has gone, or fits with the rest.
        if over_span and (not over or held <= self._free + account.moving + account.stuck):
            self._over_budget, over = None, 0
        account.is_stuck = is_stuck
        if is_stuck:
            self._charge_batches(account, 0, held - over, over, 0, 0)
        else:
            self._charge_batches(account, held - over, 0, over, expected, unconfirmed)

    # Fetches.

    def ask(self, lane: Lane, now: float) -> Fetch | None:
        """The fetch that the lane should make now, unless it has enough or must wait its turn."""
        account = self._accounts[lane]
        share = account.share
        if account.asked_offset == lane.queue.fetch_offset:
            return None
        if lane.is_refetching and lane.queue:
            self._half_fetched[lane] = None
        elif account.read >= max(share, self._enough(account)):
            return None
        if not lane.is_behind:
            return self._fetch(lane, share, now)
        if account.read >= share or account.kafka_batch > share:
            self._borrowers[lane] = None
            return None
        if account.fetch_size > share and not self._borrowers and self._can_lend:
            return self._lend(lane, now)
        return self._fetch(lane, share, now)

    def has_asked(self, lane: Lane) -> bool:
        return self._accounts[lane].asked_offset == lane.queue.fetch_offset

    def withdraw(self, lane: Lane) -> None:
        self._borrowers.pop(lane, None)

    def lend(self, now: float) -> list[Fetch]:
        """The larger fetches that there is room for, oldest request first."""
        fetches = []
        while self._borrowers and self._can_lend:
            fetches.append(self._lend(next(iter(self._borrowers)), now))
        if self._borrowers and (lane := self._first_half_fetched) and lane in self._borrowers:
            fetches.append(self._lend(lane, now))
        return fetches

    def admit(self, lane: Lane, nbytes: int) -> bool:
        """Whether to keep a fetch's answer. A broker sends one Kafka batch whatever its size."""
        account = self._accounts[lane]
        self.forget_fetch(lane)
        is_within_share = account.read + nbytes <= 2 * account.share
        if (
            is_within_share
            or self._total.borrowed < self._for_loans
            or lane is self._first_half_fetched
        ):
            return True
        self.expect_batches_of(lane, nbytes)
        return False

    def expect_batches_of(self, lane: Lane, nbytes: int) -> None:
        account = self._accounts[lane]
        account.kafka_batch = nbytes
        account.fetch_size = max(account.fetch_size, nbytes)

    def forget_fetch(self, lane: Lane) -> None:
        account = self._accounts[lane]
        account.asked_offset = None
        self._reserve(account, 0)

    def release_slow_fetches(self, now: float) -> None:
        for account in self._accounts.values():
            if account.reserved and now - account.asked_at > _RESERVATION_SECONDS:
                self._reserve(account, 0)

    def _enough(self, account: _Account) -> int:
        """How much to read ahead: one batch, which is half of `fetch_size`.

        While loans are to spare it is four, so as to outlast a fetch from a distant broker.
        """
        is_to_spare = not self._borrowers and self._total.borrowed < self._for_loans // 2
        return 2 * account.fetch_size if is_to_spare else account.fetch_size // 2

    @property
    def _can_lend(self) -> bool:
        # Reservations only spare fetches that `admit` would turn away. It alone keeps the bound.
        return self._total.borrowed + self._reserved < self._for_loans

    @property
    def _first_half_fetched(self) -> Lane | None:
        first = next(iter(self._half_fetched), None)
        return first if first is not None and first.is_refetching else None

    def _lend(self, lane: Lane, now: float) -> Fetch:
        account = self._accounts[lane]
        fetch = self._fetch(lane, max(account.share, account.fetch_size), now)
        self._reserve(account, fetch.max_bytes)
        return fetch

    def _fetch(self, lane: Lane, max_bytes: int, now: float) -> Fetch:
        self._borrowers.pop(lane, None)
        account = self._accounts[lane]
        account.asked_offset, account.asked_at = lane.queue.fetch_offset, now
        self._reserve(account, 0)
        return Fetch(lane.partition, lane.queue.fetch_offset, max_bytes)

    def _reserve(self, account: _Account, nbytes: int) -> None:
        self._reserved += nbytes - account.reserved
        account.reserved = nbytes

    # Keeping the totals.

    def _charge_reading(self, account: _Account, read: int, opened: int) -> None:
        total, borrowed = self._total, max(0, read - 2 * account.share)
        total.read += read - account.read
        total.borrowed += borrowed - account.borrowed
        total.opened += opened - account.opened
        account.read, account.borrowed, account.opened = read, borrowed, opened

    def _charge_batches(
        self,
        account: _Account,
        moving: int,
        stuck: int,
        over: int,
        expected: int,
        being_written: int,
    ) -> None:
        total = self._total
        total.moving += moving - account.moving
        total.stuck += stuck - account.stuck
        total.over_budget += over - account.over_budget
        total.expected += expected - account.expected
        total.being_written += being_written - account.being_written
        account.moving, account.stuck, account.over_budget = moving, stuck, over
        account.expected, account.being_written = expected, being_written


def _needed_bytes(lane: Lane) -> int:
    """Known only for a batch that was deferred."""
    again = lane.redelivery
    return again.input_bytes + again.emitted_bytes if again else 0
