"""The log, as the runtime sees it. `sidecar.kafka` is the real one."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from sidecar.delivery.commands import Commit
from sidecar.delivery.types import Emits, Failure, Partition, Skips
from sidecar.runtime.events import EmitsNearExpiry


class WriteRefused(NamedTuple):
    """The broker will not take some emits until somebody changes something."""

    failure: Failure
    # In their original order for each key.
    unconfirmed: Emits


class CommitFailed(Exception):
    """The offsets may or may not have been stored."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class LogRefused(Exception):
    """The cluster cannot do what the settings ask. Trying again cannot help."""


class Throttle(NamedTuple):
    """What one of the broker's quotas has cost a port."""

    port: str
    client_id: str
    quota: str
    # By the event loop's clock.
    until: float
    total_seconds: float


class LogListener(Protocol):
    """Partitions come and go one by one. The rest keep working through a rebalance."""

    def rebalanced(self, inlet: str) -> None: ...

    def assigned(
        self, inlet: str, epoch: int, committed: Mapping[int, int], skips: Mapping[int, Skips]
    ) -> None:
        """These partitions are ours too, each until it is `revoked`. All have commits by now."""

    async def drain(
        self, inlet: str, numbers: Sequence[int], release: Callable[[list[int]], None]
    ) -> None:
        """These must move. Each goes to `release` as soon as it can, and all in bounded time."""

    def revoked(self, inlet: str, numbers: Sequence[int]) -> None:
        """There is no `drain` first if the partitions are already lost."""

    def fetched(
        self, partition: Partition, offset: int, data: bytes, aborted: Sequence[tuple[int, int]]
    ) -> None:
        """Answers a fetch with Kafka batches, and each aborted producer's id and first offset."""

    def fetch_too_small(self, partition: Partition, offset: int, batch_bytes: int) -> None:
        """The fetch stands, but has to take turns until it has room for a Kafka batch."""

    def data_lost(
        self, partition: Partition, offset: int, resume_at: int, is_truncated: bool
    ) -> None:
        """Answers a fetch: the log lacks that offset, or was cut below it and has grown since."""

    def end_seen(self, partition: Partition, end_offset: int) -> None: ...

    def fetch_delayed(self, partition: Partition, failure: Failure | None) -> None:
        """A fetch is held up, and still stands. None says that it works once more."""

    def offsets_vanished(self, inlet: str, reason: str) -> None:
        """Offsets that were committed are gone, so partitions start again from the beginning."""

    def emits_near_expiry(self, event: EmitsNearExpiry) -> None: ...

    def transaction_failed(self, failure: Failure) -> None:
        """No write will end and no commit succeed, until the transaction has been aborted."""

    def transaction_delayed(self, failure: Failure | None) -> None:
        """A coordinator is being asked again. None says that it has answered."""


class Log(Protocol):
    async def run(self, listener: LogListener) -> None:
        """Join each inlet's group and serve the calls below, until cancelled or `LogRefused`."""

    async def leave(self) -> None:
        """Leave the groups, so that others take over at once. It may wait for ever."""

    def not_ready(self) -> list[Failure]:
        """What keeps records from flowing."""

    def throttles(self) -> list[Throttle]: ...

    def fetch(self, partition: Partition, offset: int, max_bytes: int) -> None:
        """Ask for records. The request stands until it is answered, replaced or revoked."""

    def check(self, emits: Emits) -> Failure | None:
        """Why the broker would refuse one of these, if that can be known without writing.

        An outlet without a topic is passed over.
        """

    def write(
        self,
        emits: Emits,
        delayed: Callable[[Failure], None],
        ended: Callable[[WriteRefused | None], None],
        number: int = 0,
    ) -> Callable[[], None]:
        """`ended` is called later, with None once the broker has confirmed every emit.

        Passing errors go to `delayed`, and are retried for ever without repeating a record. Calling
        the result withdraws what has not been sent, and neither is called after that. The records
        for `CHANGELOG` go to its partition of that `number`.
        """

    async def commit(
        self,
        inlet: str,
        offsets: Mapping[int, int],
        epochs: Mapping[int, int],
        skips: Mapping[int, Skips],
    ) -> None:
        """Or raise `CommitFailed`. A partition is left out once its epoch is over."""

    async def read_skips(self, inlet: str, numbers: Sequence[int]) -> Mapping[int, Skips] | Failure:
        """The operator's standing requests for these partitions. It tries once."""


class TransactionalLog(Log, Protocol):
    """Every write is part of the one open transaction. A refused or withdrawn write fails it."""

    async def commit_transaction(self, commits: Sequence[Commit]) -> None:
        """The writes, which have all ended, and these offsets. Or raise `CommitFailed`."""

    async def abort_transaction(self, epochs: Mapping[Partition, int]) -> Mapping[Partition, int]:
        """Unless it was committed after all. It tries for ever.

        Gives the group's offset for each of these partitions that is still ours, and drops their
        fetches.
        """
