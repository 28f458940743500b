"""Who may hold how many bytes.

The buffer is cut in four, so that no use of it can wait on another in a circle:

- *Shares.* Each partition can always read a little, so a quiet one never queues behind a backlog.
- *Loans.* A partition that is behind, or whose Kafka batches outsize its share, borrows in turn.
- *Opened* Kafka batches, which were decompressed and are partly delivered.
- *Moving* batches, which are with the streamlet or have unconfirmed emits.

Sizes are known only afterwards, so a quarter gives out more for as long as it is not full, and the
last taker may pass it. Batches that have stopped moving cannot be dropped, and are counted apart,
so that they take no room from the rest. As they pile up new batches shrink, and at last stop.
"""

from dataclasses import dataclass

from sidecar.delivery.commands import Fetch
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import Policy

# A fetch that takes longer than this has a broker in trouble, and must not keep others waiting.
_RESERVATION_SECONDS = 2.0


@dataclass(slots=True)
class _Holdings:
    read: int = 0
    # The part of `read` that is beyond the shares.
    borrowed: int = 0
    opened: int = 0
    moving: int = 0
    stuck: int = 0


@dataclass(slots=True)
class _Account(_Holdings):
    # A lane reads a share when it holds less than one, so it can come to hold two.
    share: int = 1
    # How much to read at once in order to keep up, and the least that a broker would send.
    appetite: int = 0
    kafka_batch: int = 0
    asked_offset: int | None = None
    asked_at: float = 0.0
    reserved: int = 0


class Budget:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._quarter = max(1, policy.buffer_max_bytes // 4)
        self._accounts: dict[Lane, _Account] = {}
        self._total = _Holdings()
        self._reserved = 0
        self._borrowers: dict[Lane, None] = {}
        # Lanes that hold part of a redelivery. They could fill the loans and then wait on each
        # other, so the first may always borrow.
        self._half_fetched: dict[Lane, None] = {}

    @property
    def buffered_bytes(self) -> int:
        total = self._total
        return total.read + total.opened + total.moving + total.stuck

    @property
    def is_crowded(self) -> bool:
        """Whether what one lane has read may be keeping another waiting."""
        return self._total.borrowed >= self._quarter or self._total.opened >= self._quarter

    @property
    def is_exhausted(self) -> bool:
        return self._total.stuck >= self._policy.buffer_max_bytes

    def open(self, lane: Lane) -> None:
        self._accounts[lane] = _Account()

    def divide(self, inlet: str) -> list[Lane]:
        """Share anew among an inlet's lanes. Gives those that hold more than their share now."""
        limits, over = self._policy.batch_limits, []
        accounts = {lane: x for lane, x in self._accounts.items() if lane.partition.inlet == inlet}
        for lane, account in accounts.items():
            even = self._quarter // (2 * len(limits) * len(accounts))
            earlier, account.share = account.share, max(1, min(even, 2 * limits[inlet].bytes))
            if account.share < earlier and account.read > 2 * account.share:
                over.append(lane)
        return over

    def close(self, lane: Lane) -> None:
        account = self._accounts.pop(lane)
        self._borrowers.pop(lane, None)
        self._half_fetched.pop(lane, None)
        self._reserve(account, 0)
        self._charge(account, 0, 0, 0, 0)

    def recount(self, lane: Lane, now: float) -> None:
        account, queue = self._accounts[lane], lane.queue
        sent = lane.flight.nbytes if lane.flight else 0
        for output in lane.outputs:
            sent += output.nbytes
        stuck = sent if sent and lane.is_stuck(now) else 0
        self._charge(account, queue.held_bytes, queue.opened_bytes, sent - stuck, stuck)
        if lane in self._half_fetched:
            is_overdrawn = account.borrowed and self._total.borrowed >= self._quarter
            if not (is_overdrawn or (queue and lane.is_refilling)):
                del self._half_fetched[lane]

    # Batches.

    @property
    def may_open(self) -> bool:
        """Whether another Kafka batch may be decompressed."""
        return self._total.opened < self._quarter

    @property
    def may_send(self) -> bool:
        return self._total.moving < self._quarter and not self.is_exhausted

    def has_room_for(self, lane: Lane) -> bool:
        # What is already decompressed can only be freed by delivering it.
        return self.may_open or self._accounts[lane].opened > 0

    def batch_bytes(self, lane: Lane) -> int:
        allowed = max(self._accounts[lane].share // 2, (2 * self._quarter - self._total.stuck) // 8)
        limit = self._policy.batch_limits[lane.partition.inlet].bytes
        # Under the record limit too, so that a record past it always comes out alone.
        return min(allowed, limit, self._policy.record_max_bytes)

    def batch_taken(self, lane: Lane, nbytes: int) -> None:
        account = self._accounts[lane]
        account.kafka_batch = lane.queue.largest_batch_bytes
        account.appetite = max(2 * nbytes, account.kafka_batch)

    # Fetches.

    def ask(self, lane: Lane, now: float) -> Fetch | None:
        """The fetch that the lane should make now, unless it has enough or must wait its turn."""
        account = self._accounts[lane]
        share = account.share
        if account.asked_offset == lane.queue.fetch_offset:
            return None
        if lane.is_refilling and lane.queue:
            self._half_fetched[lane] = None
        elif account.read >= max(share, account.appetite // 2):
            return None
        if not lane.is_behind:
            return self._fetch(lane, share, now)
        if account.read >= share or account.kafka_batch > share:
            self._borrowers[lane] = None
            return None
        if account.appetite > share and not self._borrowers and self._can_lend:
            return self._lend(lane, now)
        return self._fetch(lane, share, now)

    def withdraw(self, lane: Lane) -> None:
        self._borrowers.pop(lane, None)

    def lend(self, now: float) -> list[Fetch]:
        """The larger fetches that there is room for, oldest request first."""
        fetches = []
        while self._borrowers and self._can_lend:
            fetches.append(self._lend(next(iter(self._borrowers)), now))
        if self._borrowers and (lane := self._must_finish) and lane in self._borrowers:
            fetches.append(self._lend(lane, now))
        return fetches

    def admit(self, lane: Lane, nbytes: int) -> bool:
        """Whether to keep a fetch's answer. A broker sends one Kafka batch whatever its size."""
        account = self._accounts[lane]
        self.forget_fetch(lane)
        is_within_share = account.read + nbytes <= 2 * account.share
        if is_within_share or self._total.borrowed < self._quarter or lane is self._must_finish:
            return True
        self.expect_batches_of(lane, nbytes)
        return False

    def expect_batches_of(self, lane: Lane, nbytes: int) -> None:
        account = self._accounts[lane]
        account.kafka_batch = nbytes
        account.appetite = max(account.appetite, nbytes)

    def forget_fetch(self, lane: Lane) -> None:
        account = self._accounts[lane]
        account.asked_offset = None
        self._reserve(account, 0)

    def release_slow_fetches(self, now: float) -> None:
        for account in self._accounts.values():
            if account.reserved and now - account.asked_at > _RESERVATION_SECONDS:
                self._reserve(account, 0)

    @property
    def _can_lend(self) -> bool:
        # Reservations only spare fetches that `admit` would turn away. It alone keeps the bound.
        return self._total.borrowed + self._reserved < self._quarter

    @property
    def _must_finish(self) -> Lane | None:
        first = next(iter(self._half_fetched), None)
        return first if first is not None and first.is_refilling else None

    def _lend(self, lane: Lane, now: float) -> Fetch:
        account = self._accounts[lane]
        fetch = self._fetch(lane, max(account.share, account.appetite), now)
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

    def _charge(self, account: _Account, read: int, opened: int, moving: int, stuck: int) -> None:
        total, borrowed = self._total, max(0, read - 2 * account.share)
        total.read += read - account.read
        total.borrowed += borrowed - account.borrowed
        total.opened += opened - account.opened
        total.moving += moving - account.moving
        total.stuck += stuck - account.stuck
        account.read, account.borrowed, account.opened = read, borrowed, opened
        account.moving, account.stuck = moving, stuck
