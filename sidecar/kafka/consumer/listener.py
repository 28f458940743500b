"""What a consumer tells its user. Partitions go by their numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from sidecar.kafka.consumer.commit_metadata import Skips
from sidecar.kafka.protocol.errors import KafkaError


class FetchListener(Protocol):
    def fetched(
        self, partition: int, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        """Answers a fetch with batches, and each aborted producer's id and first offset."""

    def fetch_too_small(self, partition: int, offset: int, batch_bytes: int) -> None:
        """The topic's batches outsize this fetch. It stands, but would do better if larger."""

    def out_of_range(self, partition: int, offset: int, resume_at: int) -> None:
        """Answers a fetch of an offset that the log does not have. It starts at `resume_at`."""

    def truncated(self, partition: int, offset: int, resume_at: int) -> None:
        """Answers a fetch: from `resume_at` on, the log is not the one that was read."""

    def end_seen(self, partition: int, end_offset: int) -> None: ...

    def fetch_delayed(self, partition: int, error: KafkaError | None) -> None:
        """Why a fetch has no answer yet. It still stands. None says that all is well again."""


class ConsumerListener(FetchListener, Protocol):
    def rebalanced(self) -> None:
        """The group has given us an assignment, which may change nothing."""

    def assigned(
        self, epoch: int, committed: Mapping[int, int], skips: Mapping[int, Skips]
    ) -> None:
        """These partitions are ours too, each until it is `revoked`. A commit names the epoch."""

    async def drain(self, partitions: Sequence[int], release: Callable[[list[int]], None]) -> None:
        """These must move. Pass each to `release` as soon as it can go, and all in bounded time."""

    def revoked(self, partitions: Sequence[int]) -> None:
        """There is no `drain` first if they are lost already."""

    def offsets_vanished(self, reason: str) -> None:
        """Offsets that were committed are gone, so partitions start again from the beginning."""
