"""The numbers that the machine decides by."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

FIRST_BACKOFF = 0.5
# Most failures of a single record pass by themselves, and its partition is waiting.
FIRST_RECORD_BACKOFF = 0.05
# The bounds on a wait that the streamlet asks for.
SHORTEST_RETRY, LONGEST_RETRY = 0.01, 24 * 3600.0
FIRST_BATCH_RECORDS = 100
# Commits this far apart cost the broker little, and a crash repeats at most this much more.
COMMIT_INTERVAL = 0.1
# Leader elections and restarts pass within this time, so a shorter wait is not called a stall.
GRACE = 5.0
UNANSWERED_STALL = 30.0
# Enough to let a passing failure pass with its batch whole.
_NARROW_AFTER = 3


class BatchLimits(NamedTuple):
    records: int
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    batch_limits: Mapping[str, BatchLimits]
    # Those that have a topic. The emits of any other are discarded.
    outlets: frozenset[str]
    buffer_max_bytes: int
    record_max_bytes: int
    decompress_max_bytes: int
    emits_max_bytes: int
    drain_time: float
    max_backoff: float
    stall_warning_after: float
    batch_timeout: float | None
    narrow_after: int | Literal["auto"] | None
    continue_on_data_loss: bool
    is_exactly_once: bool
    transaction_timeout: float
    # Whether the streamlet has a state, a timer or a table. With either of the first two,
    # `batch_limits` has `TIMERS` and `outlets` has `CHANGELOG`.
    has_store: bool = False

    @property
    def unanswered_after(self) -> float:
        return min(UNANSWERED_STALL, self.batch_timeout or UNANSWERED_STALL)

    @property
    def longest_batch(self) -> float:
        """The time within which a healthy streamlet answers, since batches are sized for it."""
        return min(self.drain_time, self.batch_timeout or self.drain_time)

    @property
    def batch_time(self) -> float:
        """How long a batch should take. One that is three times as slow should still finish during
        a stop or a rebalance, and not be taken for hung."""
        return self.longest_batch / 3

    @property
    def longest_wait(self) -> float:
        """The age up to which a batch's answer may wait for room."""
        return self.longest_batch * 2 / 3

    def backoff(self, failures: int) -> float:
        doublings = min(max(failures - 1, 0), 32)
        return min(FIRST_BACKOFF * (1 << doublings), self.max_backoff)

    def record_backoff(self, failures: int) -> float:
        backoff = self.backoff(failures - 1)
        return backoff if failures > 1 else min(backoff, FIRST_RECORD_BACKOFF)

    def narrows(self, failures: int, *, names_a_record: bool) -> bool:
        """Whether to halve a batch that has failed so many times."""
        if self.narrow_after == "auto":
            return failures >= _NARROW_AFTER and not names_a_record
        return self.narrow_after is not None and failures >= self.narrow_after

    def next_batch_records(self, inlet: str, limit: int, records: int, seconds: float) -> int:
        """Size a partition's next batch from how long its last one took."""
        aim = self.batch_time
        affordable = max(1, int(records * aim / max(seconds, 1e-6)))
        if seconds > aim:
            return min(limit, affordable)
        # Growth is by steps, since a few quick records say little about many.
        return min(max(limit, min(records * 4, affordable)), self.batch_limits[inlet].records)

    def next_batch_by_record(self, inlet: str, limit: int, done: int, *, is_whole: bool) -> int:
        """The same for a streamlet that ends a batch when its time is up.

        A long batch keeps its concurrent calls busy, but what it leaves must be sent again.
        """
        wanted = max(FIRST_BATCH_RECORDS, done * 4, limit if is_whole else limit // 2)
        return min(wanted, self.batch_limits[inlet].records)

    def records_that_fit(self, records: int, emitted_bytes: int) -> int:
        """How many records the next batch may have, going by what the last one emitted.

        A batch that passes the limit on emits is retried unchanged, so growing into it would stall
        a healthy streamlet for good. One that emits four times as much as the last still fits.
        """
        return max(1, records * self.emits_max_bytes // max(4 * emitted_bytes, 1))
