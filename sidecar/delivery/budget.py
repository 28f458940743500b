"""Who may hold how many bytes.

Half of the buffer is for reading ahead, and holds records as the broker sent them. The other half
is for work: decompressed batches, batches with the streamlet, and unconfirmed emits.

Each partition can always read a small share, so a quiet one never queues behind a backlog. A
partition that is behind and moving fast borrows more, in turn. A stalled partition gives up its
read-ahead, and as stalled work piles up new batches shrink, so the healthy ones keep some room.
"""

from dataclasses import dataclass

from sidecar.delivery.commands import Fetch
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import Policy

# A fetch that takes longer than this has a broker in trouble, and must not keep others waiting.
_RESERVATION_SECONDS = 2.0


@dataclass(slots=True)
class _Account:
    read: int = 0
    work: int = 0
    stalled_work: int = 0
    # How much to read at once in order to keep up.
    appetite: int = 0
    asked_offset: int | None = None
    asked_at: float = 0.0
    reserved: int = 0


class Budget:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._half = policy.buffer_max_bytes // 2
        self._accounts: dict[Lane, _Account] = {}
        self._borrowers: dict[Lane, None] = {}
        self._read = self._reserved = self._work = self._stalled_work = 0

    @property
    def buffered_bytes(self) -> int:
        return self._read + self._work

    def open(self, lane: Lane) -> None:
        self._accounts[lane] = _Account()

    def close(self, lane: Lane) -> None:
        account = self._accounts.pop(lane)
        self._borrowers.pop(lane, None)
        self._reserve(account, 0)
        self._charge(account, 0, 0, 0)

    def recount(self, lane: Lane) -> None:
        work = lane.queue.opened_bytes + (lane.flight.nbytes if lane.flight else 0)
        for output in lane.outputs:
            for records in output.emits.values():
                work += records.nbytes
        self._charge(self._accounts[lane], lane.queue.held_bytes, work, work if lane.stall else 0)

    def has_room_for_batch(self, lane: Lane) -> bool:
        # What is already decompressed can only be freed by delivering it.
        if self._work < self._half or lane.queue.opened_bytes:
            return True
        return self._work == self._stalled_work and self._work < 2 * self._half

    def batch_bytes(self, lane: Lane) -> int:
        allowed = max(self._share(lane) // 2, (self._half - self._stalled_work) // 8)
        limit = self._policy.batch_limits[lane.partition.inlet].bytes
        # Under the record limit too, so that a record past it always comes out alone.
        return min(allowed, limit, self._policy.record_max_bytes)

    def batch_taken(self, lane: Lane, nbytes: int) -> None:
        self._accounts[lane].appetite = max(2 * nbytes, lane.queue.largest_batch_bytes)

    def ask(self, lane: Lane, now: float) -> Fetch | None:
        """The fetch that the lane should make now, unless it has enough or must wait its turn."""
        account = self._accounts[lane]
        if account.asked_offset == lane.queue.fetch_offset:
            return None
        share = self._share(lane)
        if lane.is_refilling and lane.queue:
            # It must finish, or half-fetched batches could fill the buffer and wait on each other.
            return self._fetch(lane, max(share, account.appetite), now)
        if account.read >= max(share, account.appetite // 2):
            return None
        if account.appetite <= share or not lane.is_behind:
            return self._fetch(lane, share, now)
        self._borrowers[lane] = None
        return None

    def withdraw(self, lane: Lane) -> None:
        self._borrowers.pop(lane, None)

    def lend(self, now: float) -> list[Fetch]:
        """The larger fetches that there is room for, oldest request first."""
        fetches = []
        while self._borrowers:
            lane = next(iter(self._borrowers))
            account = self._accounts[lane]
            if not self._fits(account.appetite):
                break
            fetches.append(self._fetch(lane, account.appetite, now))
            self._reserve(account, account.appetite)
        return fetches

    def admit(self, lane: Lane, nbytes: int) -> bool:
        """Whether to keep a fetch's answer. A broker sends one Kafka batch whatever its size."""
        account = self._accounts[lane]
        expected = max(account.reserved, self._share(lane))
        self.forget_fetch(lane)
        if nbytes <= expected or self._fits(nbytes) or (lane.is_refilling and lane.queue):
            return True
        account.appetite = nbytes
        return False

    def forget_fetch(self, lane: Lane) -> None:
        account = self._accounts[lane]
        account.asked_offset = None
        self._reserve(account, 0)

    def release_slow_fetches(self, now: float) -> None:
        for account in self._accounts.values():
            if account.reserved and now - account.asked_at > _RESERVATION_SECONDS:
                self._reserve(account, 0)

    def _share(self, lane: Lane) -> int:
        # A lane reads a share when it holds less than one, so it can come to hold two.
        even = self._half // (2 * len(self._accounts))
        return max(1, min(even, 2 * self._policy.batch_limits[lane.partition.inlet].bytes))

    def _fits(self, nbytes: int) -> bool:
        held = self._read + self._reserved
        return held == 0 or held + nbytes <= self._half

    def _fetch(self, lane: Lane, max_bytes: int, now: float) -> Fetch:
        self._borrowers.pop(lane, None)
        account = self._accounts[lane]
        account.asked_offset, account.asked_at = lane.queue.fetch_offset, now
        return Fetch(lane.partition, lane.queue.fetch_offset, max_bytes)

    def _reserve(self, account: _Account, nbytes: int) -> None:
        self._reserved += nbytes - account.reserved
        account.reserved = nbytes

    def _charge(self, account: _Account, read: int, work: int, stalled_work: int) -> None:
        self._read += read - account.read
        self._work += work - account.work
        self._stalled_work += stalled_work - account.stalled_work
        account.read, account.work, account.stalled_work = read, work, stalled_work
