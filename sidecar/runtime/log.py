"""The log, as the runtime sees it. `sidecar.kafka` is the real one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from sidecar.delivery.terms import Emits, Failure, Partition


class WriteRefused(Exception):
    """The broker will not take some emits until somebody changes something."""

    def __init__(self, failure: Failure, unconfirmed: Emits) -> None:
        super().__init__(failure.message)
        self.failure = failure
        # In their original order for each key.
        self.unconfirmed = unconfirmed


class CommitFailed(Exception):
    """The offsets may or may not have been stored."""


class LogListener(Protocol):
    def assigned(self, inlet: str, epoch: int, committed: Mapping[int, int]) -> None:
        """These partitions are ours until `revoked`. Each has a committed offset by now."""

    async def drain(self, inlet: str) -> None:
        """A rebalance waits for us. Returns, in bounded time, once the partitions can go."""

    def revoked(self, inlet: str) -> None:
        """Follows each `assigned`. There is no `drain` first if the partitions are already lost."""

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        """Answers a fetch with Kafka batches, and each aborted producer's id and first offset."""

    def out_of_range(self, partition: Partition, offset: int, resume_at: int) -> None:
        """Answers a fetch of an offset that the log does not have. It starts at `resume_at`."""

    def end_seen(self, partition: Partition, end_offset: int) -> None: ...

    def read_troubled(self, partition: Partition, failure: Failure | None) -> None:
        """A fetch is failing and will be tried again. None says that it works once more."""

    def offsets_vanished(self, inlet: str, reason: str) -> None:
        """Offsets that were committed are gone, so partitions start again from the beginning."""


class Log(Protocol):
    async def run(self, listener: LogListener) -> None:
        """Join each inlet's group and serve the calls below, until cancelled."""

    async def leave(self) -> None:
        """Leave the groups, so that others take over at once. It may wait for ever."""

    def not_ready(self) -> list[str]:
        """What keeps records from flowing, in words for an operator."""

    def fetch(self, partition: Partition, offset: int, max_bytes: int) -> None:
        """Ask for records. The request stands until it is answered, replaced or revoked."""

    def check(self, emits: Emits) -> Failure | None:
        """Why the broker would refuse one of these, if that can be known without writing."""

    async def write(self, emits: Emits, delayed: Callable[[Failure], None]) -> None:
        """Return once the broker has confirmed every emit, or raise `WriteRefused`.

        Passing errors go to `delayed`, and are retried for ever without repeating a record.
        Cancelling withdraws what has not been sent.
        """

    async def commit(self, inlet: str, epoch: int, offsets: Mapping[int, int]) -> None:
        """Try once, or raise `CommitFailed`. It always fails once the epoch is over."""
